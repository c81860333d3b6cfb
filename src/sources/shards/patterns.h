/* From the patterns that feedline/shards.h describes to a list of shards. */
#ifndef FL_SOURCES_SHARDS_PATTERNS_H
#define FL_SOURCES_SHARDS_PATTERNS_H

#include "data/sample.h"
#include "data/strings.h"

#define FL_MAX_SHARDS (1 << 20)
#define FL_MAX_PATTERN_BYTES 8192

typedef struct fl_shard {
    const char *uri;      /* an absolute path, if it is local */
    const char *name;     /* fit for messages */
    fl_revision revision; /* zero until it is known */
} fl_shard;

/* A zeroed struct is an empty list. */
typedef struct fl_shard_list {
    fl_shard *shards;
    size_t count, capacity;
    bool has_remote;
    bool has_folder;  /* whose files were taken, whichever they were */
    bool is_of_files; /* from fl_find_all_files() */
    fl_arena arena;
} fl_shard_list;

/* Calls `visit` with each text that the ranges, lists and "::" of a pattern stand for, in order.
 * Backslashes and wildcards stay in it. It touches no storage. */
fl_status fl_expand_braces(const char *pattern,
                           fl_status (*visit)(void *user, const char *text, fl_error *err),
                           void *user, fl_error *err);

/* `suffixes` is as in fl_shard_format. A wildcard or a folder that gives nothing is an error, but
 * a shard that is named may not exist. On failure too, *out needs fl_shard_list_free().
 * `is_shard`, or NULL, tells a shard by its first decompressed bytes, where its name does not. */
fl_status fl_find_shards(const char *const *patterns, size_t count, const char *const *suffixes,
                         bool (*is_shard)(fl_bytes head), fl_shard_list *out, fl_error *err);
/* The same for any number of files of any kind. A folder gives all that it holds, but for junk. */
fl_status fl_find_all_files(const char *const *patterns, size_t count, fl_shard_list *out,
                            fl_error *err);
void fl_shard_list_free(fl_shard_list *list);

/* Whether a name ends with one of them, before any shard number and extension of a compression. */
bool fl_has_shard_suffix(fl_slice name, const char *const *suffixes);
/* A shard's path or URI, without a query. */
fl_slice fl_shard_path(const fl_shard *shard);
/* The length of the folder that all the shards' paths start with, with its slash. */
size_t fl_common_folder_length(const fl_shard_list *list);

/* The shards from `first` on are all the files under `folder`. This removes the sidecars, and
 * refuses a file that may be data or not. The rest is as in fl_find_shards(). */
fl_status fl_choose_data_files(fl_shard_list *list, size_t first, const char *const *suffixes,
                               bool (*is_shard)(fl_bytes head), const char *folder, fl_error *err);

/* Names such as train-00003-of-00128 say how many shards a set has. This refuses sorted shards that
 * lack one of them, if `is_wanted` is NULL or takes its URI. */
fl_status fl_check_complete(const fl_shard *shards, size_t count,
                            bool (*is_wanted)(const void *user, const char *uri), const void *user,
                            fl_error *err);

#endif
