/* WebP through libwebp. An animation gives its first frame, on a canvas of transparent black.
 * libwebp has no allocator hook, so only the pixels are the arena's. */
#include "codec/format.h"

#ifdef FL_HAVE_WEBP

#include "codec/raster.h"

#include <errno.h>
#include <webp/decode.h>
#include <webp/demux.h>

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

/* The demuxer has checked that the frame lies on the canvas. */
static fl_status decode_frame(const WebPIterator *frame, fl_raster *raster, fl_arena *arena,
                              fl_error *err) {
    size_t pixel_bytes = fl_raster_pixel_bytes(raster->kind);
    size_t row_bytes = (size_t)raster->width * pixel_bytes;
    size_t size_bytes = row_bytes * (size_t)raster->height;
    raster->pixels = fl_arena_alloc(arena, size_bytes, 1);
    if (!raster->pixels)
        return fl_fail_memory(err);
    if (frame->width != raster->width || frame->height != raster->height)
        memset(raster->pixels, 0, size_bytes);

    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return fl_fail(err, FL_ERR_UNSUPPORTED, "libwebp is not the version that was built for");
    bool is_lossless = fl_bytes_hold((fl_bytes){frame->fragment.bytes, frame->fragment.size}, 0,
                                     FL_LITERAL("VP8L"));
    if (is_lossless) /* libwebp then holds the whole frame once more */
        fl_arena_reserve(arena, (size_t)frame->width * (size_t)frame->height * 4);
    size_t offset = (size_t)frame->y_offset * row_bytes + (size_t)frame->x_offset * pixel_bytes;
    config.output.colorspace = raster->kind == FL_RASTER_RGBA ? MODE_RGBA : MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA =
        (WebPRGBABuffer){raster->pixels + offset, (int)row_bytes, size_bytes - offset};
    return check(WebPDecode(frame->fragment.bytes, frame->fragment.size, &config), err);
}

static fl_status decode(const WebPDemuxer *demuxer, fl_raster *raster, fl_arena *arena,
                        fl_error *err) {
    raster->width = (int32_t)WebPDemuxGetI(demuxer, WEBP_FF_CANVAS_WIDTH);
    raster->height = (int32_t)WebPDemuxGetI(demuxer, WEBP_FF_CANVAS_HEIGHT);
    FL_TRY(fl_check_image_size(raster->width, raster->height, err));
    WebPIterator frame;
    if (!WebPDemuxGetFrame(demuxer, 1, &frame))
        return check(VP8_STATUS_BITSTREAM_ERROR, err);
    fl_status status = decode_frame(&frame, raster, arena, err);
    WebPDemuxReleaseIterator(&frame);
    return status;
}

fl_status fl_open_webp(fl_image *image, fl_bytes encoded, const fl_decode_options *options,
                       fl_arena *arena, fl_error *err) {
    WebPBitstreamFeatures features;
    errno = 0;
    FL_TRY(check(WebPGetFeatures(encoded.data, encoded.size, &features), err));
    /* The RIFF header gives the size of what follows its 8 bytes, little-endian. */
    if (__builtin_bswap32((uint32_t)fl_read_big_endian(encoded.data + 4, 4)) > encoded.size - 8)
        return fl_fail_truncated(err, "WebP");
    WebPDemuxer *demuxer = WebPDemux(&(WebPData){encoded.data, encoded.size});
    if (!demuxer)
        return check(VP8_STATUS_BITSTREAM_ERROR, err);
    bool keeps_alpha = features.has_alpha && options->mode == FL_COLOR_UNCHANGED;
    fl_raster raster = {.kind = keeps_alpha ? FL_RASTER_RGBA : FL_RASTER_RGB,
                        .orientation = FL_UPRIGHT};
    fl_raster_orient(&raster, find_orientation(demuxer), options, image);
    fl_status status = decode(demuxer, &raster, arena, err);
    WebPDemuxDelete(demuxer);
    FL_TRY(status);
    return fl_raster_finish(&raster, options->mode, image, arena, err);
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
