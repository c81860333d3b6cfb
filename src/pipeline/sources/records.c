/* Datasets of TFRecord, LMDB and line files. */
#include "pipeline/dataset.h"
#include "sources/records/formats.h"
#include "sources/records/lmdb.h"

fl_status fl_dataset_tfrecord(const char *const *patterns, size_t count,
                              const fl_shard_options *shards, const fl_tfrecord_options *options,
                              fl_dataset **out, fl_error *err) {
    *out = NULL;
    fl_shard_options complete_shards = FL_SHARD_OPTIONS_INIT;
    fl_tfrecord_options complete = FL_TFRECORD_OPTIONS_INIT;
    FL_TRY(fl_read_options(&complete_shards, shards, err));
    FL_TRY(fl_read_options(&complete, options, err));
    fl_table *table;
    fl_status status = fl_table_tfrecord(patterns, count, &complete_shards, &complete, &table, err);
    return fl_dataset_adopt_table(status, table, out, err);
}

fl_status fl_dataset_lines(const char *const *patterns, size_t count,
                           const fl_shard_options *shards, const fl_lines_options *options,
                           fl_dataset **out, fl_error *err) {
    *out = NULL;
    fl_shard_options complete_shards = FL_SHARD_OPTIONS_INIT;
    fl_lines_options complete = FL_LINES_OPTIONS_INIT;
    FL_TRY(fl_read_options(&complete_shards, shards, err));
    FL_TRY(fl_read_options(&complete, options, err));
    fl_table *table;
    fl_status status = fl_table_lines(patterns, count, &complete_shards, &complete, &table, err);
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
