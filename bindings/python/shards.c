#include "binding.h"

#include "engine/pack/pack.h"
#include "pipeline/dataset.h"
#include "sources/shards/catalog.h"
#include "sources/shards/patterns.h"

/* An exception stays set, and stops the work. */
static void report_skipped(void *callable, const fl_error *error) {
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred())
        Py_XDECREF(PyObject_CallMethod(callable, "skipped", "LNN", (long long)error->id,
                                       fl_py_from_text(error->key),
                                       fl_py_from_text(error->message)));
    PyGILState_Release(state);
}

FL_PY_FUNCTION_OF(find_shards, given) {
    fl_arena arena = {0};
    size_t count;
    const char **patterns = fl_py_to_texts(given, &count, &arena);
    fl_shard_list list = {0};
    bool is_found =
        patterns && SUCCEEDS_WITHOUT_GIL(fl_find_shards, patterns, count, NULL, NULL, &list);
    PyObject *names = is_found ? PyList_New(0) : NULL;
    for (size_t i = 0; names && i < list.count; i++) {
        fl_slice path = fl_shard_path(&list.shards[i]);
        names =
            fl_py_append(names, PyUnicode_DecodeFSDefaultAndSize(path.data, (Py_ssize_t)path.size));
    }
    fl_shard_list_free(&list);
    fl_arena_free(&arena);
    return names;
}

FL_PY_FUNCTION(write_index) {
    const fl_dataset *data;
    const char *uri;
    fl_progress progress = {.report = fl_py_report_progress};
    if (!PyArg_ParseTuple(args, "O&yO", fl_py_to_dataset, &data, &uri, &progress.user))
        return NULL;
    fl_index_summary summary;
    if (!SUCCEEDS_WITHOUT_GIL(fl_shards_write_index, data->plans[0].table, uri, &progress,
                              &summary))
        return NULL;
    return Py_BuildValue("LLLK", (long long)summary.shards, (long long)summary.scanned_shards,
                         (long long)summary.records, (unsigned long long)summary.size_bytes);
}

FL_PY_FUNCTION(write_shards) {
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
    options.progress = fl_py_report_progress;
    fl_pack_summary summary;
    bool is_done = SUCCEEDS_WITHOUT_GIL(fl_pack_shards, data, folder, &options, &summary);
    PyObject *fields = is_done ? PyList_New(0) : NULL;
    for (size_t i = 0; fields && i < summary.image_fields.strings.count; i++)
        fields = fl_py_append(
            fields, fl_py_from_text(fl_strings_get(&summary.image_fields.strings, i).data));
    fl_string_set_free(&summary.image_fields);
    if (!fields)
        return NULL;
    return Py_BuildValue("LLKN", (long long)summary.samples, (long long)summary.shards,
                         (unsigned long long)summary.size_bytes, fields);
}
