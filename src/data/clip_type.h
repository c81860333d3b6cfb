/* A clip is an array of frames of one size: [frames, ...] or [clips, frames, ...], where a frame
 * has three dimensions. */
#ifndef FL_DATA_CLIP_TYPE_H
#define FL_DATA_CLIP_TYPE_H

#include "data/value.h"

#define FL_FRAME_DIMS 3
#define FL_CLIP_DIMS 4

static inline bool fl_is_clip(const fl_value *type) {
    return type->kind == FL_KIND_ARRAY &&
           (type->ndim == FL_CLIP_DIMS || type->ndim == FL_CLIP_DIMS + 1);
}

static inline fl_value fl_frame_type(const fl_value *clip) {
    return fl_array_value(clip->dtype, FL_FRAME_DIMS, clip->shape + clip->ndim - FL_FRAME_DIMS,
                          NULL);
}

/* The type of `clip`, were its frames of another type. */
static inline fl_value fl_clip_type(const fl_value *clip, const fl_value *frame) {
    int64_t shape[FL_MAX_DIMS];
    int32_t leading = clip->ndim - FL_FRAME_DIMS;
    for (int32_t i = 0; i < leading + frame->ndim; i++)
        shape[i] = i < leading ? clip->shape[i] : frame->shape[i - leading];
    return fl_array_value(frame->dtype, leading + frame->ndim, shape, NULL);
}

#endif
