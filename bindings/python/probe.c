#include "binding.h"

#include "base/cpu.h"
#include "base/memory.h"
#include "io/probe.h"
#include "io/store.h"
#include "pipeline/dataset.h"
#include "pipeline/derived_table.h"

FL_PY_FUNCTION(row_extents) {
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
            list = fl_py_append(list, Py_BuildValue("yLL", extent->uri, (long long)extent->offset,
                                                    (long long)extent->size_bytes));
    }
    fl_arena_free(&arena);
    return list;
}

FL_PY_FUNCTION_OF_DATASET(stream_shards) {
    PyObject *list = PyList_New(0);
    for (size_t plan = 0; plan < data->plan_count; plan++) {
        const fl_table *table = fl_bottom_table(data->plans[plan].table);
        for (size_t i = 0; list && table->ops->stream && i < table->shard_count; i++)
            list = fl_py_append(list, Py_BuildValue("sy", table->ops->name,
                                                    table->ops->stream->shard_name(table, i)));
    }
    return list;
}

FL_PY_FUNCTION(stored_size) {
    const char *uri;
    if (!PyArg_ParseTuple(args, "y", &uri))
        return NULL;
    fl_revision revision;
    return SUCCEEDS_WITHOUT_GIL(fl_store_stat, uri, &revision)
               ? PyLong_FromUnsignedLongLong(revision.size_bytes)
               : NULL;
}

FL_PY_FUNCTION(probe_reads) {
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
    bool is_done = SUCCEEDS_WITHOUT_GIL(fl_probe_run, &probe, &result);
    fl_free(extents);
    if (!is_done)
        return NULL;
    return Py_BuildValue("LLLLN", (long long)result.reads, (long long)result.bytes,
                         (long long)result.elapsed_ns, (long long)result.read_ns,
                         PyBool_FromLong(result.is_past_cache));
}

FL_PY_FUNCTION_OF_NOTHING(machine_share) {
    return Py_BuildValue("iL", fl_cpu_share(), (long long)fl_memory_share_bytes());
}
