/* Operations on samples. Each is one fl_op_type, which FL_REGISTER_OP() lists. An
 * fl_op is immutable, and any thread may use it. Saved states depend on the draws of a random one,
 * so those never change. */
#ifndef FL_OPS_OP_H
#define FL_OPS_OP_H

#include "base/random.h"
#include "data/batch.h"
#include "data/registry.h"
#include "data/sample.h"
#include "data/schema.h"
#include "ops/args.h"
#include "ops/view.h"

#define FL_MAX_OP_DEPTH 16
/* With `reads_files`, the file is read into a field of this name and op->field, since the old
 * op->field may yet be needed. */
#define FL_PENDING_MARK "\1"

typedef struct fl_op fl_op;

/* How an operation was called. */
typedef struct fl_args {
    const fl_arguments *given;
    /* For an operation that holds others: */
    const fl_arguments *ops;
    size_t op_count;
    const char *field; /* that of the view which it lies in, or NULL */
    int depth;         /* how many operations hold it */
} fl_args;

/* What the decoder of a mask or a depth map does with its file's EXIF orientation. */
typedef enum fl_map_orientation {
    FL_ORIENTATION_IGNORED, /* as its image's is */
    FL_ORIENTATION_APPLIED, /* likewise */
    FL_ORIENTATION_REFUSED, /* a cache() holds the map for pipelines that may do either */
} fl_map_orientation;

typedef struct fl_op_call {
    fl_step_context context;
    const fl_op_env *env;
    int64_t row;        /* in the sample's table */
    bool needs_filters; /* no filter has run on the sample yet */
    fl_map_orientation orientation;
    bool holds_file;       /* with `reads_files`: a later operation reads op->field in ranges */
    struct fl_clip *clip;  /* where a plug-in's frames go (pipeline/clips.h), or NULL */
    const fl_roles *roles; /* of the sample's fields, before the operation */
} fl_op_call;

/* A batch in the making. A field whose type the plan fixes is stacked. Any other is a borrowed
 * list, which is stacked or copied after the last operation, unless one has replaced it. */
typedef struct fl_batch_call {
    fl_batch *batch; /* without "__id__" and "__valid__" */
    fl_pool *pool;
    fl_arena *arena; /* scratch */
    fl_rng rng;
    const bool *is_valid; /* one a sample */
    /* Stacks a borrowed field now, or fails with the sample that does not fit. */
    fl_status (*stack)(struct fl_batch_call *call, const char *name, fl_error *err);
    /* Marks an error as that of the batch's sample `index`. */
    void (*blame)(struct fl_batch_call *call, int64_t index, fl_error *err);
    fl_stacks *stacks;
    /* For a function of the caller's, which gets only these, the pool and a finished batch: */
    const fl_dataset *data;
    uint64_t seed;
    int32_t rank;
} fl_batch_call;

/* Passes `status` on, and marks a failure as that of the batch's sample `index`. */
static inline fl_status fl_blame_in_batch(fl_batch_call *call, int64_t index, fl_status status,
                                          fl_error *err) {
    if (status != FL_OK)
        call->blame(call, index, err);
    return status;
}
#define fl_fail_mismatch(call, index, err, ...)                                                    \
    fl_blame_in_batch(call, index, fl_fail(err, FL_ERR_MISMATCH, __VA_ARGS__), err)

/* Takes a batch through the dataset's operations from its first function on, as far as the
 * functions run ahead, and sets the batch's `result`. */
typedef fl_status (*fl_batch_fn)(fl_batch_call *call, fl_error *err);

/* How an operation may move the pixels of its image. Each kind includes those before it. */
typedef enum fl_geometry {
    FL_GEOMETRY_NONE,
    FL_GEOMETRY_SCALES,  /* every pixel keeps its place, as a share of the sides */
    FL_GEOMETRY_MIRRORS, /* it does the same to an image of any size */
    FL_GEOMETRY_CUTS,    /* crops and warps, whose places depend on the size */
} fl_geometry;

/* What an operation does to an image. Whatever splits a pipeline goes by this, and not by names. */
typedef enum fl_effect {
    FL_EFFECT_ANY,         /* it may read the pixels, or change or drop the field */
    FL_EFFECT_NONE,        /* it takes anything in that field, and leaves it there */
    FL_EFFECT_CHECKS_SIZE, /* it looks only at the sides of the finished array, in either layout */
    FL_EFFECT_MEASURES,    /* it looks only at the sides of the view */
    FL_EFFECT_DECODES,
    FL_EFFECT_REFRAMES, /* it crops, resizes or flips, which the view can record */
    FL_EFFECT_CONVERTS, /* it applies its arguments "mean", "std", "dtype" and "layout", if any */
} fl_effect;

/* An operation works in one of four ways:
 * - `apply` changes the sample;
 * - `open` starts a view of an image, which ends up in the field op->field;
 * - `adjust` changes the view of op->field, and so fuses with its neighbours.
 * - `apply_batch` changes a whole batch. With `apply` too, it serves only after another such.
 * `adjust` comes with `reshape` or `check`, and the others with `check` unless they take any
 * sample and change no type. A batch's schema has the types of single samples. */
typedef struct fl_op_type {
    const char *name;
    const fl_param *parameters; /* these three are as in fl_param_group, for op->params */
    size_t params_bytes;
    const void *defaults;
    bool is_random;
    bool only_moves_fields; /* it can run before the fetch, which may then read less */
    bool needs_no_bytes;    /* it can run before the fetch too, with no `call` */
    bool reads_files;       /* that its source does not name, into op->field */
    bool ends_view;         /* its result is no uint8 image */
    bool holds_ops;         /* its `parse` calls fl_op_hold() */
    bool is_sequence;       /* it does no work itself, and stands for those that it holds */
    bool makes_view;        /* its field is one of views(), unrelated to any other image */
    bool decodes_map;       /* its field becomes a mask or a depth map of the image with roles */
    bool mixes_samples;     /* in its field of a batch */
    bool needs_boxes;
    bool is_for_every_sample; /* so no random choice can hold it */
    bool reads_placement;     /* of its view, which must then be the image's only one to move */
    bool follows_format;      /* its `adjust` also takes a view after `ends_view` */
    bool checks_size;         /* of an image which `follow` lets through */
    fl_geometry geometry;
    fl_effect effect; /* on op->field; by default, as `follow` says */

    /* Checks and completes op->params, once the arguments are in it. Or NULL. */
    fl_status (*parse)(fl_op *op, const fl_args *args, fl_error *err);
    /* Refuses samples that it cannot take, and makes the schema that of its results. */
    fl_status (*check)(const fl_op *op, fl_schema *schema, fl_error *err);
    /* The same for an image's type: uint8[H, W] or uint8[H, W, C], in which any may be free. */
    fl_status (*reshape)(const fl_op *op, fl_value *type, fl_error *err);

    fl_status (*apply)(const fl_op *op, fl_sample *sample, const fl_op_call *call, fl_error *err);
    fl_status (*open)(const fl_op *op, fl_sample *sample, fl_view *view, fl_error *err);
    fl_status (*adjust)(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err);
    fl_status (*apply_batch)(const fl_op *op, fl_batch_call *call, fl_error *err);
    /* With `apply`, which may ask for further rounds, as data/sample.h says. Where no other work
     * comes between the source and this operation, it is called before the first read, and may put
     * the extents that it needs in place of a whole file's. It may look things up in the cache.
     * With FL_END, it and those after it leave their reads to `apply`. */
    fl_status (*plan_reads)(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                            fl_error *err);
    /* With `apply`, for an operation that caches its results: fills in an empty sample as it
     * would be afterwards, so that nothing is read. False leaves it empty. It never waits. */
    bool (*load_cached)(const fl_op *op, int64_t row, fl_sample *sample);

    /* With `adjust`, whose view then has this many partners: views of other rows of the dataset.
     * `rng` starts as that of `adjust` does. */
    size_t (*count_partners)(const fl_op *op, fl_rng *rng);

    /* The name that a field has afterwards, or NULL if the operation may use, change or drop it.
     * Without this, it may do so to any field, or with `adjust`, to op->field. */
    const char *(*follow)(const fl_op *op, const char *field);
    /* For an operation that decodes a recording: its length in seconds, in rounds as `apply`. */
    fl_status (*measure)(const fl_op *op, fl_sample *sample, double *seconds, fl_error *err);
    void (*close)(fl_op *op);
} fl_op_type;

struct fl_op {
    const fl_op_type *type;
    fl_refs refs;
    fl_arena arena; /* holds all that the members point to */
    const char *name;
    const char *label; /* the name and the arguments */
    const char *field;
    void *params;
    fl_geometry geometry; /* as its type's, or the most of those that it holds */
    bool blends_pixels;   /* it is a resize with another filter than nearest */
    fl_names together;    /* the fields that together() does this to, or none */
    int32_t scale;        /* of its field in together(scales=), or 0 */
    const fl_op *leader;  /* the earlier one whose draws it repeats, or NULL; only to compare */
    bool is_random;       /* as its type is, unless this one is known to draw nothing */
    bool awaits_resize;   /* it decodes at a scale that a later resize chooses */
    bool runs_ahead;      /* it is a function of batches that need not wait for the consumer */
    bool follows_format;  /* as its type's, or that of all that it holds */
    uint64_t fingerprint; /* of the name and the arguments */
    const char *place;    /* where a function of the caller's runs, for explain(); or NULL */
    bool is_source;       /* that function makes the samples, from a table of row numbers */
    bool is_opaque;       /* its results follow from more than that, so its fingerprint is 0 */
    struct fl_instance *instance; /* of a plug-in's operation */
    void *user;                   /* of the caller's function, filter or tokenizer */
    void (*release)(void *user);
    fl_op **held;
    size_t held_count, held_capacity;
};

#define FL_REGISTER_OP(type) FL_REGISTER(FL_REGISTRY_OP, type)
/* The parameter that sets op->field. */
fl_param_reader fl_param_op_field;
#define FL_OP_FIELD                                                                                \
    { "field", .read = fl_param_op_field }

/* The operations that it holds are the groups "ops". */
fl_status fl_op_create(const fl_arguments *spec, fl_op **out, fl_error *err);
/* For `parse`: adds to op->held. If `field` is not NULL, the operation is to work on that. */
fl_status fl_op_hold(fl_op *op, const fl_args *args, const fl_arguments *spec, const char *field,
                     fl_error *err);
/* As fl_dataset_map_fn(). */
fl_status fl_op_of_function(const char *name, fl_step_fn fn, void (*release)(void *user),
                            void *user, fl_op **out, fl_error *err);
/* The caller then sets its `place`. */
fl_status fl_op_of_batch_function(const char *name, fl_batch_fn fn, void (*release)(void *user),
                                  void *user, fl_op **out, fl_error *err);
/* As fl_dataset_filter(). If the call `needs_filters`, its `apply` gives FL_END to drop it. */
fl_status fl_op_of_filter(const char *name, fl_filter_fn fn, void (*release)(void *user),
                          void *user, fl_op **out, fl_error *err);
fl_status fl_op_ask_filter(const fl_op *op, const fl_sample *sample, const fl_step_context *context,
                           bool *keeps, fl_error *err);
/* With zeroed parameters, or NULL. */
fl_op *fl_op_allocate(const fl_op_type *type);
/* The same with a name of its own. It takes over `user`, even if it fails. */
fl_op *fl_op_allocate_named(const fl_op_type *type, const char *name, void (*release)(void *user),
                            void *user);
/* Takes NULL. */
void fl_op_release(fl_op *op);

fl_status fl_op_check(const fl_op *op, fl_schema *schema, fl_error *err);
/* Refuses an operation with `adjust` that cannot work on each frame of this clip. */
fl_status fl_op_check_takes_clip(const fl_op *op, const fl_roles *roles, const fl_value *clip,
                                 fl_error *err);
/* These call `reshape`, if there is one, and `adjust`. An operation that reframes sees the sides of
 * its image divided by op->scale. */
fl_status fl_op_reshape(const fl_op *op, fl_value *type, fl_error *err);
fl_status fl_op_adjust(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err);
const char *fl_op_follow(const fl_op *op, const char *field);
fl_effect fl_op_effect(const fl_op *op, const char *field);

/* Callbacks that several types share. For the first, the parameters start with an fl_size. */
fl_status fl_reshape_to_size(const fl_op *op, fl_value *type, fl_error *err);
fl_status fl_reshape_to_free(const fl_op *op, fl_value *type, fl_error *err);
const char *fl_follow_unchanged(const fl_op *op, const char *field);
/* The `check` of an operation with `adjust` that has none of its own. */
fl_status fl_check_image_op(const fl_op *op, fl_schema *schema, fl_error *err);
/* Refuses an image that has boxes or masks, for an operation that cannot move them with it. */
fl_status fl_refuse_annotated(const fl_schema *schema, const char *field, fl_error *err);

extern const fl_op_type fl_op_decode_image, fl_op_resize_to_bucket, fl_op_function, fl_op_filter;

#endif
