/* The module. */
#include "native.h"

static PyObject *is_surely_default(PyObject *module, PyObject *device) {
    if (default_stream_is_current(device)) Py_RETURN_TRUE;
    return decline() == FAILED ? NULL : Py_NewRef(Py_False);
}

static PyMethodDef functions[] = {{"configure", configure, METH_VARARGS},
                                  {"configure_arrays", configure_arrays, METH_VARARGS},
                                  {"configure_notes", configure_notes, METH_VARARGS},
                                  {"configure_packing", configure_packing, METH_VARARGS},
                                  {"introduce", introduce, METH_O},
                                  {"is_surely_default", is_surely_default, METH_O},
                                  {"wrap_launch", wrap_launch, METH_VARARGS},
                                  {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, functions};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition), *bound_type = NULL;
    if (!module || !(fast_path_type = (PyTypeObject *)PyType_FromSpec(&fast_path_spec)) ||
        !(ring_type = (PyTypeObject *)PyType_FromSpec(&ring_spec)) ||
        !(bound_type = PyType_FromSpec(&bound_spec)) || PyModule_AddType(module, fast_path_type) ||
        PyModule_AddType(module, ring_type) || PyModule_AddType(module, (PyTypeObject *)bound_type))
        Py_CLEAR(module);
    Py_XDECREF(bound_type);
    return module;
}
