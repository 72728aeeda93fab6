/* The kernels, copies and fills that the device ran, and when, by CUPTI's activity records.
 *
 * Unlike the callbacks of kernels.c, these show each kernel of a graph, and need no subscriber.
 * CUPTI calls back under its own locks, where waiting for the GIL could deadlock.
 */
#include "native.h"

#include <dlfcn.h>
#include <pthread.h>

enum { COPY = 1, FILL = 2, KERNEL = 10, PEER_COPY = 22, FORCED = 1, BUFFER_BYTES = 1 << 20 };
static const uint32_t KINDS[] = {KERNEL, COPY, FILL, PEER_COPY};

/* How each version of these records begins, in CUDA 12 and 13. */
typedef struct {
    uint32_t kind, unused[3];
    uint64_t start, end, completed;
    uint32_t device, context, stream;
    int32_t grid[3], block[3], static_shared, dynamic_shared;
    uint32_t local_memory[2], call;
    int64_t grid_id;
    char *name;
} Kernel;
typedef struct {
    uint32_t kind, unused[3];
    uint64_t start, end;
    uint32_t device, context, stream, call, peers[3], peer_call;
} Transfer;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Kernel *records; /* A transfer is kept as a kernel with no name. */
static size_t count, room, lost;
static void *cupti;

#define CUPTI(name, ...) ((int (*)(__VA_ARGS__))dlsym(cupti, "cuptiActivity" #name))
static int (*next_record)(uint8_t *, size_t, void **);

static void give_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
    *buffer = calloc(1, BUFFER_BYTES);
    *size = *buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
}

static bool keep(Kernel record) {
    if (count == room) {
        Kernel *larger = realloc(records, (2 * room + 64) * sizeof record);
        if (!larger) return false;
        records = larger;
        room = 2 * room + 64;
    }
    if (record.name && !(record.name = strdup(record.name))) return false;
    records[count++] = record;
    return true;
}

static void take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    pthread_mutex_lock(&lock);
    for (void *record = NULL; used && !next_record(buffer, used, &record);) {
        const Transfer *it = record;
        if (it->kind == KERNEL) lost += !keep(*(Kernel *)record);
        if (it->kind == COPY || it->kind == FILL || it->kind == PEER_COPY)
            lost += !keep((Kernel){.start = it->start, .end = it->end, .device = it->device,
                                   .call = it->kind == PEER_COPY ? it->peer_call : it->call});
    }
    pthread_mutex_unlock(&lock);
    /* One of another size is a profiler's, which it had left with CUPTI. */
    if (size == BUFFER_BYTES) free(buffer);
}

static void disable(void) {
    for (size_t i = 0; i < Py_ARRAY_LENGTH(KINDS); i++) CUPTI(Disable, int)(KINDS[i]);
}

static int enable(void) {
    next_record = CUPTI(GetNextRecord, uint8_t *, size_t, void **);
    /* Each time, as a profiler puts its own in their place. */
    int status = CUPTI(RegisterCallbacks, void *, void *)(give_buffer, take_buffer);
    for (size_t i = 0; !status && i < Py_ARRAY_LENGTH(KINDS); i++)
        if ((status = CUPTI(Enable, int)(KINDS[i]))) disable();
    return status;
}

/* Returns CUPTI's status. */
PyObject *start_trace(PyObject *module, PyObject *cupti_handle) {
    int status;
    cupti = PyLong_AsVoidPtr(cupti_handle);
    WITHOUT_GIL(status = enable())
    return PyLong_FromLong(status);
}

/* The fields of each Activity (see ../../harness/trace.py) since the last call, and how many more
 * were lost. With a true argument, the trace also ends. */
PyObject *read_trace(PyObject *module, PyObject *stop) {
    size_t dropped = 0;
    Py_BEGIN_ALLOW_THREADS
    if (stop == Py_True) disable();
    CUPTI(FlushAll, uint32_t)(FORCED);
    CUPTI(GetNumDroppedRecords, void *, uint32_t, size_t *)(NULL, 0, &dropped);
    Py_END_ALLOW_THREADS

    pthread_mutex_lock(&lock);
    Kernel *taken = records, *end = records + count;
    dropped += lost;
    records = NULL;
    count = room = lost = 0;
    pthread_mutex_unlock(&lock);

    PyObject *list = PyList_New(0);
    for (Kernel *it = taken; it < end; free(it++->name)) {
        if (!list) continue;
        PyObject *item = Py_BuildValue(
            "IKKIs(iii)(iii)i", it->call, (unsigned long long)it->start,
            (unsigned long long)it->end, it->device, it->name ? it->name : "", it->grid[0],
            it->grid[1], it->grid[2], it->block[0], it->block[1], it->block[2],
            it->static_shared + it->dynamic_shared);
        if (!item || PyList_Append(list, item)) Py_CLEAR(list);
        Py_XDECREF(item);
    }
    free(taken);
    return list ? Py_BuildValue("Nn", list, (Py_ssize_t)dropped) : NULL;
}
