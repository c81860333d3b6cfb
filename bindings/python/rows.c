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

/* With `is_folds`, only the number of fractions counts. */
FL_PY_FUNCTION(split) {
    fl_dataset *data;
    Py_buffer fractions;
    int is_folds;
    unsigned long long seed;
    fl_split_options options = FL_SPLIT_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&y*pKO&O&O&", fl_py_to_dataset, &data, &fractions, &is_folds,
                          &seed, fl_py_to_optional_text, &options.stratify, fl_py_to_optional_text,
                          &options.groups, fl_py_to_optional_text, &options.key))
        return NULL;
    options.seed = seed;
    size_t count = (size_t)fractions.len / sizeof(double),
           part_count = is_folds ? 2 * count : count;
    fl_dataset **parts = fl_alloc(part_count, sizeof(fl_dataset *));
    fl_error err;
    fl_status status;
    WITHOUT_GIL(status = !parts     ? fl_fail_memory(&err)
                         : is_folds ? fl_dataset_folds(data, count, &options, parts, &err)
                                    : fl_dataset_split_with(data, fractions.buf, count, &options,
                                                            parts, &err));
    PyObject *result = status == FL_OK ? PyList_New(0) : fl_py_raise(&err);
    for (size_t i = 0; status == FL_OK && i < part_count; i++)
        result = fl_py_append(result, fl_py_take_dataset(parts[i]));
    fl_free(parts);
    PyBuffer_Release(&fractions);
    return result;
}
