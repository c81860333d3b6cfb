#include "video/bitstream.h"

#include <string.h>

enum {
    H264_SLICE = 1,
    H264_IDR = 5,
    H264_SEI = 6,
    H264_SPS = 7,
    H264_PPS = 8,
    H264_FILLER = 12
};
enum {
    HEVC_RADL_N = 6,
    HEVC_RADL_R = 7,
    HEVC_BLA = 16,
    HEVC_CRA = 21
};
enum {
    HEVC_VPS = 32,
    HEVC_PPS = 34,
    HEVC_SEI = 39,
    HEVC_SUFFIX_SEI = 40
};
enum {
    SEI_TIMING = 1,
    SEI_REGISTERED = 4,
    SEI_UNREGISTERED = 5,
    SEI_RECOVERY_POINT = 6,
    SEI_FILM_GRAIN = 19
};
enum {
    MPEG4_FIRST_LAYER = 0x20,
    MPEG4_LAST_LAYER = 0x2f,
    MPEG4_GROUP = 0xb3,
    MPEG4_VOP = 0xb6
};
enum {
    OBU_SEQUENCE_HEADER = 1,
    OBU_FRAME_HEADER = 3,
    OBU_FRAME = 6
};

static const packet_facts unknown = {.pictures = 1};

/* ---- Bits and units ---- */

typedef struct bit_reader {
    video_bytes bytes;
    size_t position;
} bit_reader;

/* Zeros follow the end. */
static uint32_t read_bits(bit_reader *reader, int count) {
    uint32_t value = 0;
    for (; count--; reader->position++) {
        size_t at = reader->position / 8;
        uint32_t byte = at < reader->bytes.size ? reader->bytes.data[at] : 0;
        value = value << 1 | (byte >> (7 - reader->position % 8) & 1);
    }
    return value;
}

static video_bytes after(video_bytes bytes, size_t offset) {
    offset = offset < bytes.size ? offset : bytes.size;
    return (video_bytes){bytes.data + offset, bytes.size - offset};
}

typedef struct unit {
    size_t start, end; /* in the packet, with its length or start code */
    video_bytes body;  /* never empty */
} unit;

static size_t find_start_code(video_bytes packet, size_t from) {
    for (size_t at = from + 2; at < packet.size; at++) {
        const uint8_t *one = memchr(packet.data + at, 1, packet.size - at);
        if (!one)
            break;
        at = (size_t)(one - packet.data);
        if (!one[-1] && !one[-2])
            return at - 2;
    }
    return packet.size;
}

static bool has_units(const video_syntax *syntax) {
    return video_codec_reorders(syntax->codec);
}

/* Moves on from a unit, or from one of zeros. At the end, or at damage, the unit stays. */
static bool next_unit(const video_syntax *syntax, video_bytes packet, unit *current) {
    size_t prefix_bytes = syntax->length_bytes ? (size_t)syntax->length_bytes : 3;
    size_t start = syntax->length_bytes ? current->end : find_start_code(packet, current->end);
    if (!has_units(syntax) || packet.size - start <= prefix_bytes)
        return false;
    size_t body = start + prefix_bytes;
    size_t size = syntax->length_bytes
                      ? read_bits(&(bit_reader){after(packet, start), 0}, 8 * syntax->length_bytes)
                      : find_start_code(packet, body + 1) - body;
    if (!size || size > packet.size - body)
        return false;
    *current = (unit){start, body + size, {packet.data + body, size}};
    return true;
}

static int type_of(const video_syntax *syntax, const unit *each) {
    int first = each->body.data[0];
    return syntax->codec == AV_CODEC_ID_H264   ? first & 31
           : syntax->codec == AV_CODEC_ID_HEVC ? first >> 1 & 63
                                               : first;
}

/* ---- H.264 and HEVC ---- */

static size_t read_sei_number(video_bytes *rest) {
    size_t value = 0, byte = 255;
    for (; byte == 255 && rest->size; *rest = after(*rest, 1))
        value += byte = rest->data[0];
    return value;
}

/* The next `size` bytes of a unit's content, in which 00 00 03 stands for 00 00. */
static video_bytes take_escaped(video_bytes *rest, size_t size) {
    video_bytes taken = {rest->data, 0};
    for (int zeros = 0; size && taken.size < rest->size; taken.size++) {
        uint8_t byte = rest->data[taken.size];
        size -= zeros < 2 || byte != 3;
        zeros = byte ? 0 : zeros + 1;
    }
    *rest = after(*rest, taken.size);
    return taken;
}

static int x264_build_in(video_bytes user_data) {
    static const char name[] = "x264 - core ";
    video_bytes text = after(user_data, 16);
    if (text.size < sizeof name || memcmp(text.data, name, sizeof name - 1) != 0)
        return 0;
    int build = 0;
    text = after(text, sizeof name - 1);
    for (size_t i = 0; i < text.size && i < 6 && text.data[i] >= '0' && text.data[i] <= '9'; i++)
        build = 10 * build + text.data[i] - '0';
    return build;
}

/* Returns whether it says that the pictures are right from this one on. */
static bool inspect_sei(video_bytes rest, packet_facts *facts) {
    bool recovers_at_once = false;
    while (rest.size > 2) {
        size_t type = read_sei_number(&rest), size = read_sei_number(&rest);
        video_bytes payload = take_escaped(&rest, size);
        if (type == SEI_RECOVERY_POINT && payload.size)
            recovers_at_once = payload.data[0] & 0x80;
        facts->takes_two_buffers |= type == SEI_FILM_GRAIN;
        if (type == SEI_UNREGISTERED && !facts->x264_build)
            facts->x264_build = x264_build_in(payload);
    }
    return recovers_at_once;
}

/* Of a picture's first slice. The codes are those of slice_type 2 and 7. */
static bool is_intra_slice(video_bytes body) {
    return body.size > 1 && (body.data[1] >> 4 == 0xb || body.data[1] == 0x88);
}

static packet_facts inspect_h264(const video_syntax *syntax, video_bytes packet) {
    packet_facts facts = {.is_disposable = true};
    bool recovers_at_once = false, is_plain = true;
    unit each = {0};
    while (next_unit(syntax, packet, &each)) {
        int type = type_of(syntax, &each);
        is_plain &= type >= H264_SEI && type <= H264_FILLER;
        if (type == H264_SEI)
            recovers_at_once |= inspect_sei(after(each.body, 1), &facts);
        if (type < H264_SLICE || type > H264_IDR)
            continue;
        facts.is_disposable &= !(each.body.data[0] & 0x60);
        if (each.body.size < 2 || !(each.body.data[1] & 0x80) || facts.pictures++)
            continue;
        facts.is_closed = type == H264_IDR;
        facts.is_entry = facts.is_closed || (recovers_at_once && is_intra_slice(each.body));
    }
    facts.is_disposable &= facts.pictures && each.end == packet.size;
    return facts.pictures || (is_plain && each.end == packet.size) ? facts : unknown;
}

static packet_facts inspect_hevc(const video_syntax *syntax, video_bytes packet) {
    packet_facts facts = {0};
    bool is_plain = true;
    unit each = {0};
    while (next_unit(syntax, packet, &each)) {
        int type = type_of(syntax, &each);
        is_plain &= type >= HEVC_VPS && type <= HEVC_SUFFIX_SEI;
        if (type == HEVC_SEI)
            inspect_sei(after(each.body, 2), &facts);
        if (type > HEVC_CRA || each.body.size < 3)
            continue;
        facts.takes_two_buffers |= each.body.data[1] >> 3 != 0; /* nuh_layer_id */
        if (facts.pictures)
            continue;
        facts.pictures = 1;
        facts.is_entry = type >= HEVC_BLA;
        facts.is_closed = type >= HEVC_BLA && type < HEVC_CRA;
        facts.is_disposable = type < HEVC_BLA && type % 2 == 0;
        facts.layer = (each.body.data[1] + 7) & 7;
        facts.is_decodable_leading = type == HEVC_RADL_N || type == HEVC_RADL_R;
    }
    return facts.pictures || (is_plain && each.end == packet.size) ? facts : unknown;
}

/* ---- MPEG-4 ---- */

/* From a video object layer's header. */
static int read_time_bits(video_bytes body) {
    bit_reader reader = {body, 8 + 1 + 8};
    uint32_t version = 1;
    if (read_bits(&reader, 1))
        version = read_bits(&reader, 7) >> 3;
    if (read_bits(&reader, 4) == 15) /* the pixels' aspect ratio follows */
        reader.position += 16;
    if (read_bits(&reader, 1) && read_bits(&reader, 4) & 1) /* so do the buffer's parameters */
        reader.position += 79;
    if (read_bits(&reader, 2) == 3 && version != 1) /* and the shape's extension */
        reader.position += 4;
    uint32_t resolution = read_bits(&reader, 17) & 0xffff;
    int bits = 1;
    while (resolution > 1u << bits)
        bits++;
    return bits;
}

static bool is_coded(const video_syntax *syntax, video_bytes body) {
    bit_reader reader = {body, 8 + 2};
    while (read_bits(&reader, 1)) /* whole seconds */
        continue;
    reader.position += 1 + (size_t)syntax->time_bits;
    return !syntax->time_bits || read_bits(&reader, 2) != 2; /* a marker, and vop_coded */
}

static packet_facts inspect_mpeg4(video_syntax *syntax, video_bytes packet) {
    packet_facts facts = {0};
    unit each = {0};
    while (next_unit(syntax, packet, &each)) {
        int type = type_of(syntax, &each);
        if (type >= MPEG4_FIRST_LAYER && type <= MPEG4_LAST_LAYER)
            syntax->time_bits = read_time_bits(each.body);
        if (type != MPEG4_VOP || each.body.size < 2)
            continue;
        if (facts.pictures || facts.is_not_coded) {
            facts.second_offset = each.start;
            break;
        }
        facts.pictures = is_coded(syntax, each.body);
        facts.is_not_coded = !facts.pictures;
        facts.is_entry = facts.pictures && each.body.data[1] >> 6 == 0;
        facts.is_disposable = each.body.data[1] >> 6 == 2;
    }
    /* While Xvid holds B-frames back, it writes packets of one byte. */
    return each.end || packet.size <= 1 ? facts : unknown;
}

/* ---- VP8, VP9 and AV1 ---- */

static packet_facts shown_if(bool is_shown, bool is_key) {
    return (packet_facts){.pictures = is_shown, .is_entry = is_key, .is_closed = is_key};
}

static packet_facts inspect_vp9_frame(video_bytes frame) {
    bit_reader reader = {frame, 0};
    if (read_bits(&reader, 2) != 2)
        return unknown;
    if (read_bits(&reader, 2) == 3) /* the profile */
        reader.position++;
    if (read_bits(&reader, 1)) /* show_existing_frame */
        return shown_if(true, false);
    bool is_key = !read_bits(&reader, 1);
    return shown_if(read_bits(&reader, 1), is_key);
}

/* A superframe ends with the sizes of its frames, between two copies of a marker. */
static packet_facts inspect_vp9(video_bytes packet) {
    packet_facts facts = inspect_vp9_frame(packet);
    size_t marker = packet.data[packet.size - 1];
    size_t count = (marker & 7) + 1, width = (marker >> 3 & 3) + 1, index_bytes = 2 + count * width;
    if (marker >> 5 != 6 || packet.size < index_bytes ||
        packet.data[packet.size - index_bytes] != marker)
        return facts;
    const uint8_t *sizes = packet.data + packet.size - index_bytes + 1;
    facts.pictures = 0;
    for (size_t i = 0; i < count; i++) {
        facts.pictures += inspect_vp9_frame(packet).pictures;
        size_t size = 0;
        for (size_t byte = 0; byte < width; byte++)
            size |= (size_t)*sizes++ << 8 * byte;
        packet = after(packet, size);
    }
    return facts;
}

static size_t read_leb128(video_bytes *rest) {
    size_t value = 0, byte = 0x80;
    for (int shift = 0; byte & 0x80 && shift < 35 && rest->size; shift += 7) {
        value |= ((byte = rest->data[0]) & 0x7f) << shift;
        *rest = after(*rest, 1);
    }
    return value;
}

/* A temporal unit shows exactly one frame. */
static packet_facts inspect_av1(video_bytes rest) {
    bool has_sequence = false;
    while (rest.size) {
        int header = rest.data[0], type = header >> 3 & 15;
        rest = after(rest, header & 4 ? 2 : 1);
        size_t size = header & 2 ? read_leb128(&rest) : rest.size;
        has_sequence |= type == OBU_SEQUENCE_HEADER;
        if ((type == OBU_FRAME || type == OBU_FRAME_HEADER) && rest.size)
            return shown_if(true, has_sequence && rest.data[0] >> 4 == 1); /* a shown key frame */
        rest = after(rest, size);
    }
    return unknown;
}

/* ---- Any codec ---- */

bool video_codec_reorders(enum AVCodecID codec) {
    return codec == AV_CODEC_ID_H264 || codec == AV_CODEC_ID_HEVC || codec == AV_CODEC_ID_MPEG4;
}

bool video_codec_is_known(enum AVCodecID codec) {
    return video_codec_reorders(codec) || codec == AV_CODEC_ID_VP8 || codec == AV_CODEC_ID_VP9 ||
           codec == AV_CODEC_ID_AV1;
}

video_syntax video_syntax_of(enum AVCodecID codec, video_bytes extradata) {
    video_syntax syntax = {.codec = codec};
    const uint8_t *data = extradata.data;
    if (codec == AV_CODEC_ID_H264 && extradata.size >= 7 && data[0] == 1)
        syntax.length_bytes = (data[4] & 3) + 1;
    if (codec == AV_CODEC_ID_HEVC && extradata.size >= 23 && (data[0] || data[1] || data[2] > 1))
        syntax.length_bytes = (data[21] & 3) + 1;
    if (codec == AV_CODEC_ID_MPEG4)
        inspect_mpeg4(&syntax, extradata);
    return syntax;
}

packet_facts video_inspect(video_syntax *syntax, video_bytes packet) {
    if (!packet.size)
        return (packet_facts){0};
    switch (syntax->codec) {
    case AV_CODEC_ID_H264:
        return inspect_h264(syntax, packet);
    case AV_CODEC_ID_HEVC:
        return inspect_hevc(syntax, packet);
    case AV_CODEC_ID_MPEG4:
        return inspect_mpeg4(syntax, packet);
    case AV_CODEC_ID_VP8:
        return shown_if(packet.data[0] & 0x10, !(packet.data[0] & 1));
    case AV_CODEC_ID_VP9:
        return inspect_vp9(packet);
    default:
        return inspect_av1(packet);
    }
}

static bool is_header(const video_syntax *syntax, const unit *each) {
    int type = type_of(syntax, each);
    return syntax->codec == AV_CODEC_ID_H264   ? type == H264_SPS || type == H264_PPS
           : syntax->codec == AV_CODEC_ID_HEVC ? type >= HEVC_VPS && type <= HEVC_PPS
                                               : type != MPEG4_VOP && type != MPEG4_GROUP;
}

static bool is_essential(const video_syntax *syntax, const unit *each) {
    bool is_h264 = syntax->codec == AV_CODEC_ID_H264;
    video_bytes rest = after(each->body, is_h264 ? 1 : 2);
    if (syntax->codec == AV_CODEC_ID_MPEG4 ||
        type_of(syntax, each) != (is_h264 ? H264_SEI : HEVC_SEI))
        return true;
    while (rest.size > 2) {
        size_t type = read_sei_number(&rest), size = read_sei_number(&rest);
        if (type > SEI_TIMING && type != SEI_REGISTERED && type != SEI_UNREGISTERED)
            return true;
        take_escaped(&rest, size);
    }
    return false;
}

size_t video_copy_headers(const video_syntax *syntax, video_bytes packet, uint8_t *out) {
    size_t size = 0;
    for (unit each = {0}; next_unit(syntax, packet, &each);) {
        if (!is_header(syntax, &each))
            continue;
        memcpy(out + size, packet.data + each.start, each.end - each.start);
        size += each.end - each.start;
    }
    return size;
}

size_t video_copy_essentials(const video_syntax *syntax, video_bytes packet, uint8_t *out) {
    size_t size = 0, from = 0;
    for (unit each = {0}; next_unit(syntax, packet, &each);) {
        if (is_essential(syntax, &each))
            continue;
        memcpy(out + size, packet.data + from, each.start - from);
        size += each.start - from;
        from = each.end;
    }
    memcpy(out + size, packet.data + from, packet.size - from);
    return size + packet.size - from;
}

bool video_has_new_headers(const video_syntax *syntax, video_bytes packet, video_bytes known) {
    for (unit each = {0}; next_unit(syntax, packet, &each);) {
        if (!is_header(syntax, &each))
            continue;
        while (each.body.size > 1 && !each.body.data[each.body.size - 1])
            each.body.size--; /* the first zero of a long start code */
        if (!known.size || !memmem(known.data, known.size, each.body.data, each.body.size))
            return true;
    }
    return false;
}
