/* Decodes runs of packets, and checks each frame against the index. */
#ifndef MEDIA_VIDEO_DECODING_H
#define MEDIA_VIDEO_DECODING_H

#include "video/color.h"
#include "video/runs.h"

/* Puts each wanted frame in its place of the clip field `into`. */
fl_status video_decode(const video_file *video, const video_index *index, const video_runs *runs,
                       color_kernel *kernel, const char *into);

#endif
