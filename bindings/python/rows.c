/* The fl_dataset_* functions that choose, join, order and batch rows. */
#include "binding.h"

#include "pipeline/dataset.h"

/* The result needs fl_free(). NULL after a failure. */
static const fl_dataset **read_parts(PyObject *capsules) {
    Py_ssize_t count = PyTuple_Size(capsules);
    const fl_dataset **parts = fl_alloc((size_t)count, sizeof(fl_dataset *));
    if (!parts)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; parts && i < count; i++) {
        if (!fl_py_to_dataset(PyTuple_GetItem(capsules, i), &parts[i])) {
            fl_free(parts);
            return NULL;
        }
    }
    return parts;
}

static PyObject *concat(PyObject *module, PyObject *capsules) {
    (void)module;
    size_t count = (size_t)PyTuple_Size(capsules);
    const fl_dataset **parts = read_parts(capsules);
    PyObject *result = NULL;
    if (parts)
        MAKE_DATASET(result, fl_dataset_concat, parts, count);
    fl_free(parts);
    return result;
}

static PyObject *mix(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *capsules, *result = NULL;
    Py_buffer weights;
    long long length;
    if (!PyArg_ParseTuple(args, "O!y*L", &PyTuple_Type, &capsules, &weights, &length))
        return NULL;
    size_t count = FL_MIN((size_t)PyTuple_Size(capsules), (size_t)weights.len / sizeof(double));
    const fl_dataset **parts = read_parts(capsules);
    if (parts)
        MAKE_DATASET(result, fl_dataset_mix, parts, weights.buf, count, length);
    fl_free(parts);
    PyBuffer_Release(&weights);
    return result;
}

static PyObject *filter_stream(PyObject *module, PyObject *args) {
    (void)module;
    fl_dataset *data;
    const char *name;
    PyObject *callable, *result;
    if (!PyArg_ParseTuple(args, "O&sO", fl_py_to_dataset, &data, &name, &callable))
        return NULL;
    Py_INCREF(callable);
    MAKE_DATASET(result, fl_dataset_filter, data, name, fl_py_run_filter, fl_py_release, callable,
                 NULL);
    return result;
}

static PyObject *judge_rows(PyObject *module, PyObject *args) {
    (void)module;
    fl_dataset *data;
    const char *name;
    PyObject *callable;
    fl_filter_options options = {sizeof options, FL_AUTO, true, fl_py_check_signals, NULL};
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
        WITHOUT_GIL(status = fl_dataset_judge_rows(data, filter, &options, flags, &err));
    }
    fl_op_release(filter);
    if (status == FL_OK)
        return keeps;
    Py_XDECREF(keeps);
    return fl_py_raise(&err);
}

static PyObject *keep_rows(PyObject *module, PyObject *args) {
    (void)module;
    fl_dataset *data;
    const char *keeps;
    Py_ssize_t count;
    PyObject *result;
    if (!PyArg_ParseTuple(args, "O&y#", fl_py_to_dataset, &data, &keeps, &count))
        return NULL;
    if (count != data->rows)
        return PyErr_Format(PyExc_ValueError, "the data has changed since it was filtered");
    MAKE_DATASET(result, fl_dataset_keep_rows, data, (const bool *)keeps);
    return result;
}

static PyObject *select_rows(PyObject *module, PyObject *args) {
    (void)module;
    fl_dataset *data;
    Py_buffer indices;
    PyObject *result;
    if (!PyArg_ParseTuple(args, "O&y*", fl_py_to_dataset, &data, &indices))
        return NULL;
    MAKE_DATASET(result, fl_dataset_select, data, indices.buf,
                 (size_t)indices.len / sizeof(int64_t));
    PyBuffer_Release(&indices);
    return result;
}

static PyObject *take_datasets(fl_dataset **parts, size_t count) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; i < count; i++) {
        PyObject *capsule = fl_py_take_dataset(FL_OK, parts[i], NULL);
        if (list && capsule) {
            PyList_SetItem(list, (Py_ssize_t)i, capsule);
        } else {
            Py_XDECREF(capsule);
            Py_CLEAR(list);
        }
    }
    return list;
}

static PyObject *split(PyObject *module, PyObject *args) {
    (void)module;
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
    PyObject *result = status == FL_OK ? take_datasets(parts, count) : fl_py_raise(&err);
    fl_free(parts);
    PyBuffer_Release(&fractions);
    return result;
}

static PyObject *shuffle(PyObject *module, PyObject *capsule) {
    (void)module;
    fl_dataset *data;
    PyObject *result = NULL;
    if (fl_py_to_dataset(capsule, &data))
        MAKE_DATASET(result, fl_dataset_shuffle, data);
    return result;
}

static PyObject *weighted(PyObject *module, PyObject *args) {
    (void)module;
    fl_dataset *data;
    Py_buffer weights;
    long long length;
    int replacement;
    PyObject *result;
    if (!PyArg_ParseTuple(args, "O&y*Lp", fl_py_to_dataset, &data, &weights, &length, &replacement))
        return NULL;
    MAKE_DATASET(result, fl_dataset_weighted, data, weights.buf,
                 (size_t)weights.len / sizeof(double), length, replacement);
    PyBuffer_Release(&weights);
    return result;
}

static PyObject *balanced(PyObject *module, PyObject *args) {
    (void)module;
    fl_dataset *data;
    const char *field;
    PyObject *result = NULL;
    if (PyArg_ParseTuple(args, "O&y", fl_py_to_dataset, &data, &field))
        MAKE_DATASET(result, fl_dataset_balanced, data, field);
    return result;
}

static PyObject *batch(PyObject *module, PyObject *args) {
    (void)module;
    fl_dataset *data;
    long long size;
    int drop_last;
    PyObject *result = NULL;
    if (PyArg_ParseTuple(args, "O&Lp", fl_py_to_dataset, &data, &size, &drop_last))
        MAKE_DATASET(result, fl_dataset_batch, data, size, drop_last);
    return result;
}

static PyObject *shuffle_window(PyObject *module, PyObject *args) {
    (void)module;
    fl_dataset *data;
    long long window, lanes, window_bytes;
    PyObject *result;
    if (!PyArg_ParseTuple(args, "O&LLL", fl_py_to_dataset, &data, &window, &lanes, &window_bytes))
        return NULL;
    fl_window_options options = {sizeof options, window, lanes, window_bytes};
    MAKE_DATASET(result, fl_dataset_shuffle_window, data, &options);
    return result;
}

static PyObject *batch_groups(PyObject *module, PyObject *args) {
    (void)module;
    fl_dataset *data;
    long long size;
    int drop_last;
    const char *field;
    PyObject *result = NULL;
    if (PyArg_ParseTuple(args, "O&Lpy", fl_py_to_dataset, &data, &size, &drop_last, &field))
        MAKE_DATASET(result, fl_dataset_batch_groups, data, size, drop_last, field);
    return result;
}

static PyObject *bucket(PyObject *module, PyObject *args) {
    (void)module;
    fl_dataset *data;
    long long max_tokens;
    PyObject *names, *result = NULL;
    if (!PyArg_ParseTuple(args, "O&LO", fl_py_to_dataset, &data, &max_tokens, &names))
        return NULL;
    fl_arena arena = {0};
    size_t count;
    const char **fields = fl_py_to_texts(names, &count, &arena);
    if (fields)
        MAKE_DATASET(result, fl_dataset_bucket, data, max_tokens, fields, count);
    fl_arena_free(&arena);
    return result;
}

PyMethodDef fl_py_row_methods[] = {
    {"concat", concat, METH_VARARGS, NULL},
    {"select", select_rows, METH_VARARGS, NULL},
    {"split", split, METH_VARARGS, NULL},
    {"shuffle", shuffle, METH_O, NULL},
    {"weighted", weighted, METH_VARARGS, NULL},
    {"balanced", balanced, METH_VARARGS, NULL},
    {"batch", batch, METH_VARARGS, NULL},
    {"mix", mix, METH_VARARGS, NULL},
    {"filter_stream", filter_stream, METH_VARARGS, NULL},
    {"judge_rows", judge_rows, METH_VARARGS, NULL},
    {"keep_rows", keep_rows, METH_VARARGS, NULL},
    {"shuffle_window", shuffle_window, METH_VARARGS, NULL},
    {"batch_groups", batch_groups, METH_VARARGS, NULL},
    {"bucket", bucket, METH_VARARGS, NULL},
    {0},
};
