/* The parameters of TFRecord, LMDB and line files. */
#ifndef FL_SOURCES_RECORDS_FORMATS_H
#define FL_SOURCES_RECORDS_FORMATS_H

#include "sources/shards/format.h"

typedef struct fl_tfrecord_params {
    fl_shard_params shards;
    fl_tfrecord_options options;
} fl_tfrecord_params;

typedef struct fl_lines_params {
    fl_shard_params shards;
    fl_lines_options options;
} fl_lines_params;

/* For fl_param_groups(): each is an fl_record_field. */
extern const fl_param_group fl_record_field_group;

/* What FL_LINES_AUTO makes of the files' names. It refuses a mixture. */
fl_status fl_lines_guess_format(const char *const *patterns, size_t count, fl_lines_format *out,
                                fl_error *err);

/* As fl_dataset_lmdb(), with complete options. */
fl_status fl_table_lmdb(const char *path, const fl_lmdb_options *options, fl_table **out,
                        fl_error *err);

#endif
