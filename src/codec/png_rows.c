#include "codec/png_rows.h"

#include "codec/png_inflate.h"
#include "kernels/unfilter.h"

#include <string.h>

_Static_assert(FL_MAX_PIXELS *(FL_UNFILTER_MOST_PIXEL_BYTES + 1) < INT32_MAX,
               "the inflaters count in 32 bits");
_Static_assert(FL_UNFILTER_GAP_BYTES >= FL_STRIP_SLACK_BYTES, "the gap is a strip's slack");

static size_t bytes_of(const fl_png_rows *rows, int32_t pixels) {
    return ((size_t)pixels * (size_t)(rows->samples * rows->bits) + 7) / 8;
}

static size_t filtered_stride(const fl_png_rows *rows) {
    return 1 + bytes_of(rows, rows->stored.width);
}

static fl_status inflate_rows(fl_png_rows *rows, int32_t count, bool is_all, fl_arena *arena) {
    size_t stride_bytes = filtered_stride(rows), size_bytes = (size_t)count * stride_bytes;
    uint8_t *filtered = fl_arena_alloc(arena, size_bytes + FL_UNFILTER_SLACK_BYTES, 1);
    if (!filtered)
        return FL_ERR_MEMORY;
    fl_status status = fl_png_inflate(rows->chunks, filtered, (uint32_t)size_bytes, is_all, arena);
    if (status != FL_OK)
        return status;
    for (size_t at = 0; at < size_bytes; at += stride_bytes)
        if (filtered[at] > FL_ROW_FILTER_PAETH)
            return FL_ERR_CORRUPT;
    rows->filtered = filtered;
    rows->filtered_rows = count;
    return FL_OK;
}

fl_status fl_png_check_rows(fl_png_rows *rows, fl_arena *arena) {
    return inflate_rows(rows, rows->stored.height, true, arena);
}

/* ---- Samples of other than 8 bits ------------------------------------------------------------ */

/* Grey is stretched to 0..255, and a palette's indices are not. */
static void unpack_narrow(const fl_png_rows *rows, const uint8_t *row, fl_rect rect, uint8_t *out) {
    unsigned bits = (unsigned)rows->bits, top = (1u << bits) - 1;
    unsigned scale = rows->stored.kind == FL_RASTER_GRAY ? 255 / top : 1;
    for (size_t x = 0, bit = (size_t)rect.x * bits; x < (size_t)rect.width; x++, bit += bits)
        out[x] = (uint8_t)((row[bit / 8] >> (8 - bits - bit % 8) & top) * scale);
}

static void unpack_wide(const fl_png_rows *rows, const uint8_t *restrict in, size_t width,
                        uint8_t *restrict out) {
    size_t samples = (size_t)rows->samples;
    if (rows->stored.kind == FL_RASTER_GRAY16) {
        for (size_t x = 0; x < width; x++) {
            out[2 * x] = in[2 * x + 1];
            out[2 * x + 1] = in[2 * x];
        }
    } else if (rows->stored.kind == FL_RASTER_RGBA && samples == 2) {
        for (size_t x = 0; x < width; x++) {
            memset(out + 4 * x, in[4 * x], 3);
            out[4 * x + 3] = in[4 * x + 2];
        }
    } else {
        for (size_t i = 0; i < width * samples; i++)
            out[i] = in[2 * i];
    }
}

/* `strip` starts at the left ends of its rows. `unpacked` has room for it, unless `bits` is 8. */
static void send(const fl_png_rows *rows, fl_strip strip, fl_rect rect, uint8_t *unpacked,
                 fl_strip_sink sink) {
    const uint8_t *row = strip.plane[0];
    size_t left_bytes = bytes_of(rows, rect.x);
    if (rows->bits == 8) {
        strip.plane[0] += left_bytes;
        sink.write(sink.user, &strip);
        return;
    }
    size_t row_bytes = (size_t)rect.width * fl_raster_pixel_bytes(rows->stored.kind);
    for (size_t y = 0; y < (size_t)strip.rows; y++, row += strip.stride_bytes) {
        if (rows->bits < 8)
            unpack_narrow(rows, row, rect, unpacked + y * row_bytes);
        else
            unpack_wide(rows, row + left_bytes, (size_t)rect.width, unpacked + y * row_bytes);
    }
    strip.plane[0] = unpacked;
    strip.stride_bytes = row_bytes;
    sink.write(sink.user, &strip);
}

/* ---- Rectangles ------------------------------------------------------------------------------ */

/* The nearest row, from `y` upwards, whose filter does not look at the row above it. */
static int32_t find_start(const fl_png_rows *rows, int32_t y) {
    size_t stride_bytes = filtered_stride(rows);
    while (y > 0 && rows->filtered[(size_t)y * stride_bytes] > FL_ROW_FILTER_LEFT)
        y--;
    return y;
}

static fl_status unfilter_rows(const fl_png_rows *rows, fl_rect rect, fl_strip_sink sink,
                               fl_arena *arena) {
    int32_t start = find_start(rows, rect.y), end = rect.y + rect.height;
    size_t most_rows = (size_t)FL_MIN(end - start, FL_UNFILTER_ROWS);
    fl_unfilter_band band = {.in_stride_bytes = filtered_stride(rows),
                             .row_bytes = bytes_of(rows, rect.x + rect.width),
                             .pixel_bytes = bytes_of(rows, 1)};
    band.out_stride_bytes = band.row_bytes + FL_UNFILTER_GAP_BYTES;
    band.out = fl_arena_alloc(arena, most_rows + 1, band.out_stride_bytes);
    size_t unpacked_pixels = rows->bits == 8 ? 0 : most_rows * (size_t)rect.width;
    uint8_t *unpacked = fl_arena_alloc(
        arena, unpacked_pixels * fl_raster_pixel_bytes(rows->stored.kind) + FL_STRIP_SLACK_BYTES,
        1);
    if (!band.out || !unpacked)
        return FL_ERR_MEMORY;
    band.above = memset(band.out + most_rows * band.out_stride_bytes, 0, band.out_stride_bytes);

    for (int32_t y = start; y < end; y += FL_UNFILTER_ROWS) {
        int32_t count = FL_MIN(end - y, FL_UNFILTER_ROWS), unwanted = FL_MAX(rect.y - y, 0);
        band.in = rows->filtered + (size_t)y * band.in_stride_bytes;
        band.rows = (size_t)count;
        fl_unfilter(fl_isa_active(), &band);
        band.above = band.out + (band.rows - 1) * band.out_stride_bytes;
        if (unwanted >= count)
            continue;
        fl_strip strip = {.plane = {band.out + (size_t)unwanted * band.out_stride_bytes},
                          .is_interleaved = true,
                          .stride_bytes = band.out_stride_bytes,
                          .first_row = y + unwanted - rect.y,
                          .rows = count - unwanted};
        send(rows, strip, rect, unpacked, sink);
    }
    return FL_OK;
}

fl_status fl_png_read_rows(fl_png_rows *rows, fl_rect rect, fl_strip_sink sink, fl_arena *arena) {
    int32_t end = rect.y + rect.height;
    fl_status status = rows->filtered_rows < end ? inflate_rows(rows, end, false, arena) : FL_OK;
    return status == FL_OK ? unfilter_rows(rows, rect, sink, arena) : status;
}
