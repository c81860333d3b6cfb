/* A decoded frame as it is shown: turned upright, and in RGB. */
#ifndef MEDIA_VIDEO_PICTURE_H
#define MEDIA_VIDEO_PICTURE_H

#include "video/color.h"
#include "video/index.h"

#include <libavutil/frame.h>

/* It may not move while `shown` is in use. */
typedef struct video_picture {
    fl_plugin_frame shown;
    const AVFrame *frame;
    int32_t orientation;
    color_matrix matrix;
    color_kernel *kernel;
    enum {
        PLANES_YUV,
        PLANES_GRAY,
        PLANES_GBR
    } planes;
    int chroma_shift[2]; /* across and down */
} video_picture;

fl_status video_picture_of(fl_plugin_call *call, const video_header *header, const AVFrame *frame,
                           color_kernel *kernel, video_picture *out);

#endif
