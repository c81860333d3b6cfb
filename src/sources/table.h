/* A source: a table, with a length and random access, or a stream of shards that are read front to
 * back. It is immutable, and any thread may use it. A format embeds fl_table as the first member of
 * its own struct. */
#ifndef FL_SOURCES_TABLE_H
#define FL_SOURCES_TABLE_H

#include "base/hash.h"
#include "base/meter.h"
#include "data/registry.h"
#include "data/sample.h"
#include "data/schema.h"
#include "sources/progress.h"

typedef struct fl_table fl_table;

/* The id of a stream's sample is its shard shifted by this, plus its record's number there. */
#define FL_RECORD_BITS 32
#define FL_MAX_INTERLEAVE 64
#define FL_PRELOADED_ROWS 32

/* A record's place in its shard: how many come before it, and where it starts once decompressed.
 * A saved state holds these numbers in this order. */
typedef struct fl_record_place {
    int64_t number;
    uint64_t offset;
    int64_t blanks; /* what came before it and is no record, but counts in messages: blank lines */
    int64_t signature; /* lets a reader that resumes here detect a changed shard; below 2^56 */
    /* The rest are 0, except in a derived stream. There, the last three above and the first below
     * are a place in the stream at the bottom. */
    int64_t source_number;
    int64_t skipped;  /* the samples or tokens of the record at that place that come before */
    int64_t failures; /* the bad samples that lie after all those, and yet come before */
} fl_record_place;

static inline bool fl_place_is_derived(const fl_record_place *place) {
    return place->source_number || place->skipped || place->failures;
}

/* Hashes by which a saved state knows a stream's shards again, wherever they lie; 0 where unknown.
 * The way that they are computed can never change. */
typedef struct fl_shards_identity {
    uint64_t sizes;
    uint64_t contents; /* of each local shard's first and last bytes */
} fl_shards_identity;

/* A pass over a stream's shards. */
typedef struct fl_stream_cycle {
    int64_t number;
    uint64_t random_key; /* stands for the seed and the number, and is the same on all ranks */
} fl_stream_cycle;

typedef enum fl_sharing {
    FL_SHARING_NEEDED, /* all ranks see the same records, and the engine splits them */
    FL_SHARING_DONE,   /* each rank sees records of its own */
    FL_SHARING_UNKNOWN /* which several ranks refuse */
} fl_sharing;

/* A reader serves one thread at a time. Its calls may wait, and their errors name the shard and the
 * offset. A shard that is damaged or cut short never gives FL_END. */
typedef struct fl_stream_ops {
    /* `from` is zero, or what `next` gave as *after. It comes from a saved state, so it may be
     * wrong. */
    fl_status (*open)(const fl_table *table, size_t shard, fl_record_place from, void **reader,
                      fl_error *err);
    /* The next record's bytes, which last until the next call, or FL_END. It adds to *io. */
    fl_status (*next)(void *reader, fl_bytes *record, fl_record_place *after, fl_io *io,
                      fl_error *err);
    void (*close)(void *reader);
    /* Appends a record's fields to an empty sample, and sets its key. They may point into `record`.
     * It runs on compute threads, and on_error applies to its failures. */
    fl_status (*parse)(const fl_table *table, size_t shard, fl_record_place place, fl_bytes record,
                       fl_sample *sample, fl_error *err);
    /* Fit for messages. It lives as long as the table. */
    const char *(*shard_name)(const fl_table *table, size_t shard);

    /* The rest may be NULL. */
    /* In place of `open`, for a source whose records depend on the cycle. */
    fl_status (*open_cycle)(const fl_table *table, fl_stream_cycle cycle, fl_record_place from,
                            void **reader, fl_error *err);
    /* It may wait the first time. */
    fl_status (*identify)(const fl_table *table, fl_shards_identity *out, fl_error *err);
    /* As `next`, for a record that is not wanted. */
    fl_status (*skip)(void *reader, fl_record_place *after);
    /* What a record counts for in a block, where its size would depend on more than the data. */
    size_t (*count_bytes)(fl_bytes record);
} fl_stream_ops;

typedef struct fl_table_ops {
    const char *name;
    /* Appends the row's fields to an empty sample, in the schema's order, and sets its key if it
     * has one. It does no I/O: bytes that lie in storage are appended as extents, or asked for as
     * chunks. */
    fl_status (*load)(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err);
    /* Frees what the format added to a table, which may be half-built, but not the struct itself.
     */
    void (*close)(fl_table *table);

    /* The rest may be NULL. */
    /* For a format whose `load` gives stored records, not fields: after the fetch, this turns the
     * sample into the schema's fields. Such fields have no `source_index`, unless `load` gives
     * them too, at that index. It may ask for another round of reads, as data/sample.h says. */
    fl_status (*unpack)(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err);
    /* The first dimension of the schema's field `index`, from the index alone, or -1. */
    int64_t (*measure)(const fl_table *table, int64_t row, size_t index);
    /* Starts to bring rows that are about to be loaded into the processor's cache, so that their
     * misses overlap. There are at most FL_PRELOADED_ROWS. `unused_fields` is as in fl_sample. */
    void (*preload)(const fl_table *table, const int64_t *rows, size_t count,
                    const bool *unused_fields);
    /* With a `contents_key`: the URI of the row's file, or NULL. */
    const char *(*file_of)(const fl_table *table, int64_t row);
    const fl_stream_ops *stream; /* makes it a stream, which has no rows and no `load` */
} fl_table_ops;

struct fl_table {
    const fl_table_ops *ops;
    fl_refs refs;
    int depth; /* how many sources lie below it, as in pipeline/derived_table.h */
    int64_t rows;
    fl_schema schema;
    const char *const *classes; /* the names of the labels; the format owns them */
    size_t class_count;
    int class_field; /* 1 more than the index of their field, where others may have names too */
    const char *location; /* for explain(), or NULL; the format owns it */
    bool is_mapped;       /* `load` may copy from a mapped file, and so has a use for `places` */
    bool is_random;       /* what a row gives depends on the sample's `random_key` */
    /* Of a random table whose draws change no field with a `source_index`: how to do without them.
     * Else NULL. */
    const char *random_remedy;
    bool has_unknown_inputs; /* it may read what neither its hashes nor `load` tell of */
    size_t index_bytes;      /* the memory that the index takes, mapped or allocated */
    /* Tells one set of rows from another, wherever they lie. Saved states hold it, so the way that
     * a format computes it can never change. */
    uint64_t fingerprint;
    /* Of the options that change what `unpack` gives, where the name, the schema and the
     * fingerprint do not tell. cache() keys its results on it. */
    uint64_t unpack_hash;
    /* Of the revisions of all that it reads, where what `load` gives does not stand for a row: for
     * cached results. Otherwise zero. */
    fl_hash128 contents_key;

    size_t shard_count;          /* 0 for a table that does not lie in shards */
    const int64_t *shard_starts; /* of a table: each shard's first row; the format owns them */
    int interleave; /* of a stream: the shards that a rank reads at a time, or 0 for the default */
    fl_sharing sharing; /* of a stream */
};

/* What a source is opened with, besides its parameters. */
typedef struct fl_opening {
    const struct fl_source_type *type;
    const fl_arguments *given;
    fl_progress progress;
    fl_arena *arena; /* holds the parameters, for the call or until the source takes it over */
} fl_opening;

/* A source that fl_dataset_open() finds by name, once FL_REGISTER_SOURCE() has listed it. */
typedef struct fl_source_type {
    const char *name;
    const fl_param *parameters; /* these three are as in fl_param_group */
    size_t params_bytes;
    const void *defaults;
    const char *const *suffixes; /* by which the commands know its shards, up to NULL; or NULL */
    size_t progress_offset;      /* of the public options' `progress` and `progress_user`, or 0 */
    fl_status (*open)(void *params, fl_opening *opening, fl_table **out, fl_error *err);
} fl_source_type;

#define FL_REGISTER_SOURCE(type) FL_REGISTER(FL_REGISTRY_SOURCE, type)

/* A zeroed struct of `size_bytes` that starts with an fl_table, or NULL. */
void *fl_table_create(const fl_table_ops *ops, size_t size_bytes);
/* Takes NULL. */
void fl_table_release(fl_table *table);
/* Ends the making of a table, which may be NULL: it goes to *out, or on failure is released. */
fl_status fl_table_conclude(fl_status status, void *table, fl_table **out);

/* For a table that names whole objects without their revisions, as a manifest does: has the next
 * read of each ask its server, even if this process has asked before. */
void fl_table_revalidate(const fl_table *table);

/* It takes what fl_dataset_arrays() takes. */
fl_status fl_table_arrays(const fl_column *columns, size_t count, void (*release)(void *user),
                          void *user, fl_table **out, fl_error *err);

#endif
