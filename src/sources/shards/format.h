/* A format of records in shards. It says where a record lies and what it holds, and
 * fl_table_shards() does the rest: patterns, compression, indexes, tables and streams.
 *
 * A record is one range of bytes. Messages name neither the shard nor the record's offset, which
 * are put in front of them. Any function may run on many threads at once. */
#ifndef FL_SOURCES_SHARDS_FORMAT_H
#define FL_SOURCES_SHARDS_FORMAT_H

#include "io/input.h"
#include "sources/shards/patterns.h"
#include "sources/table.h"

/* With its framing. */
#define FL_MAX_RECORD_BYTES ((uint64_t)1000 << 20)

typedef struct fl_record_frame {
    uint64_t start, end; /* from <= start < end; the next search begins at `end` */
    uint32_t digest;     /* what the format's `digest` would give for these bytes */
    /* The blank lines before it. `frame` counts them from `from`, and all others from the start. */
    int64_t blanks;
    /* Where records have names: hashes of the name and of the set of parts; else 0. A name that
     * comes back with other parts belongs to a record that was split, which is an error. */
    uint64_t name, parts;
} fl_record_frame;

/* The start of the first shard that has records. It is the same for a table and a stream. */
typedef struct fl_shard_head {
    const char *shard; /* fit for messages */
    fl_bytes prologue; /* what lies before the first record */
    const fl_bytes *records;
    size_t count;   /* at least 1 */
    int64_t blanks; /* before the first record */
    const fl_shard_list *list;
    size_t number; /* of this shard in the list */
} fl_shard_head;

typedef struct fl_shard_format {
    /* Of the source, such as "tfrecord". Indexes and fingerprints hold it, with the results of
     * `frame` and `digest`, so a record that an index names must keep its digest and its meaning.
     */
    const char *name;
    /* What a folder's shards end with, before any ".gz" or ".zst". It ends with NULL. In a folder
     * with no such file, or if this is NULL, every file is a shard, but for sidecars. */
    const char *const *suffixes;
    const char *unit;    /* what messages call a record, counted from 1; NULL is "record", from 0 */
    bool is_text;        /* as in fl_input_options */
    size_t head_records; /* that `describe` wants; it gets fewer once they pass 4 MiB */

    /* Whether a file that starts with these bytes is of this format and not compressed. For a
     * format that may start as gzip or zstd does; else NULL. */
    bool (*is_plain)(fl_bytes head);
    /* Finds the first record at or after `from`, which is 0 or the end of a record. FL_END only at
     * a proper end. It uses fl_input_look() alone, and on as few bytes as it can. The caller checks
     * that the record is all there, and within the limit. */
    fl_status (*frame)(fl_input *input, uint64_t from, fl_record_frame *out, fl_error *err);
    /* Tells a record from others, so that a wrong index is found out. It must take any bytes. */
    uint32_t (*digest)(fl_bytes record);
    /* Whether these may be parts of records whose rest comes later in the shard. Or NULL. */
    bool (*may_be_split)(const fl_shard_head *head);

    /* Fills in table->schema, and perhaps its classes, and may complete `state`. Called once. */
    fl_status (*describe)(void *state, const fl_shard_head *head, fl_table *table, fl_error *err);
    /* Verifies a record and appends its fields to an empty sample. They may point into `record`,
     * which may be unaligned. It may set the sample's key to the record's own name. */
    fl_status (*parse)(const void *state, fl_bytes record, fl_sample *sample, fl_error *err);
    /* In place of `parse`, for records that may refer to other bytes of their shard. The record
     * is the first at or after `offset`. It may wait for storage. */
    fl_status (*parse_in_shard)(void *state, const fl_shard *shard, uint64_t offset,
                                fl_bytes record, fl_sample *sample, fl_error *err);
    void (*free_state)(void *state); /* or NULL */
} fl_shard_format;

/* What every source of shards is given. It is the first member of that source's parameters. */
typedef struct fl_shard_params {
    const char *const *patterns;
    size_t count;
    fl_shard_options options;
} fl_shard_params;

#define FL_SHARD_PARAMS                                                                            \
    {"shards", fl_param_texts, FL_LIST_AT(fl_shard_params, patterns, count), .is_required = true}, \
        {"index", fl_param_text, FL_AT(fl_shard_params, options.index)},                           \
        {"stream", fl_param_integer, FL_AT(fl_shard_params, options.stream), 0, 1}, {              \
        "interleave", fl_param_integer, FL_AT(fl_shard_params, options.interleave), 1,             \
            FL_MAX_INTERLEAVE                                                                      \
    }
/* In place of FL_DEFAULTS(), with those of the other members. */
#define FL_SHARD_DEFAULTS(type, ...)                                                               \
    FL_DEFAULTS(type, .shards.options = FL_SHARD_OPTIONS_INIT, __VA_ARGS__),                       \
        .progress_offset = offsetof(fl_shard_params, options.progress)

/* A table or a stream, as feedline/shards.h says. It takes over `state`,
 * even if it fails. The fields get no `source_index`, as they exist only once a record is read. */
fl_status fl_table_shards(const fl_shard_format *format, void *state, const fl_shard_params *shards,
                          fl_table **out, fl_error *err);

#endif
