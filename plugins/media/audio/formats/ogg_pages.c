#include "audio/formats/ogg_pages.h"

#define FEED_BYTES ((size_t)16 << 10)
#define OPUS_GRANULE_RATE 48000

bool page_reader_open(page_reader *reader, audio_bytes bytes, uint64_t offset) {
    *reader = (page_reader){.unread = bytes, .offset = offset};
    return !ogg_sync_init(&reader->sync) && !ogg_stream_init(&reader->stream, 0);
}

void page_reader_close(page_reader *reader) {
    ogg_stream_clear(&reader->stream);
    ogg_sync_clear(&reader->sync);
}

fl_status page_reader_next(page_reader *reader, fl_plugin_call *call, ogg_page *out) {
    reader->junk_bytes = 0;
    for (;;) {
        long result = ogg_sync_pageseek(&reader->sync, out);
        reader->offset += (uint64_t)(result < 0 ? -result : result);
        if (result > 0)
            return FL_OK;
        reader->junk_bytes += (uint64_t)-result;
        if (result < 0)
            continue;
        size_t size_bytes = LESSER(reader->unread.size, FEED_BYTES);
        if (!size_bytes)
            return FL_END;
        char *room = ogg_sync_buffer(&reader->sync, (long)size_bytes);
        if (!room)
            return audio_fail_memory(call);
        memcpy(room, reader->unread.data, size_bytes);
        ogg_sync_wrote(&reader->sync, (long)size_bytes);
        reader->unread = audio_bytes_from(reader->unread, size_bytes);
    }
}

/* ---- The index ---- */

/* The link that is being read. A granule is a page's own position, after its last whole packet. */
typedef struct open_link {
    ogg_link link;
    audio_decoder decoder;
    bool has_track, has_ended, has_granule;
    int headers_left;
    int64_t counted, last_page_frames;
    int64_t first_granule, last_granule; /* the first is that of frame 0 */
    ogg_point begun;                     /* where the packet that a page continues began */
    uint64_t last_point_offset;
} open_link;

typedef struct indexer {
    audio_recording *recording;
    fl_plugin_call *call;
    page_reader pages;
    int32_t rate, channels;
    uint64_t link_count, point_count;
    audio_buffer links, points, extras;
    int64_t position;
    bool is_among_first_pages;
    open_link now;
} indexer;

static fl_status fail_damaged(const indexer *self) {
    return fl->fail(self->call, FL_ERR_CORRUPT, "the Ogg file is damaged before byte %llu",
                    (unsigned long long)self->pages.offset);
}

static int64_t granules_a_frame(const open_link *now) {
    return now->link.setup.codec == AV_CODEC_ID_OPUS ? OPUS_GRANULE_RATE / now->decoder.rate : 1;
}

/* The granules say what to drop at each end, and nothing else. */
static void trim(open_link *now, const uint8_t *extra) {
    int64_t scale = granules_a_frame(now), end = now->counted * scale;
    int64_t skip = now->link.setup.codec == AV_CODEC_ID_OPUS ? (int64_t)little_endian(extra + 10, 2)
                                                             : GREATER(-now->first_granule, 0);
    int64_t stated_end = now->last_granule - now->first_granule;
    if (now->has_granule && stated_end < end && end - stated_end <= now->last_page_frames * scale)
        end = stated_end;
    now->link.skip_frames = skip / scale;
    now->link.frames = GREATER(end - skip, 0) / scale;
}

static fl_status end_link(indexer *self) {
    open_link *now = &self->now;
    if (!now->has_track)
        return fl->fail(self->call, FL_ERR_UNSUPPORTED,
                        "the Ogg file has no audio stream of Vorbis or Opus");
    if (now->headers_left)
        return audio_fail_cut_short(self->call);
    trim(now, self->extras.data + now->link.extra_offset);
    if (!now->link.frames)
        return FL_OK;
    if (self->link_count++ &&
        (self->rate != now->decoder.rate || self->channels != now->decoder.channels))
        return audio_fail_shape_change(self->call);
    self->rate = now->decoder.rate;
    self->channels = now->decoder.channels;
    now->link.warm_up_frames = now->decoder.warm_up_frames;
    now->link.position = self->position;
    self->position += now->link.frames;
    return audio_append(self->call, &self->links, &now->link, sizeof now->link);
}

/* Takes the stream that starts with this page, if it is audio. */
static void choose_track(indexer *self, const ogg_page *page) {
    audio_bytes body = {page->body, (size_t)page->body_len};
    bool is_vorbis = HAS_TEXT(body, 0, "\1vorbis") && body.size < 255;
    if (!is_vorbis && !HAS_TEXT(body, 0, "OpusHead"))
        return;
    self->now.has_track = true;
    self->now.headers_left = is_vorbis ? 3 : 2;
    self->now.link = (ogg_link){.setup.codec = is_vorbis ? AV_CODEC_ID_VORBIS : AV_CODEC_ID_OPUS,
                                .serial = ogg_page_serialno(page),
                                .extra_offset = self->extras.size,
                                .first_point = self->point_count};
    ogg_stream_reset_serialno(&self->pages.stream, ogg_page_serialno(page));
}

/* Keeps the headers but for the comments, which may hold pictures. */
static fl_status add_header(indexer *self, audio_bytes packet) {
    open_link *now = &self->now;
    bool is_vorbis = now->link.setup.codec == AV_CODEC_ID_VORBIS;
    if (is_vorbis && now->headers_left == 3)
        TRY(audio_append(self->call, &self->extras, (uint8_t[]){2, (uint8_t)packet.size, 0}, 3));
    if (now->headers_left-- != (is_vorbis ? 2 : 1))
        TRY(audio_append(self->call, &self->extras, packet.data, packet.size));
    if (now->headers_left)
        return FL_OK;
    now->link.setup.extra_bytes = (uint32_t)(self->extras.size - now->link.extra_offset);
    return audio_start_decoder(&now->decoder, self->call, self->recording->objects,
                               &now->link.setup, self->extras.data + now->link.extra_offset);
}

static fl_status add_audio(indexer *self, audio_bytes packet, ogg_point point) {
    open_link *now = &self->now;
    int64_t frames = now->decoder.codec->count(&now->decoder, packet);
    if (frames < 0)
        return fail_damaged(self);
    /* A fresh Vorbis decoder gives nothing for its first packet. */
    point.position = now->counted + (now->link.setup.codec == AV_CODEC_ID_VORBIS ? frames : 0);
    now->counted += frames;
    if (!packet.size || (now->link.point_count && point.offset == now->last_point_offset))
        return FL_OK;
    now->last_point_offset = point.offset;
    now->link.point_count++;
    self->point_count++;
    return audio_append(self->call, &self->points, &point, sizeof point);
}

static void note_granule(open_link *now, const ogg_page *page, int64_t page_frames) {
    int64_t granule = ogg_page_granulepos(page);
    if (!page_frames || granule < 0 || granule > INT64_MAX / 4)
        return;
    if (!now->has_granule) {
        now->first_granule = granule - now->counted * granules_a_frame(now);
        if (now->has_ended) /* on the only page, a shortfall is at the end */
            now->first_granule = GREATER(now->first_granule, 0);
    }
    now->has_granule = true;
    now->last_granule = granule;
    now->last_page_frames = page_frames;
}

static fl_status add_track_page(indexer *self, ogg_page *page) {
    open_link *now = &self->now;
    if (ogg_stream_pagein(&self->pages.stream, page))
        return fail_damaged(self);
    now->has_ended = ogg_page_eos(page);
    now->link.end_offset = self->pages.offset;
    ogg_point here = {self->pages.offset - (uint64_t)(page->header_len + page->body_len), 0, 0};
    int64_t counted_before = now->counted;
    bool continues = ogg_page_continued(page);
    ogg_packet packet;
    for (int result; (result = ogg_stream_packetout(&self->pages.stream, &packet));
         continues = false) {
        /* In a recorded broadcast, the pages' numbers jump after the headers. */
        if (result < 0 && (now->headers_left || now->link.point_count))
            return fail_damaged(self);
        if (result < 0)
            continue;
        audio_bytes bytes = {packet.packet, (size_t)packet.bytes};
        TRY(now->headers_left ? add_header(self, bytes)
                              : add_audio(self, bytes, continues ? now->begun : here));
        here.other_packets += !continues;
    }
    if (!continues)
        now->begun = here;
    note_granule(now, page, now->counted - counted_before);
    return FL_OK;
}

/* A link starts with the first pages of all its streams. Tags may lie between links. */
static fl_status add_page(indexer *self, ogg_page *page) {
    bool is_first = ogg_page_bos(page), starts_link = is_first && !self->is_among_first_pages;
    if (self->pages.junk_bytes && !(starts_link && self->now.has_ended))
        return fail_damaged(self);
    if (starts_link) {
        TRY(end_link(self));
        self->now = (open_link){0};
    }
    self->is_among_first_pages = is_first;
    if (is_first && !self->now.has_track)
        choose_track(self, page);
    bool is_ours = self->now.has_track && ogg_page_serialno(page) == self->now.link.serial;
    return is_ours ? add_track_page(self, page) : FL_OK;
}

static fl_status read_pages(indexer *self, audio_bytes file) {
    ogg_page page;
    fl_status status;
    while ((status = page_reader_next(&self->pages, self->call, &page)) == FL_OK)
        TRY(add_page(self, &page));
    if (status != FL_END)
        return status;
    uint64_t pages_end = self->pages.offset - self->pages.junk_bytes;
    audio_bytes rest = audio_bytes_from(file, pages_end - self->recording->start);
    if (HAS_TEXT(rest, 0, "OggS") || (rest.size && !self->now.has_ended))
        return fl->fail(self->call, FL_ERR_CORRUPT,
                        "the last Ogg page is damaged; was the copy cut short?");
    return end_link(self);
}

fl_status ogg_build_index(audio_recording *recording, audio_buffer *out) {
    fl_plugin_call *call = recording->file.call;
    audio_bytes file;
    TRY(audio_read(&recording->file, recording->start, recording->end - recording->start, &file));
    indexer self = {.recording = recording, .call = call, .is_among_first_pages = true};
    fl_status status = page_reader_open(&self.pages, file, recording->start)
                           ? read_pages(&self, file)
                           : audio_fail_memory(call);
    page_reader_close(&self.pages);
    TRY(status);
    ogg_index index = {self.rate, self.channels, self.link_count, self.point_count,
                       self.extras.size};
    TRY(audio_append(call, out, &index, sizeof index));
    TRY(audio_append(call, out, self.links.data, self.links.size));
    TRY(audio_append(call, out, self.points.data, self.points.size));
    return audio_append(call, out, self.extras.data, self.extras.size);
}
