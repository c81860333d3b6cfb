/* The C API's own function for each source. */
#include "pipeline/dataset.h"
#include "sources/files/images.h"
#include "sources/records/formats.h"
#include "sources/shards/catalog.h"
#include "sources/shards/webdataset.h"
#include "sources/text/tokens.h"

/* For parameters that were filled in with `status`. */
static fl_status open_source(const char *name, fl_status status, void *params, fl_dataset **out,
                             fl_error *err) {
    const fl_source_type *type = fl_registry_find(FL_REGISTRY_SOURCE, name);
    fl_table *table = NULL;
    if (status == FL_OK)
        status = type->open(params, &(fl_opening){type, .given = &(fl_arguments){0}}, &table, err);
    return fl_dataset_adopt_table(status, table, out, err);
}

fl_status fl_dataset_webdataset(const char *const *patterns, size_t count, bool decode,
                                const fl_shard_options *options, fl_dataset **out, fl_error *err) {
    fl_webdataset_params params = {{patterns, count, FL_SHARD_OPTIONS_INIT}, decode};
    fl_status status = fl_read_options(&params.shards.options, options, err);
    return open_source("webdataset", status, &params, out, err);
}

fl_status fl_dataset_tfrecord(const char *const *patterns, size_t count,
                              const fl_shard_options *shards, const fl_tfrecord_options *options,
                              fl_dataset **out, fl_error *err) {
    fl_tfrecord_params params = {{patterns, count, FL_SHARD_OPTIONS_INIT},
                                 FL_TFRECORD_OPTIONS_INIT};
    fl_status status = fl_read_options(&params.shards.options, shards, err);
    if (status == FL_OK)
        status = fl_read_options(&params.options, options, err);
    return open_source("tfrecord", status, &params, out, err);
}

fl_status fl_dataset_lines(const char *const *patterns, size_t count,
                           const fl_shard_options *shards, const fl_lines_options *options,
                           fl_dataset **out, fl_error *err) {
    fl_lines_params params = {{patterns, count, FL_SHARD_OPTIONS_INIT}, FL_LINES_OPTIONS_INIT};
    fl_status status = fl_read_options(&params.shards.options, shards, err);
    if (status == FL_OK)
        status = fl_read_options(&params.options, options, err);
    return open_source("lines", status, &params, out, err);
}

fl_status fl_dataset_tokens(const char *const *patterns, size_t count,
                            const fl_tokens_options *options, fl_dataset **out, fl_error *err) {
    fl_tokens_params params = {patterns, count, FL_TOKENS_OPTIONS_INIT};
    return open_source("tokens", fl_read_options(&params.options, options, err), &params, out, err);
}

fl_status fl_dataset_image_folder(const char *root, const fl_folder_options *options,
                                  fl_dataset **out, fl_error *err) {
    fl_folder_options complete = FL_FOLDER_OPTIONS_INIT;
    fl_table *table = NULL;
    fl_status status = fl_read_options(&complete, options, err);
    if (status == FL_OK)
        status = fl_table_image_folder(root, &complete, &table, err);
    return fl_dataset_adopt_table(status, table, out, err);
}

fl_status fl_dataset_manifest(const char *file, const fl_manifest_options *options,
                              fl_dataset **out, fl_error *err) {
    fl_manifest_options complete = FL_MANIFEST_OPTIONS_INIT;
    fl_table *table = NULL;
    fl_status status = fl_read_options(&complete, options, err);
    if (status == FL_OK)
        status = fl_table_manifest(file, &complete, &table, err);
    return fl_dataset_adopt_table(status, table, out, err);
}

fl_status fl_dataset_coco(const char *images, const char *annotations,
                          const fl_coco_options *options, fl_dataset **out, fl_error *err) {
    fl_coco_options complete = FL_COCO_OPTIONS_INIT;
    fl_table *table = NULL;
    fl_status status = fl_read_options(&complete, options, err);
    if (status == FL_OK)
        status = fl_table_coco(images, annotations, &complete, &table, err);
    return fl_dataset_adopt_table(status, table, out, err);
}

fl_status fl_dataset_lmdb(const char *path, const fl_lmdb_options *options, fl_dataset **out,
                          fl_error *err) {
    fl_lmdb_options complete = FL_LMDB_OPTIONS_INIT;
    fl_table *table = NULL;
    fl_status status = fl_read_options(&complete, options, err);
    if (status == FL_OK)
        status = fl_table_lmdb(path, &complete, &table, err);
    return fl_dataset_adopt_table(status, table, out, err);
}

fl_status fl_write_index(const fl_dataset *data, const char *uri, fl_progress_fn progress,
                         void *user, fl_error *err) {
    fl_index_summary summary;
    return fl_shards_write_index(data->plan_count == 1 ? data->plans[0].table : NULL, uri,
                                 &(fl_progress){progress, user, 0}, &summary, err);
}
