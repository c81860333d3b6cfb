/* libfeedline: a data loader for machine-learning training.
 *
 * Describe the data with fl_dataset_* calls, then take batches from an fl_loader.
 *
 * - A call that can fail returns an fl_status and describes the failure in `err`, which may be
 *   NULL. On failure, handles that it would have returned are NULL.
 * - An option struct starts with its own size, so that later versions can add members. Start from
 *   its FL_*_INIT macro. A NULL pointer means the defaults.
 * - Strings and arrays are copied before the call returns, unless a comment says otherwise.
 * - The library never prints, exits or aborts. */
#ifndef FEEDLINE_FEEDLINE_H
#define FEEDLINE_FEEDLINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__) && !defined(FL_STATIC)
#define FL_API __attribute__((visibility("default")))
#else
#define FL_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors and notices ---------------------------------------------------------------------- */

typedef enum fl_status {
    FL_OK = 0,
    FL_END = 1,             /* the epoch is over; not a failure */
    FL_PENDING = 2,         /* not ready yet; not a failure */
    FL_ERR_ARGUMENT = 3,    /* a wrong argument, or a pipeline that cannot work */
    FL_ERR_IO = 4,          /* see fl_error.os_error */
    FL_ERR_CORRUPT = 5,     /* input that breaks its format */
    FL_ERR_UNSUPPORTED = 6, /* valid input that this build cannot read */
    FL_ERR_LIMIT = 7,       /* input past a documented limit */
    FL_ERR_MEMORY = 8,
    FL_ERR_MISMATCH = 9, /* samples that cannot be stacked */
    FL_ERR_STATE = 10,   /* a saved state that belongs to another run */
    FL_ERR_TIMEOUT = 11,
    FL_ERR_CALLBACK = 12,    /* the caller's own function failed on a sample */
    FL_ERR_INTERRUPTED = 13, /* a callback asked to stop */
    FL_ERR_STORAGE = 14,     /* a server refuses, or cannot be reached; see fl_error.os_error */
    FL_ERR_CHANGED = 15,     /* a file or an object is no longer the one that was indexed */
    FL_ERR_CONTRACT = 16,    /* data that breaks the loader's contract */
} fl_status;

typedef struct fl_error {
    fl_status status;
    int os_error; /* an errno value, or 0 */
    /* The members from here to `key` are set when one sample is to blame. */
    bool has_sample;
    int64_t id;
    int64_t epoch;
    int64_t position;
    char stage[48];
    char key[1024]; /* the sample's path or member name, or "" */
    char message[2048];
} fl_error;

FL_API const char *fl_version(void);

/* The kernels in use: "scalar", "avx2", "avx512" or "neon". */
FL_API const char *fl_kernels_name(void);

/* Takes the oldest notice, such as "the cache folder cannot be written". False if there is none.
 * Any thread. */
FL_API bool fl_next_notice(char *text, size_t capacity);

/* ---- Values and samples ---------------------------------------------------------------------- */

#define FL_MAX_DIMS 8

typedef enum fl_dtype {
    FL_BOOL = 0,
    FL_UINT8 = 1,
    FL_INT8 = 2,
    FL_UINT16 = 3,
    FL_INT16 = 4,
    FL_UINT32 = 5,
    FL_INT32 = 6,
    FL_UINT64 = 7,
    FL_INT64 = 8,
    FL_FLOAT16 = 9,
    FL_BFLOAT16 = 10,
    FL_FLOAT32 = 11,
    FL_FLOAT64 = 12,
} fl_dtype;

typedef enum fl_kind {
    FL_KIND_ARRAY = 0, /* C-contiguous numbers; a scalar has no dimensions */
    FL_KIND_BYTES = 1,
    FL_KIND_TEXT = 2,   /* UTF-8, with no terminator */
    FL_KIND_OPAQUE = 3, /* bytes that only the caller's own functions understand */
    FL_KIND_JSON = 4,   /* one JSON value, as UTF-8 with no terminator */
    FL_KIND_NULL = 5,
    FL_KIND_LIST = 6,   /* `data` is an array of fl_member. A list of numbers alone is an array */
    FL_KIND_STRUCT = 7, /* the same, with names */
    FL_KIND_ARROW = 8,  /* only in an fl_column */
} fl_kind;

/* A view of one field. It owns nothing. `dtype`, `ndim` and `shape` describe arrays only. */
typedef struct fl_value {
    fl_kind kind;
    fl_dtype dtype;
    int32_t ndim;
    int64_t shape[FL_MAX_DIMS];
    const void *data;
    size_t size_bytes;
} fl_value;

/* How deep lists and structs may nest. A batch has such a field as a list. */
#define FL_MAX_NESTING 64

/* An item of a list or a struct, which has size_bytes / sizeof(fl_member) of them. */
typedef struct fl_member {
    const char *name; /* NULL in a list */
    fl_value value;
} fl_member;

/* A set of named fields. One thread at a time. */
typedef struct fl_sample fl_sample;

FL_API int64_t fl_sample_id(const fl_sample *sample);
FL_API size_t fl_sample_field_count(const fl_sample *sample);
FL_API const char *fl_sample_field_name(const fl_sample *sample, size_t index);
/* NULL if there is no such field. Valid until the sample next changes. */
FL_API const fl_value *fl_sample_get(const fl_sample *sample, const char *name);
/* Adds or replaces a field with a copy of `value`. */
FL_API fl_status fl_sample_set(fl_sample *sample, const char *name, const fl_value *value,
                               fl_error *err);
FL_API void fl_sample_remove(fl_sample *sample, const char *name);
/* Only for samples from fl_dataset_get() and fl_loader_replay(). Takes NULL. */
FL_API void fl_sample_release(fl_sample *sample);

/* ---- Datasets -------------------------------------------------------------------------------- */

/* An immutable description, which any number of threads may use. Each call that derives a dataset
 * leaves its input as it was, and the two are released separately, in any order. */
typedef struct fl_dataset fl_dataset;

/* Called now and then during long work, on the calling thread, with the rows found so far.
 * Returning false stops the work with FL_ERR_INTERRUPTED. */
typedef bool (*fl_progress_fn)(void *user, int64_t rows);

/* One field of fl_dataset_arrays(), in one of four forms:
 * - `npy_path` names a .npy file, and `values` is zeroed. If it changes while it is in use, loading
 *   gives the old rows or FL_ERR_CHANGED;
 * - `values` is an array whose first dimension counts the rows. If that lies in a file that you
 * have mapped, `npy_path` may name the file, of any format, to have the same protection;
 * - `values` holds the bytes, text or opaque items of all rows end to end, values.shape[0] counts
 *   the rows, and row i runs from offsets[i] to offsets[i + 1];
 * - `values` has the kind FL_KIND_ARROW, and its `data` points to an fl_arrow_chunks. */
typedef struct fl_column {
    const char *name;
    const char *npy_path;
    fl_value values;
    const uint64_t *offsets;
    int64_t row_stride_bytes; /* from one row of an array to the next; 0 if they are packed */
} fl_column;

/* Rows from memory, which is not copied and must not change. `release`, if given, is called once,
 * on any thread, when the memory is no longer needed, even if this call fails. */
FL_API fl_status fl_dataset_arrays(const fl_column *columns, size_t count,
                                   void (*release)(void *user), void *user, fl_dataset **out,
                                   fl_error *err);

/* The rows of all parts in turn. Each part keeps its own operations. */
FL_API fl_status fl_dataset_concat(const fl_dataset *const *parts, size_t count, fl_dataset **out,
                                   fl_error *err);
/* The given rows, in the given order. A negative index counts from the end. */
FL_API fl_status fl_dataset_select(const fl_dataset *data, const int64_t *indices, size_t count,
                                   fl_dataset **out, fl_error *err);
/* Deals the rows at random to out[0..count). `stratify` names a field to split evenly, or is NULL.
 */
FL_API fl_status fl_dataset_split(const fl_dataset *data, const double *fractions, size_t count,
                                  uint64_t seed, const char *stratify, fl_dataset **out,
                                  fl_error *err);

/* Each text names a field, or is NULL. */
typedef struct fl_split_options {
    size_t size;
    uint64_t seed;
    const char *stratify; /* each part gets its share of every value, or of every 1 of a vector */
    const char *groups;   /* rows with the same value go to the same part */
    const char *key;      /* in place of both: a row's part follows from its value and the seed */
} fl_split_options;
#define FL_SPLIT_OPTIONS_INIT                                                                      \
    { sizeof(fl_split_options), 0, NULL, NULL, NULL }

FL_API fl_status fl_dataset_split_with(const fl_dataset *data, const double *fractions,
                                       size_t count, const fl_split_options *options,
                                       fl_dataset **out, fl_error *err);
/* For cross-validation: out[2 * i + 1] is fold i of `count`, and out[2 * i] all the other rows. */
FL_API fl_status fl_dataset_folds(const fl_dataset *data, size_t count,
                                  const fl_split_options *options, fl_dataset **out, fl_error *err);

/* Takes from each part in proportion to its weight, and adds its index to batches as "__source__".
 * Tables are shuffled, and give a table of `num_samples` an epoch, or if that is 0 of all their
 * rows. With a stream among the parts, the result is a stream that never ends. */
FL_API fl_status fl_dataset_mix(const fl_dataset *const *parts, const double *weights, size_t count,
                                int64_t num_samples, fl_dataset **out, fl_error *err);

/* On a stream, it is fl_dataset_shuffle_window() with the defaults. */
FL_API fl_status fl_dataset_shuffle(const fl_dataset *data, fl_dataset **out, fl_error *err);

/* In each member, 0 takes the default. */
typedef struct fl_window_options {
    size_t size;
    int64_t window; /* the samples that are mixed: by all ranks in a table, by each in a stream */
    int64_t lanes;  /* of a table; the world size must divide it */
    int64_t window_bytes; /* the most that a stream's shuffle holds */
} fl_window_options;
#define FL_WINDOW_OPTIONS_INIT                                                                     \
    { sizeof(fl_window_options), 0, 0, 0 }

/* Shuffles the samples of a few shards at a time, so that each is read nearly in sequence. */
FL_API fl_status fl_dataset_shuffle_window(const fl_dataset *data, const fl_window_options *options,
                                           fl_dataset **out, fl_error *err);
/* One weight a row. `num_samples` is the epoch's length, or 0 for the number of rows. */
FL_API fl_status fl_dataset_weighted(const fl_dataset *data, const double *weights, size_t count,
                                     int64_t num_samples, bool replacement, fl_dataset **out,
                                     fl_error *err);
/* A shuffle that gives each row `num_repeats` times in a row, to different ranks. `num_samples` is
 * the epoch's length, or 0 for the number of rows. */
FL_API fl_status fl_dataset_repeated_augmentation(const fl_dataset *data, double num_repeats,
                                                  int64_t num_samples, fl_dataset **out,
                                                  fl_error *err);
/* Each value of `field` gets an equal share of every epoch. */
FL_API fl_status fl_dataset_balanced(const fl_dataset *data, const char *field, fl_dataset **out,
                                     fl_error *err);

/* A named argument of an operation: `count` numbers or `count` texts. */
typedef struct fl_arg {
    const char *name;
    size_t count;
    const double *numbers;
    const char *const *texts;
} fl_arg;
#define FL_NUMBERS(name, ...)                                                                      \
    {                                                                                              \
        (name), sizeof((const double[]){__VA_ARGS__}) / sizeof(double),                            \
            (const double[]){__VA_ARGS__}, NULL                                                    \
    }
#define FL_TEXTS(name, ...)                                                                        \
    {                                                                                              \
        (name), sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *), NULL, (const char *[]) {   \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

/* Adds a native operation, by the name and arguments that it has in Python. "rename" takes the
 * texts `old` and `new`, and "keep" takes `fields`. */
FL_API fl_status fl_dataset_map(const fl_dataset *data, const char *op, const fl_arg *args,
                                size_t count, fl_dataset **out, fl_error *err);

/* What a function knows of its call. `random_key` is unique to the seed, the place and the
 * function. */
typedef struct fl_step_context {
    int64_t epoch;
    int64_t position;
    uint64_t random_key;
} fl_step_context;

/* Changes a sample in place. It runs on many threads at once. To fail, write err->message and
 * return FL_ERR_CALLBACK. */
typedef fl_status (*fl_step_fn)(void *user, fl_sample *sample, const fl_step_context *context,
                                fl_error *err);

/* Adds the caller's own function. `name` labels it and keys its random draws. `release` is as in
 * fl_dataset_arrays(). */
FL_API fl_status fl_dataset_map_fn(const fl_dataset *data, const char *name, fl_step_fn fn,
                                   void (*release)(void *user), void *user, fl_dataset **out,
                                   fl_error *err);

/* Says whether to keep a sample. It runs on many threads at once, and fails as an fl_step_fn does.
 */
typedef fl_status (*fl_filter_fn)(void *user, const fl_sample *sample,
                                  const fl_step_context *context, bool *keeps, fl_error *err);

typedef struct fl_filter_options {
    size_t size;
    int32_t threads; /* as in fl_loader_options */
    /* Lets a table be filtered without reading it. The function then first gets samples without
     * their stored fields, and a NULL context, and returns FL_PENDING if it needs more. */
    bool tries_index;
    fl_progress_fn progress;
    void *progress_user;
} fl_filter_options;
#define FL_FILTER_OPTIONS_INIT                                                                     \
    { sizeof(fl_filter_options), FL_AUTO, false, NULL, NULL }

/* Filters a table now, and a stream as it is read. `name` and `release` are as in
 * fl_dataset_map_fn(), whose functions count as random, and so cannot come before a table's filter.
 */
FL_API fl_status fl_dataset_filter(const fl_dataset *data, const char *name, fl_filter_fn fn,
                                   void (*release)(void *user), void *user,
                                   const fl_filter_options *options, fl_dataset **out,
                                   fl_error *err);

FL_API fl_status fl_dataset_batch(const fl_dataset *data, int64_t size, bool drop_last,
                                  fl_dataset **out, fl_error *err);

/* Batches of rows that have the same value of `field`, or with "aspect_ratio", of images with a
 * similar shape, or from one bucket of resize_to_bucket. Unless the source has "orig_size", that
 * reads the images' headers, once. */
FL_API fl_status fl_dataset_batch_groups(const fl_dataset *data, int64_t size, bool drop_last,
                                         const char *field, fl_dataset **out, fl_error *err);
/* Batches of rows with similar lengths, whose count times their longest is at most `max_tokens`.
 * With no `fields`, it takes all whose lengths the source has indexed. */
FL_API fl_status fl_dataset_bucket(const fl_dataset *data, int64_t max_tokens,
                                   const char *const *fields, size_t count, fl_dataset **out,
                                   fl_error *err);
/* The same for recordings, and the rows whose recordings last so many seconds. Both follow an
 * operation that decodes those, which measures each now. A bad one stays, to fail in its turn. */
FL_API fl_status fl_dataset_bucket_seconds(const fl_dataset *data, double max_seconds,
                                           fl_dataset **out, fl_error *err);
FL_API fl_status fl_dataset_filter_duration(const fl_dataset *data, double minimum, double maximum,
                                            fl_dataset **out, fl_error *err);

#define FL_NO_LENGTH (-1)

/* The samples in one epoch, or FL_NO_LENGTH for a stream. */
FL_API int64_t fl_dataset_length(const fl_dataset *data);
FL_API size_t fl_dataset_class_count(const fl_dataset *data);
/* Lives as long as `data`. NULL past the last class. */
FL_API const char *fl_dataset_class_name(const fl_dataset *data, size_t label);
/* Computes one row on the calling thread, whatever the order, with the draws of seed 0. */
FL_API fl_status fl_dataset_get(const fl_dataset *data, int64_t row, fl_sample **out,
                                fl_error *err);
/* Describes the plan. As with snprintf, the result is the whole text's length. */
FL_API size_t fl_dataset_explain(const fl_dataset *data, char *text, size_t capacity);
/* Takes NULL. */
FL_API void fl_dataset_release(fl_dataset *data);

/* ---- Batches --------------------------------------------------------------------------------- */

/* The fields of a run of samples, with "__id__" (int64) and "__valid__" (bool). It is never
 * overwritten while it is held, and may outlive its loader. */
typedef struct fl_batch fl_batch;

FL_API int64_t fl_batch_size(const fl_batch *batch);
FL_API size_t fl_batch_field_count(const fl_batch *batch);
FL_API const char *fl_batch_field_name(const fl_batch *batch, size_t index);
/* A stacked field. NULL if there is no such field, or if it is a list. */
FL_API const fl_value *fl_batch_array(const fl_batch *batch, const char *name);
/* The fl_batch_size() items of a field that is not stacked, such as bytes or text. Else NULL. */
FL_API const fl_value *fl_batch_list(const fl_batch *batch, const char *name);
/* Any thread. Takes NULL. */
FL_API void fl_batch_release(fl_batch *batch);

/* ---- Loaders --------------------------------------------------------------------------------- */

/* One consumer thread at a time. */
typedef struct fl_loader fl_loader;

/* How the last step of an epoch is shared among ranks. */
typedef enum fl_uneven {
    FL_UNEVEN_PAD = 0,   /* a rank that would get nothing gets one filler */
    FL_UNEVEN_DROP = 1,  /* what does not divide among the ranks is left out */
    FL_UNEVEN_EXACT = 2, /* a rank that would get nothing has one step less */
} fl_uneven;

typedef enum fl_on_error {
    FL_ON_ERROR_RAISE = 0,
    FL_ON_ERROR_SKIP = 1,
    FL_ON_ERROR_REPLACE = 2,
} fl_on_error;

/* Where the arrays of batches live, such as pinned memory. All three functions run on any thread.
 * `allocate` returns memory aligned to 64 bytes, or NULL. `done` may be NULL; it is called once,
 * after the last `release`, even if fl_loader_create() fails. */
typedef struct fl_allocator {
    void *(*allocate)(void *user, size_t size_bytes);
    void (*release)(void *user, void *memory, size_t size_bytes);
    void (*done)(void *user);
    void *user;
    /* Set this if the allocator reuses memory itself, perhaps only after a copy to a device has
     * ended. It then gets each buffer back as soon as its batch is released. */
    bool recycles;
} fl_allocator;

#define FL_AUTO (-1)

typedef struct fl_loader_options {
    size_t size;
    uint64_t seed;
    int32_t threads;  /* 0 works on the consumer's thread */
    int32_t prefetch; /* batches in the making, 1 or more */
    int64_t memory_limit_bytes;
    int32_t rank;
    int32_t world_size;
    fl_uneven uneven;
    fl_on_error on_error;
    int64_t steps_per_epoch; /* 0 makes an epoch one pass over the order */
    double timeout_seconds;  /* the longest wait for one batch; 0 is no limit */
    const fl_allocator *allocator;
    const struct fl_contract *contract; /* or NULL */
} fl_loader_options;
#define FL_LOADER_OPTIONS_INIT                                                                     \
    {                                                                                              \
        sizeof(fl_loader_options), 0, FL_AUTO, FL_AUTO, FL_AUTO, 0, 1, FL_UNEVEN_PAD,              \
            FL_ON_ERROR_RAISE, 0, 0, NULL, NULL                                                    \
    }

/* Starts no thread and reads nothing until the first batch is asked for. */
FL_API fl_status fl_loader_create(const fl_dataset *data, const fl_loader_options *options,
                                  fl_loader **out, fl_error *err);

/* Waits for the next batch. On FL_OK, *out is yours until fl_batch_release(). After an epoch's last
 * batch it returns FL_END once, and then goes on to the next epoch. A failure does not move the
 * position, so the next call tries the same batch again. */
FL_API fl_status fl_loader_next(fl_loader *loader, fl_batch **out, fl_error *err);

/* The steps of a whole epoch on this rank, or FL_NO_LENGTH if a stream has yet to tell. */
FL_API int64_t fl_loader_length(const fl_loader *loader);
FL_API int64_t fl_loader_epoch(const fl_loader *loader);
/* The steps of the current epoch that have been delivered. */
FL_API int64_t fl_loader_step(const fl_loader *loader);
/* Moves to the start of `epoch`, or to the loaded position if a loaded state is of that epoch. */
FL_API fl_status fl_loader_set_epoch(fl_loader *loader, int64_t epoch, fl_error *err);

/* Room for any saved state of a table, and what a stream needs besides for each part that it mixes.
 * A packed stream needs twice that. */
#define FL_STATE_CAPACITY 512
#define FL_STREAM_STATE_CAPACITY 4096

/* Writes the state as a JSON object. `steps` is FL_AUTO for the position of the last batch
 * delivered, or an earlier fl_loader_step() of this pass, for a consumer that reads ahead. */
FL_API fl_status fl_loader_save_state(const fl_loader *loader, int64_t steps, char *json,
                                      size_t capacity, fl_error *err);
FL_API fl_status fl_loader_load_state(fl_loader *loader, const char *json, fl_error *err);

/* Computes the sample at a global position again, on the calling thread. */
FL_API fl_status fl_loader_replay(fl_loader *loader, int64_t epoch, int64_t position,
                                  fl_sample **out, fl_error *err);

/* Writes the counters as a JSON object. As with snprintf, the result is the whole text's length. */
FL_API size_t fl_loader_stats(fl_loader *loader, char *json, size_t capacity);

/* Stops the threads and frees the loader. A thread that is stuck in a read or a function is left
 * behind after a short deadline, and cleans up if it ever returns. Takes NULL. */
FL_API void fl_loader_destroy(fl_loader *loader);

/* ---- More sources, storage and checks -------------------------------------------------------- */

#include "arguments.h"
#include "arrow.h"
#include "augment.h"
#include "cache.h"
#include "contract.h"
#include "detection.h"
#include "files.h"
#include "records.h"
#include "remote.h"
#include "shards.h"
#include "text.h"

#ifdef __cplusplus
}
#endif

#endif
