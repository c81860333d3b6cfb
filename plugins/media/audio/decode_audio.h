#ifndef MEDIA_AUDIO_DECODE_AUDIO_H
#define MEDIA_AUDIO_DECODE_AUDIO_H

#include "common/api.h"

extern const fl_plugin_type decode_audio_type;

#endif
