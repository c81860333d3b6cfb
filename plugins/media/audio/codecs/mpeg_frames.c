#include "audio/codecs/mpeg_frames.h"

/* 12 bits of sync, the version, a layer of 0, the profile, the rate, the channels and the size. */
static bool parse_adts(audio_bytes bytes, mpeg_header *out) {
    static const int32_t rates[16] = {96000, 88200, 64000, 48000, 44100, 32000, 24000,
                                      22050, 16000, 12000, 11025, 8000,  7350};
    if (bytes.size < MPEG_HEADER_BYTES)
        return false;
    uint64_t bits = big_endian(bytes.data, MPEG_HEADER_BYTES);
    *out = (mpeg_header){.layer = MPEG_LAYER_ADTS,
                         .rate = rates[bits >> 34 & 15],
                         .channels = (int32_t)(bits >> 30 & 7),
                         .frames = 1024 * (int32_t)((bits & 3) + 1),
                         .size_bytes = (uint32_t)(bits >> 13 & 0x1FFF)};
    return out->rate && out->size_bytes > MPEG_HEADER_BYTES;
}

/* 11 bits of sync, the version, the layer, the bit rate, the rate, padding and the channels. */
static bool parse_mp3(uint32_t bits, mpeg_header *out) {
    static const int32_t rates[4] = {44100, 48000, 32000};
    static const int16_t kilobits[5][16] = {
        {0, 32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448},
        {0, 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384},
        {0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320},
        {0, 32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256},
        {0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160}};
    int32_t version = bits >> 19 & 3, layer = 4 - (int32_t)(bits >> 17 & 3);
    bool is_first_version = version == 3;
    int32_t rate = rates[bits >> 10 & 3] >> (is_first_version ? 0 : version == 2 ? 1 : 2);
    if (version == 1 || layer == 4 || !rate)
        return false;
    int32_t bit_rate =
        1000 * kilobits[is_first_version ? layer - 1 : 3 + (layer > 1)][bits >> 12 & 15];
    int32_t frames = layer == 1 ? 384 : layer == 3 && !is_first_version ? 576 : 1152;
    int32_t slot_bytes = layer == 1 ? 4 : 1, channels = (bits >> 6 & 3) == 3 ? 1 : 2;
    int32_t slots = frames / 8 / slot_bytes * bit_rate / rate + (int32_t)(bits >> 9 & 1);
    uint32_t side_bytes = is_first_version ? (channels == 1 ? 17 : 32) : (channels == 1 ? 9 : 17);
    *out = (mpeg_header){layer,         rate, channels, frames, (uint32_t)(slots * slot_bytes),
                         4 + side_bytes};
    return bit_rate > 0;
}

bool mpeg_parse_header(audio_bytes bytes, mpeg_header *out) {
    if (bytes.size < 4 || bytes.data[0] != 0xFF || bytes.data[1] < 0xE0)
        return false;
    return (bytes.data[1] & 0xF6) == 0xF0 ? parse_adts(bytes, out)
                                          : parse_mp3((uint32_t)big_endian(bytes.data, 4), out);
}

bool mpeg_is_same_stream(const mpeg_header *a, const mpeg_header *b) {
    return a->layer == b->layer && a->rate == b->rate && a->channels == b->channels;
}

size_t id3v2_bytes(audio_bytes bytes) {
    if (bytes.size < 10 || !HAS_TEXT(bytes, 0, "ID3") || bytes.data[3] > 4)
        return 0;
    size_t size_bytes = 0;
    for (int i = 6; i < 10; i++)
        size_bytes = size_bytes << 7 | (bytes.data[i] & 0x7F);
    bool has_footer = bytes.data[3] == 4 && bytes.data[5] & 0x10;
    return size_bytes + (has_footer ? 20 : 10);
}

static size_t tag_bytes(audio_bytes bytes) {
    if (HAS_TEXT(bytes, 0, "TAG"))
        return 128;
    if (HAS_TEXT(bytes, 0, "APETAGEX") && bytes.size >= 32) /* a header, or else a footer */
        return 32 + (bytes.data[23] & 0x20 ? little_endian(bytes.data + 12, 4) : 0);
    return bytes.size && !bytes.data[0] ? 1 : id3v2_bytes(bytes);
}

audio_bytes mpeg_skip_tags(audio_bytes bytes) {
    for (size_t size_bytes; (size_bytes = tag_bytes(bytes));)
        bytes = audio_bytes_from(bytes, size_bytes);
    return bytes;
}
