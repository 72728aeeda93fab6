/* Calling a `BoundKernel`, or `launch()`. Whatever is declined goes on to the same in Python. */
#include "native.h"

#include <structmember.h>

/* These joined the stable ABI in 3.12. On 3.11 a subclass ignores them, and uses `bound_call`. */
#define HAVE_VECTORCALL (1UL << 11)
#define ARGUMENT_COUNT(flagged) ((Py_ssize_t)((flagged) & PY_SSIZE_T_MAX))

typedef struct {
    PyObject_HEAD
    PyObject *(*vectorcall)(PyObject *, PyObject *const *, size_t, PyObject *);
} Bound;

static PyObject *call_with_vector(PyObject *function, PyObject *const *items, Py_ssize_t count,
                                  PyObject *names) {
    PyObject *arguments = tuple_of(items, count), *keywords = arguments ? PyDict_New() : NULL;
    bool ready = keywords != NULL;
    for (Py_ssize_t i = 0; ready && names && i < Py_SIZE(names); i++)
        ready = PyDict_SetItem(keywords, PyTuple_GetItem(names, i), items[count + i]) == 0;
    PyObject *result = ready ? PyObject_Call(function, arguments, keywords) : NULL;
    Py_XDECREF(keywords);
    Py_XDECREF(arguments);
    return result;
}

static PyObject *method_in_python(PyObject *bound) {
    static PyObject *name;
    if (!name && !(name = PyUnicode_InternFromString("_call_in_python"))) return NULL;
    return PyObject_GetAttr(bound, name);
}

static PyObject *bound_call(PyObject *self, PyObject *arguments, PyObject *keywords) {
    PyObject *items[MOST_ARGUMENTS];
    Outcome outcome = keywords ? DECLINED : attempt_bound(self, items, unpack(arguments, items));
    if (outcome != DECLINED) return outcome == FAILED ? NULL : Py_NewRef(Py_None);
    PyObject *method = method_in_python(self);
    PyObject *result = method ? PyObject_Call(method, arguments, keywords) : NULL;
    Py_XDECREF(method);
    return result;
}

static PyObject *bound_vectorcall(PyObject *self, PyObject *const *items, size_t flagged,
                                  PyObject *names) {
    Py_ssize_t count = ARGUMENT_COUNT(flagged);
    Outcome outcome = names ? DECLINED : attempt_bound(self, items, count);
    if (outcome != DECLINED) return outcome == FAILED ? NULL : Py_NewRef(Py_None);
    PyObject *method = method_in_python(self);
    PyObject *result = method ? call_with_vector(method, items, count, names) : NULL;
    Py_XDECREF(method);
    return result;
}

static PyObject *bound_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    Bound *self = (Bound *)PyType_GenericAlloc(type, 0);
    if (self) self->vectorcall = bound_vectorcall;
    return (PyObject *)self;
}

static PyMemberDef bound_members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(Bound, vectorcall), READONLY}, {NULL}};
static PyType_Slot bound_slots[] = {
    {Py_tp_new, bound_new}, {Py_tp_call, bound_call}, {Py_tp_members, bound_members}, {0}};
PyType_Spec bound_spec = {"launchlib.runtime._native.Bound", sizeof(Bound), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | HAVE_VECTORCALL, bound_slots};

/* The keywords of `launch()`, but for `attributes`. Those before STREAM are a plan's key. */
enum { GRID, BLOCK, SHARED_BYTES, CLUSTER, NON_PORTABLE, COOPERATIVE, STREAM, KEYWORD_COUNT };
enum { KEY_LENGTH = STREAM };
static const char *const keyword_texts[KEYWORD_COUNT] = {
    "grid", "block", "shared_mem_bytes", "cluster", "non_portable_cluster", "cooperative",
    "stream"};
static PyObject *keywords[KEYWORD_COUNT], *launch_in_python, *zero;

/* Equal keys must mean the same, and `(4.0, True)` equals `(4, 1)`. */
static bool is_plain_shape(PyObject *shape) {
    if (!shape || !PyTuple_CheckExact(shape)) return shape && PyLong_CheckExact(shape);
    for (Py_ssize_t i = 0; i < Py_SIZE(shape); i++)
        if (!PyLong_CheckExact(PyTuple_GetItem(shape, i))) return false;
    return true;
}

static PyObject *look_up_plan(PyObject *plans, PyObject *const *given) {
    if (!plans || !is_plain_shape(given[GRID]) || !is_plain_shape(given[BLOCK]) ||
        !PyLong_CheckExact(given[SHARED_BYTES]) ||
        (given[CLUSTER] != Py_None && !is_plain_shape(given[CLUSTER])) ||
        !PyBool_Check(given[NON_PORTABLE]) || !PyBool_Check(given[COOPERATIVE]))
        return NULL;
    PyObject *key = tuple_of(given, KEY_LENGTH);
    PyObject *plan = key ? Py_XNewRef(PyDict_GetItemWithError(plans, key)) : NULL;
    Py_XDECREF(key);
    return plan;
}

/* Hashing a key takes longer than all the checks, so the last one is kept, with its plan. */
static PyObject *plan_for(PyObject *kernel, PyObject *const *given) {
    PyObject *last = get(kernel, KERNEL_LAST_LAUNCH), *items[KEY_LENGTH + 1];
    if (!last) return NULL;
    bool same = last != Py_None;
    for (int i = 0; same && i < KEY_LENGTH; i++) same = PyTuple_GetItem(last, i) == given[i];
    if (same) return Py_XNewRef(PyTuple_GetItem(last, KEY_LENGTH));
    PyObject *plan = items[KEY_LENGTH] = look_up_plan(get(kernel, KERNEL_PLANS), given);
    memcpy(items, given, KEY_LENGTH * sizeof *given);
    if (plan && (last = tuple_of(items, KEY_LENGTH + 1))) {
        set(kernel, KERNEL_LAST_LAUNCH, last);
        Py_DECREF(last);
        return plan;
    }
    Py_XDECREF(plan);
    return NULL;
}

static Outcome attempt_launch(PyObject *const *items, Py_ssize_t count, PyObject *names) {
    if (!count || !names) return DECLINED;
    PyObject *given[KEYWORD_COUNT] = {NULL, NULL, zero, Py_None, Py_False, Py_False, Py_None};
    for (Py_ssize_t i = 0; i < Py_SIZE(names); i++) {
        PyObject *name = PyTuple_GetItem(names, i);
        int which = 0;
        while (which < KEYWORD_COUNT && keywords[which] != name) which++;
        if (which == KEYWORD_COUNT) return DECLINED;
        given[which] = items[count + i];
    }
    PyObject *plan = plan_for(items[0], given);
    if (!plan) return decline();
    Outcome outcome = attempt_plan(items[0], plan, given[STREAM], items + 1, count - 1);
    Py_DECREF(plan);
    return outcome;
}

static PyObject *launch(PyObject *unused, PyObject *const *items, Py_ssize_t count,
                        PyObject *names) {
    Outcome outcome = attempt_launch(items, count, names);
    if (outcome == DECLINED) return call_with_vector(launch_in_python, items, count, names);
    return outcome == FAILED ? NULL : Py_NewRef(Py_None);
}

PyObject *wrap_launch(PyObject *module, PyObject *arguments) {
    static PyMethodDef definition = {"launch", (PyCFunction)(void (*)(void))launch,
                                     METH_FASTCALL | METH_KEYWORDS};
    if (!PyArg_ParseTuple(arguments, "O", &launch_in_python)) return NULL;
    Py_INCREF(launch_in_python);
    for (int i = 0; i < KEYWORD_COUNT; i++)
        if (!(keywords[i] = PyUnicode_InternFromString(keyword_texts[i]))) return NULL;
    if (!(zero = PyLong_FromLong(0))) return NULL;
    return PyCFunction_NewEx(&definition, NULL, NULL);
}
