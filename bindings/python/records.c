#include "binding.h"

#include "cache/folder.h"
#include "sources/records/formats.h"

static PyObject *are_json_lines(PyObject *module, PyObject *given) {
    (void)module;
    fl_arena arena = {0};
    size_t count;
    const char **patterns = fl_py_to_texts(given, &count, &arena);
    PyObject *result = NULL;
    if (patterns) {
        fl_lines_format format;
        fl_error err;
        fl_status status;
        WITHOUT_GIL(status = fl_lines_guess_format(patterns, count, &format, &err));
        result = status == FL_OK ? PyBool_FromLong(format == FL_LINES_JSON) : fl_py_raise(&err);
    }
    fl_arena_free(&arena);
    return result;
}

static PyObject *cache_steps(PyObject *module, PyObject *args) {
    (void)module;
    fl_step_cache_options options = FL_STEP_CACHE_OPTIONS_INIT;
    fl_dataset *data;
    int store;
    long long limit_bytes;
    PyObject *result;
    if (!PyArg_ParseTuple(args, "O&iLO&", fl_py_to_dataset, &data, &store, &limit_bytes,
                          fl_py_to_optional_text, &options.key))
        return NULL;
    options.store = (fl_step_store)store;
    options.limit_bytes = limit_bytes;
    MAKE_DATASET(result, fl_dataset_cache, data, &options);
    return result;
}

static PyObject *size_in_bytes(PyObject *module, PyObject *args) {
    (void)module;
    const char *text;
    uint64_t size_bytes;
    if (!PyArg_ParseTuple(args, "y", &text))
        return NULL;
    if (!fl_cache_parse_size(text, &size_bytes))
        Py_RETURN_NONE;
    return PyLong_FromUnsignedLongLong(size_bytes);
}

PyMethodDef fl_py_records_methods[] = {
    {"are_json_lines", are_json_lines, METH_O, NULL},
    {"cache_steps", cache_steps, METH_VARARGS, NULL},
    {"size_in_bytes", size_in_bytes, METH_VARARGS, NULL},
    {0},
};
