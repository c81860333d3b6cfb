/* Parquet and Arrow, for which pyarrow knows the types and decodes. */
#include "binding.h"

#include "pipeline/dataset.h"
#include "sources/columnar/arrow_table.h"
#include "sources/columnar/parquet.h"

#define FILES_CAPSULE "feedline.columnar"
#define DECODING_CAPSULE "feedline.decoding"

FL_PY_CAPSULE(files, FILES_CAPSULE, fl_table_release)

static int to_files(PyObject *capsule, void *out) {
    return (*(void **)out = PyCapsule_GetPointer(capsule, FILES_CAPSULE)) != NULL;
}

/* Takes over the table. The result is its capsule, and what `describe` says of each file. */
static PyObject *take_files(void *table, PyObject *(*describe)(void *table, size_t file)) {
    const fl_shard_list *files = &((fl_columnar *)table)->files;
    PyObject *capsule = wrap_files(table), *list = capsule ? PyList_New(0) : NULL;
    for (size_t i = 0; list && i < files->count; i++)
        list = fl_py_append(
            list, Py_BuildValue("NN", fl_py_from_text(files->shards[i].name), describe(table, i)));
    return Py_BuildValue("NN", capsule, list);
}

/* ---- Columns ---- */

typedef struct owner {
    fl_arena arena;
    PyObject *arguments; /* which hold all that the columns point to */
    PyObject *decoder;
} owner;

static void release_owner(void *user) {
    owner *self = user;
    fl_py_release(self->arguments);
    fl_arena_free(&self->arena);
    fl_free(self);
}

/* Each of `items` is an ArrowColumn of _core.pyi. */
static bool to_columns(PyObject *arguments, PyObject *items, PyObject *classes, fl_columns *out) {
    owner *self = fl_alloc_zeroed(1, sizeof *self);
    if (!self)
        return PyErr_NoMemory();
    self->arguments = Py_NewRef(arguments);
    size_t count = (size_t)PyTuple_Size(items);
    fl_arrow_column *columns = fl_arena_alloc(&self->arena, count, sizeof *columns);
    *out = (fl_columns){columns, count, .release = release_owner, .user = self};
    bool is_read =
        columns && (out->classes = fl_py_to_texts(classes, &out->class_count, &self->arena));
    for (size_t i = 0; is_read && i < count; i++) {
        PyObject *imported;
        unsigned long long address = 0;
        int is_partition = 0, has_classes = 0;
        is_read =
            PyArg_ParseTuple(PyTuple_GetItem(items, (Py_ssize_t)i), "y(OK)ppy", &columns[i].name,
                             &imported, &address, &is_partition, &has_classes, &columns[i].unit);
        columns[i].chunks = (const fl_arrow_chunks *)(uintptr_t)address;
        columns[i].is_partition = is_partition;
        columns[i].has_classes = has_classes;
    }
    if (!columns)
        PyErr_NoMemory();
    if (!is_read)
        release_owner(self);
    return is_read;
}

static PyObject *as_dataset(void *finished) {
    fl_table *table = finished;
    fl_ref(&table->refs);
    return MAKE_DATASET(fl_dataset_adopt_table, FL_OK, table);
}

/* ---- Parquet ---- */

static PyObject *describe_parquet(void *table, size_t file) {
    return PyLong_FromUnsignedLongLong(fl_parquet_schema_hash(table, file));
}

FL_PY_FUNCTION(open_parquet) {
    PyObject *given, *wanted, *report;
    if (!PyArg_ParseTuple(args, "OOO", &given, &wanted, &report))
        return NULL;
    fl_arena arena = {0};
    size_t count, name_count = 0;
    const char **patterns = fl_py_to_texts(given, &count, &arena), **names = NULL;
    fl_progress progress = {fl_py_report_progress, report, 0};
    fl_parquet *table;
    bool is_open = patterns &&
                   (wanted == Py_None || (names = fl_py_to_texts(wanted, &name_count, &arena))) &&
                   SUCCEEDS_WITHOUT_GIL(fl_parquet_open, patterns, count, names, name_count,
                                        &progress, &table);
    fl_arena_free(&arena);
    return is_open ? take_files(table, describe_parquet) : NULL;
}

FL_PY_FUNCTION(parquet_footer) {
    fl_parquet *table;
    Py_ssize_t file;
    if (!PyArg_ParseTuple(args, "O&n", to_files, &table, &file))
        return NULL;
    fl_arena arena = {0};
    fl_bytes end;
    PyObject *result = SUCCEEDS_WITHOUT_GIL(fl_parquet_footer, table, (size_t)file, &arena, &end)
                           ? PyBytes_FromStringAndSize((const char *)end.data, (Py_ssize_t)end.size)
                           : NULL;
    fl_arena_free(&arena);
    return result;
}

static PyObject *from_numbers(const size_t *numbers, size_t count) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        list = fl_py_append(list, PyLong_FromSize_t(numbers[i]));
    return list;
}

static fl_status decode(void *user, fl_decoding *decoding, fl_error *err) {
    if (!Py_IsInitialized())
        return fl_fail(err, FL_ERR_INTERRUPTED, "Python has ended");
    PyGILState_STATE state = fl_py_enter();
    PyObject *capsule = PyCapsule_New(decoding, DECODING_CAPSULE, NULL);
    PyObject *result =
        capsule
            ? PyObject_CallFunction(((owner *)user)->decoder, "Ony#KNNL", capsule,
                                    (Py_ssize_t)decoding->file, (const char *)decoding->footer.data,
                                    (Py_ssize_t)decoding->footer.size,
                                    (unsigned long long)decoding->file_bytes,
                                    from_numbers(decoding->groups, decoding->group_count),
                                    from_numbers(decoding->leaves, decoding->leaf_count),
                                    (long long)decoding->batch_rows)
            : NULL;
    fl_status status = result ? FL_OK : fl_py_fail_from_exception(FL_ERR_CORRUPT, err);
    if (capsule)
        PyCapsule_SetName(capsule, "ended");
    Py_XDECREF(capsule);
    Py_XDECREF(result);
    PyGILState_Release(state);
    return status;
}

static int to_decoding(PyObject *capsule, void *out) {
    return (*(void **)out = PyCapsule_GetPointer(capsule, DECODING_CAPSULE)) != NULL;
}

/* The library has the cause, and reports that in place of this. */
static PyObject *stop_decoding(void) {
    return PyErr_Format(PyExc_OSError, "the decoding was stopped");
}

FL_PY_FUNCTION(read_pages) {
    fl_decoding *decoding;
    unsigned long long offset;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "O&Kn", to_decoding, &decoding, &offset, &size))
        return NULL;
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, size);
    if (!bytes || !size)
        return bytes;
    char *into = PyBytes_AsString(bytes);
    fl_status status;
    WITHOUT_GIL(status = fl_decoding_read(decoding, offset, (size_t)size, into));
    if (status == FL_OK)
        return bytes;
    Py_DECREF(bytes);
    return stop_decoding();
}

FL_PY_FUNCTION(add_decoded) {
    fl_decoding *decoding;
    PyObject *schema_capsule, *array_capsule;
    if (!PyArg_ParseTuple(args, "O&OO", to_decoding, &decoding, &schema_capsule, &array_capsule))
        return NULL;
    struct ArrowSchema *schema = PyCapsule_GetPointer(schema_capsule, "arrow_schema");
    struct ArrowArray *array = schema ? PyCapsule_GetPointer(array_capsule, "arrow_array") : NULL;
    if (!array)
        return NULL;
    fl_status status;
    WITHOUT_GIL(status = fl_decoding_add(decoding, schema, array));
    return status == FL_OK ? Py_NewRef(Py_None) : stop_decoding();
}

FL_PY_FUNCTION(finish_parquet) {
    fl_parquet *table;
    PyObject *items, *classes, *decoder, *report;
    fl_columns columns;
    if (!PyArg_ParseTuple(args, "O&O!OOO", to_files, &table, &PyTuple_Type, &items, &classes,
                          &decoder, &report))
        return NULL;
    /* The table must not own its own capsule. */
    PyObject *kept = PyTuple_GetSlice(args, 1, 4);
    bool is_read = kept && to_columns(kept, items, classes, &columns);
    Py_XDECREF(kept);
    if (!is_read)
        return NULL;
    ((owner *)columns.user)->decoder = decoder;
    fl_progress progress = {fl_py_report_progress, report, 0};
    return SUCCEEDS_WITHOUT_GIL(fl_parquet_finish, table, &columns, decode, &progress)
               ? as_dataset(table)
               : NULL;
}

/* ---- Arrow ---- */

static PyObject *describe_arrow(void *table, size_t file) {
    fl_bytes bytes = fl_arrow_table_file(table, file);
    return Py_BuildValue("Kn", (unsigned long long)(uintptr_t)bytes.data, (Py_ssize_t)bytes.size);
}

FL_PY_FUNCTION(open_arrow) {
    PyObject *given, *report;
    if (!PyArg_ParseTuple(args, "OO", &given, &report))
        return NULL;
    fl_arena arena = {0};
    size_t count;
    const char **patterns = fl_py_to_texts(given, &count, &arena);
    fl_progress progress = {fl_py_report_progress, report, 0};
    fl_arrow_table *table;
    bool is_open =
        patterns && SUCCEEDS_WITHOUT_GIL(fl_arrow_table_open, patterns, count, &progress, &table);
    fl_arena_free(&arena);
    return is_open ? take_files(table, describe_arrow) : NULL;
}

/* The counts and the selection are int64, in bytes. */
FL_PY_FUNCTION(finish_arrow) {
    fl_arrow_table *table;
    PyObject *items, *classes;
    const char *counts, *selection, *identity;
    Py_ssize_t count_bytes, selection_bytes, identity_bytes;
    fl_columns columns;
    if (!PyArg_ParseTuple(args, "O&O!Oy#z#y#", to_files, &table, &PyTuple_Type, &items, &classes,
                          &counts, &count_bytes, &selection, &selection_bytes, &identity,
                          &identity_bytes))
        return NULL;
    PyObject *kept = PyTuple_GetSlice(args, 1, 5);
    bool is_read = kept && to_columns(kept, items, classes, &columns);
    Py_XDECREF(kept);
    if (!is_read)
        return NULL;
    fl_arrow_rows rows = {(const void *)counts,
                          (const void *)selection,
                          selection_bytes / 8,
                          {(const uint8_t *)identity, (size_t)identity_bytes}};
    return SUCCEEDS_WITHOUT_GIL(fl_arrow_table_finish, table, &columns, &rows) ? as_dataset(table)
                                                                               : NULL;
}
