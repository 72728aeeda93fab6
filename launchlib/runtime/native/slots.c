/* Finding `__slots__` by name, once. An attribute lookup costs as much as a whole argument. */
#include "native.h"

#include <structmember.h>

Slot slots[FIELD_COUNT] = {
    [ARRAY_DTYPE] = {"DeviceArray", "_dtype"},
    [ARRAY_SHAPE] = {"DeviceArray", "_shape"},
    [ARRAY_VIEW] = {"DeviceArray", "_view"},
    [BOUND_KERNEL] = {"BoundKernel", "_kernel"},
    [BOUND_PLAN] = {"BoundKernel", "_plan"},
    [BOUND_FOLLOWS] = {"BoundKernel", "_follows"},
    [BOUND_STREAM] = {"BoundKernel", "_stream"},
    [HANDLE_USED] = {"Handle", "used"},
    [HANDLE_VALUE] = {"Handle", "value"},
    [HELD_BATCH] = {"Held", "batch"},
    [HELD_COUNTDOWN] = {"Held", "countdown"},
    [HELD_TOKEN] = {"Held", "token"},
    [KERNEL_HANDLE] = {"Kernel", "_handle"},
    [KERNEL_LAST_LAUNCH] = {"Kernel", "_last_launch"},
    [KERNEL_PLANS] = {"Kernel", "_plans"},
    [KERNEL_STATE] = {"Kernel", "_state"},
    [MAP_ARRAY] = {"TensorMap", "_array"},
    [MAP_DATA] = {"TensorMap", "_data"},
    [MAP_ORDINAL] = {"TensorMap", "_ordinal"},
    [MAP_TILING] = {"TensorMap", "_tiling"},
    [MEMORY_HANDLE] = {"Memory", "handle"},
    [MEMORY_READY_ON] = {"Memory", "ready_on"},
    [MEMORY_WRITER] = {"Memory", "writer"},
    [PLAN_FAST_PATH] = {"Plan", "fast_path"},
    [RECENT_KEPT] = {"RecentLaunches", "_kept"},
    [STREAM_BLOCKING] = {"Stream", "_blocking"},
    [STREAM_HANDLE] = {"Stream", "_handle"},
    [STREAM_HELD] = {"Stream", "_held"},
    [STREAM_STATE] = {"Stream", "_state"},
    [TILING_ADDRESS] = {"Tiling", "address"},
    [TILING_SHAPE] = {"Tiling", "shape"},
    [TRANSIENT_ASK] = {"Transient", "ask"},
    [TRANSIENT_FOLLOWER] = {"Transient", "follower"},
    [TRANSIENT_HANDLE] = {"Transient", "_handle"},
    [TRANSIENT_MARK] = {"Transient", "mark"},
    [VIEW_ADDRESS] = {"ArrayView", "address"},
    [VIEW_DEVICE] = {"ArrayView", "device"},
    [VIEW_DTYPE] = {"ArrayView", "dtype"},
    [VIEW_OWNER] = {"ArrayView", "owner"},
};

static Py_ssize_t offset_of(PyTypeObject *type, const char *name) {
    for (; type; type = PyType_GetSlot(type, Py_tp_base))
        for (PyMemberDef *member = PyType_GetSlot(type, Py_tp_members); member && member->name;
             member++)
            if (member->type == T_OBJECT_EX && strcmp(member->name, name) == 0)
                return member->offset;
    return -1;
}

PyObject *introduce(PyObject *module, PyObject *argument) {
    if (!PyType_Check(argument)) return PyErr_Format(PyExc_TypeError, "expected a class");
    PyTypeObject *type = (PyTypeObject *)argument;
    PyObject *class_name = PyType_GetName(type);
    if (!class_name) return NULL;
    for (Slot *slot = slots; slot < slots + FIELD_COUNT; slot++) {
        if (PyUnicode_CompareWithASCIIString(class_name, slot->class_name) != 0) continue;
        Py_ssize_t offset = offset_of(type, slot->name);
        if (offset < 0) {
            Py_DECREF(class_name);
            return PyErr_Format(PyExc_ImportError,
                                "launchlib's C extension is out of date: %s has no slot %s. "
                                "Install the package again.",
                                slot->class_name, slot->name);
        }
        slot->offset = offset;
        slot->type = (PyTypeObject *)Py_NewRef(argument);
    }
    Py_DECREF(class_name);
    Py_RETURN_NONE;
}
