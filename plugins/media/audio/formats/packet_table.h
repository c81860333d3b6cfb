/* An index that lists a track's packets, and the decoding of any span through it. MP3, ADTS and the
 * containers each build one. */
#ifndef MEDIA_AUDIO_FORMATS_PACKET_TABLE_H
#define MEDIA_AUDIO_FORMATS_PACKET_TABLE_H

#include "audio/codecs/codec.h"
#include "audio/formats/recording.h"

/* In an offset: the packet does not lie in one piece in the file, so the table holds it. */
#define PACKET_IS_HELD ((uint64_t)1 << 63)

typedef struct packet_entry {
    uint64_t offset;
    int64_t position; /* of the first frame that it adds. It adds those up to the next entry's */
    uint32_t size_bytes;
    uint32_t skip_frames; /* that it decodes to before those */
} packet_entry;

/* The entries follow, with one more for the end, and then the codec's header and held packets. */
typedef struct packet_table {
    audio_setup setup;
    int32_t rate, channels;
    /* How much a decoder must have seen before its output is that of a decoder that saw all. */
    int64_t warm_up_frames;
    /* Where no warming is enough, the decoder starts afresh at each multiple of this many packets,
     * in a whole decode too. Otherwise it is 0. */
    uint64_t restart_packets;
    uint64_t count;
    packet_entry entries[];
} packet_table;

typedef struct table_builder {
    fl_plugin_call *call;
    audio_buffer *out;
    audio_buffer held; /* it starts with the codec's header */
    int64_t position;
    int64_t frames_to_skip; /* at the start of the packets to come */
} table_builder;

fl_status table_begin(table_builder *builder, fl_plugin_call *call, audio_buffer *out,
                      const audio_setup *setup, const uint8_t *extra);
/* Adds a packet that decodes to so many frames. */
fl_status table_add(table_builder *builder, uint64_t offset, uint64_t size_bytes, int64_t frames);
fl_status table_add_held(table_builder *builder, audio_bytes packet, int64_t frames);
/* Drops the frames from `position` on. Packets may follow. */
void table_cut(table_builder *builder, int64_t position);
/* Moves all the frames so much later, behind silence, or drops the first. No packet may follow. */
void table_shift(table_builder *builder, int64_t frames);
/* It moves when a packet is added. */
packet_table *table_so_far(const table_builder *builder);
/* Gives the table the shape of the decoder's output, and the warming that FFmpeg's codecs need. */
void table_set_decoder(table_builder *builder, const audio_decoder *decoder, int64_t packet_frames);
fl_status table_end(table_builder *builder);

/* Opens a recording through its table, as audio_index() finds or builds that. */
fl_status audio_open_packets(audio_recording *recording,
                             fl_status (*build)(audio_recording *recording, audio_buffer *out),
                             bool is_quick);

#endif
