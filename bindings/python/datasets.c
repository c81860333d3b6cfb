/* The fl_dataset_* functions, on capsules. */
#include "binding.h"

#include "data/clip_type.h"
#include "pipeline/partners.h"

#include <string.h>

#define CAPSULE "feedline.dataset"

int fl_py_to_dataset(PyObject *capsule, void *dataset) {
    *(fl_dataset **)dataset = PyCapsule_GetPointer(capsule, CAPSULE);
    return *(fl_dataset **)dataset != NULL;
}

FL_PY_CAPSULE(dataset, CAPSULE, fl_dataset_release)

PyObject *fl_py_take_dataset(fl_dataset *data) {
    return wrap_dataset(data);
}

int fl_py_to_optional_text(PyObject *object, void *text) {
    *(const char **)text = NULL;
    return object == Py_None || PyArg_Parse(object, "y", text);
}

int fl_py_to_address(PyObject *number, void *address) {
    *(void **)address = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

static bool read_column(PyObject *item, fl_column *column) {
    *column = (fl_column){0};
    if (PyTuple_Size(item) == 2)
        return PyArg_ParseTuple(item, "yy", &column->name, &column->npy_path);
    const char *type;
    PyObject *shape;
    void *data;
    Py_ssize_t size_bytes;
    long long stride_bytes;
    if (!PyArg_ParseTuple(item, "ysOO&nLO&O&", &column->name, &type, &shape, fl_py_to_address,
                          &data, &size_bytes, &stride_bytes, fl_py_to_address, &column->offsets,
                          fl_py_to_optional_text, &column->npy_path) ||
        !fl_py_to_type(type, shape, &column->values))
        return false;
    column->values.data = data;
    column->values.size_bytes = (size_t)size_bytes;
    column->row_stride_bytes = stride_bytes;
    return true;
}

FL_PY_FUNCTION(arrays) {
    PyObject *items, *owner, *result = NULL;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &items, &owner))
        return NULL;
    size_t count = (size_t)PyTuple_Size(items), read = 0;
    fl_column *columns = fl_alloc(count, sizeof *columns);
    if (!columns)
        return PyErr_NoMemory();
    while (read < count && read_column(PyTuple_GetItem(items, (Py_ssize_t)read), &columns[read]))
        read++;
    if (read == count) {
        Py_INCREF(owner);
        result = MAKE_DATASET(fl_dataset_arrays, columns, count, fl_py_release, owner);
    }
    fl_free(columns);
    return result;
}

FL_PY_FUNCTION(iterable) {
    const char *name;
    PyObject *callable, *is_sharded;
    if (!PyArg_ParseTuple(args, "sOO", &name, &callable, &is_sharded))
        return NULL;
    fl_iterable items = fl_py_iterable(callable);
    if (is_sharded != Py_None)
        items.sharing = is_sharded == Py_True ? FL_SHARING_DONE : FL_SHARING_NEEDED;
    fl_table *table;
    fl_dataset *data;
    fl_error err;
    fl_status status = fl_table_iterable(name, &items, &table, &err);
    status = fl_dataset_adopt_table(status, table, &data, &err);
    return status == FL_OK ? wrap_dataset(data) : fl_py_raise(&err);
}

FL_PY_FUNCTION(map_function) {
    fl_dataset *data;
    const char *name, *place;
    PyObject *callable;
    int is_random, is_source, runs_ahead;
    if (!PyArg_ParseTuple(args, "O&sOpspp", fl_py_to_dataset, &data, &name, &callable, &is_random,
                          &place, &is_source, &runs_ahead))
        return NULL;
    Py_INCREF(callable);
    fl_op *op;
    fl_error err;
    fl_status status =
        data->batch_size
            ? fl_op_of_batch_function(name, fl_py_run_ahead, fl_py_release, callable, &op, &err)
            : fl_op_of_function(name, fl_py_run_function, fl_py_release, callable, &op, &err);
    if (status != FL_OK)
        return fl_py_raise(&err);
    op->runs_ahead = runs_ahead;
    op->is_random = is_random;
    op->is_source = is_source;
    op->place = fl_arena_copy(&op->arena, place, strlen(place));
    if (!op->place) {
        fl_op_release(op);
        return PyErr_NoMemory();
    }
    return MAKE_DATASET(fl_dataset_adopt_op, data, FL_OK, op);
}

FL_PY_FUNCTION_OF_DATASET(sizes) {
    return Py_BuildValue("LLLNN", (long long)data->rows, (long long)fl_dataset_length(data),
                         (long long)data->batch_size, PyBool_FromLong(data->order != NULL),
                         PyBool_FromLong(data->is_mixed));
}

FL_PY_FUNCTION_OF_DATASET(has_partners) {
    return PyBool_FromLong(fl_refuse_partners(data, "", NULL) != FL_OK);
}

FL_PY_FUNCTION_OF_DATASET(fingerprint) {
    return PyLong_FromUnsignedLongLong(fl_dataset_fingerprint(data));
}

FL_PY_FUNCTION_OF_DATASET(classes) {
    size_t count = fl_dataset_class_count(data);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        list = fl_py_append(list, fl_py_from_text(fl_dataset_class_name(data, i)));
    return list;
}

FL_PY_FUNCTION_OF_DATASET(clips) {
    PyObject *names = PyList_New(0);
    if (fl_schema_find(&data->schema, "image"))
        return names;
    for (size_t i = 0; names && i < data->schema.count; i++) {
        const fl_field_spec *spec = &data->schema.fields[i];
        if (!spec->is_loose && fl_is_clip(&spec->type))
            names = fl_py_append(names, fl_py_from_text(spec->name));
    }
    return names;
}

FL_PY_FUNCTION_OF_DATASET(schema) {
    PyObject *fields = PyList_New(0);
    for (size_t i = 0; fields && i < data->schema.count; i++) {
        const fl_field_spec *spec = &data->schema.fields[i];
        if (spec->type.kind != FL_KIND_ARRAY || spec->is_loose)
            continue;
        PyObject *shape = PyList_New(0);
        for (int32_t dim = 0; dim < spec->type.ndim; dim++)
            shape = fl_py_append(shape, PyLong_FromLongLong(spec->type.shape[dim]));
        fields = fl_py_append(fields, Py_BuildValue("N(sN)", fl_py_from_text(spec->name),
                                                    fl_dtype_name(spec->type.dtype), shape));
    }
    return fields;
}

FL_PY_FUNCTION(lacks_field) {
    fl_dataset *data;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&y", fl_py_to_dataset, &data, &name))
        return NULL;
    if ((data->is_mixed && strcmp(name, "__source__") == 0) || data->batch_schema.is_open ||
        fl_schema_find(&data->batch_schema, name))
        Py_RETURN_NONE;
    fl_error err;
    fl_schema_fail_missing(&data->batch_schema, name, &err);
    return fl_py_from_text(err.message);
}

FL_PY_FUNCTION(get) {
    fl_dataset *data;
    long long row;
    unsigned long long seed = 0;
    if (!PyArg_ParseTuple(args, "O&L|K", fl_py_to_dataset, &data, &row, &seed))
        return NULL;
    fl_sample *sample;
    return SUCCEEDS_WITHOUT_GIL(fl_dataset_get_seeded, data, row, seed, &sample)
               ? fl_py_take_sample(sample)
               : NULL;
}

typedef struct explanation {
    fl_dataset *data;
    fl_explain_part part;
} explanation;

static size_t write_explanation(void *subject, char *text, size_t capacity) {
    const explanation *wanted = subject;
    return fl_dataset_explain_part(wanted->data, wanted->part, text, capacity);
}

FL_PY_FUNCTION(explain) {
    explanation wanted;
    const char *part = "all";
    if (!PyArg_ParseTuple(args, "O&|s", fl_py_to_dataset, &wanted.data, &part))
        return NULL;
    wanted.part = strcmp(part, "source") == 0 ? FL_EXPLAIN_SOURCE
                  : strcmp(part, "work") == 0 ? FL_EXPLAIN_WORK
                                              : FL_EXPLAIN_ALL;
    return fl_py_from_writer(write_explanation, &wanted);
}
