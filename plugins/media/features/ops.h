#ifndef MEDIA_FEATURES_OPS_H
#define MEDIA_FEATURES_OPS_H

#include "common/api.h"

extern const fl_plugin_type whisper_features_type, mel_spectrogram_type, kaldi_fbank_type,
    pad_audio_type;

#endif
