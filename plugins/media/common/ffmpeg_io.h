/* FFmpeg's demuxers on a file that is read in ranges, and its decoders, with nothing printed.
 *
 * A demuxer cannot wait. When it needs bytes that have not been read, its reads fail from then on,
 * and ffmpeg_close() asks for those bytes. The next round starts over and gets further:
 *
 *     ffmpeg_input input;
 *     fl_status status = ffmpeg_open(&input, call, field, &file);
 *     if (status == FL_OK)
 *         status = use(&input);
 *     return ffmpeg_close(&input, status);
 *
 * So draw no conclusion, such as a record, before ffmpeg_close() has given FL_OK. */
#ifndef MEDIA_COMMON_FFMPEG_IO_H
#define MEDIA_COMMON_FFMPEG_IO_H

#include "common/api.h"

#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>

/* It may not move between ffmpeg_open() and ffmpeg_close(). */
typedef struct ffmpeg_input {
    AVFormatContext *format;
    /* Set this while every packet is being read: a miss then asks for the whole file. */
    bool wants_all;
    /* The demuxer has reported an error in the header, and has carried on. */
    bool has_flawed_header;

    fl_plugin_call *call;
    const char *field;
    fl_plugin_file file;
    AVIOContext *io;
    uint64_t position;
    bool has_missed;
    uint64_t missed_offset, missed_bytes;
    uint64_t hole_start, hole_end; /* of the packet that ffmpeg_skip_packet() passes over */
} ffmpeg_input;

/* Reads the header of an MP4, MOV, Matroska, WebM or AVI file, which `open_file` has opened.
 * It decodes nothing, so the streams' parameters are only what the container states. No other file
 * or URL is ever opened. FFmpeg is quiet on this thread until ffmpeg_close(), which is due even if
 * this fails. */
fl_status ffmpeg_open(ffmpeg_input *input, fl_plugin_call *call, const char *field,
                      const fl_plugin_file *file);
/* Returns `status`, unless bytes were missing: then it asks for them and gives FL_PENDING. */
fl_status ffmpeg_close(ffmpeg_input *input, fl_status status);

/* Makes the demuxer pass over every other stream. */
void ffmpeg_select_stream(ffmpeg_input *input, const AVStream *stream);
/* The next packet of a stream, or FL_END. One that the file's end cuts short is an error. */
fl_status ffmpeg_read_packet(ffmpeg_input *input, const AVStream *stream, AVPacket *out);
/* The same for MP4, where `entry` of the stream's index is next. Its bytes are not read, and the
 * packet's data is undefined. The format needs the flags AVFMT_FLAG_NOPARSE and _NOFILLIN. */
fl_status ffmpeg_skip_packet(ffmpeg_input *input, const AVStream *stream, const AVIndexEntry *entry,
                             AVPacket *out);

/* The bytes of an open file from `offset` on, if at least `size_bytes` are there; or NULL. */
const uint8_t *ffmpeg_find_bytes(fl_plugin_call *call, const char *field,
                                 const fl_plugin_file *file, uint64_t offset, uint64_t size_bytes);
/* Asks for any number of bytes of an open file. A long stretch comes as several ranges. */
fl_status ffmpeg_request_bytes(fl_plugin_call *call, const char *field, uint64_t offset,
                               uint64_t size_bytes);
/* Copies bytes, which may lie in several ranges. Returns how many were there. `out` may be NULL. */
size_t ffmpeg_copy_bytes(fl_plugin_call *call, const char *field, const fl_plugin_file *file,
                         uint64_t offset, uint8_t *out, size_t size_bytes);

/* A context, not yet opened, for one of the decoders that are allowed. It will start no thread. */
fl_status ffmpeg_new_decoder(fl_plugin_call *call, enum AVCodecID codec, AVCodecContext **out);
fl_status ffmpeg_set_extradata(fl_plugin_call *call, AVCodecContext *context, const uint8_t *data,
                               size_t size_bytes);

/* Between these, FFmpeg prints nothing on this thread, and its first error message is kept. They
 * nest. Messages on other threads, and at other times, go to FFmpeg's own logger as ever. */
void ffmpeg_quiet_begin(void);
void ffmpeg_quiet_end(void);
/* Drops the message that was kept, as it has led to no failure. */
void ffmpeg_forget_message(void);
bool ffmpeg_has_message(void);

/* Fails the call with "WHAT: CAUSE", from an AVERROR and the message that was kept. */
fl_status ffmpeg_fail(fl_plugin_call *call, int error, const char *what);
fl_status ffmpeg_fail_memory(fl_plugin_call *call);
/* As ffmpeg_fail(), but FL_PENDING if the cause may be bytes that have yet to be read. */
fl_status ffmpeg_input_fail(ffmpeg_input *input, int error, const char *what);

#endif
