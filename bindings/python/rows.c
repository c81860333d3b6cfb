/* Filtering and splitting rows, whose results are not one dataset. */
#include "binding.h"

#include "pipeline/dataset.h"

FL_PY_FUNCTION(filter_rows) {
    fl_dataset *data;
    const char *name;
    PyObject *callable;
    fl_filter_options options = {sizeof options, FL_AUTO, true, fl_py_report_progress, Py_None};
    if (!PyArg_ParseTuple(args, "O&sOi", fl_py_to_dataset, &data, &name, &callable,
                          &options.threads))
        return NULL;
    fl_op *filter;
    fl_error err;
    fl_status status =
        fl_op_of_filter(name, fl_py_run_filter, fl_py_release, Py_NewRef(callable), &filter, &err);
    PyObject *keeps = status == FL_OK ? PyBytes_FromStringAndSize(NULL, data->rows) : NULL;
    if (keeps) {
        bool *flags = (bool *)PyBytes_AsString(keeps);
        WITHOUT_GIL(status = fl_dataset_run_filter(data, filter, &options, flags, &err));
    }
    fl_op_release(filter);
    if (status == FL_OK)
        return keeps;
    Py_XDECREF(keeps);
    return fl_py_raise(&err);
}

FL_PY_FUNCTION(split) {
    fl_dataset *data;
    Py_buffer fractions;
    unsigned long long seed;
    const char *stratify;
    if (!PyArg_ParseTuple(args, "O&y*KO&", fl_py_to_dataset, &data, &fractions, &seed,
                          fl_py_to_optional_text, &stratify))
        return NULL;
    size_t count = (size_t)fractions.len / sizeof(double);
    fl_dataset **parts = fl_alloc(count, sizeof(fl_dataset *));
    fl_error err;
    fl_status status;
    WITHOUT_GIL(
        status = parts ? fl_dataset_split(data, fractions.buf, count, seed, stratify, parts, &err)
                       : fl_fail_memory(&err));
    PyObject *result = status == FL_OK ? PyList_New(0) : fl_py_raise(&err);
    for (size_t i = 0; status == FL_OK && i < count; i++)
        result = fl_py_append(result, fl_py_take_dataset(parts[i]));
    fl_free(parts);
    PyBuffer_Release(&fractions);
    return result;
}
