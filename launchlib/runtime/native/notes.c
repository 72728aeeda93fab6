/* Telling the listeners of a launch. Nothing is put into words here that can be later. */
#include "native.h"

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

/* This takes a new reference, or NULL. */
static bool add(Note *note, PyObject *item) {
    if (item) note->items[note->count++] = item;
    return item;
}

/* The place is the one that `calling_line` would name. */
bool begin_note(Note *note, PyObject *describe) {
    add(note, Py_NewRef(describe));
    PyObject *frame = Py_XNewRef((PyObject *)PyEval_GetFrame());
    while (frame && frame != Py_None) {
        PyObject *code = (PyObject *)PyFrame_GetCode((PyFrameObject *)frame), *outer = NULL;
        Py_ssize_t ours = code == users_code ? 0 : is_ours(code);
        if (ours > 0) {
            outer = PyObject_GetAttr(frame, F_BACK);
        } else if (!ours) {
            add(note, Py_NewRef(code));
            add(note, PyObject_GetAttr(frame, F_LASTI));
            PyObject *earlier = users_code;
            users_code = code;
            code = earlier;
        }
        Py_XDECREF(code);
        Py_DECREF(frame);
        frame = outer;
    }
    Py_XDECREF(frame);
    return note->count == NOTE_ARGUMENTS;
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

bool note_argument(Note *note, Rule *rule, PyObject *value, const Frame *frame) {
    return add(note, to_keep(rule, value, frame));
}

static bool tell(PyObject *listener, const Note *note) {
    PyObject *kept = get(listener, RECENT_KEPT);
    if (kept && Py_TYPE(kept) == ring_type) {
        keep_in_ring(kept, note->items, note->count);
        return true;
    }
    PyObject *rest = tuple_of(note->items + NOTE_CODE, note->count - NOTE_CODE);
    PyObject *record = rest ? PyObject_Call(note->items[NOTE_FUNCTION], rest, NULL) : NULL;
    bool told = record && succeeded(PyObject_CallFunctionObjArgs(listener, record, NULL));
    Py_XDECREF(record);
    Py_XDECREF(rest);
    return told;
}

/* One may leave meanwhile, so what is told is a copy of the list, or its only item. */
bool tell_listeners(const Note *note) {
    bool is_one = Py_SIZE(launch_listeners) == 1;
    PyObject *held = is_one ? Py_NewRef(PyList_GetItem(launch_listeners, 0))
                            : PyList_AsTuple(launch_listeners);
    bool told = held && (!is_one || tell(held, note));
    for (Py_ssize_t i = 0; told && !is_one && i < Py_SIZE(held); i++)
        told = tell(PyTuple_GetItem(held, i), note);
    Py_XDECREF(held);
    return told;
}
