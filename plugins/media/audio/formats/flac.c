/* FLAC, with libFLAC. It is shown a file of STREAMINFO and just the blocks that are needed. */
#include "audio/formats/flac_frames.h"
#include "audio/formats/recording.h"

#include <FLAC/stream_decoder.h>
#include <stdlib.h>

typedef struct flac {
    flac_stream stream;
    audio_bytes blocks;
    int64_t position; /* of the next block */
} flac;

typedef struct decoder {
    FLAC__StreamDecoder *library;
    /* The rest is of one call. */
    flac *file;
    audio_sink *sink;
    audio_bytes header;
    bool expects_block, is_damaged;
} decoder;

static FLAC__StreamDecoderReadStatus on_read(const FLAC__StreamDecoder *library, FLAC__byte out[],
                                             size_t *size_bytes, void *user) {
    (void)library;
    decoder *self = user;
    audio_bytes *from = self->header.size ? &self->header : &self->file->blocks;
    *size_bytes = self->is_damaged ? 0 : LESSER(*size_bytes, from->size);
    memcpy(out, from->data, *size_bytes);
    *from = audio_bytes_from(*from, *size_bytes);
    return *size_bytes ? FLAC__STREAM_DECODER_READ_STATUS_CONTINUE
                       : FLAC__STREAM_DECODER_READ_STATUS_END_OF_STREAM;
}

static FLAC__StreamDecoderWriteStatus on_block(const FLAC__StreamDecoder *library,
                                               const FLAC__Frame *block,
                                               const FLAC__int32 *const planes[], void *user) {
    (void)library;
    decoder *self = user;
    const flac_stream *stream = &self->file->stream;
    const FLAC__FrameHeader *header = &block->header;
    /* Where blocks are missing, libFLAC makes up silent ones, and gives them with the next. */
    self->is_damaged |=
        !self->expects_block ||
        (int64_t)header->number.sample_number != stream->first.position + self->file->position ||
        (int32_t)header->channels != stream->channels ||
        (int32_t)header->bits_per_sample != stream->bits ||
        (int32_t)header->sample_rate != stream->rate;
    self->expects_block = false;
    if (self->is_damaged)
        return FLAC__STREAM_DECODER_WRITE_STATUS_ABORT;
    audio_put_integers(self->sink, self->file->position, header->blocksize, planes, stream->bits);
    self->file->position += header->blocksize;
    return FLAC__STREAM_DECODER_WRITE_STATUS_CONTINUE;
}

static void on_error(const FLAC__StreamDecoder *library, FLAC__StreamDecoderErrorStatus error,
                     void *user) {
    (void)library, (void)error;
    ((decoder *)user)->is_damaged = true;
}

static void release(void *object) {
    decoder *self = object;
    if (self->library)
        FLAC__stream_decoder_delete(self->library);
    free(self);
}

static decoder *fresh_decoder(audio_kept *slot) {
    decoder *self = slot->object;
    if (self && FLAC__stream_decoder_reset(self->library))
        return self;
    audio_keep(slot, self = calloc(1, sizeof *self), release);
    if (self && (self->library = FLAC__stream_decoder_new()) &&
        FLAC__stream_decoder_init_stream(self->library, on_read, NULL, NULL, NULL, NULL, on_block,
                                         NULL, on_error,
                                         self) == FLAC__STREAM_DECODER_INIT_STATUS_OK)
        return self;
    audio_keep(slot, NULL, NULL);
    return NULL;
}

static fl_status decode(audio_recording *recording, audio_sink *sink) {
    fl_plugin_call *call = recording->file.call;
    flac *file = recording->state;
    audio_kept *slot = &recording->objects->slots[AUDIO_SLOT_FLAC];
    decoder *self = fresh_decoder(slot);
    if (!self)
        return audio_fail_memory(call);
    uint8_t header[8 + FLAC_INFO_BYTES] = {'f', 'L', 'a', 'C', 0x80, 0, 0, FLAC_INFO_BYTES};
    memcpy(header + 8, file->stream.info, FLAC_INFO_BYTES);
    header[8 + 13] &= 0xF0; /* no length, as the positions need not start at 0 */
    memset(header + 8 + 14, 0, 4);
    *self = (decoder){self->library, file, sink, {header, sizeof header}, false, false};

    bool goes_on = FLAC__stream_decoder_process_until_end_of_metadata(self->library);
    int64_t position = file->position;
    while (goes_on && !audio_sink_is_full(sink)) {
        position = file->position;
        self->expects_block = true;
        goes_on = FLAC__stream_decoder_process_single(self->library) && !self->expects_block &&
                  !self->is_damaged;
    }
    if (goes_on)
        return FL_OK;
    FLAC__StreamDecoderState state = FLAC__stream_decoder_get_state(self->library);
    audio_keep(slot, NULL, NULL);
    if (state == FLAC__STREAM_DECODER_MEMORY_ALLOCATION_ERROR)
        return audio_fail_memory(call);
    return fl->fail(call, FL_ERR_CORRUPT, "the FLAC file is damaged or cut short at %.2f s",
                    (double)position / recording->rate);
}

static fl_status fetch(audio_recording *recording, audio_span span) {
    flac *file = recording->state;
    return flac_read_blocks(&recording->file, &file->stream, span, &file->blocks, &file->position);
}

fl_status audio_open_flac(audio_recording *recording) {
    flac *file = fl->scratch(recording->file.call, sizeof *file);
    if (!file)
        return FL_ERR_MEMORY;
    flac_stream *stream = &file->stream;
    TRY(flac_read_info(&recording->file, recording->start, stream));
    recording->frames = stream->stated_frames;
    if (recording->purpose != AUDIO_FOR_LENGTH || !stream->stated_frames) {
        TRY(flac_find_ends(&recording->file, recording->start, stream));
        recording->frames = stream->end.position - stream->first.position;
    }
    recording->rate = stream->rate;
    recording->channels = stream->channels;
    recording->fetch = fetch;
    recording->decode = decode;
    recording->state = file;
    return FL_OK;
}
