#ifndef MEDIA_VIDEO_START_H
#define MEDIA_VIDEO_START_H

#include "common/ffmpeg_io.h"

/* When a file's first frame is shown, on its container's clock, or NaN if it has none. The video
 * may be damaged, or of any codec. It leaves `opened` where it is, and may give FL_PENDING. */
fl_status video_find_start(const ffmpeg_input *opened, double *seconds);

#endif
