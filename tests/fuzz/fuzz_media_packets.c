/* The input is a byte that chooses a codec and its framing, and a packet of video. Or it is a byte
 * with its top bit set, and the record of a packet index. */
#include "video/index.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define FILE_BYTES 100000

static void check_packet(int choice, video_bytes packet) {
    static const enum AVCodecID codecs[] = {AV_CODEC_ID_H264, AV_CODEC_ID_HEVC, AV_CODEC_ID_MPEG4,
                                            AV_CODEC_ID_VP8,  AV_CODEC_ID_VP9,  AV_CODEC_ID_AV1};
    video_syntax syntax = video_syntax_of(codecs[choice % 6], packet);
    if (choice % 6 < 2)
        syntax.length_bytes = choice / 6 % 5;
    packet_facts facts = video_inspect(&syntax, packet);
    assert(facts.second_offset < packet.size || !facts.second_offset);

    uint8_t *out = malloc(packet.size + !packet.size);
    assert(video_copy_essentials(&syntax, packet, out) <= packet.size);
    video_bytes headers = {out, video_copy_headers(&syntax, packet, out)};
    assert(!video_has_new_headers(&syntax, packet, headers));
    assert(video_has_new_headers(&syntax, packet, (video_bytes){0}) == (headers.size > 0));
    free(out);
}

/* Follows all that a decoder would. */
static void check_record(video_bytes given) {
    void *record = malloc(given.size + !given.size);
    memcpy(record, given.data, given.size);
    video_index index;
    bool is_valid = video_index_parse(record, given.size, FILE_BYTES, &index);
    for (uint32_t frame = 0; is_valid && frame < index.header.frame_count; frame++) {
        uint32_t number = index.frame_packets[frame];
        const video_packet *packet = &index.packets[number];
        assert(packet->frame == (int32_t)frame &&
               packet->offset + packet->size_bytes <= FILE_BYTES);
        assert(index.times[frame] >= 0 && index.times[frame] <= index.header.duration_ticks);
        video_syntax syntax = video_syntax_at(&index, number);
        const video_setup *setup = video_setup_of(&index, number);
        video_inspect(&syntax,
                      (video_bytes){index.setup_data + setup->offset + setup->extradata_bytes,
                                    setup->header_bytes});
    }
    free(record);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    if (size_bytes && data[0] & 0x80)
        check_record((video_bytes){data + 1, size_bytes - 1});
    else if (size_bytes)
        check_packet(data[0], (video_bytes){data + 1, size_bytes - 1});
    return 0;
}
