#include "codec/raster.h"

#include "base/error.h"

#include <assert.h>
#include <string.h>

size_t fl_raster_pixel_bytes(fl_raster_kind kind) {
    static const uint8_t BYTES[] = {
        [FL_RASTER_GRAY] = 1,   [FL_RASTER_GRAY_ALPHA] = 2,    [FL_RASTER_RGB] = 3,
        [FL_RASTER_RGBA] = 4,   [FL_RASTER_INVERTED_CMYK] = 4, [FL_RASTER_PALETTE] = 1,
        [FL_RASTER_GRAY16] = 2,
    };
    return BYTES[kind];
}

bool fl_raster_suits(fl_raster_kind kind, fl_color_mode mode) {
    if (mode == FL_COLOR_UNCHANGED)
        return kind != FL_RASTER_INVERTED_CMYK;
    return kind == (mode == FL_COLOR_RGB ? FL_RASTER_RGB : FL_RASTER_GRAY);
}

/* ---- Colour ---------------------------------------------------------------------------------- */

/* ITU-R 601 weights in 16 bits, rounded as in Pillow. A JPEG's own Y plane differs from this,
 * because RGB is rounded and clipped on the way. */
static inline uint8_t luma(uint32_t red, uint32_t green, uint32_t blue) {
    return (uint8_t)((red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16);
}

/* The light that an ink and the black leave: their product over 255, rounded. */
static inline uint8_t light_left(uint32_t inverted_ink, uint32_t inverted_black) {
    return (uint8_t)((inverted_ink * inverted_black + 127) / 255);
}

/* Alpha is dropped, not blended. It is inlined so that each loop is compiled for a known mode. */
__attribute__((always_inline)) static inline void
convert_colors(const fl_raster *raster, bool to_gray, uint8_t *restrict out) {
    const uint8_t *restrict in = raster->pixels;
    const uint8_t *restrict palette = raster->palette;
    size_t count = (size_t)raster->width * (size_t)raster->height;
#define EACH_PIXEL(step, red, green, blue)                                                         \
    for (size_t i = 0; i < count; i++, in += (step)) {                                             \
        if (to_gray) {                                                                             \
            out[i] = luma(red, green, blue);                                                       \
        } else {                                                                                   \
            out[3 * i] = (red);                                                                    \
            out[3 * i + 1] = (green);                                                              \
            out[3 * i + 2] = (blue);                                                               \
        }                                                                                          \
    }
    switch (raster->kind) {
    case FL_RASTER_GRAY:
        EACH_PIXEL(1, in[0], in[0], in[0])
        break;
    case FL_RASTER_GRAY_ALPHA:
        EACH_PIXEL(2, in[0], in[0], in[0])
        break;
    case FL_RASTER_RGB:
        EACH_PIXEL(3, in[0], in[1], in[2])
        break;
    case FL_RASTER_RGBA:
        EACH_PIXEL(4, in[0], in[1], in[2])
        break;
    case FL_RASTER_INVERTED_CMYK:
        EACH_PIXEL(4, light_left(in[0], in[3]), light_left(in[1], in[3]), light_left(in[2], in[3]))
        break;
    case FL_RASTER_PALETTE:
        EACH_PIXEL(1, palette[(size_t)in[0] * 3], palette[in[0] * 3 + 1], palette[in[0] * 3 + 2])
        break;
    case FL_RASTER_GRAY16:
        assert(!"16-bit grey is decoded to 8 bits for the other modes");
    }
#undef EACH_PIXEL
}

static void convert(const fl_raster *raster, fl_color_mode mode, uint8_t *restrict out) {
    if (mode == FL_COLOR_RGB) {
        convert_colors(raster, false, out);
    } else if (mode == FL_COLOR_GRAY) {
        convert_colors(raster, true, out);
    } else {
        assert(raster->kind == FL_RASTER_INVERTED_CMYK);
        const uint8_t *in = raster->pixels;
        for (size_t i = 0, size = (size_t)raster->width * (size_t)raster->height * 4; i < size; i++)
            out[i] = (uint8_t)~in[i];
    }
}

/* ---- Orientation ----------------------------------------------------------------------------- */

/* From an upright position to the stored one: first swap x and y, then mirror the stored axes. */
static const struct {
    bool swaps, mirrors_x, mirrors_y;
} TURNS[9] = {
    [2] = {false, true, false}, [3] = {false, true, true}, [4] = {false, false, true},
    [5] = {true, false, false}, [6] = {true, false, true}, [7] = {true, true, true},
    [8] = {true, true, false},
};

fl_rect fl_stored_rect(fl_rect rect, fl_orientation orientation, int32_t width, int32_t height) {
    if (TURNS[orientation].swaps)
        rect = (fl_rect){rect.y, rect.x, rect.height, rect.width};
    if (TURNS[orientation].mirrors_x)
        rect.x = width - rect.x - rect.width;
    if (TURNS[orientation].mirrors_y)
        rect.y = height - rect.y - rect.height;
    return rect;
}

__attribute__((always_inline)) static inline void
gather(const uint8_t *in, ptrdiff_t step_bytes, int32_t count, size_t pixel_bytes, uint8_t *out) {
    for (ptrdiff_t i = 0; i < count; i++)
        memcpy(out + (size_t)i * pixel_bytes, in + i * step_bytes, pixel_bytes);
}

static void turn_upright(const fl_raster *raster, const fl_image *image, size_t pixel_bytes,
                         uint8_t *out) {
    ptrdiff_t right_bytes = (ptrdiff_t)pixel_bytes, down_bytes = right_bytes * raster->width;
    const uint8_t *corner = image->pixels;
    if (TURNS[raster->orientation].mirrors_x) {
        corner += right_bytes * (raster->width - 1);
        right_bytes = -right_bytes;
    }
    if (TURNS[raster->orientation].mirrors_y) {
        corner += down_bytes * (raster->height - 1);
        down_bytes = -down_bytes;
    }
    bool swaps = TURNS[raster->orientation].swaps;
    ptrdiff_t x_bytes = swaps ? down_bytes : right_bytes,
              y_bytes = swaps ? right_bytes : down_bytes;
    /* A band of columns keeps the stored rows that it crosses in cache. */
    int32_t band = swaps ? 64 : image->width;
    for (int32_t x = 0; x < image->width; x += band) {
        int32_t count = FL_MIN(band, image->width - x);
        for (int32_t y = 0; y < image->height; y++) {
            const uint8_t *from = corner + y * y_bytes + x * x_bytes;
            uint8_t *to = out + ((size_t)y * (size_t)image->width + (size_t)x) * pixel_bytes;
            if (pixel_bytes == 3)
                gather(from, x_bytes, count, 3, to);
            else if (pixel_bytes == 1)
                gather(from, x_bytes, count, 1, to);
            else
                gather(from, x_bytes, count, pixel_bytes, to);
        }
    }
}

/* ---- Whole rasters --------------------------------------------------------------------------- */

void fl_raster_orient(fl_raster *raster, fl_orientation stated, const fl_decode_options *options,
                      fl_image *image) {
    raster->orientation = options->apply_exif_orientation ? stated : FL_UPRIGHT;
    image->orientation = raster->orientation;
    image->ignored_orientation = raster->orientation != stated ? stated : 0;
}

void fl_raster_describe(const fl_raster *raster, fl_color_mode mode, fl_image *image) {
    bool swaps = TURNS[raster->orientation].swaps, is_wide = raster->kind == FL_RASTER_GRAY16;
    image->width = swaps ? raster->height : raster->width;
    image->height = swaps ? raster->width : raster->height;
    image->dtype = is_wide ? FL_UINT16 : FL_UINT8;
    if (mode == FL_COLOR_UNCHANGED && !is_wide)
        image->channels = (int32_t)fl_raster_pixel_bytes(raster->kind);
    else
        image->channels = mode == FL_COLOR_RGB ? 3 : 1;
}

fl_status fl_raster_finish(const fl_raster *raster, fl_color_mode mode, fl_image *image,
                           fl_arena *arena, fl_error *err) {
    fl_raster_describe(raster, mode, image);
    size_t count = (size_t)raster->width * (size_t)raster->height;
    size_t pixel_bytes = image->dtype == FL_UINT16 ? 2 : (size_t)image->channels;
    image->pixels = raster->pixels;
    if (!fl_raster_suits(raster->kind, mode)) {
        uint8_t *converted = fl_arena_alloc(arena, count, pixel_bytes);
        if (!converted)
            return fl_fail_memory(err);
        convert(raster, mode, converted);
        image->pixels = converted;
    }
    if (raster->orientation != FL_UPRIGHT) {
        uint8_t *upright = fl_arena_alloc(arena, count, pixel_bytes);
        if (!upright)
            return fl_fail_memory(err);
        turn_upright(raster, image, pixel_bytes, upright);
        image->pixels = upright;
    }
    return FL_OK;
}

static void write_strip(void *user, const fl_strip *strip) {
    const fl_raster *raster = user;
    size_t channels = fl_raster_pixel_bytes(raster->kind), width = (size_t)raster->width;
    for (size_t y = 0; y < (size_t)strip->rows; y++) {
        uint8_t *out = raster->pixels + ((size_t)strip->first_row + y) * width * channels;
        if (strip->is_interleaved || channels == 1) {
            memcpy(out, strip->plane[0] + y * strip->stride_bytes, width * channels);
            continue;
        }
        for (size_t c = 0; c < channels; c++) {
            const uint8_t *in = strip->plane[c] + y * strip->stride_bytes;
            for (size_t x = 0; x < width; x++)
                out[x * channels + c] = in[x];
        }
    }
}

fl_strip_sink fl_raster_sink(fl_raster *raster) {
    return (fl_strip_sink){write_strip, raster};
}

/* ---- Rectangles ------------------------------------------------------------------------------ */

static void write_gray_as_rgb(void *user, const fl_strip *gray) {
    const fl_strip_sink *sink = user;
    fl_strip rgb = *gray;
    rgb.plane[1] = rgb.plane[2] = rgb.plane[0];
    rgb.is_interleaved = false;
    sink->write(sink->user, &rgb);
}

fl_status fl_raster_read(const fl_raster *stored, fl_color_mode mode, fl_image_reader *read_stored,
                         fl_image *image, fl_rect rect, int32_t shrink, fl_strip_sink sink,
                         fl_arena *arena, fl_error *err) {
    fl_raster part = *stored;
    if (part.orientation == FL_UPRIGHT && fl_raster_suits(part.kind, mode))
        return read_stored(image, rect, shrink, sink, arena, err);
    if (part.orientation == FL_UPRIGHT && part.kind == FL_RASTER_GRAY)
        return read_stored(image, rect, shrink, (fl_strip_sink){write_gray_as_rgb, &sink}, arena,
                           err);

    rect = fl_stored_rect(rect, part.orientation, (part.width + shrink - 1) / shrink,
                          (part.height + shrink - 1) / shrink);
    part.width = rect.width;
    part.height = rect.height;
    part.pixels = fl_arena_alloc(arena, (size_t)rect.width * (size_t)rect.height,
                                 fl_raster_pixel_bytes(part.kind));
    if (!part.pixels)
        return fl_fail_memory(err);
    FL_TRY(read_stored(image, rect, shrink, fl_raster_sink(&part), arena, err));
    fl_image done;
    FL_TRY(fl_raster_finish(&part, mode, &done, arena, err));
    sink.write(sink.user, &(fl_strip){.plane = {done.pixels},
                                      .is_interleaved = true,
                                      .stride_bytes = (size_t)done.width * (size_t)done.channels,
                                      .rows = done.height});
    return FL_OK;
}
