/* A `deque` with a `maxlen`, in which a note is kept without making an object of it. */
#include "native.h"

typedef struct {
    PyObject_VAR_HEAD
    Py_ssize_t next;
    Note places[]; /* One of one item holds an object from Python. */
} Ring;

PyTypeObject *ring_type;

/* Letting go may run any code, so it comes last. */
static void replace(Note *place, PyObject *const *items, int count) {
    Note old;
    old.count = place->count;
    for (int i = 0; i < old.count; i++) old.items[i] = place->items[i];
    for (int i = 0; i < count; i++) place->items[i] = Py_NewRef(items[i]);
    place->count = count;
    drop_note(&old);
}

void keep_in_ring(PyObject *self, PyObject *const *items, int count) {
    Ring *ring = (Ring *)self;
    Note *place = &ring->places[ring->next];
    if (++ring->next == Py_SIZE(self)) ring->next = 0;
    replace(place, items, count);
}

static PyObject *ring_append(PyObject *self, PyObject *item) {
    keep_in_ring(self, &item, 1);
    Py_RETURN_NONE;
}

static PyObject *ring_clear(PyObject *self, PyObject *unused) {
    for (Py_ssize_t i = 0; i < Py_SIZE(self); i++) replace(&((Ring *)self)->places[i], NULL, 0);
    Py_RETURN_NONE;
}

static PyObject *ring_copy(PyObject *self, PyObject *unused) {
    Ring *ring = (Ring *)self;
    PyObject *kept = PyList_New(0);
    for (Py_ssize_t i = 0, oldest = ring->next; kept && i < Py_SIZE(self); i++) {
        /* Making a tuple may collect garbage, and so let another thread launch. */
        const Note *place = &ring->places[(oldest + i) % Py_SIZE(self)];
        if (!place->count) continue;
        Note note;
        note.count = 0;
        replace(&note, place->items, place->count);
        PyObject *item =
            note.count == 1 ? Py_NewRef(note.items[0]) : tuple_of(note.items, note.count);
        if (!item || PyList_Append(kept, item)) Py_CLEAR(kept);
        Py_XDECREF(item);
        drop_note(&note);
    }
    return kept;
}

static PyObject *ring_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    int most;
    if (!PyArg_ParseTuple(arguments, "i", &most)) return NULL;
    if (most < 1) return PyErr_Format(PyExc_ValueError, "a ring has at least one place");
    return PyType_GenericAlloc(type, most);
}

static void ring_dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    Py_DECREF(ring_clear(self, NULL));
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

static PyMethodDef ring_methods[] = {{"append", ring_append, METH_O},
                                     {"clear", ring_clear, METH_NOARGS},
                                     {"copy", ring_copy, METH_NOARGS},
                                     {NULL}};
static PyType_Slot ring_slots[] = {
    {Py_tp_new, ring_new}, {Py_tp_dealloc, ring_dealloc}, {Py_tp_methods, ring_methods}, {0}};
PyType_Spec ring_spec = {"launchlib.runtime._native.Ring", sizeof(Ring), sizeof(Note),
                         Py_TPFLAGS_DEFAULT, ring_slots};
