/* The kernels that any library launched, by CUPTI's callbacks, and how far each stream has got.
 *
 * Before a launch, its stream is made to write the launch's number to host memory. A fault stops
 * every stream, so the number that each wrote last tells which kernel it was in.
 */
#include "driver.h"

#include <dlfcn.h>
#include <pthread.h>

enum { DRIVER_API = 1, ON_ENTRY = 0, DEVICE_MAP = 2, PER_THREAD_STREAM = 2 };
enum { PROGRAMMATIC_STREAM_SERIALIZATION = 6 };
/* The driver queues about a thousand launches, so the one that faulted is still kept. */
enum { KEPT = 4096, NAME_BUCKETS = 1024, MOST_CONTEXTS = 16, MOST_STREAMS = 128, PAGE = 1 << 16 };
#define IS_FAULT(status) (700 <= (status) && (status) < 800)
typedef enum { PLAIN, WITH_CONFIG, GRAPH } Form;

/* cuLaunchKernel, cuLaunchCooperativeKernel, cuLaunchKernelEx and cuGraphLaunch. */
static const struct {
    uint32_t id, per_thread_id;
    Form form;
} FUNCTIONS[] = {{307, 442, PLAIN}, {477, 478, PLAIN}, {652, 653, WITH_CONFIG}, {514, 515, GRAPH}};

typedef struct {
    unsigned shape[7];
    void *stream;
    const struct { int id; uint64_t value[8]; } *attributes;
    unsigned attribute_count;
} Config;
typedef struct {
    int site;
    const char *function;
    const union {
        struct { void *function; unsigned shape[7]; void *stream; } plain;
        struct { void *graph, *stream; } graph;
        const Config *config;
    } *parameters;
    const void *result;
    const char *symbol;
    void *context;
} Call;

typedef struct Name {
    struct Name *next;
    char text[];
} Name;
typedef struct {
    unsigned long long id;
    volatile uint32_t *reached; /* One for each stream. NULL if the driver cannot write there. */
    uint64_t reached_on_device;
} Context;
typedef struct {
    const Context *context;
    void *handle;
    const Name *last;
} Stream;
typedef struct {
    const Name *name;
    int stream; /* -1 if there were too many. */
    bool marked;
} Launch;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Name *names[NAME_BUCKETS];
static Context contexts[MOST_CONTEXTS];
static Stream streams[MOST_STREAMS];
static Launch launches[KEPT];
static int context_count, stream_count;
static uint32_t first = 1, next = 1;
static void *cupti, *subscriber;
static _Atomic bool marking = true;

/* The guard's kernel, and those of ../measuring.ptx. */
static bool is_ours(const char *symbol) {
    static const char *const OURS[] = {GUARD_KERNEL, "launchlib_nothing", "launchlib_hold",
                                       "launchlib_flush"};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(OURS); i++)
        if (!strcmp(symbol, OURS[i])) return true;
    return false;
}

static const Name *interned(const char *text) {
    uint32_t hash = 0;
    for (const char *at = text; *at; at++) hash = hash * 31 + *at;
    Name **link = &names[hash % NAME_BUCKETS];
    while (*link && strcmp((*link)->text, text)) link = &(*link)->next;
    if (!*link && (*link = calloc(1, sizeof(Name) + strlen(text) + 1))) strcpy((*link)->text, text);
    return *link;
}

static const Context *context_of(void *handle) {
    unsigned long long id;
    if (cuCtxGetId(handle, &id)) return NULL;
    for (int i = 0; i < context_count; i++)
        if (contexts[i].id == id) return &contexts[i];
    if (context_count == MOST_CONTEXTS) return NULL;
    Context *context = &contexts[context_count++];
    context->id = id;
    /* Ours, and never freed, so that it can still be read once the context is gone. */
    void *page = aligned_alloc(PAGE, PAGE);
    int mode = RELAXED;
    cuThreadExchangeStreamCaptureMode(&mode);
    if (page && !cuMemHostRegister(memset(page, 0, PAGE), PAGE, DEVICE_MAP) &&
        !cuMemHostGetDevicePointer(&context->reached_on_device, page, 0))
        context->reached = page;
    cuThreadExchangeStreamCaptureMode(&mode);
    return context;
}

static int stream_number(const Context *context, void *handle) {
    for (int i = 0; i < stream_count; i++)
        if (streams[i].context == context && streams[i].handle == handle) return i;
    if (!context || stream_count == MOST_STREAMS) return -1;
    streams[stream_count] = (Stream){context, handle};
    return stream_count++;
}

static void note(const Call *call, const char *symbol, void *handle, bool can_mark) {
    /* Each thread has a default stream of its own, under one handle. */
    void *key = handle == (void *)PER_THREAD_STREAM ? (void *)pthread_self() : handle;
    pthread_mutex_lock(&lock);
    const Context *context = context_of(call->context);
    Launch launch = {interned(symbol), stream_number(context, key)};
    Stream *stream = launch.stream < 0 ? NULL : &streams[launch.stream];
    /* A kernel that is launched over and over, as when it is timed, costs nothing more. */
    bool is_new = launch.name && !(stream && stream->last == launch.name);
    uint32_t number = next;
    if (is_new) {
        launch.marked = can_mark && stream && stream->last && context->reached;
        launches[next++ % KEPT] = launch;
        if (stream) stream->last = launch.name;
    }
    pthread_mutex_unlock(&lock);
    if (!launch.marked) return;
    uint64_t place = context->reached_on_device + launch.stream * sizeof number;
    int status = cuStreamWriteValue32(handle, place, number, 0);
    /* After a fault this launch fails too, and so must not become a suspect. */
    if (status && !IS_FAULT(status)) launches[number % KEPT].marked = false;
}

/* A write in between would keep it from starting before the last kernel ends. */
static bool overlaps(const Config *config) {
    for (unsigned i = 0; i < config->attribute_count; i++)
        if (config->attributes[i].id == PROGRAMMATIC_STREAM_SERIALIZATION) return true;
    return false;
}

static void on_call(void *unused, int domain, uint32_t id, const Call *call) {
    if (call->site != ON_ENTRY) return;
    size_t i = 0;
    while (FUNCTIONS[i].id != id && FUNCTIONS[i].per_thread_id != id) i++;
    Form form = FUNCTIONS[i].form;
    const Config *config = form == WITH_CONFIG ? call->parameters->config : NULL;
    const char *symbol = form == GRAPH ? "a CUDA graph" : call->symbol;
    if (!symbol || is_ours(symbol) || (form == WITH_CONFIG && !config)) return;
    void *stream = config          ? config->stream
                   : form == GRAPH ? call->parameters->graph.stream
                                   : call->parameters->plain.stream;
    if (!stream && id == FUNCTIONS[i].per_thread_id) stream = (void *)PER_THREAD_STREAM;
    int capturing;
    if (!cuStreamIsCapturing(stream, &capturing) && !capturing)
        note(call, symbol, stream, marking && !(config && overlaps(config)));
}

PyObject *follow_launches(PyObject *module, PyObject *cupti_handle) {
    if (subscriber || !load_driver()) Py_RETURN_NONE;
    cupti = PyLong_AsVoidPtr(cupti_handle);
    int (*subscribe)(void **, void *, void *) = dlsym(cupti, "cuptiSubscribe");
    int (*enable)(uint32_t, void *, int, uint32_t) = dlsym(cupti, "cuptiEnableCallback");
    /* It takes one subscriber, and refuses us if a tool came first. */
    if (!subscribe || subscribe(&subscriber, on_call, NULL)) subscriber = NULL;
    for (size_t i = 0; subscriber && i < Py_ARRAY_LENGTH(FUNCTIONS); i++) {
        enable(true, subscriber, DRIVER_API, FUNCTIONS[i].id);
        enable(true, subscriber, DRIVER_API, FUNCTIONS[i].per_thread_id);
    }
    Py_RETURN_NONE;
}

PyObject *stop_following(PyObject *module, PyObject *unused) {
    if (subscriber) ((int (*)(void *))dlsym(cupti, "cuptiUnsubscribe"))(subscriber);
    subscriber = NULL;
    return forget_launches(module, unused);
}

PyObject *mark_launches(PyObject *module, PyObject *on) {
    marking = on == Py_True;
    Py_RETURN_NONE;
}

PyObject *forget_launches(PyObject *module, PyObject *unused) {
    pthread_mutex_lock(&lock);
    first = next;
    stream_count = 0;
    pthread_mutex_unlock(&lock);
    Py_RETURN_NONE;
}

/* (symbol, whether its stream may have been in it when the device stopped), oldest first. */
PyObject *list_launches(PyObject *module, PyObject *unused) {
    bool passed[MOST_STREAMS] = {0};
    PyObject *list = PyList_New(0);
    uint32_t end = next;
    for (uint32_t number = end - Py_MIN(end - first, KEPT); list && number < end; number++) {
        Launch launch = launches[number % KEPT];
        bool is_suspect = launch.stream < 0;
        if (!is_suspect) {
            volatile uint32_t *reached = streams[launch.stream].context->reached;
            uint32_t last_begun = reached ? reached[launch.stream] : 0;
            passed[launch.stream] |= launch.marked && number > last_begun;
            is_suspect = number >= last_begun && !passed[launch.stream];
        }
        PyObject *item = Py_BuildValue("yN", launch.name->text, PyBool_FromLong(is_suspect));
        if (!item || PyList_Append(list, item)) Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

void kernels_forked(void) { pthread_mutex_init(&lock, NULL); }
