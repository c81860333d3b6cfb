#include "shards.h"

#include "engine/pack/pack.h"
#include "pipeline/dataset.h"
#include "sources/shards/patterns.h"
#include "sources/shards/source.h"

/* These two take a Python callable. Its exception stays set, and stops the work. */
static bool report_progress(void *callable, int64_t rows) {
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred() && PyErr_CheckSignals() == 0)
        Py_XDECREF(PyObject_CallFunction(callable, "L", (long long)rows));
    bool goes_on = !PyErr_Occurred();
    PyGILState_Release(state);
    return goes_on;
}

static void report_skipped(void *callable, const fl_error *error) {
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred())
        Py_XDECREF(PyObject_CallMethod(callable, "skipped", "LNN", (long long)error->id,
                                       fl_py_from_text(error->key),
                                       fl_py_from_text(error->message)));
    PyGILState_Release(state);
}

/* Tells the log about indexing that takes long, less and less often. */
static bool log_progress(void *user, int64_t rows) {
    fl_py_shards *shards = user;
    int64_t now_ns = fl_now_ns();
    if (now_ns >= shards->due_ns) {
        shards->due_ns = now_ns + FL_MIN(now_ns - shards->started_ns, 60 * FL_NS_PER_SECOND);
        PyGILState_STATE state = PyGILState_Ensure();
        if (!PyErr_Occurred())
            Py_XDECREF(fl_py_call("feedline._sources.shards", "log_progress",
                                  Py_BuildValue("(L)", (long long)rows)));
        PyGILState_Release(state);
    }
    return fl_py_check_signals(NULL, rows);
}

bool fl_py_to_shards(PyObject *shards, fl_arena *arena, fl_py_shards *out) {
    *out = (fl_py_shards){.options = FL_SHARD_OPTIONS_INIT, .started_ns = fl_now_ns()};
    out->due_ns = out->started_ns + 5 * FL_NS_PER_SECOND;
    fl_shard_options *options = &out->options;
    PyObject *patterns;
    if (!PyArg_ParseTuple(shards, "OO&ii", &patterns, fl_py_to_optional_text, &options->index,
                          &options->stream, &options->interleave))
        return false;
    options->progress = log_progress;
    options->progress_user = out;
    out->patterns = fl_py_to_texts(patterns, &out->count, arena);
    return !PyErr_Occurred();
}

static PyObject *webdataset(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *given, *result = NULL;
    int decode;
    if (!PyArg_ParseTuple(args, "Op", &given, &decode))
        return NULL;
    fl_arena arena = {0};
    fl_py_shards shards;
    if (fl_py_to_shards(given, &arena, &shards))
        MAKE_DATASET(result, fl_dataset_webdataset, shards.patterns, shards.count, decode,
                     &shards.options);
    fl_arena_free(&arena);
    return result;
}

/* Takes over `item`, and drops the list if it fails. */
static void append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item) != 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

static PyObject *find_shards(PyObject *module, PyObject *given) {
    (void)module;
    fl_arena arena = {0};
    fl_py_shards shards;
    fl_shard_list list = {0};
    PyObject *names = NULL;
    if (fl_py_to_shards(given, &arena, &shards)) {
        fl_error error;
        fl_status status;
        WITHOUT_GIL(status = fl_find_shards(shards.patterns, shards.count, NULL, &list, &error));
        names = status == FL_OK ? PyList_New(0) : fl_py_raise(&error);
    }
    for (size_t i = 0; names && i < list.count; i++) {
        fl_slice path = fl_shard_path(&list.shards[i]);
        append(&names, PyUnicode_DecodeFSDefaultAndSize(path.data, (Py_ssize_t)path.size));
    }
    fl_shard_list_free(&list);
    fl_arena_free(&arena);
    return names;
}

static PyObject *write_index(PyObject *module, PyObject *args) {
    (void)module;
    const fl_dataset *data;
    const char *uri;
    fl_progress progress = {.report = report_progress};
    if (!PyArg_ParseTuple(args, "O&yO", fl_py_to_dataset, &data, &uri, &progress.user))
        return NULL;
    fl_index_summary summary;
    fl_error error;
    fl_status status;
    WITHOUT_GIL(status =
                    fl_shards_write_index(data->plans[0].table, uri, &progress, &summary, &error));
    if (status != FL_OK)
        return fl_py_raise(&error);
    return Py_BuildValue("LLLK", (long long)summary.shards, (long long)summary.scanned_shards,
                         (long long)summary.records, (unsigned long long)summary.size_bytes);
}

static PyObject *write_shards(PyObject *module, PyObject *args) {
    (void)module;
    const fl_dataset *data;
    const char *folder;
    unsigned long long seed;
    long long samples_per_shard;
    int overwrite, skips;
    fl_pack_options options = FL_PACK_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&yyKLiiippO", fl_py_to_dataset, &data, &folder, &options.root,
                          &seed, &samples_per_shard, &options.resize, &options.quality,
                          &options.threads, &overwrite, &skips, &options.user))
        return NULL;
    options.seed = seed;
    options.samples_per_shard = samples_per_shard;
    options.overwrite = overwrite;
    options.skipped = skips ? report_skipped : NULL;
    options.progress = report_progress;
    fl_pack_summary summary;
    fl_error error;
    fl_status status;
    WITHOUT_GIL(status = fl_pack_shards(data, folder, &options, &summary, &error));
    PyObject *fields = status == FL_OK ? PyList_New(0) : fl_py_raise(&error);
    for (size_t i = 0; fields && i < summary.image_fields.strings.count; i++)
        append(&fields, fl_py_from_text(fl_strings_get(&summary.image_fields.strings, i).data));
    fl_string_set_free(&summary.image_fields);
    if (!fields)
        return NULL;
    return Py_BuildValue("LLKN", (long long)summary.samples, (long long)summary.shards,
                         (unsigned long long)summary.size_bytes, fields);
}

PyMethodDef fl_py_shards_methods[] = {
    {"webdataset", webdataset, METH_VARARGS, NULL},
    {"find_shards", find_shards, METH_O, NULL},
    {"write_index", write_index, METH_VARARGS, NULL},
    {"write_shards", write_shards, METH_VARARGS, NULL},
    {0},
};
