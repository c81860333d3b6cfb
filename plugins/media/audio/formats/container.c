/* The audio of an MP4, M4A, MOV, Matroska, WebM or AVI file. FFmpeg demuxes it once, for the index.
 *
 * Positions count the frames that the packets decode to, less those that the file says to drop.
 * Most containers round their timestamps, so those only tell where the sound of a video starts. */
#include "audio/formats/packet_table.h"
#include "common/ffmpeg_io.h"
#include "video/start.h"

#include <math.h>

/* How far after the place that FFmpeg names a packet's bytes may start, as in a laced block. */
#define SEARCH_BYTES ((size_t)64 << 10)
/* Matroska rounds the start of each track to a millisecond. */
#define SAME_START_SECONDS 0.002

typedef struct indexer {
    audio_recording *recording;
    ffmpeg_input input;
    AVStream *stream;
    AVPacket *packet;
    audio_decoder decoder;
    table_builder table;
    bool lists_packets; /* the header tells where each lies, and they need not be read */
    int64_t packets, first_frames, last_frames;
    audio_bytes file; /* all of it, unless `lists_packets` */
    uint64_t last_offset;
    double start_seconds; /* of the first frame that is kept, on the container's clock; or NaN */
    double video_start_seconds;
    int64_t timed_packets;
} indexer;

/* The first that is marked as a default, or else the first. */
static AVStream *choose_stream(const AVFormatContext *format) {
    AVStream *first = NULL;
    for (unsigned i = 0; i < format->nb_streams; i++) {
        AVStream *stream = format->streams[i];
        if (stream->codecpar->codec_type != AVMEDIA_TYPE_AUDIO)
            continue;
        if (stream->disposition & AV_DISPOSITION_DEFAULT)
            return stream;
        first = first ? first : stream;
    }
    return first;
}

static bool is_format(const indexer *self, const char *name) {
    return !strncmp(self->input.format->iformat->name, name, strlen(name));
}

static fl_status begin(indexer *self, audio_buffer *out) {
    fl_plugin_call *call = self->input.call;
    if (!self->input.format->nb_streams)
        return fl->fail(call, FL_ERR_CORRUPT, "the file's header is damaged or cut short");
    if (!(self->stream = choose_stream(self->input.format)))
        return fl->fail(call, FL_ERR_CORRUPT, "the file has no audio stream");
    TRY(video_find_start(&self->input, &self->video_start_seconds));
    ffmpeg_select_stream(&self->input, self->stream);
    const AVCodecParameters *stated = self->stream->codecpar;
    audio_setup setup = {
        stated->codec_id,    stated->sample_rate,           stated->ch_layout.nb_channels,
        stated->block_align, stated->bits_per_coded_sample, (uint32_t)stated->extradata_size};
    TRY(audio_start_decoder(&self->decoder, call, self->recording->objects, &setup,
                            stated->extradata));
    TRY(table_begin(&self->table, call, out, &setup, stated->extradata));
    self->table.frames_to_skip = self->decoder.delay_frames;

    /* A fragmented file's header counts no packets. AAC's all decode to the same length. */
    self->lists_packets =
        is_format(self, "mov") && self->stream->nb_frames && setup.codec == AV_CODEC_ID_AAC;
    if (is_format(self, "mov"))
        self->input.format->flags |= AVFMT_FLAG_NOPARSE | AVFMT_FLAG_NOFILLIN;
    if (!self->lists_packets)
        TRY(audio_read(&self->recording->file, 0, UINT64_MAX, &self->file));
    return FL_OK;
}

static fl_status next_packet(indexer *self) {
    const AVIndexEntry *entry = NULL;
    if (self->lists_packets && self->packets)
        entry = avformat_index_get_entry(self->stream, (int)self->packets);
    if (!entry)
        return ffmpeg_read_packet(&self->input, self->stream, self->packet);
    if (entry->pos < 0 || (uint64_t)entry->pos + (uint64_t)entry->size > self->recording->end)
        return audio_fail_cut_short(self->input.call);
    return ffmpeg_skip_packet(&self->input, self->stream, entry, self->packet);
}

static fl_status count_frames(indexer *self, audio_bytes packet, int64_t *out) {
    audio_decoder *decoder = &self->decoder;
    *out = 0;
    if (decoder->codec->count)
        *out = decoder->codec->count(decoder, packet);
    else if (self->first_frames && self->stream->codecpar->codec_id == AV_CODEC_ID_AAC)
        *out = self->first_frames;
    else
        TRY(decoder->codec->decode(decoder, packet, out, &(audio_sink){0}));
    if (!self->first_frames)
        self->first_frames = *out;
    return *out < 0 ? audio_fail_packet(decoder, self->table.position) : FL_OK;
}

static fl_status add_located(indexer *self, audio_bytes packet, int64_t frames) {
    uint64_t offset = self->packet->pos >= 0 ? (uint64_t)self->packet->pos : self->last_offset;
    if (self->lists_packets)
        return table_add(&self->table, offset, packet.size, frames);
    audio_bytes near = audio_bytes_from(self->file, offset);
    const uint8_t *found =
        memmem(near.data, LESSER(near.size, packet.size + SEARCH_BYTES), packet.data, packet.size);
    if (!found)
        return table_add_held(&self->table, packet, frames);
    self->last_offset = (uint64_t)(found - self->file.data);
    return table_add(&self->table, self->last_offset, packet.size, frames);
}

/* Drops what FFmpeg's own decoding would: an encoder's delay and padding, and what edits leave out.
 */
static fl_status add_packet(indexer *self) {
    const AVPacket *packet = self->packet;
    audio_bytes bytes = {packet->data, (size_t)packet->size};
    if (!bytes.size)
        return FL_OK;
    TRY(count_frames(self, bytes, &self->last_frames));
    size_t side_bytes = 0;
    const uint8_t *side = av_packet_get_side_data(packet, AV_PKT_DATA_SKIP_SAMPLES, &side_bytes);
    int64_t skip = side_bytes >= 8 ? (int32_t)little_endian(side, 4) : 0;
    int64_t padding = side_bytes >= 8 ? (int32_t)little_endian(side + 4, 4) : 0;
    if (skip > 0)
        self->table.frames_to_skip = skip;
    if (packet->flags & AV_PKT_FLAG_DISCARD)
        self->table.frames_to_skip = GREATER(self->table.frames_to_skip, self->last_frames);
    int64_t before = self->table.position;
    TRY(add_located(self, bytes, self->last_frames));
    /* A fragmented file may stretch its first packet back to time 0, so the second has the say. */
    if (self->table.position && packet->pts != AV_NOPTS_VALUE && self->timed_packets++ < 2)
        self->start_seconds =
            (double)packet->pts * av_q2d(self->stream->time_base) +
            (double)(self->last_frames - self->table.position) / self->decoder.rate;
    int stated_rate = self->stream->codecpar->sample_rate; /* Opus is decoded at another */
    if (padding > 0 && stated_rate > 0 && is_format(self, "matroska"))
        padding = av_rescale(padding, self->decoder.rate, stated_rate);
    if (padding > 0)
        table_cut(&self->table, GREATER(self->table.position - padding, before));
    return FL_OK;
}

/* MP4 leaves out the last packet's padding by the track's duration. */
static void cut_padding(indexer *self) {
    const AVStream *stream = self->stream;
    if (!is_format(self, "mov") || stream->duration <= 0 || self->decoder.rate <= 0)
        return;
    int64_t frames =
        av_rescale_q(stream->duration, stream->time_base, (AVRational){1, self->decoder.rate});
    if (frames > self->table.position - self->last_frames)
        table_cut(&self->table, frames);
}

/* Tracks that do not overlap have times that cannot be believed. */
static void start_with_video(indexer *self) {
    double rate = self->decoder.rate,
           late_seconds = self->start_seconds - self->video_start_seconds;
    double seconds = (double)self->table.position / rate;
    double stated_seconds = fmin((double)self->input.format->duration / AV_TIME_BASE, INT32_MAX);
    if (rate > 0 && fabs(late_seconds) > SAME_START_SECONDS && -late_seconds < seconds &&
        late_seconds < fmax(seconds, stated_seconds))
        table_shift(&self->table, llround(late_seconds * rate));
}

static uint64_t indexed_bytes(AVStream *stream) {
    uint64_t size_bytes = 0;
    for (int i = 0; i < avformat_index_get_entries_count(stream); i++)
        size_bytes += (uint64_t)avformat_index_get_entry(stream, i)->size;
    return size_bytes;
}

/* An AVI file's index is at its end. One that was written to a pipe states no size. */
static bool has_lost_its_index(audio_bytes file) {
    uint64_t stated = HAS_TEXT(file, 8, "AVI ") ? little_endian(file.data + 4, 4) : 0;
    return stated != UINT32_MAX && stated > file.size;
}

/* The demuxers pass over damage. Matroska's says so, and the others' indexes tell what is due. */
static fl_status add_packets(indexer *self) {
    bool is_matroska = is_format(self, "matroska");
    uint64_t due_bytes = is_matroska ? 0 : indexed_bytes(self->stream), seen_bytes = 0;
    for (fl_status status = FL_OK; status == FL_OK; self->packets++) {
        ffmpeg_forget_message();
        status = next_packet(self);
        if (status > FL_END)
            return status;
        if (is_matroska && ffmpeg_has_message())
            return ffmpeg_fail(self->input.call, AVERROR_INVALIDDATA,
                               "the file is damaged or cut short");
        if (status == FL_OK) {
            seen_bytes += (uint64_t)self->packet->size;
            TRY(add_packet(self));
        }
    }
    if (seen_bytes < due_bytes || has_lost_its_index(self->file))
        return fl->fail(self->input.call, FL_ERR_CORRUPT, "the file is damaged or cut short");
    return FL_OK;
}

static fl_status index_stream(indexer *self, audio_buffer *out) {
    TRY(begin(self, out));
    TRY(add_packets(self));
    cut_padding(self);
    start_with_video(self);
    table_set_decoder(&self->table, &self->decoder, self->first_frames);
    return table_end(&self->table);
}

static fl_status build(audio_recording *recording, audio_buffer *out) {
    const audio_file *file = &recording->file;
    indexer self = {.recording = recording, .packet = av_packet_alloc(), .start_seconds = NAN};
    if (!self.packet)
        return audio_fail_memory(file->call);
    fl_status status = ffmpeg_open(&self.input, file->call, file->field, &file->opened);
    if (status == FL_OK)
        status = index_stream(&self, out);
    av_packet_free(&self.packet);
    return ffmpeg_close(&self.input, status);
}

fl_status audio_open_container(audio_recording *recording) {
    return audio_open_packets(recording, build, false);
}
