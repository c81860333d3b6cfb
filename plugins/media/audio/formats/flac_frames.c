#include "audio/formats/flac_frames.h"

#define LONGEST_HEADER_BYTES 16
#define SHORTEST_PROBE_BYTES ((uint64_t)8 << 10)
/* Interpolation needs about three. Every second one after these halves the range instead. */
#define TRUSTING_PROBES 6
#define MOST_PROBES 24

typedef struct block {
    int64_t position, frames;
} block;

static uint8_t crc8(const uint8_t *data, size_t size_bytes) {
    uint8_t crc = 0;
    for (size_t i = 0; i < size_bytes; i++) {
        crc ^= data[i];
        for (int bit = 0; bit < 8; bit++)
            crc = (uint8_t)(crc << 1 ^ (crc & 0x80 ? 7 : 0));
    }
    return crc;
}

/* A number that is coded as UTF-8 is. Returns its length, or 0. */
static size_t parse_number(const uint8_t *data, int64_t *out) {
    size_t ones = 0;
    while (ones < 8 && data[0] << ones & 0x80)
        ones++;
    if (ones == 1 || ones == 8)
        return 0;
    *out = data[0] & 0x7F >> ones;
    for (size_t i = 1; i < ones; i++) {
        if (data[i] >> 6 != 2)
            return 0;
        *out = *out << 6 | (data[i] & 0x3F);
    }
    return ones ? ones : 1;
}

/* A header has a sync code, codes for the size, rate, channels and bits, a number, perhaps the size
 * and the rate in full, and a checksum. */
static bool parse_header(const flac_stream *stream, audio_bytes bytes, block *out) {
    if (bytes.size < 6 || bytes.data[0] != 0xFF || (bytes.data[1] & 0xFE) != 0xF8)
        return false;
    uint8_t data[LONGEST_HEADER_BYTES] = {0};
    memcpy(data, bytes.data, LESSER(bytes.size, sizeof data));
    int size_code = data[2] >> 4, rate_code = data[2] & 15, layout = data[3] >> 4;
    size_t at = parse_number(data + 4, &out->position);
    if (!at || !size_code || layout > 10 || (layout < 8 ? layout + 1 : 2) != stream->channels)
        return false;
    at += 4;
    if (size_code == 6 || size_code == 7) {
        out->frames = (int64_t)big_endian(data + at, size_code - 5) + 1;
        at += (size_t)size_code - 5;
    } else {
        out->frames = size_code == 1 ? 192 : size_code < 6 ? 144 << size_code : 1 << size_code;
    }
    at += rate_code == 12 ? 1 : rate_code > 12 ? 2 : 0;
    if (!(data[1] & 1) && stream->fixed_block_frames)
        out->position *= stream->fixed_block_frames;
    return at < bytes.size && crc8(data, at) == data[at];
}

/* Goes through the headers in some bytes. Samples can look like one, so it gives only those that
 * follow on from another. */
typedef struct walk {
    const flac_stream *stream;
    audio_bytes bytes;
    uint64_t offset; /* of the bytes in the file */
    size_t at;
    int64_t after_sure, after_last; /* the positions that would follow on, or -1 */
} walk;

static walk start_walk(const flac_stream *stream, audio_bytes bytes, uint64_t offset,
                       int64_t expected) {
    return (walk){stream, bytes, offset, 0, expected, -1};
}

static bool next_block(walk *self, flac_point *out) {
    const uint8_t *data = self->bytes.data, *found;
    while ((found = memchr(data + self->at, 0xFF, self->bytes.size - self->at))) {
        block header;
        size_t at = (size_t)(found - data);
        self->at = at + 1;
        if (!parse_header(self->stream, audio_bytes_from(self->bytes, at), &header))
            continue;
        bool is_sure = header.position == self->after_sure || header.position == self->after_last;
        self->after_last = header.position + header.frames;
        if (is_sure) {
            self->after_sure = self->after_last;
            *out = (flac_point){self->offset + at, header.position};
            return true;
        }
    }
    return false;
}

fl_status flac_read_info(const audio_file *file, uint64_t offset, flac_stream *out) {
    audio_bytes head;
    TRY(audio_peek(file, offset, 8 + FLAC_INFO_BYTES, &head));
    if (head.size < 8 + FLAC_INFO_BYTES)
        return audio_fail_cut_short(file->call);
    const uint8_t *info = head.data + 8;
    uint64_t least_frames = big_endian(info, 2), most_frames = big_endian(info + 2, 2);
    uint64_t most_bytes = big_endian(info + 7, 3), packed = big_endian(info + 10, 8);
    *out = (flac_stream){.rate = (int32_t)(packed >> 44),
                         .channels = (int32_t)(packed >> 41 & 7) + 1,
                         .bits = (int32_t)(packed >> 36 & 31) + 1,
                         .fixed_block_frames = least_frames == most_frames ? (int)most_frames : 0,
                         .stated_frames = (int64_t)(packed & 0xFFFFFFFFF)};
    if ((big_endian(head.data + 4, 4) & 0x7FFFFFFF) != FLAC_INFO_BYTES || out->bits < 4)
        return fl->fail(file->call, FL_ERR_CORRUPT, "the FLAC header is damaged");
    memcpy(out->info, info, FLAC_INFO_BYTES);
    if (!most_bytes || !out->stated_frames)
        most_bytes = most_frames * (uint64_t)(out->channels * (out->bits + 1)) / 8 + 64;
    out->probe_bytes = GREATER(3 * most_bytes, SHORTEST_PROBE_BYTES);
    return FL_OK;
}

/* An encoder that writes to a pipe cannot state the length, but the last block tells it. */
static fl_status find_last_position(const audio_file *file, flac_stream *stream) {
    audio_bytes tail;
    uint64_t offset =
        stream->end.offset - LESSER(stream->probe_bytes, stream->end.offset - stream->first.offset);
    TRY(audio_read(file, offset, stream->probe_bytes, &tail));
    walk blocks = start_walk(stream, tail, offset,
                             offset == stream->first.offset ? stream->first.position : -1);
    for (flac_point point; next_block(&blocks, &point);)
        continue;
    if (blocks.after_sure <= stream->first.position)
        return fl->fail(file->call, FL_ERR_CORRUPT,
                        "the FLAC file states no length, and its end is damaged");
    stream->end.position = blocks.after_sure;
    return FL_OK;
}

fl_status flac_find_ends(const audio_file *file, uint64_t offset, flac_stream *stream) {
    audio_bytes head;
    offset += 4;
    for (bool is_last = false; !is_last; offset += 4 + big_endian(head.data + 1, 3)) {
        TRY(audio_peek(file, offset, 4, &head));
        if (head.size < 4)
            return audio_fail_cut_short(file->call);
        is_last = head.data[0] & 0x80;
    }
    block first;
    TRY(audio_peek(file, offset, LONGEST_HEADER_BYTES, &head));
    if (!head.size && !stream->stated_frames)
        return FL_OK; /* it has no samples */
    if (!parse_header(stream, head, &first))
        return fl->fail(file->call, FL_ERR_CORRUPT,
                        "the FLAC file is damaged or cut short at its first frame");
    stream->first = (flac_point){offset, first.position};
    stream->end = (flac_point){file->opened.size_bytes, first.position + stream->stated_frames};
    return stream->stated_frames ? FL_OK : find_last_position(file, stream);
}

/* The nearest blocks that are known to start at or before a position, and after it. */
typedef struct bracket {
    int64_t target;
    flac_point low, high;
} bracket;

static void narrow(bracket *range, flac_point point) {
    if (point.offset > range->low.offset && point.offset < range->high.offset &&
        point.position > range->low.position && point.position < range->high.position)
        *(point.position <= range->target ? &range->low : &range->high) = point;
}

static uint64_t next_probe(const flac_stream *stream, const bracket *range, int probes) {
    uint64_t width = range->high.offset - range->low.offset;
    double share = (double)(range->target - range->low.position) /
                   (double)(range->high.position - range->low.position);
    if (probes >= TRUSTING_PROBES && probes % 2)
        share = 0.5;
    /* The first header in a probe only vouches for the second, so most of it lies before. */
    uint64_t guess = (uint64_t)(share * (double)width), before = stream->probe_bytes * 2 / 3;
    return range->low.offset + LESSER(guess - LESSER(guess, before), width - stream->probe_bytes);
}

/* Narrows `range`, and `other` with what it sees on the way. Damage only ends it early. */
static fl_status search(const audio_file *file, const flac_stream *stream, bracket *range,
                        bracket *other) {
    for (int probes = 0; probes < MOST_PROBES; probes++) {
        uint64_t width = range->high.offset - range->low.offset;
        if (width <= 2 * stream->probe_bytes)
            break;
        audio_bytes bytes;
        uint64_t offset = next_probe(stream, range, probes);
        TRY(audio_read(file, offset, stream->probe_bytes, &bytes));
        walk blocks = start_walk(stream, bytes, offset, -1);
        for (flac_point point; next_block(&blocks, &point);) {
            narrow(range, point);
            narrow(other, point);
        }
        if (range->high.offset - range->low.offset == width)
            break;
    }
    return FL_OK;
}

fl_status flac_read_blocks(const audio_file *file, const flac_stream *stream, audio_span span,
                           audio_bytes *out, int64_t *position) {
    bracket head = {stream->first.position + span.first, stream->first, stream->end};
    bracket tail = {head.target + span.count - 1, stream->first, stream->end};
    if (span.first)
        TRY(search(file, stream, &head, &tail));
    if (tail.target + 1 < stream->end.position)
        TRY(search(file, stream, &tail, &head));
    uint64_t offset = head.low.offset;
    TRY(audio_read(file, offset, GREATER(tail.high.offset, offset) - offset, out));
    walk blocks = start_walk(stream, *out, offset, head.low.position);
    for (flac_point point; span.first && next_block(&blocks, &point);) {
        if (point.position > head.target)
            break;
        narrow(&head, point);
    }
    *out = audio_bytes_from(*out, head.low.offset - offset);
    *position = head.low.position - stream->first.position;
    return FL_OK;
}
