/* Packing arguments by the rules that Python made. */
#include "native.h"

#include <math.h>

#define INLINE static inline Py_ALWAYS_INLINE

static PyObject *is_plain_data, *ndarray_type, *record_type;
static PyObject *DTYPE, *KERNEL_ARG, *SHAPE;

PyObject *configure_packing(PyObject *module, PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "OOO", &is_plain_data, &ndarray_type, &record_type))
        return NULL;
    Py_INCREF(arguments);
    if (!(DTYPE = PyUnicode_InternFromString("dtype")) ||
        !(KERNEL_ARG = PyUnicode_InternFromString("__kernel_arg__")) ||
        !(SHAPE = PyUnicode_InternFromString("shape")))
        return NULL;
    Py_RETURN_NONE;
}

bool read_parts(Rule *whole, PyObject *rules) {
    if (!Py_SIZE(rules)) return true;
    if (!(whole->parts = PyMem_Calloc(Py_SIZE(rules), sizeof(Rule)))) return PyErr_NoMemory();
    whole->part_count = (int)Py_SIZE(rules);
    for (int i = 0; i < whole->part_count; i++) {
        Rule *rule = &whole->parts[i];
        PyObject *parts;
        if (!PyArg_ParseTuple(PyTuple_GetItem(rules, i), "iiLLOO!KpO!UiOp", &rule->passing,
                              &rule->size, &rule->lowest, &rule->highest, &rule->numpy_type,
                              &PyTuple_Type, &rule->dtypes, &rule->alignment, &rule->writes,
                              &PyTuple_Type, &parts, &rule->name, &rule->offset, &rule->ctype,
                              &rule->takes_tensor_map) ||
            !read_parts(rule, parts))
            return false;
        rule->usual_dtype = Py_SIZE(rule->dtypes) ? PyTuple_GetItem(rule->dtypes, 0) : NULL;
    }
    return true;
}

static void forget(Memo memo) {
    Py_XDECREF(memo.type);
    Py_XDECREF(memo.dtype);
    Py_XDECREF(memo.shape);
    Py_XDECREF(memo.answer);
}

void clear_rule(Rule *rule) {
    for (int i = 0; i < rule->part_count; i++) clear_rule(&rule->parts[i]);
    PyMem_Free(rule->parts);
    Py_XDECREF(rule->token);
    forget(rule->is_plain);
    forget(rule->description);
}

PyObject *recall(Memo *memo, PyObject *value, const Array *array, PyObject *function,
                 PyObject *extra) {
    PyObject *type = (PyObject *)Py_TYPE(value);
    PyObject *dtype = array ? array->dtype : get(value, ARRAY_DTYPE);
    bool is_array = dtype || type == ndarray_type;
    if (dtype)
        Py_INCREF(dtype);
    else if ((is_array || type == record_type) && !(dtype = PyObject_GetAttr(value, DTYPE)))
        return NULL;
    /* Another thread may replace the memo whenever Python code runs. */
    PyObject *answer = memo->type == type && memo->dtype == dtype ? Py_NewRef(memo->answer) : NULL;
    if (answer && (!is_array || has_shape(value, array, memo->shape))) {
        Py_XDECREF(dtype);
        return answer;
    }
    Py_XDECREF(answer);
    Memo fresh = {Py_NewRef(type), dtype, NULL, NULL};
    if (!PyErr_Occurred() && (!is_array || (fresh.shape = PyObject_GetAttr(value, SHAPE))))
        fresh.answer = PyObject_CallFunctionObjArgs(function, value, extra, NULL);
    answer = Py_XNewRef(fresh.answer);
    Memo unwanted = answer ? *memo : fresh;
    if (answer) *memo = fresh;
    forget(unwanted);
    return answer;
}

/* A copy of a constant size is one instruction. CUDA hosts are little-endian. */
static inline void put_integer(char *bytes, uint64_t integer, int size) {
    if (size == 4)
        memcpy(bytes, &integer, 4);
    else if (size == 8)
        memcpy(bytes, &integer, 8);
    else
        memcpy(bytes, &integer, size == 2 ? 2 : 1);
}

Py_NO_INLINE static bool pack_buffer(const Rule *rule, PyObject *value, char *bytes) {
    Py_buffer buffer;
    if (PyObject_GetBuffer(value, &buffer, PyBUF_SIMPLE)) return false;
    bool fits = buffer.len == rule->size;
    if (fits) memcpy(bytes, buffer.buf, rule->size);
    PyBuffer_Release(&buffer);
    return fits;
}

INLINE bool pack_number(const Rule *rule, PyObject *value, char *bytes) {
    if (rule->passing == INTEGER && (PyLong_CheckExact(value) || PyBool_Check(value))) {
        int overflow;
        long long whole = PyLong_AsLongLongAndOverflow(value, &overflow);
        put_integer(bytes, (uint64_t)whole, rule->size);
        return !overflow && rule->lowest <= whole && whole <= rule->highest;
    }
    if (rule->passing == FLOAT && (PyFloat_CheckExact(value) || PyLong_CheckExact(value))) {
        double real = PyFloat_CheckExact(value) ? PyFloat_AsDouble(value) : PyLong_AsDouble(value);
        if (real == -1 && PyErr_Occurred()) return false;
        if (rule->size == sizeof real) {
            memcpy(bytes, &real, sizeof real);
            return true;
        }
        float single = (float)real;
        memcpy(bytes, &single, sizeof single);
        return isfinite(single) || isinf(real);
    }
    return (PyObject *)Py_TYPE(value) == rule->numpy_type && pack_buffer(rule, value, bytes);
}

/* Small integers are shared, so two ordinals are equal if they are one object. */
INLINE bool use_own(const Rule *rule, PyObject *view, Frame *frame) {
    PyObject *memory = get(view, VIEW_OWNER), *ready_on = get(memory, MEMORY_READY_ON);
    PyObject *allocation = get(memory, MEMORY_HANDLE);
    if ((ready_on != frame->queue && ready_on != Py_None) || !get(allocation, HANDLE_USED) ||
        get(view, VIEW_DEVICE) != frame->ordinal || frame->own_count == MOST_ARGUMENTS)
        return false;
    set(allocation, HANDLE_USED, Py_True);
    frame->own[frame->own_count].writes = rule->writes;
    frame->own[frame->own_count++].memory = Py_NewRef(memory);
    return true;
}

/* NULL unless the launch comes after the producer's work without a wait being added. */
Py_NO_INLINE static const Array *use_foreign(Rule *rule, PyObject *value, Frame *frame) {
    if (frame->foreign_count == MOST_ARGUMENTS) return NULL;
    Array *array = &frame->foreign[frame->foreign_count].reading;
    *array = is_still_held(rule, value, frame->held) ? rule->last_reading : (Array){0};
    if (!read_foreign(value, frame->device, array, &frame->producer)) return NULL;
    uintptr_t producer = frame->producer.stream;
    if (producer > LEGACY_STREAM ? producer != frame->queue_value : !frame->follows_default)
        return NULL;
    frame->foreign[frame->foreign_count].rule = rule;
    frame->foreign[frame->foreign_count++].value = Py_NewRef(value);
    return array;
}

INLINE bool pack_pointer(Rule *rule, PyObject *value, Frame *frame, char *bytes) {
    uint64_t address = 0;
    PyObject *view = get(value, ARRAY_VIEW), *dtype = rule->usual_dtype;
    if (view) {
        if (!use_own(rule, view, frame) || !as_unsigned(get(view, VIEW_ADDRESS), &address) ||
            !(dtype = get(view, VIEW_DTYPE)))
            return false;
    } else if (value != Py_None) {
        const Array *array = use_foreign(rule, value, frame);
        if (!array) return false;
        address = array->address;
        dtype = array->dtype;
    }
    memcpy(bytes, &address, sizeof address);
    if (address & (rule->alignment - 1)) return false;
    return dtype == rule->usual_dtype || PySequence_Contains(rule->dtypes, dtype) == 1;
}

static bool pack_tensor_map(Rule *rule, PyObject *map, Frame *frame, char *bytes) {
    PyObject *described = get(map, MAP_ARRAY), *view = get(described, ARRAY_VIEW);
    if (!rule->takes_tensor_map || !described || get(map, MAP_ORDINAL) != frame->ordinal)
        return false;
    if (view) { /* It is never moved or reshaped. */
        if (!use_own(rule, view, frame)) return false;
    } else {
        const Array *array = use_foreign(rule, described, frame);
        PyObject *tiling = get(map, MAP_TILING);
        uint64_t address;
        if (!array || !as_unsigned(get(tiling, TILING_ADDRESS), &address) ||
            address != array->address || !has_shape(described, array, get(tiling, TILING_SHAPE)))
            return false;
    }
    return pack_buffer(rule, get(map, MAP_DATA), bytes);
}

INLINE bool pack(Rule *rule, PyObject *value, Frame *frame, char *bytes);

/* This takes a borrowed reference, or NULL. Another thread may change a list or a dict. */
static bool pack_part(Rule *rule, PyObject *value, Frame *frame, char *bytes) {
    if (!value) return false;
    Py_INCREF(value);
    bool packed = pack(rule, value, frame, bytes);
    Py_DECREF(value);
    return packed;
}

static bool pack_row(const Rule *rule, PyObject *row, Frame *frame, char *bytes) {
    Rule *element = rule->parts;
    Py_ssize_t length = Py_SIZE(row);
    bool packed = element && length * element->size == rule->size;
    for (Py_ssize_t i = 0; packed && i < length; i++) {
        PyObject *item = PyTuple_CheckExact(row) ? PyTuple_GetItem(row, i) : PyList_GetItem(row, i);
        packed = pack_part(element, item, frame, bytes + i * element->size);
    }
    return packed;
}

static bool pack_dict(const Rule *rule, PyObject *dict, Frame *frame, char *bytes) {
    bool packed = rule->parts && PyDict_Size(dict) == rule->part_count;
    memset(bytes, 0, rule->size);
    for (int i = 0; packed && i < rule->part_count; i++) {
        Rule *member = &rule->parts[i];
        PyObject *item = PyDict_GetItemWithError(dict, member->name);
        packed = pack_part(member, item, frame, bytes + member->offset);
    }
    return packed;
}

Py_NO_INLINE static bool pack_whole(Rule *rule, PyObject *value, Frame *frame, char *bytes) {
    if (PyDict_CheckExact(value))
        return rule->passing == STRUCT && pack_dict(rule, value, frame, bytes);
    if (PyTuple_CheckExact(value) || PyList_CheckExact(value))
        return rule->passing == ROW && pack_row(rule, value, frame, bytes);
    if (get(value, MAP_DATA)) return pack_tensor_map(rule, value, frame, bytes);
    if (rule->ctype == Py_None) return false;
    PyObject *is_plain = recall(&rule->is_plain, value, NULL, is_plain_data, rule->ctype);
    Py_XDECREF(is_plain);
    return is_plain == Py_True && !PyObject_HasAttr(value, KERNEL_ARG) &&
           pack_buffer(rule, value, bytes);
}

INLINE bool pack(Rule *rule, PyObject *value, Frame *frame, char *bytes) {
    if (rule->passing == POINTER) return pack_pointer(rule, value, frame, bytes);
    if (rule->passing < ROW) return pack_number(rule, value, bytes);
    return pack_whole(rule, value, frame, bytes);
}

bool pack_arguments(const Rule *parameters, PyObject *const *arguments, Frame *frame, Note *note,
                    char *bytes, void **values) {
    for (int i = 0; i < parameters->part_count; i++) {
        Rule *rule = &parameters->parts[i];
        if (!pack(rule, arguments[i], frame, values[i] = bytes + rule->offset) ||
            (note->count && !note_argument(note, rule, arguments[i], frame)))
            return false;
    }
    return true;
}
