/* The Python module, and finding the line that allocates. */
#include "native.h"

#include <pthread.h>
#include <stdatomic.h>

/* `origins` lists (library, file, line), and `numbers` maps each back to its place there. The
 * first are one for each library, with no file. Frames in the folders `passed_over` do not count. */
static PyObject *origins, *numbers, *passed_over, *BACK, *FILE_NAME, *STARTS_WITH;

static bool is_passed_over(PyObject *file) {
    PyObject *answer = PyObject_CallMethodObjArgs(file, STARTS_WITH, passed_over, NULL);
    Py_XDECREF(answer);
    return answer == Py_True;
}

/* Runs no Python code, in which a Ctrl-C would be lost. */
static PyObject *calling_place(int library) {
    PyObject *frame = Py_XNewRef((PyObject *)PyEval_GetFrame()), *place = NULL;
    while (frame && frame != Py_None && !place) {
        PyObject *code = (PyObject *)PyFrame_GetCode((PyFrameObject *)frame);
        PyObject *file = PyObject_GetAttr(code, FILE_NAME);
        int line = PyFrame_GetLineNumber((PyFrameObject *)frame);
        if (file && !is_passed_over(file)) place = Py_BuildValue("iOi", library, file, line);
        PyObject *back = place || PyErr_Occurred() ? NULL : PyObject_GetAttr(frame, BACK);
        Py_XDECREF(file);
        Py_DECREF(code);
        Py_DECREF(frame);
        frame = back;
    }
    Py_XDECREF(frame);
    return place;
}

static uint32_t number_of(PyObject *place, uint32_t otherwise) {
    PyObject *number = PyDict_GetItemWithError(numbers, place);
    if (number) return PyLong_AsUnsignedLongMask(number);
    Py_ssize_t next = PyList_Size(origins);
    if (!(number = PyLong_FromSsize_t(next))) return otherwise;
    bool added = !PyList_Append(origins, place) && !PyDict_SetItem(numbers, place, number);
    Py_DECREF(number);
    return added ? next : otherwise;
}

uint32_t calling_origin(int library) {
    if (!PyGILState_GetThisThreadState()) return library;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *place = calling_place(library);
    uint32_t origin = place ? number_of(place, library) : (uint32_t)library;
    Py_XDECREF(place);
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(state);
    return origin;
}

static PyObject *configure(PyObject *module, PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "y(nnnnn)", &guard_ptx, &layout.alignment,
                          &layout.canary_bytes, &layout.first_canary, &layout.canary_count,
                          &layout.waste_share))
        return NULL;
    Py_INCREF(arguments);
    Py_RETURN_NONE;
}

static PyObject *pass_over(PyObject *module, PyObject *folders) {
    PyObject *earlier = passed_over;
    passed_over = Py_NewRef(folders);
    Py_DECREF(earlier);
    Py_RETURN_NONE;
}

static PyObject *enable(PyObject *module, PyObject *on) {
    return PyBool_FromLong(atomic_exchange(&enabled, on == Py_True));
}

static PyObject *add_pauses(PyObject *module, PyObject *change) {
    return PyLong_FromLong(pool_add_pauses(PyLong_AsLong(change)));
}

static PyObject *set_fraction(PyObject *module, PyObject *arguments) {
    int library, device;
    double fraction;
    if (!PyArg_ParseTuple(arguments, "iid", &library, &device, &fraction)) return NULL;
    pool_set_fraction(library, device, fraction);
    Py_RETURN_NONE;
}

static PyObject *allocate(PyObject *module, PyObject *arguments) {
    int library, device, lasting;
    unsigned long long nbytes, stream, address = 0;
    if (!PyArg_ParseTuple(arguments, "iiKKp", &library, &device, &nbytes, &stream, &lasting))
        return NULL;
    if (enabled) {
        uint32_t origin = calling_origin(library);
        WITHOUT_GIL(address = pool_allocate(library, device, nbytes, (void *)(uintptr_t)stream,
                                            lasting, origin))
    }
    return PyLong_FromUnsignedLongLong(address);
}

static PyObject *release(PyObject *module, PyObject *number) {
    uint64_t address = PyLong_AsUnsignedLongLongMask(number);
    WITHOUT_GIL(pool_free(address))
    Py_RETURN_NONE;
}

static PyObject *owns(PyObject *module, PyObject *address) {
    return PyBool_FromLong(pool_owns(PyLong_AsUnsignedLongLongMask(address)));
}

static PyObject *empty_cache(PyObject *module, PyObject *unused) {
    WITHOUT_GIL(pool_empty_cache())
    Py_RETURN_NONE;
}

static PyObject *trim_cache(PyObject *module, PyObject *unused) {
    WITHOUT_GIL(pool_trim_cache())
    Py_RETURN_NONE;
}

static PyObject *sweep(PyObject *module, PyObject *unused) {
    Finding found[FINDING_SLOTS];
    int status, count;
    WITHOUT_GIL(status = pool_sweep(found, &count))
    return Py_BuildValue("iy#", status, (char *)found, (Py_ssize_t)(count * sizeof *found));
}

static PyObject *recent(PyObject *module, PyObject *unused) {
    Span spans[RECENT_KEPT];
    pool_recent(spans);
    return PyBytes_FromStringAndSize((char *)spans, sizeof spans);
}

static PyObject *stats(PyObject *module, PyObject *arguments) {
    int library, device, reset_peaks, reset_totals;
    if (!PyArg_ParseTuple(arguments, "iipp", &library, &device, &reset_peaks, &reset_totals))
        return NULL;
    Stats found;
    pool_stats(library, device, found, reset_peaks, reset_totals);
    return PyBytes_FromStringAndSize((char *)found, sizeof found);
}

static PyObject *counts(PyObject *module, PyObject *unused) {
    return PyBytes_FromStringAndSize((char *)coverage, sizeof coverage);
}

static PyObject *stop(PyObject *module, PyObject *release) {
    WITHOUT_GIL(pool_stop(release == Py_True))
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"add_pauses", add_pauses, METH_O},
    {"allocate", allocate, METH_VARARGS},
    {"configure", configure, METH_VARARGS},
    {"configure_torch", configure_torch, METH_VARARGS},
    {"coverage", counts, METH_NOARGS},
    {"empty_cache", empty_cache, METH_NOARGS},
    {"enable", enable, METH_O},
    {"follow_launches", follow_launches, METH_O},
    {"forget_launches", forget_launches, METH_NOARGS},
    {"free", release, METH_O},
    {"list_launches", list_launches, METH_NOARGS},
    {"mark_launches", mark_launches, METH_O},
    {"owns", owns, METH_O},
    {"pass_over", pass_over, METH_O},
    {"read_trace", read_trace, METH_O},
    {"recent", recent, METH_NOARGS},
    {"set_fraction", set_fraction, METH_VARARGS},
    {"start_trace", start_trace, METH_O},
    {"stats", stats, METH_VARARGS},
    {"stop", stop, METH_O},
    {"stop_following", stop_following, METH_NOARGS},
    {"sweep", sweep, METH_NOARGS},
    {"trim_cache", trim_cache, METH_NOARGS},
    {"wrap_torch_method", wrap_torch_method, METH_VARARGS},
    {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, functions};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    if (!module || !(origins = Py_BuildValue("[(isi)(isi)]", TORCH, "", 0, CUPY, "", 0)) ||
        !(numbers = PyDict_New()) || !(passed_over = PyTuple_New(0)) ||
        !(BACK = PyUnicode_InternFromString("f_back")) ||
        !(FILE_NAME = PyUnicode_InternFromString("co_filename")) ||
        !(STARTS_WITH = PyUnicode_InternFromString("startswith")) ||
        PyModule_AddObjectRef(module, "origins", origins))
        Py_CLEAR(module);
    pthread_atfork(NULL, NULL, pool_forked);
    pthread_atfork(NULL, NULL, kernels_forked);
    return module;
}
