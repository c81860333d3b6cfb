/* Vorbis and Opus in Ogg: decoding any span through the index. */
#include "audio/formats/ogg_pages.h"

/* No packet of either codec adds more. Vorbis needs just the packet before. */
#define LONGEST_PACKET_FRAMES 5760

typedef struct ogg {
    const ogg_index *index;
    const ogg_point *points;
    const uint8_t *extras;
    audio_bytes fetched;
    uint64_t fetched_offset;
} ogg;

static const ogg_link *link_at(const ogg_index *index, int64_t position) {
    const ogg_link *link = index->links;
    while (link + 1 < index->links + index->link_count && link[1].position <= position)
        link++;
    return link;
}

/* From a position in the recording to one in the link's own output. */
static int64_t in_link(const ogg_link *link, int64_t position) {
    return position - link->position + link->skip_frames;
}

/* The link's last point at or before a position of its own, or else its first. */
static const ogg_point *point_at(const ogg *file, const ogg_link *link, int64_t position) {
    const ogg_point *low = file->points + link->first_point, *high = low + link->point_count;
    while (high - low > 1) {
        const ogg_point *middle = low + (high - low) / 2;
        *(middle->position <= position ? &low : &high) = middle;
    }
    return low;
}

static const ogg_point *start_for(const ogg *file, const ogg_link *link, int64_t position) {
    return point_at(file, link, in_link(link, position) - link->warm_up_frames);
}

static fl_status fetch(audio_recording *recording, audio_span span) {
    ogg *file = recording->state;
    int64_t last = span.first + span.count - 1;
    const ogg_link *link = link_at(file->index, last);
    /* The last frame may come of the next point's packet, which may end on the page of the one
     * after. */
    uint64_t beyond = (uint64_t)(point_at(file, link, in_link(link, last)) - file->points) + 3;
    uint64_t end = beyond < link->first_point + link->point_count ? file->points[beyond].offset
                                                                  : link->end_offset;
    file->fetched_offset = start_for(file, link_at(file->index, span.first), span.first)->offset;
    return audio_read(&recording->file, file->fetched_offset, end - file->fetched_offset,
                      &file->fetched);
}

/* Gives FL_END where the fetched pages end, or are not what the index was made of. */
static fl_status next_packet(page_reader *pages, fl_plugin_call *call, audio_bytes *out) {
    ogg_packet packet;
    int result;
    while (!(result = ogg_stream_packetout(&pages->stream, &packet))) {
        ogg_page page;
        TRY(page_reader_next(pages, call, &page));
        if (ogg_page_serialno(&page) == pages->stream.serialno)
            ogg_stream_pagein(&pages->stream, &page);
    }
    if (result < 0)
        return FL_END;
    *out = (audio_bytes){packet.packet, (size_t)packet.bytes};
    return FL_OK;
}

/* Packets that end well before `warm_from` are only counted. */
static fl_status decode_packets(page_reader *pages, audio_decoder *decoder, int64_t other_packets,
                                int64_t position, int64_t warm_from, audio_sink *sink) {
    while (!audio_sink_is_full(sink)) {
        audio_bytes packet;
        TRY(next_packet(pages, decoder->call, &packet));
        if (other_packets-- > 0)
            continue;
        int64_t at = position, frames = decoder->codec->count(decoder, packet);
        if (frames < 0)
            return audio_fail_packet(decoder, position);
        position += frames;
        if (position + LONGEST_PACKET_FRAMES <= warm_from)
            continue;
        TRY(decoder->codec->decode(decoder, packet, &at, sink));
        if (at != position && position > warm_from)
            return audio_fail_packet(decoder, at);
    }
    return FL_OK;
}

static fl_status decode_link(audio_recording *recording, const ogg_link *link, audio_sink *sink) {
    const ogg *file = recording->state;
    fl_plugin_call *call = recording->file.call;
    audio_decoder decoder;
    TRY(audio_start_decoder(&decoder, call, recording->objects, &link->setup,
                            file->extras + link->extra_offset));
    if (decoder.channels != sink->channels)
        return audio_fail_shape_change(call);
    const ogg_point *point = start_for(file, link, sink->next);
    page_reader pages;
    fl_status status;
    if (page_reader_open(&pages,
                         audio_bytes_from(file->fetched, point->offset - file->fetched_offset),
                         point->offset)) {
        ogg_stream_reset_serialno(&pages.stream, (int)link->serial);
        status = decode_packets(&pages, &decoder, point->other_packets,
                                point->position - in_link(link, 0),
                                sink->next - link->warm_up_frames, sink);
    } else {
        status = audio_fail_memory(call);
    }
    page_reader_close(&pages);
    return status == FL_END ? audio_fail_packet(&decoder, sink->next) : status;
}

static fl_status decode(audio_recording *recording, audio_sink *sink) {
    const ogg_index *index = ((const ogg *)recording->state)->index;
    for (const ogg_link *link = link_at(index, sink->next);
         link < index->links + index->link_count && !audio_sink_is_full(sink); link++) {
        audio_sink part = *sink;
        part.end = LESSER(sink->end, link->position + link->frames);
        TRY(decode_link(recording, link, &part));
        sink->next = part.next;
    }
    return FL_OK;
}

static bool is_valid(audio_bytes bytes) {
    const ogg_index *index = (const void *)bytes.data;
    return bytes.size >= sizeof *index &&
           bytes.size == sizeof *index + index->link_count * sizeof(ogg_link) +
                             index->point_count * sizeof(ogg_point) + index->extra_bytes;
}

fl_status audio_open_ogg(audio_recording *recording) {
    audio_bytes bytes;
    TRY(audio_index(recording, ogg_build_index, is_valid, true, &bytes));
    ogg *file = fl->scratch(recording->file.call, sizeof *file);
    if (!file)
        return FL_ERR_MEMORY;
    const ogg_index *index = file->index = (const void *)bytes.data;
    const ogg_link *after = index->links + index->link_count;
    file->points = (const void *)after;
    file->extras = (const uint8_t *)(file->points + index->point_count);
    recording->rate = index->rate;
    recording->channels = index->channels;
    recording->frames = index->link_count ? after[-1].position + after[-1].frames : 0;
    recording->fetch = fetch;
    recording->decode = decode;
    recording->state = file;
    return FL_OK;
}
