#include "binding.h"

#include "pipeline/plan.h"

fl_py_function *fl_py_functions;

PyObject *fl_py_call(const char *module, const char *function, PyObject *args) {
    PyObject *imported = args ? PyImport_ImportModule(module) : NULL;
    PyObject *callable = imported ? PyObject_GetAttrString(imported, function) : NULL;
    PyObject *result = callable ? PyObject_CallObject(callable, args) : NULL;
    Py_XDECREF(callable);
    Py_XDECREF(imported);
    Py_XDECREF(args);
    return result;
}

PyObject *fl_py_from_error(const fl_error *err) {
    PyObject *sample =
        err->has_sample ? Py_BuildValue("LNsLLN", (long long)err->id, fl_py_from_text(err->key),
                                        err->stage, (long long)err->epoch, (long long)err->position,
                                        fl_py_from_text(fl_error_reason(err)))
                        : Py_NewRef(Py_None);
    return fl_py_call(
        "feedline._base.errors", "from_native",
        Py_BuildValue("iiNN", err->status, err->os_error, fl_py_from_text(err->message), sample));
}

PyObject *fl_py_raise(const fl_error *err) {
    PyObject *exception = PyErr_Occurred() ? NULL : fl_py_from_error(err);
    if (exception) {
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
        Py_DECREF(exception);
    }
    return NULL;
}

FL_PY_FUNCTION_OF_NOTHING(next_notice) {
    char text[1024];
    return fl_next_notice(text, sizeof text) ? fl_py_from_text(text) : Py_NewRef(Py_None);
}

FL_PY_FUNCTION(fault_after) {
    long long count;
    return PyArg_ParseTuple(args, "L", &count) ? PyLong_FromLongLong(fl_fault_after(count)) : NULL;
}

static int set_up_module(PyObject *module) {
    fl_py_install_callbacks();
    for (fl_py_function *function = fl_py_functions; function; function = function->next)
        if (PyModule_AddFunctions(module, function->table) < 0)
            return -1;
    if (PyModule_AddStringConstant(module, "VERSION", fl_version()) < 0)
        return -1;
    return fl_py_add_buffer_type(module);
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, set_up_module}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "feedline._core",
                                 .m_slots = slots};

PyMODINIT_FUNC PyInit__core(void) {
    return PyModuleDef_Init(&definition);
}
