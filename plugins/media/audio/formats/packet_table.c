#include "audio/formats/packet_table.h"

/* Packets that lie closer than this are read together, with the video between them. */
#define SMALLEST_GAP_BYTES ((uint64_t)32 << 10)
#define MOST_RANGES 64
/* AAC and AC-3 may store only the loudness of a noisy band, and FFmpeg's noise for it depends on
 * all that it has decoded. So that a crop equals the whole, the decoder starts afresh this often.
 */
#define RESTART_PACKETS 128

/* ---- Building ---- */

fl_status table_begin(table_builder *builder, fl_plugin_call *call, audio_buffer *out,
                      const audio_setup *setup, const uint8_t *extra) {
    *builder = (table_builder){.call = call, .out = out};
    packet_table table = {.setup = *setup, .rate = setup->rate, .channels = setup->channels};
    TRY(audio_append(call, out, &table, sizeof table));
    return audio_append(call, &builder->held, extra, setup->extra_bytes);
}

packet_table *table_so_far(const table_builder *builder) {
    return (packet_table *)(void *)builder->out->data;
}

fl_status table_add(table_builder *builder, uint64_t offset, uint64_t size_bytes, int64_t frames) {
    if (size_bytes > UINT32_MAX || frames > INT32_MAX)
        return fl->fail(builder->call, FL_ERR_CORRUPT, "a packet of audio is too large");
    int64_t skipped = LESSER(builder->frames_to_skip, frames);
    packet_entry entry = {offset, builder->position, (uint32_t)size_bytes, (uint32_t)skipped};
    TRY(audio_append(builder->call, builder->out, &entry, sizeof entry));
    table_so_far(builder)->count++;
    builder->frames_to_skip -= skipped;
    builder->position += frames - skipped;
    return FL_OK;
}

fl_status table_add_held(table_builder *builder, audio_bytes packet, int64_t frames) {
    TRY(table_add(builder, PACKET_IS_HELD | builder->held.size, packet.size, frames));
    return audio_append(builder->call, &builder->held, packet.data, packet.size);
}

void table_cut(table_builder *builder, int64_t position) {
    packet_table *table = table_so_far(builder);
    builder->position = LESSER(builder->position, GREATER(position, 0));
    for (uint64_t i = table->count; i && table->entries[i - 1].position > builder->position; i--)
        table->entries[i - 1].position = builder->position;
}

void table_shift(table_builder *builder, int64_t frames) {
    packet_table *table = table_so_far(builder);
    for (uint64_t i = 0; i < table->count; i++) {
        packet_entry *entry = &table->entries[i];
        int64_t end = i + 1 < table->count ? entry[1].position : builder->position;
        int64_t dropped = LESSER(-frames, end) - entry->position;
        entry->skip_frames += (uint32_t)GREATER(dropped, 0);
        entry->position = GREATER(entry->position + frames, 0);
    }
    builder->position = GREATER(builder->position + frames, 0);
}

void table_set_decoder(table_builder *builder, const audio_decoder *decoder,
                       int64_t packet_frames) {
    packet_table *table = table_so_far(builder);
    table->rate = decoder->rate;
    table->channels = decoder->channels;
    switch (table->setup.codec) {
    case AV_CODEC_ID_AAC:
        /* HE-AAC's longer packets depend on a header that comes about once a second. */
        table->warm_up_frames = packet_frames > 1024 ? 32 * packet_frames : 4 * packet_frames;
        table->restart_packets = RESTART_PACKETS;
        break;
    case AV_CODEC_ID_AC3:
    case AV_CODEC_ID_EAC3:
        table->warm_up_frames = 1536;
        table->restart_packets = RESTART_PACKETS;
        break;
    case AV_CODEC_ID_MP3: /* the bit reservoir, at the lowest bit rates in use */
        table->warm_up_frames = (int64_t)64 * 1152;
        break;
    case AV_CODEC_ID_MP2:
    case AV_CODEC_ID_VORBIS:
        table->warm_up_frames = 1152;
        break;
    default:
        table->warm_up_frames = decoder->warm_up_frames;
    }
}

fl_status table_end(table_builder *builder) {
    packet_entry end = {.position = builder->position};
    TRY(audio_append(builder->call, builder->out, &end, sizeof end));
    return audio_append(builder->call, builder->out, builder->held.data, builder->held.size);
}

/* ---- Using ---- */

typedef struct packets {
    const packet_table *table;
    audio_bytes held;
} packets;

/* The packet that adds the frame at a position. */
static uint64_t packet_at(const packet_table *table, int64_t position) {
    uint64_t low = 0, high = table->count;
    while (high - low > 1) {
        uint64_t middle = low + (high - low) / 2;
        *(table->entries[middle].position <= position ? &low : &high) = middle;
    }
    return low;
}

/* Where a decoder starts that is to give a packet's frames. */
static uint64_t start_for(const packet_table *table, uint64_t packet) {
    if (table->restart_packets)
        packet -= packet % table->restart_packets;
    int64_t position = table->entries[packet].position - table->warm_up_frames;
    while (packet && table->entries[packet].position > position)
        packet--;
    return packet;
}

/* Reads the packets up to `last`, or if that takes more than MOST_RANGES, gives FL_END. */
static fl_status read_packets(const audio_file *file, const packet_entry *entry,
                              const packet_entry *last, uint64_t gap_bytes, bool only_counts) {
    fl_status result = FL_OK;
    for (int ranges = 0; entry <= last; ranges++) {
        uint64_t start = UINT64_MAX, end = 0;
        for (; entry <= last; entry++) {
            if (entry->offset & PACKET_IS_HELD)
                continue;
            if (end && (entry->offset > end + gap_bytes || entry->offset + gap_bytes < start))
                break;
            start = LESSER(start, entry->offset);
            end = GREATER(end, entry->offset + entry->size_bytes);
        }
        if (ranges == MOST_RANGES)
            return FL_END;
        audio_bytes bytes;
        fl_status status =
            only_counts || !end ? FL_OK : audio_read(file, start, end - start, &bytes);
        if (status > FL_PENDING)
            return status;
        result = GREATER(result, status);
    }
    return result;
}

static fl_status fetch(audio_recording *recording, audio_span span) {
    const packet_table *table = ((const packets *)recording->state)->table;
    const packet_entry *first = table->entries + start_for(table, packet_at(table, span.first));
    const packet_entry *last = table->entries + packet_at(table, span.first + span.count - 1);
    uint64_t gap_bytes = SMALLEST_GAP_BYTES;
    while (gap_bytes < PACKET_IS_HELD / 4 &&
           read_packets(&recording->file, first, last, gap_bytes, true) == FL_END)
        gap_bytes *= 4;
    return read_packets(&recording->file, first, last, gap_bytes, false);
}

static fl_status find_packet(const audio_recording *recording, const packet_entry *entry,
                             audio_bytes *out) {
    if (entry->offset & PACKET_IS_HELD) {
        const packets *self = recording->state;
        *out = audio_bytes_from(self->held, entry->offset & ~PACKET_IS_HELD);
        out->size = LESSER(out->size, entry->size_bytes);
    } else {
        TRY(audio_read(&recording->file, entry->offset, entry->size_bytes, out));
    }
    return out->size == entry->size_bytes ? FL_OK : audio_fail_cut_short(recording->file.call);
}

/* Decodes with one decoder, until the sink is full or it is time for the next. */
static fl_status decode_run(audio_recording *recording, audio_sink *sink) {
    const packets *self = recording->state;
    const packet_table *table = self->table;
    audio_decoder decoder;
    TRY(audio_start_decoder(&decoder, recording->file.call, recording->objects, &table->setup,
                            self->held.data));
    if (decoder.rate && decoder.channels != table->channels)
        return audio_fail_shape_change(decoder.call);
    decoder.rate = table->rate;
    decoder.channels = table->channels;

    uint64_t wanted = packet_at(table, sink->next), period = table->restart_packets;
    uint64_t stop = period ? LESSER(wanted - wanted % period + period, table->count) : table->count;
    for (uint64_t i = start_for(table, wanted); i < stop && !audio_sink_is_full(sink); i++) {
        const packet_entry *entry = table->entries + i;
        audio_bytes packet;
        TRY(find_packet(recording, entry, &packet));
        audio_sink part = *sink;
        part.end = LESSER(sink->end, entry[1].position);
        int64_t position = entry->position - entry->skip_frames;
        TRY(decoder.codec->decode(&decoder, packet, &position, &part));
        if (!audio_sink_is_full(&part))
            return audio_fail_packet(&decoder, part.next);
        sink->next = part.next;
    }
    return FL_OK;
}

/* FFmpeg's codecs give WAV's order of channels, so Vorbis and Opus do too in its containers. */
static const uint8_t *rows_of(const packets *self) {
    static const uint8_t rows[][8] = {
        {0, 2, 1},          {0, 1, 2, 3},          {0, 2, 1, 3, 4},
        {0, 2, 1, 4, 5, 3}, {0, 2, 1, 5, 6, 4, 3}, {0, 2, 1, 6, 7, 4, 5, 3}};
    const packet_table *table = self->table;
    bool has_vorbis_order = table->setup.codec == AV_CODEC_ID_VORBIS ||
                            (table->setup.codec == AV_CODEC_ID_OPUS && self->held.size > 18 &&
                             self->held.data[18] == 1);
    return has_vorbis_order && table->channels >= 3 && table->channels <= 8
               ? rows[table->channels - 3]
               : NULL;
}

static void put_silence_until(audio_sink *sink, int64_t position) {
    int64_t frames = LESSER(position, sink->end) - sink->next;
    if (frames <= 0)
        return;
    for (size_t row = 0; row < (sink->mixes ? 1 : (size_t)sink->channels); row++)
        memset(sink->out + row * sink->stride + (sink->next - sink->first), 0,
               (size_t)frames * sizeof(float));
    sink->next += frames;
}

static fl_status decode(audio_recording *recording, audio_sink *sink) {
    put_silence_until(sink, ((const packets *)recording->state)->table->entries[0].position);
    sink->rows = rows_of(recording->state);
    for (int64_t before = -1; sink->next > before && !audio_sink_is_full(sink);) {
        before = sink->next;
        TRY(decode_run(recording, sink));
    }
    return FL_OK;
}

static size_t table_bytes(const packet_table *table) {
    return sizeof *table + (table->count + 1) * sizeof(packet_entry);
}

static bool is_valid(audio_bytes index) {
    const packet_table *table = (const void *)index.data;
    return index.size >= sizeof *table && table->count < index.size &&
           table_bytes(table) + table->setup.extra_bytes <= index.size;
}

fl_status audio_open_packets(audio_recording *recording,
                             fl_status (*build)(audio_recording *recording, audio_buffer *out),
                             bool is_quick) {
    audio_bytes index;
    TRY(audio_index(recording, build, is_valid, is_quick, &index));
    packets *self = fl->scratch(recording->file.call, sizeof *self);
    if (!self)
        return FL_ERR_MEMORY;
    const packet_table *table = (const void *)index.data;
    *self = (packets){table, audio_bytes_from(index, table_bytes(table))};
    recording->rate = table->rate;
    recording->channels = table->channels;
    recording->frames = table->entries[table->count].position;
    recording->fetch = fetch;
    recording->decode = decode;
    recording->state = self;
    return FL_OK;
}
