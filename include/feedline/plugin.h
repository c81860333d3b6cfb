/* Sources and operations in a shared library that is built outside Feedline.
 * docs/reference/plugins.md is the guide.
 *
 * A plug-in links to nothing. It lists its types with FL_PLUGIN(), and calls Feedline through the
 * table that it is given. Within one FL_PLUGIN_ABI, the structs here only grow at their ends, so a
 * plug-in works with the version that it was built for and with later ones.
 *
 * A callback gets an fl_plugin_call, which lasts until it returns, and fails by returning the
 * status of `fail` or of another function of the table. All but `open` and `close` run on many
 * threads at once, and must not hold a lock while they call the table, as it may wait for memory.
 */
#ifndef FEEDLINE_PLUGIN_H
#define FEEDLINE_PLUGIN_H

#include "feedline.h"

#define FL_PLUGIN_ABI 1

typedef struct fl_plugin_call fl_plugin_call;

/* ---- What a plug-in declares ----------------------------------------------------------------- */

/* With the type of the member that gets the argument. What it points to lasts until `close`. */
typedef enum fl_parameter_type {
    FL_PARAMETER_FLAG = 0,     /* bool */
    FL_PARAMETER_INTEGER = 1,  /* int64_t */
    FL_PARAMETER_UNSIGNED = 2, /* uint64_t */
    FL_PARAMETER_NUMBER = 3,   /* double */
    FL_PARAMETER_CHOICE = 4,   /* int: the index in `choices` */
    FL_PARAMETER_TEXT = 5,     /* const char * */
    FL_PARAMETER_FIELD = 6,    /* the same: a field's name */
    FL_PARAMETER_PATH = 7,     /* the same: a path or a URI, which may change between runs */
    FL_PARAMETER_NUMBERS = 8,  /* const double *, and then a size_t that counts them */
    FL_PARAMETER_TEXTS = 9,    /* const char *const *, and then a size_t */
    FL_PARAMETER_PATHS = 10,   /* the same */
    FL_PARAMETER_ARRAY = 11,   /* fl_value */
} fl_parameter_type;

typedef struct fl_parameter {
    size_t size;
    const char *name;
    size_t offset, member_bytes;
    fl_parameter_type type;
    double low, high; /* of numbers; two zeros allow any */
    bool is_required;
    const char *const *choices; /* up to NULL */
} fl_parameter;

/* As in FL_PARAMETER(my_state, length, INTEGER, .low = 1, .high = 100). */
#define FL_PARAMETER(state, member, ...)                                                           \
    {                                                                                              \
        sizeof(fl_parameter), #member, offsetof(state, member),                                    \
            sizeof(__typeof__(((state *)0)->member)), .type = FL_PARAMETER_##__VA_ARGS__           \
    }

typedef enum fl_trait {
    FL_TRAIT_SOURCE = 1,  /* else it is an operation */
    FL_TRAIT_BATCHES = 2, /* an operation that follows batch(), and gets whole batches */
    FL_TRAIT_RANDOM = 4,  /* it may draw */
    /* Its results follow from its arguments, the sample, what `open` has given to `stat` and
     * `identify`, and what a source's `plan` reads. cache() may then keep them on disk. A sample
     * that reads any other file is kept there only if the extent has the revision from `stat`. */
    FL_TRAIT_CACHEABLE = 8,
    /* An operation that moves no pixels, and so may work on samples with boxes or masks. */
    FL_TRAIT_KEEPS_GEOMETRY = 16,
} fl_trait;

/* A source or an operation. A source needs `describe` and `plan`, and an operation `describe` and
 * `run`. Each use of it has a state: a struct that starts as `defaults`, or as zeros, and gets the
 * arguments. Only `open` may change that. */
typedef struct fl_plugin_type {
    size_t size;
    const char *name; /* it keys the draws, and saved states hold it */
    uint32_t traits;
    const fl_parameter *parameters; /* up to one of zeros; or NULL */
    size_t state_bytes;
    const void *defaults;

    /* Checks and completes the state. A source calls `set_rows`. It may wait for storage. */
    fl_status (*open)(void *state, fl_plugin_call *call);
    /* Called once after `open`, even if that has failed. Any thread. */
    void (*close)(void *state);
    /* Calls `get` for the fields that it needs, and `declare` and `remove` for those it changes. */
    fl_status (*describe)(const void *state, fl_plugin_call *call);
    /* Asks for a sample's first reads, and does no I/O. Without `run`, a source gives its fields
     * here, in the order of `describe`. An operation's is called only if no work comes between the
     * source and it, and may then replace an extent by the part that it needs. */
    fl_status (*plan)(const void *state, fl_plugin_call *call);
    /* Makes the fields, once the reads are done. On one sample, it may ask for more reads and
     * return FL_PENDING, to be called again, perhaps on another thread, up to 64 times in all.
     * Keep what the next round needs in a field, and remove that in the last. */
    fl_status (*run)(const void *state, fl_plugin_call *call);

    /* Stored data that many samples share: what to read for a chunk, and what to make of that. The
     * result may not point into the call's fields or scratch memory. */
    fl_status (*plan_chunk)(const void *state, fl_plugin_call *call);
    fl_status (*decode_chunk)(const void *state, fl_plugin_call *call, void **decoded,
                              size_t *size_bytes);
    void (*release_chunk)(void *decoded);
    void (*release_thread_state)(void *thread_state);

    /* For an operation that decodes a recording: how long that is before any crop is drawn, at the
     * least cost. It is called as `run` is, in rounds, but may not draw, and changes no field.
     * bucket(max_seconds=) and filter_duration() keep the results in the cache folder. */
    fl_status (*measure)(const void *state, fl_plugin_call *call, double *seconds);
} fl_plugin_type;

/* ---- What a plug-in may call ----------------------------------------------------------------- */

#define FL_FREE_DIM (-1)
/* Types of fields. In `describe`, and as what `get` wants, a dimension may be FL_FREE_DIM. */
#define FL_BYTES_TYPE (&(fl_value){.kind = FL_KIND_BYTES})
#define FL_SCALAR_TYPE(type) (&(fl_value){.dtype = (type)})
#define FL_ARRAY_TYPE(type, ...)                                                                   \
    (&(fl_value){.dtype = (type),                                                                  \
                 .ndim = sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t),                       \
                 .shape = {__VA_ARGS__}})

#define FL_WHOLE_OBJECT UINT64_MAX

/* Bytes of a file or a remote object. */
typedef struct fl_plugin_extent {
    size_t size;
    const char *uri;
    uint64_t offset, size_bytes; /* the size may be FL_WHOLE_OBJECT */
    /* If `stat` has set these, a read of a file that has changed is FL_ERR_CHANGED. */
    uint64_t file_bytes, revision;
} fl_plugin_extent;
#define FL_PLUGIN_EXTENT_INIT                                                                      \
    { sizeof(fl_plugin_extent), NULL, 0, FL_WHOLE_OBJECT, 0, 0 }

/* A file that a field holds or names, to be read in ranges. */
typedef struct fl_plugin_file {
    size_t size;
    uint64_t size_bytes;
    const uint8_t *data; /* all of it, if that is in memory already; else NULL */
} fl_plugin_file;
#define FL_PLUGIN_FILE_INIT                                                                        \
    { sizeof(fl_plugin_file), 0, NULL }

/* A rectangle of a frame, to be filled in. Nothing outside its rows may be written, but for the
 * rest of each row's stride, which is at least 64 bytes more than the width. */
typedef struct fl_plugin_pixels {
    size_t size;
    int32_t x, y, width, height;
    uint8_t *planes[3]; /* red, green and blue, from the rectangle's corner */
    size_t stride_bytes;
} fl_plugin_pixels;

/* One picture of a clip. `convert` is called for strips of the part that is needed, and a pixel's
 * value may not depend on how they are cut. */
typedef struct fl_plugin_frame {
    size_t size;
    int32_t width, height;
    void (*convert)(void *user, const fl_plugin_pixels *out);
    void *user;
} fl_plugin_frame;

typedef struct fl_plugin_api {
    size_t size;
    uint32_t abi;

    /* As printf. on_error applies to FL_ERR_CORRUPT and the other statuses of a bad sample. */
    fl_status (*fail)(fl_plugin_call *call, fl_status status, const char *format, ...);
    /* Memory that lasts for the call, or in `open` until `close`. NULL fails the call. */
    void *(*scratch)(fl_plugin_call *call, size_t size_bytes);
    /* Counts memory that a library is about to allocate for this sample towards the limit. */
    void (*reserve)(fl_plugin_call *call, size_t size_bytes);

    /* In `open`. */
    void (*set_rows)(fl_plugin_call *call, int64_t rows);
    /* Says that with these arguments it draws nothing, despite FL_TRAIT_RANDOM. */
    void (*set_not_random)(fl_plugin_call *call);
    /* Adds to the fingerprint, which has the name, the rows, the arguments but for paths, and the
     * size of each file given to `stat`. A saved state refuses a source with another. */
    void (*identify)(fl_plugin_call *call, const void *data, size_t size_bytes);
    /* Makes *out the whole of a file as it is now. */
    fl_status (*stat)(fl_plugin_call *call, const char *uri, fl_plugin_extent *out);
    /* The bytes last until the next such call, or until `open` returns. */
    fl_status (*read_now)(fl_plugin_call *call, const fl_plugin_extent *extent, fl_value *out);

    /* Fields. `get` refuses one that is absent, or is not of the type `wanted`, which may be NULL.
     * In `describe` it gives the type alone, or `wanted` if that is not known yet. To an operation
     * that takes a file, it may give FL_PENDING for the bytes of another; return that. */
    fl_status (*get)(fl_plugin_call *call, const char *name, const fl_value *wanted, fl_value *out);
    /* A batch lists the arrays of a ragged field, and stacks others. Types are of one sample. */
    fl_status (*declare)(fl_plugin_call *call, const char *name, const fl_value *type,
                         bool is_ragged);
    /* Adds or replaces a field, whose data is yours to fill in. NULL fails the call. What `get`
     * gave stays valid. In a batch, it gives room for that type in each sample. */
    void *(*allocate)(fl_plugin_call *call, const char *name, const fl_value *type);
    /* The same with a copy of `data`. For bytes or text, the type gives the size. */
    fl_status (*set)(fl_plugin_call *call, const char *name, const fl_value *type,
                     const void *data);
    void (*remove)(fl_plugin_call *call, const char *name);
    /* In a batch: chooses the sample that `get` looks at. False past the last one. */
    bool (*seek)(fl_plugin_call *call, int64_t index);

    /* The row of a source's sample, or the number of a chunk. */
    int64_t (*row)(fl_plugin_call *call);
    /* How often `run` has returned FL_PENDING for this sample. */
    int32_t (*round)(fl_plugin_call *call);
    /* Draws follow from the seed, the epoch, the position and the name. Each call starts them
     * afresh, so `plan` and every round of `run` get the same. They are in [0, bound) and [0, 1).
     */
    uint64_t (*draw_below)(fl_plugin_call *call, uint64_t bound);
    double (*draw_uniform)(fl_plugin_call *call);

    /* Adds or replaces a field, which has the extent's bytes in the next round. */
    fl_status (*read)(fl_plugin_call *call, const char *name, const fl_plugin_extent *extent);
    /* Where a field lies that has yet to be read. False for any other. */
    bool (*extent)(fl_plugin_call *call, const char *name, fl_plugin_extent *out);
    /* Asks for a chunk, of about so many bytes stored and decoded together, for the next round. */
    fl_status (*request_chunk)(fl_plugin_call *call, uint64_t number, size_t expected_bytes);
    /* What `decode_chunk` made of one that was asked for, or NULL. */
    const void *(*chunk)(fl_plugin_call *call, uint64_t number);
    /* In `run` on one sample: where to keep what this thread reuses, such as a decoder. It starts
     * as NULL, and no result may depend on it. NULL fails the call. */
    void **(*thread_state)(fl_plugin_call *call);

    /* Records of any size in the cache folder, for this type and this build of the library. The
     * content must follow from the key. A record may be lost at any time. */
    bool (*get_record)(fl_plugin_call *call, const void *key, size_t key_bytes, fl_value *out);
    void (*put_record)(fl_plugin_call *call, const void *key, size_t key_bytes, const void *data,
                       size_t size_bytes);

    /* Draws `count` numbers from the standard normal distribution, the same on every CPU. */
    void (*draw_normals)(fl_plugin_call *call, float *out, size_t count);

    /* Files in ranges. In `describe`, an operation says which field it takes so: bytes, or a
     * Hugging Face struct. Feedline then leaves that file unread where it can, with no need for a
     * `plan`. The field stays unless the operation removes it, and is then read whole in the end.
     * Such an operation may write only the fields that it declares, and new ones. */
    fl_status (*take_file)(fl_plugin_call *call, const char *name);
    /* Opens such a field, or one that `read` has just added, in each round. It gives FL_PENDING
     * while the size is not known; return that. */
    fl_status (*open_file)(fl_plugin_call *call, const char *name, fl_plugin_file *out);
    /* Stands for an open file's content, as a part of a record's key. It comes from the file's
     * place and revision, or else from its bytes. */
    void (*file_key)(fl_plugin_call *call, const char *name, uint64_t out[2]);
    /* Asks for a range of an open file, for the next round. What lies past its end is left out. */
    fl_status (*request_range)(fl_plugin_call *call, const char *name, uint64_t offset,
                               uint64_t size_bytes);
    /* The bytes from `offset` on, as far as the longest range that was read has them; or NULL. They
     * last for the call, and the ranges until the last round. */
    const uint8_t *(*find_range)(fl_plugin_call *call, const char *name, uint64_t offset,
                                 size_t *available_bytes);

    /* Clips. This declares a field of uint8[frames, height, width, 3] with free sides, or with
     * `clips` above 0, so many of those. `frames` may be FL_FREE_DIM. */
    fl_status (*declare_clip)(fl_plugin_call *call, const char *name, int64_t clips,
                              int64_t frames);
    /* In the last round of `run`: gives frame `index` of `count`, which are those of all the clips
     * end to end. Each is put once, in any order, and all have one size. The image operations that
     * follow run on it now, so only the pixels that they need are converted. */
    fl_status (*put_frame)(fl_plugin_call *call, const char *name, int64_t index, int64_t count,
                           const fl_plugin_frame *frame);
} fl_plugin_api;

/* ---- The entry point ------------------------------------------------------------------------- */

typedef struct fl_plugin {
    size_t size;
    uint32_t abi;
    size_t api_bytes;
    const fl_plugin_type *const *types; /* up to NULL */
} fl_plugin;

/* Defines the entry point, which stores the table in the variable `api`. The rest are the types'
 * addresses. */
#define FL_PLUGIN(api, ...)                                                                        \
    __attribute__((visibility("default"))) const fl_plugin *feedline_plugin(                       \
        const fl_plugin_api *given) {                                                              \
        static const fl_plugin_type *const types[] = {__VA_ARGS__, NULL};                          \
        static const fl_plugin plugin = {sizeof plugin, FL_PLUGIN_ABI, sizeof *given, types};      \
        if ((api) != given)                                                                        \
            (api) = given;                                                                         \
        return &plugin;                                                                            \
    }

#endif
