/* Datasets of tar shards, and the indexes of all shards. */
#include "pipeline/dataset.h"
#include "sources/shards/source.h"
#include "sources/shards/webdataset.h"

fl_status fl_dataset_webdataset(const char *const *patterns, size_t count, bool decode,
                                const fl_shard_options *options, fl_dataset **out, fl_error *err) {
    fl_shard_options complete = FL_SHARD_OPTIONS_INIT;
    fl_table *table = NULL;
    fl_status status = fl_read_options(&complete, options, err);
    if (status == FL_OK)
        status = fl_table_webdataset(patterns, count, decode, &complete, &table, err);
    return fl_dataset_adopt_table(status, table, out, err);
}

fl_status fl_write_index(const fl_dataset *data, const char *uri, fl_progress_fn progress,
                         void *user, fl_error *err) {
    fl_index_summary summary;
    return fl_shards_write_index(data->plan_count == 1 ? data->plans[0].table : NULL, uri,
                                 &(fl_progress){progress, user, 0}, &summary, err);
}
