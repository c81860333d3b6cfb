/* MP3 and ADTS files: packets end to end, each with a header that tells its size but not its time.
 * So only counting them gives an exact position, which the first visit does for the index. */
#include "audio/codecs/mpeg_frames.h"
#include "audio/formats/packet_table.h"

/* libmpg123's sums run in an order that repeats every eight packets. A decoder that starts at a
 * multiple of eight therefore rounds as one that started at 0, so MP3's entries are runs of so
 * many.
 */
#define RUN_PACKETS 8
#define RESERVOIR_BYTES 511
#define DECODER_DELAY_FRAMES 529
#define HEAD_BYTES ((uint64_t)2 << 10)
#define MOST_JUNK_BYTES ((uint64_t)128 << 10)
#define SURE_PACKETS 4

/* What an encoder has noted in a first packet with no audio, after "Xing" or "Info". */
typedef struct summary {
    bool is_there;
    int64_t packets, size_bytes; /* or 0 */
    int64_t delay_frames, padding_frames;
} summary;

typedef struct stream {
    uint64_t offset; /* of the first packet */
    mpeg_header header;
    summary stated;
} stream;

static summary parse_summary(audio_bytes packet, const mpeg_header *header) {
    enum {
        HAS_PACKETS = 1,
        HAS_BYTES = 2,
        HAS_TABLE = 4,
        HAS_QUALITY = 8
    };
    uint8_t data[160] = {0};
    packet.size = LESSER(packet.size, header->size_bytes);
    packet = audio_bytes_from(packet, header->data_offset);
    if (header->layer != 3 || !(HAS_TEXT(packet, 0, "Xing") || HAS_TEXT(packet, 0, "Info")))
        return (summary){0};
    memcpy(data, packet.data, LESSER(packet.size, sizeof data));
    summary out = {.is_there = true};
    const uint8_t flags = data[7], *at = data + 8;
    out.packets = flags & HAS_PACKETS ? (int64_t)big_endian((at += 4) - 4, 4) : 0;
    out.size_bytes = flags & HAS_BYTES ? (int64_t)big_endian((at += 4) - 4, 4) : 0;
    at += (flags & HAS_TABLE ? 100 : 0) + (flags & HAS_QUALITY ? 4 : 0);
    if (*at) { /* the encoder's name starts LAME's extension */
        out.delay_frames = (int64_t)big_endian(at + 21, 3) >> 12;
        out.padding_frames = (int64_t)big_endian(at + 21, 3) & 0xFFF;
    }
    return out;
}

static int64_t skipped_frames(const stream *file) {
    return file->stated.packets ? file->stated.delay_frames + DECODER_DELAY_FRAMES : 0;
}

static int64_t stated_frames(const stream *file) {
    int64_t padding = GREATER(file->stated.padding_frames - DECODER_DELAY_FRAMES, 0);
    return file->stated.packets * file->header.frames - padding - skipped_frames(file);
}

/* Junk may hold a header by chance, but not several that follow on. */
static bool starts_packets(audio_bytes bytes) {
    mpeg_header first, next;
    if (!mpeg_parse_header(bytes, &first))
        return false;
    for (int count = 0; count < SURE_PACKETS; count++) {
        if (!mpeg_parse_header(bytes, &next) || !mpeg_is_same_stream(&first, &next) ||
            next.size_bytes > bytes.size)
            return !bytes.size && count > 1;
        bytes = audio_bytes_from(bytes, next.size_bytes);
    }
    return true;
}

static audio_bytes skip_junk(audio_bytes bytes) {
    while (bytes.size && !starts_packets(bytes))
        bytes = audio_bytes_from(bytes, 1);
    return bytes;
}

/* Gives FL_END if the file is in some other format. A recorded broadcast starts within a packet. */
static fl_status find_stream(const audio_recording *recording, stream *out) {
    audio_bytes head;
    uint64_t size_bytes = recording->end - recording->start;
    out->offset = recording->start;
    TRY(audio_peek(&recording->file, out->offset, LESSER(HEAD_BYTES, size_bytes), &head));
    if (!mpeg_parse_header(head, &out->header)) {
        TRY(audio_read(&recording->file, out->offset, LESSER(MOST_JUNK_BYTES, size_bytes), &head));
        audio_bytes rest = skip_junk(mpeg_skip_tags(head));
        if (!mpeg_parse_header(rest, &out->header))
            return FL_END;
        size_t junk_bytes = head.size - rest.size, near_bytes = LESSER(junk_bytes, 40);
        if (memmem(head.data, near_bytes, "Xing", 4) || memmem(head.data, near_bytes, "Info", 4))
            return fl->fail(recording->file.call, FL_ERR_CORRUPT, "the MP3 header is damaged");
        out->offset += junk_bytes;
        head = rest;
    }
    out->stated = parse_summary(head, &out->header);
    return FL_OK;
}

/* ---- The index ---- */

typedef struct scan {
    const stream *file;
    fl_plugin_call *call;
    audio_bytes rest;
    uint64_t end; /* the offset at which `rest` ends */
    int64_t packets;
} scan;

/* Gives the next packet, or FL_END. Junk is damage unless it only trails, as some tags do. */
static fl_status next_packet(scan *self, mpeg_header *header, uint64_t *offset) {
    self->rest = mpeg_skip_tags(self->rest);
    *offset = self->end - self->rest.size;
    if (mpeg_parse_header(self->rest, header) && mpeg_is_same_stream(header, &self->file->header)) {
        if (header->size_bytes > self->rest.size)
            return self->packets && self->packets == self->file->stated.packets
                       ? FL_END
                       : audio_fail_cut_short(self->call);
        self->rest = audio_bytes_from(self->rest, header->size_bytes);
        self->packets++;
        return FL_OK;
    }
    if (self->rest.size && self->rest.size < MPEG_HEADER_BYTES && self->rest.data[0] == 0xFF)
        return audio_fail_cut_short(self->call);
    if (starts_packets(self->rest))
        return audio_fail_shape_change(self->call);
    if (skip_junk(self->rest).size || self->packets == 1)
        return fl->fail(self->call, FL_ERR_CORRUPT,
                        "the file is damaged at byte %llu, or is not audio",
                        (unsigned long long)*offset);
    return FL_END;
}

static fl_status apply_summary(const scan *packets, table_builder *builder) {
    int64_t stated = packets->file->stated.packets;
    if (packets->packets + 1 < stated) /* some encoders count the summary's own packet */
        return fl->fail(builder->call, FL_ERR_CORRUPT,
                        "the file has %lld of its %lld MP3 frames; was the copy cut short?",
                        (long long)packets->packets, (long long)stated);
    if (stated && packets->packets <= stated + 1) /* or else files were joined, and all count */
        table_cut(builder, stated_frames(packets->file));
    return FL_OK;
}

static fl_status index_mp3(scan *packets, audio_buffer *out) {
    const mpeg_header *first = &packets->file->header;
    audio_setup setup = {AUDIO_CODEC_MP3_RUNS, first->rate, first->channels, 0, 0, 0};
    table_builder builder;
    TRY(table_begin(&builder, packets->call, out, &setup, NULL));
    builder.frames_to_skip = skipped_frames(packets->file);
    int64_t least_data_bytes = RESERVOIR_BYTES; /* of audio in any whole run */
    for (fl_status status = FL_OK; status == FL_OK;) {
        uint64_t start = 0, end = 0, offset;
        int64_t count = 0, data_bytes = 0;
        for (mpeg_header header;
             count < RUN_PACKETS && (status = next_packet(packets, &header, &offset)) == FL_OK;) {
            start = count++ ? start : offset;
            end = offset + header.size_bytes;
            data_bytes += GREATER((int64_t)header.size_bytes - header.data_offset - 2, 1);
        }
        if (status > FL_END)
            return status;
        if (count)
            TRY(table_add(&builder, start, end - start, count * first->frames));
        if (count == RUN_PACKETS)
            least_data_bytes = LESSER(least_data_bytes, data_bytes);
    }
    /* The two packets before a wanted one overlap it, and their bits may lie further back still.
     * A run is entered at any packet, so they count as a run of their own. */
    int64_t runs = first->layer == 3 ? (RESERVOIR_BYTES - 1) / least_data_bytes + 1 : 0;
    table_so_far(&builder)->warm_up_frames = (runs * RUN_PACKETS + 2) * first->frames;
    TRY(apply_summary(packets, &builder));
    return table_end(&builder);
}

/* The headers do not tell of HE-AAC's doubled rate, or always the channels. Decoding does. */
static fl_status index_adts(audio_recording *recording, scan *packets, audio_buffer *out) {
    const mpeg_header *first = &packets->file->header;
    audio_setup setup = {.codec = AV_CODEC_ID_AAC};
    audio_decoder decoder;
    int64_t first_frames = 0;
    if (first->size_bytes > packets->rest.size)
        return audio_fail_cut_short(packets->call);
    TRY(audio_start_decoder(&decoder, packets->call, recording->objects, &setup, NULL));
    TRY(decoder.codec->decode(&decoder, (audio_bytes){packets->rest.data, first->size_bytes},
                              &first_frames, &(audio_sink){0}));
    int64_t scale = first_frames / first->frames;

    table_builder builder;
    TRY(table_begin(&builder, packets->call, out, &setup, NULL));
    table_set_decoder(&builder, &decoder, 1024 * scale);
    mpeg_header header;
    fl_status status;
    for (uint64_t offset; (status = next_packet(packets, &header, &offset)) == FL_OK;)
        TRY(table_add(&builder, offset, header.size_bytes, header.frames * scale));
    return status == FL_END ? table_end(&builder) : status;
}

static fl_status build(audio_recording *recording, audio_buffer *out) {
    const stream *file = recording->state;
    scan packets = {.file = file, .call = recording->file.call, .end = recording->end};
    TRY(audio_read(&recording->file, file->offset, recording->end - file->offset, &packets.rest));
    if (file->stated.is_there)
        packets.rest = audio_bytes_from(packets.rest, file->header.size_bytes);
    return file->header.layer == MPEG_LAYER_ADTS ? index_adts(recording, &packets, out)
                                                 : index_mp3(&packets, out);
}

/* Whether the summary accounts for the file's size, but for an ID3v1 tag. */
static bool is_summary_enough(const audio_recording *recording, const stream *file) {
    int64_t other_bytes = (int64_t)(recording->end - file->offset) - file->stated.size_bytes;
    return file->stated.packets && file->stated.size_bytes && (!other_bytes || other_bytes == 128);
}

fl_status audio_open_mpeg(audio_recording *recording) {
    stream file;
    fl_status status = find_stream(recording, &file);
    if (status == FL_END && recording->start)
        return fl->fail(recording->file.call, FL_ERR_CORRUPT,
                        "no audio follows the header; the file is damaged, or is free-format MP3");
    if (status == FL_END)
        return audio_open_container(recording); /* which can name the format, if it has one */
    TRY(status);
    if (recording->purpose == AUDIO_FOR_LENGTH && is_summary_enough(recording, &file)) {
        recording->rate = file.header.rate;
        recording->channels = file.header.channels;
        recording->frames = stated_frames(&file);
        return FL_OK;
    }
    recording->state = &file; /* for build() */
    return audio_open_packets(recording, build, true);
}
