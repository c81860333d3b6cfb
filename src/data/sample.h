/* A sample on its way through a pipeline. It owns nothing: all its memory is in an arena, in its
 * source or in its batch. */
#ifndef FL_DATA_SAMPLE_H
#define FL_DATA_SAMPLE_H

#include "base/arena.h"
#include "data/extent.h"
#include "data/value.h"

typedef struct fl_field {
    const char *name;
    fl_value value;
    fl_extent extent; /* while `uri` is set, the value is bytes that have yet to be fetched */
    bool is_kept;     /* the value's data lasts as long as the batch in the making */
} fl_field;

/* The size that annotations give an image, which its decoder holds it to. */
typedef struct fl_stated_size {
    int32_t width, height;
    int64_t image_id;
    const char *file; /* of the annotations */
} fl_stated_size;

struct fl_sample {
    fl_arena *arena;
    fl_field *fields;
    size_t count;
    size_t capacity;
    int64_t id;
    const char *key;                     /* a path or member name for errors, or NULL */
    size_t done_steps;                   /* of its plan */
    bool is_irregular;                   /* as in its source's schema */
    bool is_unpacked;                    /* by its table's `load` already */
    bool has_draws;                      /* of a step that was not declared random */
    const fl_stated_size *stated_size;   /* or NULL */
    struct fl_shared_size *shared_sizes; /* what the steps of together() have met so far */
    /* For a table's `unpack`, and its `load` if it is mapped: where each field of its schema
     * belongs in the batch. Or NULL. */
    void *const *places;
};

fl_field *fl_sample_find(const fl_sample *sample, const char *name);

/* These keep the pointers that they are given, which must outlive the sample. The first two do not
 * look for a field of the same name. */
fl_status fl_sample_append(fl_sample *sample, const char *name, fl_value value, fl_error *err);
fl_status fl_sample_append_extent(fl_sample *sample, const char *name, fl_extent extent,
                                  fl_error *err);
fl_status fl_sample_put(fl_sample *sample, const char *name, fl_value value, fl_error *err);

/* Fails with a message that lists the fields that do exist. */
fl_status fl_sample_fail_missing(const fl_sample *sample, const char *name, fl_error *err);

/* An empty sample with an arena of its own, for fl_sample_release(). NULL if memory ran out. */
fl_sample *fl_sample_create(void);

#endif
