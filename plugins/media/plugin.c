/* The entry point, which lists the operations. */
#include "audio/decode_audio.h"
#include "augment/ops.h"
#include "common/api.h"
#include "features/ops.h"
#include "video/decode_video.h"

const fl_plugin_api *fl;

FL_PLUGIN(fl, &decode_audio_type, &whisper_features_type, &mel_spectrogram_type, &kaldi_fbank_type,
          &spec_augment_type, &gain_type, &speed_perturbation_type, &add_noise_type,
          &pad_audio_type, &decode_video_type)
