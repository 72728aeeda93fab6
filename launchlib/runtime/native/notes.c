/* Telling the listeners of a launch. Nothing is put into words here that can be later. */
#include "native.h"

enum { NOTE_FUNCTION, NOTE_CODE, NOTE_INSTRUCTION, NOTE_ARGUMENTS };

PyObject *launch_listeners;
static PyObject *our_files, *describe_argument;
static PyObject *users_code; /* The last to have launched. */
static PyObject *CO_FILENAME, *F_BACK, *F_LASTI;

PyObject *configure_notes(PyObject *module, PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "O!O!O", &PyList_Type, &launch_listeners, &PyTuple_Type,
                          &our_files, &describe_argument))
        return NULL;
    Py_INCREF(arguments);
    if (!(CO_FILENAME = PyUnicode_InternFromString("co_filename")) ||
        !(F_BACK = PyUnicode_InternFromString("f_back")) ||
        !(F_LASTI = PyUnicode_InternFromString("f_lasti")))
        return NULL;
    Py_RETURN_NONE;
}

/* -1 after an error. */
static Py_ssize_t is_ours(PyObject *code) {
    PyObject *file = PyObject_GetAttr(code, CO_FILENAME);
    Py_ssize_t found = file ? 0 : -1;
    for (Py_ssize_t i = 0; !found && i < Py_SIZE(our_files); i++)
        found = PyUnicode_Tailmatch(file, PyTuple_GetItem(our_files, i), 0, PY_SSIZE_T_MAX, -1);
    Py_XDECREF(file);
    return found;
}

/* The frame that `calling_line` would name. */
static PyObject *calling_frame(void) {
    PyObject *frame = Py_XNewRef((PyObject *)PyEval_GetFrame());
    while (frame && frame != Py_None) {
        PyObject *code = (PyObject *)PyFrame_GetCode((PyFrameObject *)frame);
        Py_ssize_t ours = code == users_code ? 0 : is_ours(code);
        if (!ours) {
            PyObject *earlier = users_code;
            users_code = code;
            Py_XDECREF(earlier);
            return frame;
        }
        PyObject *outer = ours < 0 ? NULL : PyObject_GetAttr(frame, F_BACK);
        Py_DECREF(code);
        Py_DECREF(frame);
        frame = outer;
    }
    Py_XDECREF(frame);
    return NULL;
}

/* This takes a new reference, or NULL. */
static bool put(PyObject *note, Py_ssize_t index, PyObject *item) {
    return item && PyTuple_SetItem(note, index, item) == 0;
}

PyObject *begin_note(PyObject *describe, int count) {
    PyObject *frame = calling_frame(), *note = frame ? PyTuple_New(NOTE_ARGUMENTS + count) : NULL;
    /* Python code runs while it is part empty, and must not find it. Nor is it in any cycle. */
    if (note) PyObject_GC_UnTrack(note);
    if (note && !(put(note, NOTE_FUNCTION, Py_NewRef(describe)) &&
                  put(note, NOTE_CODE, (PyObject *)PyFrame_GetCode((PyFrameObject *)frame)) &&
                  put(note, NOTE_INSTRUCTION, PyObject_GetAttr(frame, F_LASTI))))
        Py_CLEAR(note);
    Py_XDECREF(frame);
    return note;
}

/* Numbers are kept. Anything else may change, or hold memory, so its description is. */
static PyObject *to_keep(Rule *rule, PyObject *value, const Frame *frame) {
    bool is_number = rule->passing != POINTER && rule->passing < ROW;
    if (is_number || value == Py_None || PyTuple_CheckExact(value) || PyBytes_CheckExact(value))
        return Py_NewRef(value);
    if (PyList_CheckExact(value)) return PyList_GetSlice(value, 0, Py_SIZE(value));
    bool is_foreign = rule->passing == POINTER && !get(value, ARRAY_VIEW);
    const Array *array = is_foreign ? &frame->foreign[frame->foreign_count - 1].reading : NULL;
    return recall(&rule->description, value, array, describe_argument, NULL);
}

bool note_argument(PyObject *note, int index, Rule *rule, PyObject *value, const Frame *frame) {
    return put(note, NOTE_ARGUMENTS + index, to_keep(rule, value, frame));
}

static bool tell(PyObject *listener, PyObject *note) {
    PyObject *append = get(listener, RECENT_APPEND);
    if (append) return succeeded(PyObject_CallFunctionObjArgs(append, note, NULL));
    PyObject *rest = PyTuple_GetSlice(note, NOTE_CODE, Py_SIZE(note));
    PyObject *record = rest ? PyObject_Call(PyTuple_GetItem(note, NOTE_FUNCTION), rest, NULL) : NULL;
    Py_XDECREF(rest);
    bool told = record && succeeded(PyObject_CallFunctionObjArgs(listener, record, NULL));
    Py_XDECREF(record);
    return told;
}

bool tell_listeners(PyObject *note) {
    PyObject *listeners = PyList_AsTuple(launch_listeners); /* One may leave meanwhile. */
    bool told = listeners != NULL;
    for (Py_ssize_t i = 0; told && i < Py_SIZE(listeners); i++)
        told = tell(PyTuple_GetItem(listeners, i), note);
    Py_XDECREF(listeners);
    return told;
}
