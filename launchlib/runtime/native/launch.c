/* One launch: packing, calling the driver, and what `Stream` does after it. */
#include "native.h"

enum { VALUE_ALIGNMENT = 8, STREAM_CAPTURE_IMPLICIT = 906 };

/* CUlaunchConfig, declared here so that building needs no CUDA headers. */
typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void *stream, *attributes;
    unsigned attribute_count;
} Config;

typedef struct {
    PyObject_HEAD
    PyObject *arguments, *ordinal, *describe; /* The first owns the others. */
    Config config;
    void *function, *context;
    int device;
    int (*launch)(const Config *, void *function, void **values, void **extra);
    int (*get_current)(void **), (*push_current)(void *), (*pop_current)(void **);
    int (*is_capturing)(void *stream, int *status), (*record_event)(void *event, void *stream);
    Rule parameters;
} FastPath;

/* What the driver is asked, and what it answers. */
typedef struct {
    void *values[MOST_ARGUMENTS];
    uint64_t mark; /* An event to record behind the kernel, or 0. */
    bool launched;
    int captured, status;
    const char *last_call;
} Call;

PyTypeObject *fast_path_type;
static PyObject *allocators, *captures, *driver_error, *hold, *resolve_stream;
static PyObject *numbers; /* A tuple of 0, 1, 2..., so that counting down allocates nothing. */
static PyObject *DEFAULT_STREAM;

static int leave_mark(const FastPath *self, Call *call, void *stream) {
    call->last_call = "cuStreamIsCapturing";
    int status = self->is_capturing(stream, &call->captured);
    if (status == STREAM_CAPTURE_IMPLICIT) {
        call->captured = true;
        return 0;
    }
    if (status || call->captured) return status;
    call->last_call = "cuEventRecord";
    return self->record_event((void *)(uintptr_t)call->mark, stream);
}

static void call_driver(const FastPath *self, Call *call, uintptr_t stream) {
    void *current = NULL, **values = self->parameters.part_count ? call->values : NULL;
    Config config = self->config;
    config.stream = (void *)stream;
    call->launched = false;
    call->captured = 0;
    call->last_call = "cuLaunchKernelEx";
    /* A launch blocks when the queue is full, perhaps behind a host function that needs the GIL. */
    Py_BEGIN_ALLOW_THREADS
    self->get_current(&current);
    bool is_current = current == self->context;
    int status = is_current ? 0 : self->push_current(self->context);
    if (!status) {
        status = self->launch(&config, self->function, values, NULL);
        call->launched = !status;
        if (!status && call->mark) status = leave_mark(self, call, config.stream);
        if (!is_current) self->pop_current(&current);
    }
    call->status = status;
    Py_END_ALLOW_THREADS
}

/* With CUDA_LAUNCH_BLOCKING=1, the launch that faults is the call that says so. */
static void raise_driver_error(const Call *call, const Note *note) {
    PyObject *error = PyObject_CallFunction(driver_error, "si", call->last_call, call->status);
    PyObject *sticky = error ? PyObject_GetAttrString(error, "sticky") : NULL;
    bool is_told = note->count && (call->launched || sticky == Py_True);
    if (sticky && (!is_told || tell_listeners(note)))
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(sticky);
    Py_XDECREF(error);
}

static bool find_in_batch(Rule *rule, PyObject *value, const Array *reading, PyObject *held) {
    PyObject *identity = PyLong_FromVoidPtr(value), *token = get(held, HELD_TOKEN);
    bool found = identity && token && PyDict_Contains(get(held, HELD_BATCH), identity) == 1;
    Py_XDECREF(identity);
    if (found) {
        Py_XDECREF(rule->token);
        rule->token = Py_NewRef(token);
        rule->last = value;
        rule->last_reading = *reading;
    }
    return found;
}

/* This looks at the batch after the launch: one that is sealed from now on covers the kernel. */
static bool keep_alive(const Frame *frame, PyObject *stream) {
    PyObject *held = frame->held, *countdown = get(held, HELD_COUNTDOWN);
    if (countdown == Py_None && !frame->foreign_count) return true;
    long left = countdown && PyLong_CheckExact(countdown) ? PyLong_AsLong(countdown) - 1 : 0;
    bool only_counts = 0 < left && left < Py_SIZE(numbers);
    for (int i = 0; only_counts && i < frame->foreign_count; i++) {
        Rule *rule = frame->foreign[i].rule;
        PyObject *value = frame->foreign[i].value;
        only_counts = is_still_held(rule, value, held) ||
                      find_in_batch(rule, value, &frame->foreign[i].reading, held);
    }
    if (only_counts) {
        set(held, HELD_COUNTDOWN, PyTuple_GetItem(numbers, left));
        return true;
    }
    PyObject *values[MOST_ARGUMENTS];
    for (int i = 0; i < frame->foreign_count; i++) values[i] = frame->foreign[i].value;
    PyObject *arrays = PyErr_Occurred() ? NULL : tuple_of(values, frame->foreign_count);
    bool done = arrays && succeeded(PyObject_CallFunctionObjArgs(hold, stream, arrays, NULL));
    Py_XDECREF(arrays);
    return done;
}

/* As `Stream._note_uses`. `writer` is the handle of `stream`. */
static bool note_uses(const Frame *frame, PyObject *stream, PyObject *writer) {
    for (int i = 0; i < frame->own_count; i++) {
        if (!frame->own[i].writes) continue;
        set(frame->own[i].memory, MEMORY_WRITER, writer);
        set(frame->own[i].memory, MEMORY_READY_ON, frame->queue);
    }
    return keep_alive(frame, stream);
}

static bool note_writes(const Frame *frame) {
    PyObject *tensors[MOST_ARGUMENTS], *torch = NULL;
    int count = 0;
    for (int i = 0; i < frame->foreign_count; i++) {
        if (!frame->foreign[i].rule->writes || !frame->foreign[i].reading.exchange) continue;
        tensors[count++] = frame->foreign[i].value;
        torch = frame->foreign[i].reading.library;
    }
    return !count || note_written(torch, tensors, count);
}

static bool leaves_anything(const Frame *frame) {
    for (int i = 0; i < frame->own_count; i++)
        if (frame->own[i].writes) return true;
    return frame->foreign_count;
}

/* As `Transient._open`: whether the other library's object still names this stream. */
static bool is_open(PyObject *transient, uintptr_t handle) {
    PyObject *ask = get(transient, TRANSIENT_ASK), *answer = ask ? PyObject_CallNoArgs(ask) : NULL;
    uint64_t version, found;
    bool open = answer && PyTuple_CheckExact(answer) && Py_SIZE(answer) >= 2 &&
                as_unsigned(PyTuple_GetItem(answer, 0), &version) && !version &&
                as_unsigned(PyTuple_GetItem(answer, 1), &found) && found == handle;
    Py_XDECREF(answer);
    return open;
}

Outcome decline(void) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return FAILED;
    PyErr_Clear();
    return DECLINED;
}

static Outcome attempt(FastPath *self, PyObject *stream, PyObject *const *arguments,
                       Py_ssize_t count) {
    /* Ours that takes its place once the launch is made: itself, unless it is transient. */
    PyObject *follower = get(stream, TRANSIENT_FOLLOWER), *lasting = follower ? follower : stream;
    PyObject *writer = get(lasting, STREAM_HANDLE);
    Frame frame;
    frame.queue = follower ? get(stream, TRANSIENT_HANDLE) : writer;
    uint64_t queue_value;
    if (!as_unsigned(get(frame.queue, HANDLE_VALUE), &queue_value) || !get(writer, HANDLE_VALUE) ||
        queue_value == PER_THREAD_STREAM || count != self->parameters.part_count ||
        Py_SIZE(captures))
        return DECLINED;
    /* The references taken here and in `own` keep another thread's close() from freeing them. */
    Py_INCREF(frame.queue);
    Py_INCREF(writer);
    frame.queue_value = (uintptr_t)queue_value;
    frame.follows_default = !queue_value || get(stream, STREAM_BLOCKING) == Py_True;
    frame.held = get(lasting, STREAM_HELD);
    frame.ordinal = self->ordinal;
    frame.device = self->device;
    frame.producer.library = NULL;
    frame.own_count = frame.foreign_count = 0;

    Call call;
    uint64_t bytes[MOST_BYTES / sizeof(uint64_t)];
    Note note;
    note.count = 0;
    bool ready =
        (!Py_SIZE(launch_listeners) || begin_note(&note, self->describe)) &&
        pack_arguments(&self->parameters, arguments, &frame, &note, (char *)bytes, call.values);
    call.mark = 0;
    if (ready && follower)
        ready = is_open(stream, frame.queue_value) &&
                (!leaves_anything(&frame) ||
                 as_unsigned(get(get(stream, TRANSIENT_MARK), HANDLE_VALUE), &call.mark));

    Outcome outcome = FAILED;
    if (ready) call_driver(self, &call, frame.queue_value);
    if (!ready)
        outcome = decline();
    else if (call.status)
        raise_driver_error(&call, &note);
    else if ((call.captured || note_uses(&frame, lasting, writer)) && note_writes(&frame) &&
             (!note.count || tell_listeners(&note)))
        outcome = LAUNCHED;
    while (frame.own_count) Py_DECREF(frame.own[--frame.own_count].memory);
    while (frame.foreign_count) Py_DECREF(frame.foreign[--frame.foreign_count].value);
    drop_note(&note);
    Py_DECREF(writer);
    Py_DECREF(frame.queue);
    return outcome;
}

/* `Plan.run` decides while an allocator is watching. */
static bool is_usable(PyObject *fast_path, PyObject *loaded) {
    return fast_path && Py_TYPE(fast_path) == fast_path_type && loaded && loaded != Py_None &&
           !Py_SIZE(allocators);
}

/* As `resolve_stream`, which is called for all but the two common cases. */
static PyObject *resolve(const FastPath *self, PyObject *kernel, PyObject *stream) {
    PyObject *state = get(kernel, KERNEL_STATE);
    if (!state) return NULL;
    if (get(stream, STREAM_STATE) == state) return Py_NewRef(stream);
    if (stream == Py_None && default_stream_is_current(self->ordinal))
        return PyObject_GetAttr(state, DEFAULT_STREAM);
    if (PyErr_Occurred()) return NULL;
    return PyObject_CallFunctionObjArgs(resolve_stream, state, stream, NULL);
}

Outcome attempt_plan(PyObject *kernel, PyObject *plan, PyObject *stream,
                     PyObject *const *arguments, Py_ssize_t count) {
    PyObject *fast_path = get(plan, PLAN_FAST_PATH), *loaded = get(kernel, KERNEL_HANDLE);
    if (!is_usable(fast_path, loaded)) return DECLINED;
    Py_INCREF(loaded);
    Py_INCREF(fast_path);
    PyObject *resolved = resolve((FastPath *)fast_path, kernel, stream);
    Outcome outcome =
        resolved ? attempt((FastPath *)fast_path, resolved, arguments, count) : decline();
    Py_XDECREF(resolved);
    Py_DECREF(fast_path);
    Py_DECREF(loaded);
    return outcome;
}

Outcome attempt_bound(PyObject *bound, PyObject *const *arguments, Py_ssize_t count) {
    PyObject *kernel = get(bound, BOUND_KERNEL), *plan = get(bound, BOUND_PLAN);
    if (get(bound, BOUND_FOLLOWS) != Py_False)
        return attempt_plan(kernel, plan, Py_None, arguments, count);
    PyObject *fast_path = get(plan, PLAN_FAST_PATH), *loaded = get(kernel, KERNEL_HANDLE);
    if (!is_usable(fast_path, loaded)) return DECLINED;
    Py_INCREF(loaded);
    Py_INCREF(fast_path);
    Outcome outcome = attempt((FastPath *)fast_path, get(bound, BOUND_STREAM), arguments, count);
    Py_DECREF(fast_path);
    Py_DECREF(loaded);
    return outcome;
}

static PyObject *fast_path_call(PyObject *self, PyObject *arguments, PyObject *keywords) {
    PyObject *stream, *values, *items[MOST_ARGUMENTS];
    if (!PyArg_ParseTuple(arguments, "OO!", &stream, &PyTuple_Type, &values)) return NULL;
    Outcome outcome = attempt((FastPath *)self, stream, items, unpack(values, items));
    return outcome == FAILED ? NULL : PyBool_FromLong(outcome);
}

static bool lay_out(Rule *parameters) {
    size_t end = 0;
    for (int i = 0; i < parameters->part_count; i++) {
        Rule *rule = &parameters->parts[i];
        rule->offset = (int)end;
        end += ((size_t)rule->size + VALUE_ALIGNMENT - 1) / VALUE_ALIGNMENT * VALUE_ALIGNMENT;
    }
    if (parameters->part_count <= MOST_ARGUMENTS && end <= MOST_BYTES) return true;
    return PyErr_Format(PyExc_OverflowError, "the parameters are too many or too large");
}

static PyObject *fast_path_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *rules, *ordinal, *describe, *owner;
    unsigned long long config, function, context, entry[6];
    if (!PyArg_ParseTuple(arguments, "O!O!O(OKKKKKKKKK)", &PyTuple_Type, &rules, &PyLong_Type,
                          &ordinal, &describe, &owner, &config, &function, &context, &entry[0],
                          &entry[1], &entry[2], &entry[3], &entry[4], &entry[5]))
        return NULL;
    FastPath *self = (FastPath *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->arguments = Py_NewRef(arguments);
    self->ordinal = ordinal;
    self->describe = describe;
    self->device = (int)PyLong_AsUnsignedLongMask(ordinal);
    self->config = *(Config *)(uintptr_t)config;
    self->function = (void *)(uintptr_t)function;
    self->context = (void *)(uintptr_t)context;
    self->launch = (int (*)(const Config *, void *, void **, void **))(uintptr_t)entry[0];
    self->get_current = (int (*)(void **))(uintptr_t)entry[1];
    self->push_current = (int (*)(void *))(uintptr_t)entry[2];
    self->pop_current = (int (*)(void **))(uintptr_t)entry[3];
    self->is_capturing = (int (*)(void *, int *))(uintptr_t)entry[4];
    self->record_event = (int (*)(void *, void *))(uintptr_t)entry[5];
    if (read_parts(&self->parameters, rules) && lay_out(&self->parameters))
        return (PyObject *)self;
    Py_DECREF((PyObject *)self);
    return NULL;
}

static void fast_path_dealloc(FastPath *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    clear_rule(&self->parameters);
    Py_XDECREF(self->arguments);
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

PyObject *configure(PyObject *module, PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "O!O!OOOO!", &PyList_Type, &allocators, &PyList_Type,
                          &captures, &driver_error, &hold, &resolve_stream, &PyTuple_Type,
                          &numbers))
        return NULL;
    Py_INCREF(arguments);
    if (!(DEFAULT_STREAM = PyUnicode_InternFromString("default_stream"))) return NULL;
    Py_RETURN_NONE;
}

static PyType_Slot fast_path_slots[] = {
    {Py_tp_new, fast_path_new},
    {Py_tp_call, fast_path_call},
    {Py_tp_dealloc, fast_path_dealloc},
    {0}};
PyType_Spec fast_path_spec = {"launchlib.runtime._native.FastPath", sizeof(FastPath), 0,
                              Py_TPFLAGS_DEFAULT, fast_path_slots};
