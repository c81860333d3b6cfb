/* flat_map, whose counting pass is a call of its own, so that a pickle can hold the counts. */
#include "binding.h"

#include "pipeline/flat_map.h"

/* NULL with an exception set. */
static fl_op *make_op(const char *name, PyObject *callable) {
    fl_op *op;
    fl_error err;
    if (fl_op_of_flat_map(name, fl_py_run_flat_map, fl_py_release, Py_NewRef(callable), &op,
                          &err) != FL_OK)
        fl_py_raise(&err);
    return op;
}

FL_PY_FUNCTION(count_results) {
    fl_dataset *data;
    const char *name;
    PyObject *callable, *progress;
    int is_serial;
    if (!PyArg_ParseTuple(args, "O&sOpO", fl_py_to_dataset, &data, &name, &callable, &is_serial,
                          &progress))
        return NULL;
    fl_op *op = make_op(name, callable);
    PyObject *bytes =
        op ? PyBytes_FromStringAndSize(NULL, data->rows * (Py_ssize_t)sizeof(int64_t)) : NULL;
    int64_t *counts = bytes ? (void *)PyBytes_AsString(bytes) : NULL;
    fl_progress reports = {fl_py_report_progress, progress, 0};
    if (bytes &&
        !SUCCEEDS_WITHOUT_GIL(fl_dataset_count_results, data, op, is_serial, &reports, counts))
        Py_CLEAR(bytes);
    fl_op_release(op);
    return bytes;
}

FL_PY_FUNCTION(flat_map) {
    fl_dataset *data;
    const char *name;
    PyObject *callable, *result = NULL;
    int is_random;
    long long fixed_count;
    Py_buffer counts;
    if (!PyArg_ParseTuple(args, "O&sOpLy*", fl_py_to_dataset, &data, &name, &callable, &is_random,
                          &fixed_count, &counts))
        return NULL;
    fl_op *op = make_op(name, callable);
    if (op && !fixed_count && counts.len != data->rows * (Py_ssize_t)sizeof(int64_t)) {
        PyErr_SetString(PyExc_ValueError, "the data has changed since flat_map counted its rows");
    } else if (op) {
        op->is_random = is_random;
        op->place = "Python";
        result = MAKE_DATASET(fl_dataset_flat_map, data, op, fixed_count, counts.buf);
    }
    fl_op_release(op);
    PyBuffer_Release(&counts);
    return result;
}
