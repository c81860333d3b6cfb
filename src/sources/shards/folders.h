/* Which files of a folder are its data, and whether they are all there. */
#ifndef FL_SOURCES_SHARDS_FOLDERS_H
#define FL_SOURCES_SHARDS_FOLDERS_H

#include "sources/shards/patterns.h"

/* The shards from `first` on are all the files under `folder`. This removes the sidecars, and
 * refuses a file that may be data or not. The rest is as in fl_find_shards_by_content(). */
fl_status fl_choose_data_files(fl_shard_list *list, size_t first, const char *const *suffixes,
                               bool (*is_shard)(fl_bytes head), const char *folder, fl_error *err);

/* Names such as train-00003-of-00128 say how many shards a set has. This refuses sorted shards that
 * lack one of them, if `is_wanted` takes its URI. */
fl_status fl_check_complete(const fl_shard *shards, size_t count,
                            bool (*is_wanted)(const void *user, const char *uri), const void *user,
                            fl_error *err);

#endif
