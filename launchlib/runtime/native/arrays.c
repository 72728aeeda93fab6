/* Reading torch's tensors and CuPy's arrays. */
#include "native.h"

enum { DLPACK_CUDA = 2, DLPACK_MAJOR = 1, DLPACK_UINT = 1 };

typedef struct {
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;

typedef struct {
    uint32_t major, minor;
    void *older, *allocate, *export_managed, *import_managed;
    int (*describe)(void *object, DLTensor *tensor);
    int (*current_stream)(int32_t device_type, int32_t device, void **stream);
} DLExchange;

/* By exact class: a tuple of these for torch, and `get_current_stream` for CuPy. */
enum { EXCHANGE_CAPSULE, BUMP_VERSIONS, NARROW_DTYPES };
static PyObject *libraries;
static PyObject *modules, *followed, *stream_readers; /* See interop/current.py. */
static PyObject *names_by_dlpack_type, *names_by_numpy_dtype;
static PyObject *CONTIGUOUS, *DATA, *DEVICE_ID, *DTYPE, *IS_NEG, *PTR, *SHAPE;

PyObject *configure_arrays(PyObject *module, PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "O!O!O!O!O!", &PyDict_Type, &libraries, &PyTuple_Type,
                          &followed, &PyDict_Type, &stream_readers, &PyDict_Type,
                          &names_by_dlpack_type, &PyDict_Type, &names_by_numpy_dtype))
        return NULL;
    Py_INCREF(arguments);
    modules = Py_NewRef(PyImport_GetModuleDict());
    if (!(CONTIGUOUS = PyUnicode_InternFromString("_c_contiguous")) ||
        !(DATA = PyUnicode_InternFromString("data")) ||
        !(DEVICE_ID = PyUnicode_InternFromString("device_id")) ||
        !(DTYPE = PyUnicode_InternFromString("dtype")) ||
        !(IS_NEG = PyUnicode_InternFromString("is_neg")) ||
        !(PTR = PyUnicode_InternFromString("ptr")) ||
        !(SHAPE = PyUnicode_InternFromString("shape")))
        return NULL;
    Py_RETURN_NONE;
}

/* These take a new reference, or NULL, and let go of it. */
static bool was(PyObject *result, PyObject *expected) {
    Py_XDECREF(result);
    return result == expected;
}

static bool was_unsigned(PyObject *result, uint64_t *number) {
    bool read = as_unsigned(result, number);
    Py_XDECREF(result);
    return read;
}

static PyObject *look_up(PyObject *names, PyObject *key) {
    PyObject *name = key ? PyDict_GetItemWithError(names, key) : NULL;
    Py_XDECREF(key);
    return name;
}

static bool is_row_major(const DLTensor *tensor) {
    int64_t step = 1;
    for (int axis = tensor->ndim - 1; tensor->strides && axis >= 0; axis--) {
        if (tensor->shape[axis] != 1 && tensor->strides[axis] != step) return false;
        step *= tensor->shape[axis];
    }
    return true;
}

/* torch describes its integers of under 8 bits as if they had 8. */
static bool may_be_narrower(PyObject *value, PyObject *torch, const DLTensor *tensor) {
    if (tensor->bits != 8 || tensor->code > DLPACK_UINT) return false;
    PyObject *dtype = PyObject_GetAttr(value, DTYPE);
    bool narrower = !dtype || PySet_Contains(PyTuple_GetItem(torch, NARROW_DTYPES), dtype);
    Py_XDECREF(dtype);
    return narrower;
}

static bool read_torch(PyObject *value, PyObject *torch, int device, Array *array,
                       Producer *producer) {
    if (!array->library)
        array->exchange =
            PyCapsule_GetPointer(PyTuple_GetItem(torch, EXCHANGE_CAPSULE), "dlpack_exchange_api");
    const DLExchange *exchange = array->exchange;
    if (!exchange || exchange->major != DLPACK_MAJOR || !exchange->describe) return false;
    /* DLPack cannot tell a lazily negated tensor, and a tensor never becomes one. */
    if (!array->library && !was(PyObject_CallMethodObjArgs(value, IS_NEG, NULL), Py_False))
        return false;
    DLTensor tensor;
    if (exchange->describe(value, &tensor) || tensor.device_type != DLPACK_CUDA ||
        tensor.device_id != device || tensor.lanes != 1 || !is_row_major(&tensor) ||
        may_be_narrower(value, torch, &tensor))
        return false;
    array->address = (uintptr_t)tensor.data + tensor.byte_offset;
    array->lengths = tensor.shape;
    array->axes = tensor.ndim;
    int type = tensor.code << 8 | tensor.bits;
    if (type != array->dlpack_type)
        array->dtype = look_up(names_by_dlpack_type, PyLong_FromLong(array->dlpack_type = type));
    if (!array->dtype || producer->library == torch) return array->dtype;
    void *stream = NULL;
    if (exchange->current_stream(DLPACK_CUDA, device, &stream)) return false;
    *producer = (Producer){torch, (uintptr_t)stream};
    return true;
}

static bool describe_cupy(PyObject *value, int device, Array *array) {
    if (!was(PyObject_GetAttr(value, CONTIGUOUS), Py_True)) return false;
    if (!(array->dtype = look_up(names_by_numpy_dtype, PyObject_GetAttr(value, DTYPE))))
        return false;
    uint64_t found;
    PyObject *data = PyObject_GetAttr(value, DATA);
    bool read = data && was_unsigned(PyObject_GetAttr(data, PTR), &array->address) &&
                was_unsigned(PyObject_GetAttr(data, DEVICE_ID), &found) &&
                found == (uint64_t)device;
    Py_XDECREF(data);
    return read;
}

static bool read_cupy(PyObject *value, PyObject *current_stream, int device, Array *array,
                      Producer *producer) {
    /* Unlike a tensor's, its address, dtype and contiguity are read-only. */
    if (!array->library && !describe_cupy(value, device, array)) return false;
    if (producer->library == current_stream) return true;
    uint64_t handle = 0;
    PyObject *ordinal = PyLong_FromLong(device);
    PyObject *stream = ordinal ? PyObject_CallFunctionObjArgs(current_stream, ordinal, NULL) : NULL;
    bool read = stream && was_unsigned(PyObject_GetAttr(stream, PTR), &handle);
    Py_XDECREF(stream);
    Py_XDECREF(ordinal);
    *producer = (Producer){current_stream, (uintptr_t)handle};
    return read;
}

bool read_foreign(PyObject *value, int device, Array *array, Producer *producer) {
    PyObject *library = array->library;
    if (!library) library = PyDict_GetItemWithError(libraries, (PyObject *)Py_TYPE(value));
    if (!library || library == Py_None) return false;
    bool read = PyTuple_CheckExact(library) ? read_torch(value, library, device, array, producer)
                                            : read_cupy(value, library, device, array, producer);
    array->library = library;
    /* So low an address may be an empty array's, or an offset into a tensor with no storage. */
    return read && array->address >> 32;
}

bool has_shape(PyObject *value, const Array *array, PyObject *shape) {
    if (!shape || !PyTuple_Check(shape)) return false;
    if (array && array->exchange) {
        bool same = Py_SIZE(shape) == array->axes;
        for (int axis = 0; same && axis < array->axes; axis++)
            same = PyLong_AsLongLong(PyTuple_GetItem(shape, axis)) == array->lengths[axis];
        return same;
    }
    PyObject *found = get(value, ARRAY_SHAPE);
    if (found == shape) return true;
    Py_INCREF(shape);
    found = found ? Py_NewRef(found) : PyObject_GetAttr(value, SHAPE);
    bool same = found && PyObject_RichCompareBool(found, shape, Py_EQ) == 1;
    Py_XDECREF(found);
    Py_DECREF(shape);
    return same;
}

bool note_written(PyObject *library, PyObject *const *tensors, int count) {
    PyObject *bump = PyTuple_GetItem(library, BUMP_VERSIONS), *tuple = tuple_of(tensors, count);
    bool noted = tuple && succeeded(PyObject_CallFunctionObjArgs(bump, tuple, NULL));
    Py_XDECREF(tuple);
    return noted;
}

bool default_stream_is_current(PyObject *device) {
    if (!followed) return false;
    for (Py_ssize_t i = 0; i < Py_SIZE(followed); i++) {
        PyObject *package = PyTuple_GetItem(followed, i);
        PyObject *module = PyDict_GetItemWithError(modules, package);
        if (!module || module == Py_None) continue;
        PyObject *known = PyDict_GetItemWithError(stream_readers, package);
        if (!known || PyTuple_GetItem(known, 0) != module) return false;
        PyObject *stream = PyObject_CallFunctionObjArgs(PyTuple_GetItem(known, 1), device, NULL);
        uint64_t handle;
        bool read = stream && (as_unsigned(stream, &handle) ||
                               was_unsigned(PyObject_GetAttr(stream, PTR), &handle));
        Py_XDECREF(stream);
        if (!read || handle > LEGACY_STREAM) return false;
    }
    return true;
}
