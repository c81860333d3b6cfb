/* WebP through libwebp. An animation gives its first frame, on a canvas of transparent black.
 * A first visit decodes the whole file. After that, libwebp stops below the crop, and filters and
 * converts little beside it. It has no allocator hook, so only the pixels are the arena's. */
#include "codec/format.h"

#ifdef FL_HAVE_WEBP

#include "codec/raster.h"
#include "codec/verdict.h"

#include <errno.h>
#include <webp/decode.h>
#include <webp/demux.h>

typedef struct webp_file {
    fl_raster stored;
    fl_color_mode mode;
    fl_bytes frame; /* its chunks: perhaps ALPH, and then VP8 or VP8L */
    fl_rect place;  /* of the frame; the demuxer has checked that it lies on the canvas */
} webp_file;

static fl_status check(VP8StatusCode code, fl_error *err) {
    /* libwebp reports some failed allocations as a broken file, which on_error would pass over. */
    if (code != VP8_STATUS_OK && errno == ENOMEM)
        return fl_fail_memory(err);
    switch (code) {
    case VP8_STATUS_OK:
        return FL_OK;
    case VP8_STATUS_OUT_OF_MEMORY:
        return fl_fail_memory(err);
    case VP8_STATUS_NOT_ENOUGH_DATA:
    case VP8_STATUS_SUSPENDED:
        return fl_fail_truncated(err, "WebP");
    default:
        return fl_fail(err, FL_ERR_CORRUPT, "the WebP file is corrupt");
    }
}

/* The file and each chunk start with a name and the little-endian size of what follows. */
static uint32_t read_size(const uint8_t *header) {
    return __builtin_bswap32((uint32_t)fl_read_big_endian(header + 4, 4));
}

static fl_bytes find_chunk(const WebPDemuxer *demuxer, const char *type) {
    WebPChunkIterator chunk;
    if (!WebPDemuxGetChunk(demuxer, type, 1, &chunk))
        return (fl_bytes){0};
    fl_bytes body = {chunk.chunk.bytes, chunk.chunk.size};
    WebPDemuxReleaseChunkIterator(&chunk);
    return body;
}

static fl_orientation find_orientation(const WebPDemuxer *demuxer) {
    return fl_find_orientation(find_chunk(demuxer, "EXIF"), find_chunk(demuxer, "XMP "));
}

static fl_status find_frame(const WebPDemuxer *demuxer, webp_file *file, fl_error *err) {
    file->stored.width = (int32_t)WebPDemuxGetI(demuxer, WEBP_FF_CANVAS_WIDTH);
    file->stored.height = (int32_t)WebPDemuxGetI(demuxer, WEBP_FF_CANVAS_HEIGHT);
    FL_TRY(fl_check_image_size(file->stored.width, file->stored.height, err));
    WebPIterator frame;
    if (!WebPDemuxGetFrame(demuxer, 1, &frame))
        return check(VP8_STATUS_BITSTREAM_ERROR, err);
    file->frame = (fl_bytes){frame.fragment.bytes, frame.fragment.size};
    file->place = (fl_rect){frame.x_offset, frame.y_offset, frame.width, frame.height};
    WebPDemuxReleaseIterator(&frame);
    return FL_OK;
}

static bool fills_canvas(const webp_file *file) {
    return file->place.width == file->stored.width && file->place.height == file->stored.height;
}

/* `rect` lies in the frame, and starts at even coordinates. */
static fl_status decode_part(const webp_file *file, fl_rect rect, WebPRGBABuffer out,
                             fl_arena *arena, fl_error *err) {
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return fl_fail(err, FL_ERR_UNSUPPORTED, "libwebp is not the version that was built for");
    /* Of a lossless frame, libwebp holds a copy of its own. */
    if (fl_bytes_hold(file->frame, 0, FL_LITERAL("VP8L")))
        fl_arena_reserve(arena, (size_t)file->place.width * (size_t)file->place.height * 4);
    config.options.use_cropping = 1;
    config.options.crop_left = rect.x;
    config.options.crop_top = rect.y;
    config.options.crop_width = rect.width;
    config.options.crop_height = rect.height;
    config.output.colorspace = file->stored.kind == FL_RASTER_RGBA ? MODE_RGBA : MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = out;
    errno = 0;
    return check(WebPDecode(file->frame.data, file->frame.size, &config), err);
}

static fl_status decode_canvas(webp_file *file, fl_arena *arena, fl_error *err) {
    size_t pixel_bytes = fl_raster_pixel_bytes(file->stored.kind);
    size_t row_bytes = (size_t)file->stored.width * pixel_bytes;
    size_t size_bytes = row_bytes * (size_t)file->stored.height;
    uint8_t *pixels = file->stored.pixels = fl_arena_alloc(arena, size_bytes, 1);
    if (!pixels)
        return fl_fail_memory(err);
    if (!fills_canvas(file))
        memset(pixels, 0, size_bytes);
    size_t offset = (size_t)file->place.y * row_bytes + (size_t)file->place.x * pixel_bytes;
    return decode_part(file, (fl_rect){0, 0, file->place.width, file->place.height},
                       (WebPRGBABuffer){pixels + offset, (int)row_bytes, size_bytes - offset},
                       arena, err);
}

/* libwebp interpolates colour as if the image ended at the crop, so it is given a pixel more. */
static fl_rect with_margin(fl_rect rect, const fl_raster *stored) {
    int32_t x = FL_MAX(rect.x - 1, 0) & ~1, y = FL_MAX(rect.y - 1, 0) & ~1;
    return (fl_rect){x, y, FL_MIN(rect.x + rect.width + 1, stored->width) - x,
                     FL_MIN(rect.y + rect.height + 1, stored->height) - y};
}

static fl_status read_stored(fl_image *image, fl_rect rect, int32_t shrink, fl_strip_sink sink,
                             fl_arena *arena, fl_error *err) {
    (void)shrink;
    const webp_file *file = image->decoder;
    fl_rect part = with_margin(rect, &file->stored);
    size_t pixel_bytes = fl_raster_pixel_bytes(file->stored.kind);
    size_t row_bytes = (size_t)part.width * pixel_bytes,
           size_bytes = row_bytes * (size_t)part.height;
    uint8_t *pixels = fl_arena_alloc(arena, size_bytes, 1);
    if (!pixels)
        return fl_fail_memory(err);
    FL_TRY(
        decode_part(file, part, (WebPRGBABuffer){pixels, (int)row_bytes, size_bytes}, arena, err));
    pixels += (size_t)(rect.y - part.y) * row_bytes + (size_t)(rect.x - part.x) * pixel_bytes;
    sink.write(sink.user, &(fl_strip){{pixels}, true, row_bytes, 0, rect.height});
    return FL_OK;
}

static fl_status read_webp(fl_image *image, fl_rect rect, int32_t shrink, fl_strip_sink sink,
                           fl_arena *arena, fl_error *err) {
    const webp_file *file = image->decoder;
    return fl_raster_read(&file->stored, file->mode, read_stored, image, rect, shrink, sink, arena,
                          err);
}

/* libwebp decodes a lossy frame's alpha whether or not it is wanted. Chunks have even sizes. */
static void drop_alpha(fl_bytes *frame) {
    if (frame->size < 8 || !fl_bytes_hold(*frame, 0, FL_LITERAL("ALPH")))
        return;
    size_t size_bytes = 8 + ((size_t)read_size(frame->data) + 1) / 2 * 2;
    if (fl_bytes_hold(*frame, size_bytes, FL_LITERAL("VP8 ")))
        *frame = (fl_bytes){frame->data + size_bytes, frame->size - size_bytes};
}

static fl_status begin(webp_file *file, fl_image *image, fl_bytes encoded, fl_keyed *store,
                       fl_arena *arena, fl_error *err) {
    fl_verdict verdict =
        fl_verdict_find(store, encoded, "libwebp", (uint64_t)WebPGetDecoderVersion(), arena);
    image->route = fl_verdict_route(&verdict);
    if (verdict.is_whole && fills_canvas(file)) {
        fl_raster_describe(&file->stored, file->mode, image);
        if (file->stored.kind == FL_RASTER_RGB)
            drop_alpha(&file->frame);
        image->decoder = file;
        image->read = read_webp;
        return FL_OK;
    }
    FL_TRY(decode_canvas(file, arena, err));
    if (!verdict.is_whole)
        fl_verdict_record(&verdict);
    return fl_raster_finish(&file->stored, file->mode, image, arena, err);
}

fl_status fl_open_webp(fl_image *image, fl_bytes encoded, const fl_decode_options *options,
                       fl_arena *arena, fl_error *err) {
    WebPBitstreamFeatures features;
    errno = 0;
    FL_TRY(check(WebPGetFeatures(encoded.data, encoded.size, &features), err));
    if (read_size(encoded.data) > encoded.size - 8)
        return fl_fail_truncated(err, "WebP");
    webp_file *file = fl_arena_alloc(arena, 1, sizeof *file);
    if (!file)
        return fl_fail_memory(err);
    WebPDemuxer *demuxer = WebPDemux(&(WebPData){encoded.data, encoded.size});
    if (!demuxer)
        return check(VP8_STATUS_BITSTREAM_ERROR, err);
    bool keeps_alpha = features.has_alpha && options->mode == FL_COLOR_UNCHANGED;
    *file =
        (webp_file){{.kind = keeps_alpha ? FL_RASTER_RGBA : FL_RASTER_RGB}, .mode = options->mode};
    fl_raster_orient(&file->stored, find_orientation(demuxer), options, image);
    fl_status status = find_frame(demuxer, file, err);
    WebPDemuxDelete(demuxer);
    FL_TRY(status);
    return begin(file, image, encoded, options->entry_points, arena, err);
}

/* Only the extended format has metadata, which its flags announce, and which follows the pixels. */
bool fl_measure_webp(fl_image *image, fl_bytes start, bool is_whole,
                     const fl_decode_options *options, fl_arena *arena) {
    (void)arena;
    WebPBitstreamFeatures features;
    if (WebPGetFeatures(start.data, start.size, &features) != VP8_STATUS_OK)
        return false;
    fl_raster raster = {
        .width = features.width, .height = features.height, .orientation = FL_UPRIGHT};
    if (options->apply_exif_orientation && fl_bytes_hold(start, 12, FL_LITERAL("VP8X")) &&
        (start.size <= 20 || start.data[20] & (EXIF_FLAG | XMP_FLAG))) {
        WebPDemuxer *demuxer = is_whole ? WebPDemux(&(WebPData){start.data, start.size}) : NULL;
        if (!demuxer)
            return false;
        raster.orientation = find_orientation(demuxer);
        WebPDemuxDelete(demuxer);
    }
    fl_raster_describe(&raster, options->mode, image);
    return fl_check_image_size(raster.width, raster.height, NULL) == FL_OK;
}

#else

bool fl_measure_webp(fl_image *image, fl_bytes start, bool is_whole,
                     const fl_decode_options *options, fl_arena *arena) {
    (void)image, (void)start, (void)is_whole, (void)options, (void)arena;
    return false;
}

fl_status fl_open_webp(fl_image *image, fl_bytes encoded, const fl_decode_options *options,
                       fl_arena *arena, fl_error *err) {
    (void)image, (void)encoded, (void)options, (void)arena;
    return fl_fail(err, FL_ERR_UNSUPPORTED,
                   "Feedline was built without WebP; install libwebp-dev and build it again");
}

#endif
