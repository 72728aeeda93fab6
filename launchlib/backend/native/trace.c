/* The kernels that the device ran, by CUPTI's activity records.
 *
 * Unlike the callbacks of kernels.c, these show each kernel of a graph, and need no subscriber.
 * CUPTI calls back under its own locks, where waiting for the GIL could deadlock.
 */
#include "native.h"

#include <dlfcn.h>
#include <pthread.h>

enum { CONCURRENT_KERNEL = 10, FORCED = 1, BUFFER_BYTES = 1 << 20 };

/* How every version of CUpti_ActivityKernel begins, in CUDA 12 and 13. */
typedef struct {
    uint32_t kind, settings[3];
    uint64_t start, end, completed;
    uint32_t device, context, stream;
    int32_t grid[3], block[3], static_shared, dynamic_shared;
    uint32_t local_memory[2], correlation;
    int64_t grid_id;
    char *name;
} Record;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Record *records;
static size_t count, room, lost;
static void *cupti;

#define CUPTI(name, ...) ((int (*)(__VA_ARGS__))dlsym(cupti, "cuptiActivity" #name))
static int (*next_record)(uint8_t *, size_t, Record **);

static void give_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
    *buffer = calloc(1, BUFFER_BYTES);
    *size = *buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
}

static bool keep(Record record) {
    if (count == room) {
        Record *larger = realloc(records, (2 * room + 64) * sizeof record);
        if (!larger) return false;
        records = larger;
        room = 2 * room + 64;
    }
    if (!record.name || !(record.name = strdup(record.name))) return false;
    records[count++] = record;
    return true;
}

static void take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    pthread_mutex_lock(&lock);
    for (Record *record = NULL; used && !next_record(buffer, used, &record);)
        if (record->kind == CONCURRENT_KERNEL) lost += !keep(*record);
    pthread_mutex_unlock(&lock);
    /* One of another size is a profiler's, which it had left with CUPTI. */
    if (size == BUFFER_BYTES) free(buffer);
}

/* Returns CUPTI's status. */
PyObject *start_trace(PyObject *module, PyObject *cupti_handle) {
    int status;
    cupti = PyLong_AsVoidPtr(cupti_handle);
    next_record = CUPTI(GetNextRecord, uint8_t *, size_t, Record **);
    /* Each time, as a profiler puts its own in their place. */
    WITHOUT_GIL(status = CUPTI(RegisterCallbacks, void *, void *)(give_buffer, take_buffer))
    if (!status) {
        WITHOUT_GIL(status = CUPTI(Enable, int)(CONCURRENT_KERNEL))
    }
    return PyLong_FromLong(status);
}

/* (launch call's number, start, symbol, grid, block, shared memory) for each kernel since the last
 * call, and how many more were lost. With a true argument, the trace also ends. */
PyObject *read_trace(PyObject *module, PyObject *stop) {
    size_t dropped = 0;
    Py_BEGIN_ALLOW_THREADS
    if (stop == Py_True) CUPTI(Disable, int)(CONCURRENT_KERNEL);
    CUPTI(FlushAll, uint32_t)(FORCED);
    CUPTI(GetNumDroppedRecords, void *, uint32_t, size_t *)(NULL, 0, &dropped);
    Py_END_ALLOW_THREADS

    pthread_mutex_lock(&lock);
    Record *taken = records, *end = records + count;
    dropped += lost;
    records = NULL;
    count = room = lost = 0;
    pthread_mutex_unlock(&lock);

    PyObject *list = PyList_New(0);
    for (Record *each = taken; each < end; free(each++->name)) {
        if (!list) continue;
        PyObject *item = Py_BuildValue(
            "IKy(iii)(iii)i", each->correlation, (unsigned long long)each->start, each->name,
            each->grid[0], each->grid[1], each->grid[2], each->block[0], each->block[1],
            each->block[2], each->static_shared + each->dynamic_shared);
        if (!item || PyList_Append(list, item)) Py_CLEAR(list);
        Py_XDECREF(item);
    }
    free(taken);
    return list ? Py_BuildValue("Nn", list, (Py_ssize_t)dropped) : NULL;
}
