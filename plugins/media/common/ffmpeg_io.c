#include "common/ffmpeg_io.h"

#include <libavutil/avstring.h>
#include <pthread.h>
#include <string.h>

static const char demuxers[] = "mov,matroska,avi";
static const char *const decoders[] = {
    "h264",      "hevc",      "vp9",       "vp8",       "libdav1d",  "mpeg4",
    "aac",       "alac",      "vorbis",    "flac",      "mp3float",  "mp2float",
    "ac3",       "eac3",      "pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s24be",
    "pcm_s32le", "pcm_f32le", "pcm_u8",    "pcm_alaw",  "pcm_mulaw"};

#define BUFFER_BYTES 4096
#define FIRST_READ_BYTES ((uint64_t)64 << 10)
#define LONGEST_RANGE_BYTES ((uint64_t)256 << 20)

/* ---- Messages ---- */

static _Thread_local struct {
    int depth;
    char message[200];
} quiet;

static void log_or_keep(void *object, int level, const char *format, va_list arguments) {
    if (!quiet.depth) {
        av_log_default_callback(object, level, format, arguments);
    } else if (level <= AV_LOG_ERROR && !quiet.message[0]) {
        vsnprintf(quiet.message, sizeof quiet.message, format, arguments);
        char *end = quiet.message; /* a message may quote the file's bytes */
        while (*end >= ' ' && *end <= '~')
            end++;
        *end = '\0';
    }
}

static void install_logger(void) {
    av_log_set_callback(log_or_keep);
}

void ffmpeg_quiet_begin(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_logger);
    if (!quiet.depth++)
        ffmpeg_forget_message();
}

void ffmpeg_quiet_end(void) {
    quiet.depth--;
}

void ffmpeg_forget_message(void) {
    quiet.message[0] = '\0';
}

bool ffmpeg_has_message(void) {
    return quiet.message[0];
}

fl_status ffmpeg_fail_memory(fl_plugin_call *call) {
    return fl->fail(call, FL_ERR_MEMORY, "out of memory");
}

fl_status ffmpeg_fail(fl_plugin_call *call, int error, const char *what) {
    /* FFmpeg gives ENOMEM for sizes that a damaged file states, so that is bad data too. */
    fl_status status = error == AVERROR_PATCHWELCOME || error == AVERROR(ENOSYS)
                           ? FL_ERR_UNSUPPORTED
                           : FL_ERR_CORRUPT;
    return fl->fail(call, status, "%s: %s", what,
                    quiet.message[0] ? quiet.message : av_err2str(error));
}

fl_status ffmpeg_input_fail(ffmpeg_input *input, int error, const char *what) {
    return input->has_missed ? FL_PENDING : ffmpeg_fail(input->call, error, what);
}

/* ---- Ranges ---- */

static const uint8_t *find(fl_plugin_call *call, const char *field, const fl_plugin_file *file,
                           uint64_t offset, size_t *available_bytes) {
    if (offset >= file->size_bytes)
        return NULL;
    *available_bytes = file->size_bytes - offset;
    return file->data ? file->data + offset : fl->find_range(call, field, offset, available_bytes);
}

const uint8_t *ffmpeg_find_bytes(fl_plugin_call *call, const char *field,
                                 const fl_plugin_file *file, uint64_t offset, uint64_t size_bytes) {
    size_t available_bytes = 0;
    const uint8_t *data = find(call, field, file, offset, &available_bytes);
    return available_bytes >= size_bytes ? data : NULL;
}

size_t ffmpeg_copy_bytes(fl_plugin_call *call, const char *field, const fl_plugin_file *file,
                         uint64_t offset, uint8_t *out, size_t size_bytes) {
    size_t done = 0, available_bytes = 0;
    while (done < size_bytes) {
        const uint8_t *data = find(call, field, file, offset + done, &available_bytes);
        if (!data || !available_bytes)
            break;
        available_bytes = FFMIN(available_bytes, size_bytes - done);
        if (out)
            memcpy(out + done, data, available_bytes);
        done += available_bytes;
    }
    return done;
}

fl_status ffmpeg_request_bytes(fl_plugin_call *call, const char *field, uint64_t offset,
                               uint64_t size_bytes) {
    for (uint64_t done = 0; done < size_bytes; done += LONGEST_RANGE_BYTES)
        TRY(fl->request_range(call, field, offset + done,
                              FFMIN(size_bytes - done, LONGEST_RANGE_BYTES)));
    return FL_OK;
}

static int read_input(void *opaque, uint8_t *out, int wanted) {
    ffmpeg_input *input = opaque;
    uint64_t at = input->position;
    if (input->has_missed)
        return AVERROR_EXIT;
    if (at >= input->file.size_bytes)
        return AVERROR_EOF;
    size_t size_bytes = FFMIN((uint64_t)wanted, input->file.size_bytes - at);
    /* A read into the context's own buffer is of a header, or of a packet that may precede one. */
    bool is_direct = out < input->io->buffer || out >= input->io->buffer + input->io->buffer_size;
    if (!is_direct || at < input->hole_start || at + size_bytes > input->hole_end)
        size_bytes =
            ffmpeg_copy_bytes(input->call, input->field, &input->file, at, out, size_bytes);
    if (!size_bytes) {
        input->has_missed = true;
        input->missed_offset = at;
        input->missed_bytes = (uint64_t)wanted;
        return AVERROR_EXIT;
    }
    input->position += size_bytes;
    return (int)size_bytes;
}

static int64_t seek_input(void *opaque, int64_t offset, int whence) {
    ffmpeg_input *input = opaque;
    if (whence & AVSEEK_SIZE)
        return (int64_t)input->file.size_bytes;
    if ((whence & ~AVSEEK_FORCE) != SEEK_SET || offset < 0)
        return AVERROR(EINVAL);
    input->position = (uint64_t)offset;
    return offset;
}

/* The reads grow fourfold each round, so that few rounds get through any file. */
static fl_status request_missed(const ffmpeg_input *input) {
    uint64_t size_bytes = FIRST_READ_BYTES << 2 * FFMIN(fl->round(input->call), 20);
    size_bytes = input->wants_all ? UINT64_MAX : FFMAX(size_bytes, input->missed_bytes);
    TRY(ffmpeg_request_bytes(input->call, input->field, input->missed_offset,
                             FFMIN(size_bytes, input->file.size_bytes - input->missed_offset)));
    return FL_PENDING;
}

/* ---- Demuxing ---- */

static int refuse_to_open(AVFormatContext *format, AVIOContext **out, const char *url, int flags,
                          AVDictionary **options) {
    (void)format, (void)out, (void)url, (void)flags, (void)options;
    return AVERROR(EPERM);
}

static int has_missed(void *input) {
    return ((const ffmpeg_input *)input)->has_missed;
}

fl_status ffmpeg_open(ffmpeg_input *input, fl_plugin_call *call, const char *field,
                      const fl_plugin_file *file) {
    *input = (ffmpeg_input){.call = call, .field = field, .file = *file};
    ffmpeg_quiet_begin();
    if (!file->size_bytes)
        return fl->fail(call, FL_ERR_CORRUPT, "the file is empty");
    uint8_t *buffer = av_malloc(BUFFER_BYTES);
    if (buffer)
        input->io =
            avio_alloc_context(buffer, BUFFER_BYTES, 0, input, read_input, NULL, seek_input);
    if (!input->io) {
        av_free(buffer);
        return ffmpeg_fail_memory(call);
    }

    const AVInputFormat *demuxer = NULL;
    int error = av_probe_input_buffer2(input->io, &demuxer, "", NULL, 0, FIRST_READ_BYTES);
    if (input->has_missed)
        return FL_PENDING;
    if (error < 0)
        return fl->fail(call, FL_ERR_CORRUPT,
                        "the file is not in a known format of audio or video, or is damaged");
    if (av_match_list(demuxer->name, demuxers, ',') <= 0)
        return fl->fail(call, FL_ERR_UNSUPPORTED,
                        "the file's format is %s, which is not supported; convert it to MP4 or "
                        "Matroska",
                        demuxer->name);

    if (!(input->format = avformat_alloc_context()))
        return ffmpeg_fail_memory(call);
    input->format->pb = input->io;
    input->format->io_open = refuse_to_open;
    input->format->interrupt_callback = (AVIOInterruptCB){has_missed, input};
    /* AVI's subtitles may hold a file of any format, which FFmpeg would open. */
    if (!(input->format->format_whitelist = av_strdup(demuxers)) ||
        !(input->format->protocol_whitelist = av_strdup("none")))
        return ffmpeg_fail_memory(call);
    error = avformat_open_input(&input->format, "", demuxer, NULL);
    if (error < 0 || input->has_missed)
        return ffmpeg_input_fail(input, error, "the file's header is damaged or cut short");
    input->has_flawed_header = ffmpeg_has_message();
    ffmpeg_forget_message();
    return FL_OK;
}

fl_status ffmpeg_close(ffmpeg_input *input, fl_status status) {
    avformat_close_input(&input->format);
    if (input->io)
        av_freep(&input->io->buffer);
    avio_context_free(&input->io);
    ffmpeg_quiet_end();
    return input->has_missed && status <= FL_PENDING ? request_missed(input) : status;
}

void ffmpeg_select_stream(ffmpeg_input *input, const AVStream *stream) {
    for (unsigned i = 0; i < input->format->nb_streams; i++)
        if (input->format->streams[i] != stream)
            input->format->streams[i]->discard = AVDISCARD_ALL;
}

fl_status ffmpeg_read_packet(ffmpeg_input *input, const AVStream *stream, AVPacket *out) {
    int error;
    do {
        av_packet_unref(out);
        error = av_read_frame(input->format, out);
    } while (error >= 0 && out->stream_index != stream->index && !input->has_missed);
    if (error == AVERROR_EOF && !input->has_missed)
        return FL_END;
    if (error < 0 || input->has_missed)
        return ffmpeg_input_fail(input, error, "the file is damaged or cut short");
    if (out->flags & AV_PKT_FLAG_CORRUPT)
        return fl->fail(input->call, FL_ERR_CORRUPT,
                        "the file ends within a packet; was the copy cut short?");
    return FL_OK;
}

fl_status ffmpeg_skip_packet(ffmpeg_input *input, const AVStream *stream, const AVIndexEntry *entry,
                             AVPacket *out) {
    input->hole_start = (uint64_t)entry->pos;
    input->hole_end = input->hole_start + (uint64_t)entry->size;
    input->io->direct = 1; /* reads and seeks then bypass the buffer */
    fl_status status = ffmpeg_read_packet(input, stream, out);
    input->io->direct = 0;
    input->hole_start = input->hole_end = 0;
    return status;
}

/* ---- Decoding ---- */

fl_status ffmpeg_new_decoder(fl_plugin_call *call, enum AVCodecID codec, AVCodecContext **out) {
    *out = NULL;
    const AVCodec *decoder = NULL;
    void *next = NULL;
    for (const AVCodec *each; !decoder && (each = av_codec_iterate(&next));)
        for (size_t i = 0; each->id == codec && i < FF_ARRAY_ELEMS(decoders); i++)
            if (av_codec_is_decoder(each) && !strcmp(each->name, decoders[i]))
                decoder = each;
    if (!decoder)
        return fl->fail(call, FL_ERR_UNSUPPORTED, "the codec is %s, which is not supported",
                        codec == AV_CODEC_ID_NONE ? "unknown" : avcodec_get_name(codec));
    if (!(*out = avcodec_alloc_context3(decoder)))
        return ffmpeg_fail_memory(call);
    (*out)->thread_count = 1;
    return FL_OK;
}

fl_status ffmpeg_set_extradata(fl_plugin_call *call, AVCodecContext *context, const uint8_t *data,
                               size_t size_bytes) {
    if (!size_bytes)
        return FL_OK;
    if (!(context->extradata = av_mallocz(size_bytes + AV_INPUT_BUFFER_PADDING_SIZE)))
        return ffmpeg_fail_memory(call);
    memcpy(context->extradata, data, size_bytes);
    context->extradata_size = (int)size_bytes;
    return FL_OK;
}
