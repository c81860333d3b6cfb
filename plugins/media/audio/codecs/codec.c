#include "audio/codecs/codec.h"

fl_status audio_start_decoder(audio_decoder *out, fl_plugin_call *call,
                              audio_thread_objects *objects, const audio_setup *setup,
                              const uint8_t *extra) {
    *out = (audio_decoder){.call = call, .objects = objects};
    out->codec = setup->codec == AUDIO_CODEC_MP3_RUNS ? &audio_mp3_codec
                 : setup->codec == AV_CODEC_ID_VORBIS ? &audio_vorbis_codec
                 : setup->codec == AV_CODEC_ID_OPUS   ? &audio_opus_codec
                                                      : &audio_ffmpeg_codec;
    return out->codec->start(out, setup, extra);
}

fl_status audio_fail_packet(const audio_decoder *decoder, int64_t position) {
    double seconds = decoder->rate && position > 0 ? (double)position / decoder->rate : 0;
    return fl->fail(decoder->call, FL_ERR_CORRUPT, "the audio is damaged at %.2f s", seconds);
}

fl_status audio_fail_shape_change(fl_plugin_call *call) {
    return fl->fail(call, FL_ERR_UNSUPPORTED,
                    "the codec, the sample rate or the channels change within the file; were "
                    "different files joined?");
}
