#include "binding.h"

#include "cache/folder.h"
#include "shards.h"
#include "sources/records/formats.h"

/* Reads None, or a tuple of names and types in turn. */
static bool to_fields(PyObject *stated, fl_arena *arena, const fl_record_field **out,
                      size_t *count) {
    if (stated == Py_None)
        return true;
    const char **texts = fl_py_to_texts(stated, count, arena);
    if (!texts)
        return false;
    *count /= 2;
    fl_record_field *fields = fl_arena_alloc(arena, *count, sizeof *fields);
    if (!fields) {
        PyErr_NoMemory();
        return false;
    }
    for (size_t i = 0; i < *count; i++)
        fields[i] = (fl_record_field){texts[2 * i], texts[2 * i + 1]};
    *out = fields;
    return true;
}

static PyObject *tfrecord(PyObject *module, PyObject *args) {
    (void)module;
    fl_tfrecord_options options = FL_TFRECORD_OPTIONS_INIT;
    PyObject *given, *features, *result = NULL;
    int raw;
    if (!PyArg_ParseTuple(args, "OOp", &given, &features, &raw))
        return NULL;
    options.raw = raw;
    fl_arena arena = {0};
    fl_py_shards shards;
    if (fl_py_to_shards(given, &arena, &shards) &&
        to_fields(features, &arena, &options.features, &options.feature_count))
        MAKE_DATASET(result, fl_dataset_tfrecord, shards.patterns, shards.count, &shards.options,
                     &options);
    fl_arena_free(&arena);
    return result;
}

static PyObject *lines(PyObject *module, PyObject *args) {
    (void)module;
    fl_lines_options options = FL_LINES_OPTIONS_INIT;
    PyObject *given, *fields, *result = NULL;
    int format;
    if (!PyArg_ParseTuple(args, "OiO", &given, &format, &fields))
        return NULL;
    options.format = (fl_lines_format)format;
    fl_arena arena = {0};
    fl_py_shards shards;
    if (fl_py_to_shards(given, &arena, &shards) &&
        to_fields(fields, &arena, &options.fields, &options.field_count))
        MAKE_DATASET(result, fl_dataset_lines, shards.patterns, shards.count, &shards.options,
                     &options);
    fl_arena_free(&arena);
    return result;
}

static PyObject *are_json_lines(PyObject *module, PyObject *given) {
    (void)module;
    fl_arena arena = {0};
    fl_py_shards shards;
    PyObject *result = NULL;
    if (fl_py_to_shards(given, &arena, &shards)) {
        fl_lines_format format;
        fl_error err;
        fl_status status;
        WITHOUT_GIL(status = fl_lines_guess_format(shards.patterns, shards.count, &format, &err));
        result = status == FL_OK ? PyBool_FromLong(format == FL_LINES_JSON) : fl_py_raise(&err);
    }
    fl_arena_free(&arena);
    return result;
}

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
    {"tfrecord", tfrecord, METH_VARARGS, NULL},
    {"lines", lines, METH_VARARGS, NULL},
    {"are_json_lines", are_json_lines, METH_O, NULL},
    {"lmdb", lmdb, METH_VARARGS, NULL},
    {"cache_steps", cache_steps, METH_VARARGS, NULL},
    {"size_in_bytes", size_in_bytes, METH_VARARGS, NULL},
    {0},
};
