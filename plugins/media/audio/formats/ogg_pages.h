/* Ogg's pages and packets from bytes in memory, with libogg, and the index of an Ogg file. */
#ifndef MEDIA_AUDIO_FORMATS_OGG_PAGES_H
#define MEDIA_AUDIO_FORMATS_OGG_PAGES_H

#include "audio/codecs/codec.h"
#include "audio/formats/recording.h"

#include <ogg/ogg.h>

typedef struct page_reader {
    ogg_sync_state sync;
    ogg_stream_state stream; /* for the caller */
    audio_bytes unread;
    uint64_t offset;     /* of the first byte that is in no page so far */
    uint64_t junk_bytes; /* passed over before the last page, such as one with a wrong checksum */
} page_reader;

/* page_reader_close() is due even if this gives false, for want of memory. */
bool page_reader_open(page_reader *reader, audio_bytes bytes, uint64_t offset);
void page_reader_close(page_reader *reader);
/* Gives FL_END after the last page. */
fl_status page_reader_next(page_reader *reader, fl_plugin_call *call, ogg_page *out);

/* A page at which decoding can start. */
typedef struct ogg_point {
    uint64_t offset;
    int64_t position;      /* in the link, of the first frame that a fresh decoder gives */
    int64_t other_packets; /* that begin on the page before the one that it starts with */
} ogg_point;

/* A file is a chain of links, each with headers of its own. Most have one. */
typedef struct ogg_link {
    audio_setup setup;
    int64_t serial;
    int64_t position, frames; /* in the recording */
    int64_t skip_frames;      /* that it decodes to before those */
    int64_t warm_up_frames;
    uint64_t extra_offset, first_point, point_count, end_offset;
} ogg_link;

/* The links follow, then the points, and then the codecs' headers. */
typedef struct ogg_index {
    int32_t rate, channels;
    uint64_t link_count, point_count, extra_bytes;
    ogg_link links[];
} ogg_index;

/* Reads the whole file. Positions are counted, as the pages' own may be rounded or may jump. */
fl_status ogg_build_index(audio_recording *recording, audio_buffer *out);

#endif
