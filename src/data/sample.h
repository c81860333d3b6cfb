/* A sample on its way through a pipeline. It owns nothing: all its memory is in an arena, in its
 * source, in a shared chunk or in its batch.
 *
 * Reads are planned. A source or an operation does no I/O: it adds extents and asks for chunks, as
 * its row and its draws call for, and the engine has them ready by the time it next runs. If it
 * then finds that it needs more, it asks again and returns FL_PENDING, and is called for another
 * round. */
#ifndef FL_DATA_SAMPLE_H
#define FL_DATA_SAMPLE_H

#include "base/arena.h"
#include "data/extent.h"
#include "data/value.h"

/* What the next fetch does with a field's extent. */
typedef enum fl_fetching {
    FL_FETCH_BYTES,
    FL_FETCH_REVISION, /* finds that, and then nothing; or the bytes, if ranges will not do */
    FL_FETCH_NOTHING,  /* the field is *held* for an operation that reads it in ranges */
} fl_fetching;

typedef struct fl_field {
    const char *name;
    fl_value value;
    fl_extent extent; /* while `uri` is set, the value is bytes that have yet to be fetched */
    fl_fetching fetching;
    bool is_kept;     /* its name and data last as long as the batch in the making */
    bool is_optional; /* if the extent's file does not exist, the value becomes null */
    bool is_extra;    /* that file is not the sample's own, so an error has to name it */
    bool is_upright;  /* the image file in it is to be turned by its EXIF orientation */
} fl_field;

static inline bool fl_field_needs_fetch(const fl_field *field) {
    return field->extent.uri && field->fetching != FL_FETCH_NOTHING;
}

/* Leaves a field's extent unread. */
static inline void fl_field_hold(fl_field *field) {
    if (field->extent.uri)
        field->fetching = field->extent.revision.tag ? FL_FETCH_NOTHING : FL_FETCH_REVISION;
}

/* The size that annotations give an image, which its decoder holds it to. */
typedef struct fl_stated_size {
    int32_t width, height;
    int64_t image_id;
    const char *file; /* of the annotations */
} fl_stated_size;

#define FL_MAX_ROUNDS 64

/* Stored data that many samples come from, such as a column of a row group. A loader decodes a
 * chunk once, on a compute thread, and keeps it for as long as its memory limit allows. */
typedef struct fl_chunk_type {
    /* Appends the chunk's extents to an empty sample. It does no I/O. */
    fl_status (*plan)(const void *owner, uint64_t number, fl_sample *stored, fl_error *err);
    /* The result may not point into `stored`. Many threads will read it at once. */
    fl_status (*decode)(const void *owner, uint64_t number, const fl_sample *stored, void **decoded,
                        size_t *size_bytes, fl_error *err);
    void (*release)(const void *owner, void *decoded);
    /* Its `plan` may read after all, and so runs on the I/O pool. The table has a `contents_key`.
     */
    bool plan_may_wait;
} fl_chunk_type;

typedef struct fl_chunk_key {
    const fl_chunk_type *type;
    const void *owner; /* the table or the operation */
    uint64_t number;
} fl_chunk_key;

/* A chunk that one sample has asked for. */
typedef struct fl_chunk_use {
    struct fl_chunk_use *next;
    fl_chunk_key key;
    size_t expected_bytes;
    bool is_ready;
    bool is_own; /* it was decoded for this sample alone */
    void *decoded;
    struct fl_chunk *shared; /* the engine's, or NULL */
} fl_chunk_use;

/* A file that a sample read after its source's `load`, at no fixed revision. */
typedef struct fl_later_file {
    struct fl_later_file *next;
    uint64_t uri_hash; /* 0 if it is not known */
} fl_later_file;

/* What sources and operations keep on one thread. A zeroed struct has nothing. */
typedef struct fl_thread_states {
    struct fl_thread_state *first;
    uint64_t generation; /* changes whenever the program may have changed its functions or data */
} fl_thread_states;

void fl_thread_states_free(fl_thread_states *states);

struct fl_sample {
    fl_arena *arena;
    fl_field *fields;
    size_t count;
    size_t capacity;
    int64_t id;
    const char *key;    /* a path or member name for errors, or NULL */
    const char *file;   /* the path or URI behind `key`; NULL if they are equal */
    size_t done_ops;    /* of its plan */
    int done_depth;     /* of the deepest derived source that has made it, or 0 */
    bool is_irregular;  /* as in its source's schema */
    bool is_unpacked;   /* it has its source's fields */
    bool has_draws;     /* of an operation that was not declared random */
    bool is_sequential; /* the rows around it will be wanted soon */
    /* By the source's fields: those that are dropped unseen, and may be left null. Or NULL. */
    const bool *unused_fields;
    const bool *taken_fields;            /* likewise: those that may be held */
    const fl_stated_size *stated_size;   /* or NULL */
    struct fl_shared_size *shared_sizes; /* what the operations of together() have met so far */
    /* For a table's `unpack`, and its `load` if it is mapped: where each field of its schema
     * belongs in the batch. Or NULL. */
    void *const *places;
    fl_arena *keep; /* where the last operation may put fields that are `is_kept`, or NULL */
    /* Of its seed, epoch and position. A source that draws hashes its own name into this. */
    uint64_t random_key;
    int32_t round; /* how often the source or the operation at work has returned FL_PENDING */
    /* The next of the rows that it is to be combined with (pipeline/partners.h), or NULL. Their
     * extents are read with its own, into its arena, and their chunks are among its own. */
    fl_sample *partner;
    fl_chunk_use *chunks;
    fl_io *io; /* where a chunk's `plan` counts the reads that it makes itself, or NULL */
    fl_later_file *later_files;      /* only where its plan has a cache() */
    fl_thread_states *thread_states; /* NULL while reads are being planned */
};

fl_field *fl_sample_find(const fl_sample *sample, const char *name);

/* These keep the pointers that they are given, which must outlive the sample. The first two do not
 * look for a field of the same name. */
fl_status fl_sample_append(fl_sample *sample, const char *name, fl_value value, fl_error *err);
fl_status fl_sample_append_extent(fl_sample *sample, const char *name, fl_extent extent,
                                  fl_error *err);
fl_status fl_sample_put(fl_sample *sample, const char *name, fl_value value, fl_error *err);

/* The path or URI of the file that the sample is, or lies in. It fails if there is none. */
fl_status fl_sample_file(const fl_sample *sample, const char **out, fl_error *err);

/* Asks for a chunk. `expected_bytes` is about what it takes, stored and decoded together. */
fl_status fl_sample_request_chunk(fl_sample *sample, fl_chunk_key key, size_t expected_bytes,
                                  fl_error *err);
/* What `decode` made of a chunk that was asked for in an earlier round, or else NULL. Fields may
 * point into it. */
const void *fl_sample_chunk(const fl_sample *sample, fl_chunk_key key);
bool fl_same_chunk(fl_chunk_key a, fl_chunk_key b);
/* Whether an extent has yet to be read. */
bool fl_sample_needs_fetch(const fl_sample *sample);
/* The same for an extent or a chunk. */
bool fl_sample_needs_reads(const fl_sample *sample);

fl_status fl_sample_add_later_file(fl_sample *sample, uint64_t uri_hash, fl_error *err);

/* Where `owner` keeps what it reuses on this thread, such as a decoder. It starts as NULL, and is
 * given to `release` in the end. No result may depend on it, and the next round may run on another
 * thread. NULL if memory ran out, or while reads are being planned. */
void **fl_sample_thread_state(fl_sample *sample, const void *owner, void (*release)(void *state));

/* Copies a sample in progress into the arena of `copy`, so that another thread can go on with it.
 */
fl_status fl_sample_copy(fl_sample *copy, const fl_sample *sample, fl_error *err);

/* Passes `status` on, and says before a failure's message that it is this partner's. */
fl_status fl_name_partner(const fl_sample *partner, fl_status status, fl_error *err);
/* Fails with a message that lists the fields that do exist. */
fl_status fl_sample_fail_missing(const fl_sample *sample, const char *name, fl_error *err);

/* An empty sample with an arena of its own, for fl_sample_release(). NULL if memory ran out. */
fl_sample *fl_sample_create(void);

#endif
