#include "binding.h"

#include "pipeline/plan.h"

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

static PyObject *next_notice(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    char text[1024];
    return fl_next_notice(text, sizeof text) ? fl_py_from_text(text) : Py_NewRef(Py_None);
}

static PyObject *fault_after(PyObject *module, PyObject *args) {
    (void)module;
    long long count;
    return PyArg_ParseTuple(args, "L", &count) ? PyLong_FromLongLong(fl_fault_after(count)) : NULL;
}

static int set_up_module(PyObject *module) {
    PyMethodDef *const tables[] = {
        fl_py_dataset_methods, fl_py_row_methods,      fl_py_loader_methods,
        fl_py_adapter_methods, fl_py_files_methods,    fl_py_cache_methods,
        fl_py_shards_methods,  fl_py_text_methods,     fl_py_contract_methods,
        fl_py_ray_methods,     fl_py_probe_methods,    fl_py_deferred_methods,
        fl_py_pixel_methods,   fl_py_argument_methods, fl_py_arrow_methods,
        fl_py_batch_methods};
    fl_py_install_callbacks();
    for (size_t i = 0; i < FL_COUNT(tables); i++)
        if (PyModule_AddFunctions(module, tables[i]) < 0)
            return -1;
    if (PyModule_AddStringConstant(module, "VERSION", fl_version()) < 0)
        return -1;
    return fl_py_add_buffer_type(module);
}

static PyMethodDef methods[] = {{"next_notice", next_notice, METH_NOARGS, NULL},
                                {"fault_after", fault_after, METH_VARARGS, NULL},
                                {0}};
static PyModuleDef_Slot slots[] = {{Py_mod_exec, set_up_module}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "feedline._core",
                                 .m_methods = methods, .m_slots = slots};

PyMODINIT_FUNC PyInit__core(void) {
    return PyModuleDef_Init(&definition);
}
