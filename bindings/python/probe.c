#include "binding.h"

#include "base/cpu.h"
#include "base/memory.h"
#include "io/probe.h"
#include "io/store.h"
#include "pipeline/dataset.h"

/* Takes over `item`. On failure, it drops the list. */
static PyObject *append(PyObject *list, PyObject *item) {
    if (!item || PyList_Append(list, item) != 0)
        Py_CLEAR(list);
    Py_XDECREF(item);
    return list;
}

static PyObject *row_extents(PyObject *module, PyObject *args) {
    (void)module;
    fl_dataset *data;
    long long row;
    if (!PyArg_ParseTuple(args, "O&L", fl_py_to_dataset, &data, &row))
        return NULL;
    if (data->is_stream || row < 0 || row >= data->rows)
        return PyErr_Format(PyExc_IndexError, "there is no row %lld", row);
    fl_arena arena = {0};
    fl_sample sample = {.arena = &arena};
    fl_error error;
    PyObject *list = fl_dataset_load_source(data, row, &sample, &error) == FL_OK
                         ? PyList_New(0)
                         : fl_py_raise(&error);
    for (size_t i = 0; list && i < sample.count; i++) {
        const fl_extent *extent = &sample.fields[i].extent;
        if (extent->uri)
            list = append(list, Py_BuildValue("yLL", extent->uri, (long long)extent->offset,
                                              (long long)extent->size_bytes));
    }
    fl_arena_free(&arena);
    return list;
}

static PyObject *stream_shards(PyObject *module, PyObject *args) {
    (void)module;
    fl_dataset *data;
    if (!PyArg_ParseTuple(args, "O&", fl_py_to_dataset, &data))
        return NULL;
    PyObject *list = PyList_New(0);
    for (size_t plan = 0; plan < data->plan_count; plan++) {
        const fl_table *table = data->plans[plan].table;
        for (size_t i = 0; list && table->ops->stream && i < table->shard_count; i++)
            list = append(list, Py_BuildValue("sy", table->ops->name,
                                              table->ops->stream->shard_name(table, i)));
    }
    return list;
}

static PyObject *stored_size(PyObject *module, PyObject *args) {
    (void)module;
    const char *uri;
    if (!PyArg_ParseTuple(args, "y", &uri))
        return NULL;
    fl_revision revision;
    fl_error error;
    fl_status status;
    WITHOUT_GIL(status = fl_store_stat(uri, &revision, &error));
    return status == FL_OK ? PyLong_FromUnsignedLongLong(revision.size_bytes) : fl_py_raise(&error);
}

static PyObject *probe_reads(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *items;
    fl_probe probe = {0};
    long long most_bytes, duration_ns, patience_ns;
    if (!PyArg_ParseTuple(args, "O!iLLL", &PyTuple_Type, &items, &probe.depth, &most_bytes,
                          &duration_ns, &patience_ns))
        return NULL;
    probe.count = (size_t)PyTuple_Size(items);
    fl_extent *extents = fl_alloc(probe.count + 1, sizeof *extents);
    if (!extents)
        return PyErr_NoMemory();
    for (size_t i = 0; i < probe.count; i++) {
        const char *uri;
        long long offset, size_bytes;
        if (!PyArg_ParseTuple(PyTuple_GetItem(items, (Py_ssize_t)i), "yLL", &uri, &offset,
                              &size_bytes)) {
            fl_free(extents);
            return NULL;
        }
        extents[i] =
            (fl_extent){.uri = uri, .offset = (uint64_t)offset, .size_bytes = (uint64_t)size_bytes};
    }
    probe.extents = extents;
    probe.most_bytes = (uint64_t)most_bytes;
    probe.duration_ns = duration_ns;
    probe.patience_ns = patience_ns;
    fl_probe_result result;
    fl_error error;
    fl_status status;
    WITHOUT_GIL(status = fl_probe_run(&probe, &result, &error));
    fl_free(extents);
    if (status != FL_OK)
        return fl_py_raise(&error);
    return Py_BuildValue("LLLLN", (long long)result.reads, (long long)result.bytes,
                         (long long)result.elapsed_ns, (long long)result.read_ns,
                         PyBool_FromLong(result.is_past_cache));
}

static PyObject *machine_share(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return Py_BuildValue("iL", fl_cpu_share(), (long long)fl_memory_share_bytes());
}

PyMethodDef fl_py_probe_methods[] = {
    {"row_extents", row_extents, METH_VARARGS, NULL},
    {"stream_shards", stream_shards, METH_VARARGS, NULL},
    {"stored_size", stored_size, METH_VARARGS, NULL},
    {"probe_reads", probe_reads, METH_VARARGS, NULL},
    {"machine_share", machine_share, METH_NOARGS, NULL},
    {0},
};
