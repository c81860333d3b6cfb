#ifndef MEDIA_VIDEO_DECODE_VIDEO_H
#define MEDIA_VIDEO_DECODE_VIDEO_H

#include "common/api.h"

extern const fl_plugin_type decode_video_type;

#endif
