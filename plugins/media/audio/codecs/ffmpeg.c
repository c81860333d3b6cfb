/* AAC, mono Vorbis, and the other codecs of sound tracks, with FFmpeg. */
#include "audio/codecs/codec.h"
#include "common/ffmpeg_io.h"

#include <stdlib.h>

#define MOST_CHANNELS 64

typedef struct ffmpeg {
    AVCodecContext *context;
    bool is_sound; /* it is open, and has refused no packet */
    AVPacket *packet;
    AVFrame *frame;
    float *converted;
    unsigned converted_bytes;
} ffmpeg;

static void release(void *object) {
    ffmpeg *self = object;
    avcodec_free_context(&self->context);
    av_packet_free(&self->packet);
    av_frame_free(&self->frame);
    av_free(self->converted);
    free(self);
}

static fl_status open_context(audio_decoder *decoder, ffmpeg *self, const audio_setup *setup,
                              const uint8_t *extra) {
    TRY(ffmpeg_new_decoder(decoder->call, (enum AVCodecID)setup->codec, &self->context));
    AVCodecContext *context = self->context;
    context->sample_rate = setup->rate;
    context->ch_layout.nb_channels = setup->channels;
    context->block_align = setup->block_bytes;
    context->bits_per_coded_sample = setup->bits;
    context->err_recognition = AV_EF_CRCCHECK | AV_EF_EXPLODE;
    context->max_samples = 1 << 24;
    TRY(ffmpeg_set_extradata(decoder->call, context, extra, setup->extra_bytes));
    int error = avcodec_open2(context, NULL, NULL);
    return error < 0 ? ffmpeg_fail(decoder->call, error, "the audio's header is damaged") : FL_OK;
}

/* Vorbis's code books take as long to build as seconds take to decode, and a corpus has only a few
 * different ones. Other codecs get a new context, as flushing leaves their generators of noise. */
static bool can_reuse(const ffmpeg *self, const audio_setup *setup, const uint8_t *extra) {
    return self && self->is_sound && setup->codec == AV_CODEC_ID_VORBIS &&
           self->context->codec_id == AV_CODEC_ID_VORBIS &&
           (uint32_t)self->context->extradata_size == setup->extra_bytes &&
           !memcmp(self->context->extradata, extra, setup->extra_bytes);
}

static fl_status start(audio_decoder *decoder, const audio_setup *setup, const uint8_t *extra) {
    ffmpeg *self = decoder->state = decoder->objects->slots[AUDIO_SLOT_FFMPEG].object;
    if (can_reuse(self, setup, extra)) {
        avcodec_flush_buffers(self->context);
        return FL_OK;
    }
    self = decoder->state = calloc(1, sizeof *self);
    audio_keep(&decoder->objects->slots[AUDIO_SLOT_FFMPEG], self, release);
    if (!self || !(self->packet = av_packet_alloc()) || !(self->frame = av_frame_alloc()))
        return audio_fail_memory(decoder->call);
    ffmpeg_quiet_begin();
    fl_status status = open_context(decoder, self, setup, extra);
    ffmpeg_quiet_end();
    self->is_sound = status == FL_OK;
    return status;
}

static bool to_floats(enum AVSampleFormat format, const void *from, size_t count, float *to) {
    if (format == AV_SAMPLE_FMT_FLT)
        memcpy(to, from, count * sizeof *to);
    else if (format == AV_SAMPLE_FMT_U8)
        for (size_t i = 0; i < count; i++)
            to[i] = (float)(((const uint8_t *)from)[i] - 128) * 0x1p-7F;
    else if (format == AV_SAMPLE_FMT_S16)
        for (size_t i = 0; i < count; i++)
            to[i] = (float)((const int16_t *)from)[i] * 0x1p-15F;
    else if (format == AV_SAMPLE_FMT_S32)
        for (size_t i = 0; i < count; i++)
            to[i] = (float)((const int32_t *)from)[i] * 0x1p-31F;
    else
        return false;
    return true;
}

static fl_status put_frame(audio_decoder *decoder, int64_t position, audio_sink *sink) {
    ffmpeg *self = decoder->state;
    const AVFrame *frame = self->frame;
    if (frame->format == AV_SAMPLE_FMT_FLTP) {
        audio_put_planes(sink, position, frame->nb_samples,
                         (const float *const *)frame->extended_data);
        return FL_OK;
    }
    size_t samples = (size_t)frame->nb_samples * (size_t)decoder->channels;
    av_fast_malloc(&self->converted, &self->converted_bytes, samples * sizeof(float));
    if (!self->converted)
        return audio_fail_memory(decoder->call);
    size_t plane_count = av_sample_fmt_is_planar(frame->format) ? (size_t)decoder->channels : 1;
    const float *planes[MOST_CHANNELS];
    for (size_t i = 0; i < plane_count; i++) {
        float *plane = self->converted + i * (size_t)frame->nb_samples;
        if (!to_floats(av_get_packed_sample_fmt(frame->format), frame->extended_data[i],
                       samples / plane_count, plane))
            return fl->fail(decoder->call, FL_ERR_UNSUPPORTED, "the samples' type is unknown");
        planes[i] = plane;
    }
    if (plane_count > 1)
        audio_put_planes(sink, position, frame->nb_samples, planes);
    else
        audio_put_interleaved(sink, position, frame->nb_samples, self->converted);
    return FL_OK;
}

static fl_status check_shape(audio_decoder *decoder, const AVFrame *frame) {
    int channels = frame->ch_layout.nb_channels;
    if (channels < 1 || channels > MOST_CHANNELS || frame->sample_rate < 1)
        return fl->fail(decoder->call, FL_ERR_UNSUPPORTED, "the audio has %d channels at %d Hz",
                        channels, frame->sample_rate);
    if (decoder->rate && (decoder->rate != frame->sample_rate || decoder->channels != channels))
        return audio_fail_shape_change(decoder->call);
    decoder->rate = frame->sample_rate;
    decoder->channels = channels;
    return FL_OK;
}

static fl_status decode_quietly(audio_decoder *decoder, audio_bytes packet, int64_t *position,
                                audio_sink *sink) {
    ffmpeg *self = decoder->state;
    /* FFmpeg copies a packet that it does not own, and pads the copy. */
    self->packet->data = (uint8_t *)packet.data;
    self->packet->size = (int)packet.size;
    int error = avcodec_send_packet(self->context, self->packet);
    while (error >= 0 && (error = avcodec_receive_frame(self->context, self->frame)) >= 0) {
        TRY(check_shape(decoder, self->frame));
        TRY(put_frame(decoder, *position, sink));
        *position += self->frame->nb_samples;
    }
    return error == AVERROR(EAGAIN) ? FL_OK : audio_fail_packet(decoder, *position);
}

static fl_status decode(audio_decoder *decoder, audio_bytes packet, int64_t *position,
                        audio_sink *sink) {
    if (!packet.size || packet.size > INT32_MAX / 2)
        return audio_fail_packet(decoder, *position);
    ffmpeg_quiet_begin();
    fl_status status = decode_quietly(decoder, packet, position, sink);
    ffmpeg_quiet_end();
    ((ffmpeg *)decoder->state)->is_sound &= status == FL_OK;
    return status;
}

const audio_codec audio_ffmpeg_codec = {.start = start, .decode = decode};
