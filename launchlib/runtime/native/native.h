/* The optional C path of a launch. It handles the common arguments and declines everything else,
 * so that Python makes every other decision and writes every message. See ../fast_path.py. */
#pragma once
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* slots.c: the `__slots__` of launchlib's Python classes, reached by offset. */
typedef enum {
    ARRAY_DTYPE,
    ARRAY_SHAPE,
    ARRAY_VIEW,
    BOUND_KERNEL,
    BOUND_PLAN,
    BOUND_FOLLOWS,
    BOUND_STREAM,
    HANDLE_USED,
    HANDLE_VALUE,
    HELD_BATCH,
    HELD_COUNTDOWN,
    HELD_TOKEN,
    KERNEL_HANDLE,
    KERNEL_LAST_LAUNCH,
    KERNEL_PLANS,
    KERNEL_STATE,
    MAP_ARRAY,
    MAP_DATA,
    MAP_ORDINAL,
    MAP_TILING,
    MEMORY_HANDLE,
    MEMORY_READY_ON,
    MEMORY_WRITER,
    PLAN_FAST_PATH,
    RECENT_KEPT,
    STREAM_BLOCKING,
    STREAM_HANDLE,
    STREAM_HELD,
    STREAM_STATE,
    TILING_ADDRESS,
    TILING_SHAPE,
    TRANSIENT_ASK,
    TRANSIENT_FOLLOWER,
    TRANSIENT_HANDLE,
    TRANSIENT_MARK,
    VIEW_ADDRESS,
    VIEW_DEVICE,
    VIEW_DTYPE,
    VIEW_OWNER,
    FIELD_COUNT,
} Field;

typedef struct {
    const char *class_name, *name;
    PyTypeObject *type;
    Py_ssize_t offset;
} Slot;

extern Slot slots[FIELD_COUNT];

PyObject *introduce(PyObject *module, PyObject *type);

/* A borrowed reference; NULL if `object` is NULL or of another class, or the slot is empty. */
static inline PyObject *get(PyObject *object, Field field) {
    if (!object || Py_TYPE(object) != slots[field].type) return NULL;
    return *(PyObject **)((char *)object + slots[field].offset);
}

/* `get` must have succeeded on `object`. */
static inline void set(PyObject *object, Field field, PyObject *value) {
    PyObject **place = (PyObject **)((char *)object + slots[field].offset), *old = *place;
    if (old == value) return;
    *place = Py_NewRef(value);
    Py_XDECREF(old);
}

static inline bool as_unsigned(PyObject *number, uint64_t *result) {
    if (!number || !PyLong_CheckExact(number)) return false;
    *result = PyLong_AsUnsignedLongLongMask(number);
    return true;
}

/* This takes a new reference, or NULL, and lets go of it. */
static inline bool succeeded(PyObject *result) {
    Py_XDECREF(result);
    return result != NULL;
}

static inline PyObject *tuple_of(PyObject *const *items, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) PyTuple_SetItem(tuple, i, Py_NewRef(items[i]));
    return tuple;
}

/* Below, a `false` or a NULL may leave an exception set. */

/* arrays.c: where another library's array is, if it is dense and on the wanted device. */
typedef struct {
    uint64_t address;
    PyObject *dtype;   /* An interned name. Like `library`, it is borrowed and never freed. */
    PyObject *library; /* NULL until the array has been read once. */
    /* The rest is a tensor's. Its lengths are valid only until Python code next runs. */
    const void *exchange;
    const int64_t *lengths;
    int axes, dlpack_type;
} Array;

/* The stream on which a library is working, asked once for each launch. */
typedef struct {
    PyObject *library;
    uintptr_t stream;
} Producer;

PyObject *configure_arrays(PyObject *module, PyObject *arguments);
/* `array` is zeroed, or holds an earlier reading of this very object. */
bool read_foreign(PyObject *value, int device, Array *array, Producer *producer);
/* `array` is a fresh reading of `value`, or NULL. */
bool has_shape(PyObject *value, const Array *array, PyObject *shape);
/* Tell torch that a kernel may have changed these. `library` is that of their readings. */
bool note_written(PyObject *library, PyObject *const *tensors, int count);
/* Whether no library has made another stream current. */
bool default_stream_is_current(PyObject *device);

/* packing.c: following the rules of arguments/rules.py. */
enum { MOST_ARGUMENTS = 64, MOST_BYTES = 4096, LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 };
typedef enum { INTEGER, FLOAT, POINTER, NUMPY_ONLY, ROW, STRUCT } Passing;

/* Python's answer about one value, which holds for all of its class, dtype and shape. */
typedef struct {
    PyObject *type, *dtype, *shape, *answer;
} Memo;

typedef struct Rule {
    int passing, size, offset, writes, takes_tensor_map, part_count;
    long long lowest, highest;
    unsigned long long alignment;
    PyObject *numpy_type, *dtypes, *usual_dtype, *name, *ctype; /* Borrowed from Python's rule. */
    struct Rule *parts;
    /* The foreign array last passed here. While the stream's token is this one, it is still in the
     * open batch, so it is alive, and `last` is no other object's address. */
    PyObject *last, *token;
    Array last_reading;
    Memo is_plain, description;
} Rule;

/* One launch. It lives on the stack, so that threads share nothing, and owns its arrays. */
typedef struct {
    PyObject *queue, *held, *ordinal;
    uintptr_t queue_value;
    bool follows_default;
    Producer producer;
    int device, own_count, foreign_count;
    struct { PyObject *memory; bool writes; } own[MOST_ARGUMENTS];
    struct { PyObject *value; Rule *rule; Array reading; } foreign[MOST_ARGUMENTS];
} Frame;

typedef struct Note Note;

PyObject *configure_packing(PyObject *module, PyObject *arguments);
/* Reads a tuple of rules into `whole`'s parts, which `clear_rule` frees even after a failure. */
bool read_parts(Rule *whole, PyObject *rules);
void clear_rule(Rule *rule);
/* Packs each argument at its rule's offset in `bytes`, and points `values` at those places. */
bool pack_arguments(const Rule *parameters, PyObject *const *arguments, Frame *frame, Note *note,
                    char *bytes, void **values);
/* What `function(value, extra)` returns, which is asked only if `memo` is of an unlike value.
 * `extra` may be NULL, and `array` is as for `has_shape`. */
PyObject *recall(Memo *memo, PyObject *value, const Array *array, PyObject *function,
                 PyObject *extra);

static inline bool is_still_held(const Rule *rule, PyObject *value, PyObject *held) {
    return rule->last == value && rule->token == get(held, HELD_TOKEN);
}

/* notes.c: a launch as a `Note` of ../tracing.py, for the listeners. */
enum { NOTE_FUNCTION, NOTE_CODE, NOTE_INSTRUCTION, NOTE_ARGUMENTS };

struct Note {
    int count; /* 0 if nobody listens. */
    PyObject *items[NOTE_ARGUMENTS + MOST_ARGUMENTS];
};

extern PyObject *launch_listeners;

PyObject *configure_notes(PyObject *module, PyObject *arguments);
bool begin_note(Note *note, PyObject *describe);
/* Call right after packing `value`. */
bool note_argument(Note *note, Rule *rule, PyObject *value, const Frame *frame);
bool tell_listeners(const Note *note);

static inline void drop_note(Note *note) {
    for (int i = 0; i < note->count; i++) Py_DECREF(note->items[i]);
}

/* ring.c */
extern PyType_Spec ring_spec;
extern PyTypeObject *ring_type;

void keep_in_ring(PyObject *ring, PyObject *const *items, int count);

/* launch.c */
typedef enum { FAILED = -1, DECLINED, LAUNCHED } Outcome;

extern PyType_Spec fast_path_spec;
extern PyTypeObject *fast_path_type;

PyObject *configure(PyObject *module, PyObject *arguments);
/* Drops an error, which Python will meet again and describe, but not an interrupt. */
Outcome decline(void);
Outcome attempt_bound(PyObject *bound, PyObject *const *arguments, Py_ssize_t count);
/* `stream` is what the user gave. */
Outcome attempt_plan(PyObject *kernel, PyObject *plan, PyObject *stream,
                     PyObject *const *arguments, Py_ssize_t count);

/* Returns the tuple's length, even if not all of it fits. */
static inline Py_ssize_t unpack(PyObject *tuple, PyObject *items[MOST_ARGUMENTS]) {
    for (Py_ssize_t i = 0; i < Py_SIZE(tuple) && i < MOST_ARGUMENTS; i++)
        items[i] = PyTuple_GetItem(tuple, i);
    return Py_SIZE(tuple);
}

/* calls.c: the ways in that have no Python frame. */
extern PyType_Spec bound_spec;

PyObject *wrap_launch(PyObject *module, PyObject *arguments);
