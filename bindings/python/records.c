#include "binding.h"

#include "storage/cache_folder.h"

static PyObject *lmdb(PyObject *module, PyObject *args) {
    (void)module;
    fl_lmdb_options options = FL_LMDB_OPTIONS_INIT;
    const char *path;
    int format, bgr_to_rgb;
    PyObject *result;
    if (!PyArg_ParseTuple(args, "yipO&", &path, &format, &bgr_to_rgb, fl_py_to_optional_text,
                          &options.database))
        return NULL;
    options.format = (fl_lmdb_format)format;
    options.bgr_to_rgb = bgr_to_rgb;
    options.progress = fl_py_check_signals;
    MAKE_DATASET(result, fl_dataset_lmdb, path, &options);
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
    {"lmdb", lmdb, METH_VARARGS, NULL},
    {"cache_steps", cache_steps, METH_VARARGS, NULL},
    {"size_in_bytes", size_in_bytes, METH_VARARGS, NULL},
    {0},
};
