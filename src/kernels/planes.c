#include "kernels/planes.h"

#include "kernels/color.h"

#include <string.h>

void fl_look_up(const uint8_t *in, size_t count, const uint8_t table[256], uint8_t *out) {
    size_t i = 0;
    /* A store of one byte costs as much as one of eight. */
    for (uint64_t word; i + sizeof word <= count; i += sizeof word) {
        uint64_t result = 0;
        memcpy(&word, in + i, sizeof word);
        for (size_t shift = 0; shift < 64; shift += 8)
            result |= (uint64_t)table[word >> shift & 255] << shift;
        memcpy(out + i, &result, sizeof result);
    }
    for (; i < count; i++)
        out[i] = table[in[i]];
}

void fl_count_levels(const uint8_t *levels, size_t count, uint32_t counts[256]) {
    /* Neighbours are often equal, and with one histogram each count would wait for the last. */
    uint32_t parts[4][256] = {{0}};
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        for (size_t part = 0; part < 4; part++)
            parts[part][levels[i + part]]++;
    for (; i < count; i++)
        parts[0][levels[i]]++;
    for (int level = 0; level < 256; level++)
        counts[level] = parts[0][level] + parts[1][level] + parts[2][level] + parts[3][level];
}

#define TILE ((size_t)16)

/* Four perfect shuffles of a tile's rows transpose it, and the compiler makes each of vectors. */
static void transpose_tile(const uint8_t *in, size_t in_stride, uint8_t *out, size_t out_stride) {
    uint8_t tiles[2][TILE * TILE];
    for (size_t y = 0; y < TILE; y++)
        memcpy(tiles[0] + y * TILE, in + y * in_stride, TILE);
    for (size_t round = 0; round < 4; round++) {
        const uint8_t *from = tiles[round % 2];
        uint8_t *restrict to = tiles[1 - round % 2];
        for (size_t i = 0; i < TILE * TILE / 2; i++) {
            to[2 * i] = from[i];
            to[2 * i + 1] = from[TILE * TILE / 2 + i];
        }
    }
    for (size_t x = 0; x < TILE; x++)
        memcpy(out + x * out_stride, tiles[0] + x * TILE, TILE);
}

void fl_transpose_planes(fl_planes in, uint8_t *out) {
    size_t width = (size_t)in.width, height = (size_t)in.height;
    for (int32_t c = 0; c < in.channels; c++, out += width * height) {
        const uint8_t *plane = fl_planes_at(in, c);
        if (width < TILE || height < TILE) {
            for (size_t y = 0; y < height; y++)
                for (size_t x = 0; x < width; x++)
                    out[x * height + y] = plane[y * width + x];
            continue;
        }
        /* The last tiles overlap those before them. */
        for (size_t row = 0; row < height; row += TILE) {
            for (size_t column = 0; column < width; column += TILE) {
                size_t x = FL_MIN(column, width - TILE), y = FL_MIN(row, height - TILE);
                transpose_tile(plane + y * width + x, width, out + x * height + y, height);
            }
        }
    }
}

void fl_smooth_planes(fl_isa isa, fl_planes in, uint8_t *out) {
    size_t width = (size_t)in.width, area = fl_planes_area(in);
    memcpy(out, in.levels, area * (size_t)in.channels);
    if (in.width < 3 || in.height < 3)
        return;
    size_t count = area - 2 * width - 2;
    for (int32_t c = 0; c < in.channels; c++) {
        const uint8_t *inner = fl_planes_at(in, c) + width + 1;
        uint8_t *smoothed = out + (inner - in.levels);
        fl_color_kernels_for(isa)->smooth(inner, width, count, smoothed);
        for (size_t edge = width - 2; edge < count; edge += width)
            memcpy(smoothed + edge, inner + edge, 2);
    }
}

/* Pillow divides by multiplying with a reciprocal, which it finds in single precision. */
static inline void write_means(const uint32_t *columns, size_t block_width, size_t block_height,
                               size_t count, uint8_t *restrict out) {
    uint32_t pixels = (uint32_t)(block_width * block_height);
    uint32_t reciprocal = (uint32_t)(0x1p24F / (float)pixels);
    for (size_t x = 0; x < count; x++) {
        uint32_t sum = pixels / 2;
        for (size_t i = 0; i < block_width; i++)
            sum += columns[x * block_width + i];
        out[x] = (uint8_t)(sum * reciprocal >> 24);
    }
}

bool fl_reduce_planes(fl_planes in, int32_t factor_x, int32_t factor_y, fl_planes out,
                      fl_arena *arena) {
    size_t width = (size_t)in.width, step = (size_t)factor_x, whole = width / step;
    uint32_t *restrict columns = fl_arena_alloc(arena, width, sizeof *columns);
    if (!columns)
        return false;
    const uint8_t *row = in.levels;
    uint8_t *means = out.levels;
    for (int32_t c = 0; c < in.channels; c++) {
        for (int32_t y = 0; y < in.height; y += factor_y, means += out.width) {
            size_t rows = (size_t)FL_MIN(factor_y, in.height - y);
            memset(columns, 0, width * sizeof *columns);
            for (size_t i = 0; i < rows; i++, row += width)
                for (size_t x = 0; x < width; x++)
                    columns[x] += row[x];
            if (step == 2)
                write_means(columns, 2, rows, whole, means);
            else if (step == 3)
                write_means(columns, 3, rows, whole, means);
            else
                write_means(columns, step, rows, whole, means);
            if (width % step)
                write_means(columns + whole * step, width % step, rows, 1, means + whole);
        }
    }
    return true;
}

void fl_repeat_edges(uint8_t *surrounded, size_t width, size_t height, size_t border_x,
                     size_t border_y) {
    size_t stride = width + 2 * border_x;
    uint8_t *top = surrounded + border_y * stride, *bottom = top + (height - 1) * stride;
    for (size_t i = 0; i < border_x; i++) {
        for (uint8_t *row = top; row <= bottom; row += stride) {
            row[i] = row[border_x];
            row[border_x + width + i] = row[border_x + width - 1];
        }
    }
    for (size_t i = 1; i <= border_y; i++) {
        memcpy(top - i * stride, top, stride);
        memcpy(bottom + i * stride, bottom, stride);
    }
}

void fl_surround_plane(fl_planes in, int32_t channel, size_t border_x, size_t border_y,
                       uint8_t *out) {
    size_t width = (size_t)in.width, height = (size_t)in.height, stride = width + 2 * border_x;
    for (size_t y = 0; y < height; y++)
        memcpy(out + (border_y + y) * stride + border_x, fl_planes_at(in, channel) + y * width,
               width);
    fl_repeat_edges(out, width, height, border_x, border_y);
}
