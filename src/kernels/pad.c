#include "kernels/pad.h"

#include "base/memory.h"

#include <string.h>

/* The places [begin, end) of a crop's axis that lie inside the image. */
typedef struct overlap {
    int64_t begin, end;
} overlap;

static overlap find_overlap(int64_t start, int64_t length, int64_t size) {
    int64_t begin = FL_MIN(FL_MAX(-start, 0), length);
    return (overlap){begin, FL_MIN(FL_MAX(size - start, begin), length)};
}

size_t fl_pad_fold(int64_t place, int64_t size, fl_pad_mode mode) {
    if (mode == FL_PAD_EDGE || size == 1)
        return (size_t)FL_MIN(FL_MAX(place, 0), size - 1);
    int64_t repeats_edge = mode == FL_PAD_SYMMETRIC;
    int64_t period = 2 * (size - 1 + repeats_edge);
    if (place < 0)
        place = -place - repeats_edge;
    if (place >= period)
        place %= period;
    return (size_t)(place < size ? place : period - place - repeats_edge);
}

static void fill_pixels(uint8_t *out, size_t size_bytes, const uint8_t *fill, size_t channels) {
    if (memcmp(fill, fill + 1, channels - 1) == 0) {
        memset(out, fill[0], size_bytes);
        return;
    }
    memcpy(out, fill, channels);
    for (size_t done = channels; done < size_bytes; done *= 2)
        memcpy(out + done, out, FL_MIN(done, size_bytes - done));
}

void fl_crop_padded(const uint8_t *pixels, size_t stride_bytes, int32_t width, int32_t height,
                    int32_t channels, fl_rect rect, fl_pad_mode mode,
                    const uint8_t fill[FL_MAX_CHANNELS], uint8_t *out) {
    size_t pixel_bytes = (size_t)channels, row_bytes = (size_t)rect.width * pixel_bytes;
    overlap columns = find_overlap(rect.x, rect.width, width);
    overlap rows = {0, rect.height};
    if (mode == FL_PAD_CONSTANT) {
        /* One long fill that is mostly overwritten costs less than two short ones a row. */
        fill_pixels(out, row_bytes * (size_t)rect.height, fill, pixel_bytes);
        rows = find_overlap(rect.y, rect.height, height);
    }

    size_t inside_bytes = (size_t)(columns.end - columns.begin) * pixel_bytes;
    for (int64_t y = rows.begin; y < rows.end; y++) {
        uint8_t *to = out + (size_t)y * row_bytes;
        size_t row =
            mode == FL_PAD_CONSTANT ? (size_t)(rect.y + y) : fl_pad_fold(rect.y + y, height, mode);
        const uint8_t *from = pixels + row * stride_bytes;
        if (inside_bytes)
            memcpy(to + columns.begin * channels, from + (rect.x + columns.begin) * channels,
                   inside_bytes);
        if (mode == FL_PAD_CONSTANT)
            continue;
        const overlap margins[] = {{0, columns.begin}, {columns.end, rect.width}};
        for (size_t side = 0; side < FL_COUNT(margins); side++) {
            for (int64_t x = margins[side].begin; x < margins[side].end; x++) {
                const uint8_t *pixel = from + fl_pad_fold(rect.x + x, width, mode) * pixel_bytes;
                for (int32_t c = 0; c < channels; c++)
                    to[x * channels + c] = pixel[c];
            }
        }
    }
}

/* In tiles, so that the rows that are read stay in cache. */
static inline __attribute__((always_inline)) void
transpose_with(size_t channels, const uint8_t *pixels, size_t width, size_t height, uint8_t *out) {
    const size_t tile_rows = 32;
    for (size_t top = 0; top < height; top += tile_rows)
        for (size_t x = 0; x < width; x++)
            for (size_t y = top; y < top + tile_rows && y < height; y++)
                memcpy(out + (x * height + y) * channels, pixels + (y * width + x) * channels,
                       channels);
}

void fl_transpose_pixels(const uint8_t *pixels, int32_t width, int32_t height, int32_t channels,
                         uint8_t *out) {
    if (channels == 1)
        transpose_with(1, pixels, (size_t)width, (size_t)height, out);
    else if (channels == 3)
        transpose_with(3, pixels, (size_t)width, (size_t)height, out);
    else
        transpose_with((size_t)channels, pixels, (size_t)width, (size_t)height, out);
}
