/* The tables and streams of TFRecord and line files. Each takes what the fl_dataset_* function of
 * its name does, with complete options. */
#ifndef FL_SOURCES_RECORDS_FORMATS_H
#define FL_SOURCES_RECORDS_FORMATS_H

#include "sources/table.h"

fl_status fl_table_tfrecord(const char *const *patterns, size_t count,
                            const fl_shard_options *shards, const fl_tfrecord_options *options,
                            fl_table **out, fl_error *err);
fl_status fl_table_lines(const char *const *patterns, size_t count, const fl_shard_options *shards,
                         const fl_lines_options *options, fl_table **out, fl_error *err);

/* What FL_LINES_AUTO makes of the files' names. It refuses a mixture. */
fl_status fl_lines_guess_format(const char *const *patterns, size_t count, fl_lines_format *out,
                                fl_error *err);

#endif
