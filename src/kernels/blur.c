/* Both blurs copy a plane into a border, and then treat its rows as one long run. What they make of
 * the border between two rows is thrown away. */
#include "kernels/blur_loops.h"
#include "kernels/color.h"

#include <string.h>

static const fl_blur_kernels *kernels_for(fl_isa isa) {
    static const fl_blur_kernels portable = FL_BLUR_LOOPS;
#if defined(__x86_64__)
    if (fl_isa_has_avx2(isa))
        return &fl_blur_kernels_avx2;
#else
    (void)isa;
#endif
    return &portable;
}

static void copy_rows(const uint8_t *in, size_t stride_bytes, size_t width, size_t height,
                      uint8_t *out) {
    for (size_t y = 0; y < height; y++)
        memcpy(out + y * width, in + y * stride_bytes, width);
}

/* ---- Pillow's ---- */

/* The extended box of Gwosdek et al., "Theoretical foundations of Gaussian convolution by extended
 * box filtering" (2011). Which steps are in single precision decides the weights' last bits. */
float fl_gaussian_box_radius(float sigma) {
    float variance = sigma * sigma / FL_GAUSSIAN_PASSES;
    float length = (float)sqrt(12.0 * variance + 1), whole = (float)floor((length - 1.0) / 2);
    float excess = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance);
    return whole + excess / (6 * (variance - (whole + 1) * (whole + 1)));
}

static fl_box_pass plan_pass(float radius, size_t step) {
    uint32_t whole = (uint32_t)radius, inner = (uint32_t)(0x1p24F / (2 * radius + 1));
    return (fl_box_pass){whole, step, inner, ((1U << 24) - (2 * whole + 1) * inner) / 2};
}

bool fl_box_blur(fl_isa isa, fl_planes in, float radius_x, float radius_y, int32_t passes,
                 uint8_t *out, fl_arena *arena) {
    size_t width = (size_t)in.width, height = (size_t)in.height;
    size_t border_x = (size_t)radius_x + 1, border_y = (size_t)radius_y + 1;
    size_t stride = width + 2 * border_x, rows = height + 2 * border_y;
    size_t corner = border_y * stride + border_x;
    size_t words = ((height - 1) * stride + width + FL_WORD_BYTES - 1) / FL_WORD_BYTES;
    /* The last word's taps may reach past the border. */
    uint8_t *from = fl_arena_alloc(arena, rows * stride + FL_WORD_BYTES, 1);
    uint8_t *to = fl_arena_alloc(arena, rows * stride + FL_WORD_BYTES, 1);
    if (!from || !to)
        return false;
    const fl_box_pass ways[] = {plan_pass(radius_x, 1), plan_pass(radius_y, stride)};
    for (int32_t c = 0; c < in.channels; c++, out += width * height) {
        fl_surround_plane(in, c, border_x, border_y, from);
        for (int32_t pass = 0; pass < 2 * passes; pass++) {
            kernels_for(isa)->box(from + corner, ways[pass / passes], words, to + corner);
            fl_repeat_edges(to, width, height, border_x, border_y);
            uint8_t *spare = from;
            from = to;
            to = spare;
        }
        copy_rows(from + corner, stride, width, height, out);
    }
    return true;
}

/* ---- PyTorch's ----
 *
 * Two passes of one dimension give nearly the same sums as the whole kernel, for far less work.
 * Only a sum that lies within the bound of their difference from a tie can round the other way, and
 * those few are done again in PyTorch's order. */

/* The most that rounding moves a float32 below 256. */
#define ROUNDING 0x1p-17
/* The passes leave out weights below this. */
#define LEAST_WEIGHT 1e-7F
/* They go over this many rows at a time, which keeps their floats in the first-level cache. */
#define BAND_ROWS ((size_t)8)

bool fl_taps_fit(fl_taps taps, int32_t size) {
    if (taps.radius < 0 || taps.radius > FL_MAX_CONVOLUTION_RADIUS || taps.radius >= size)
        return false;
    double total = 0;
    for (int32_t i = 0; i <= 2 * taps.radius; i++)
        total += taps.weights[i] >= 0 ? taps.weights[i] : NAN;
    return total < 1.0001;
}

static int32_t useful_radius(fl_taps taps) {
    int32_t radius = taps.radius;
    while (radius > 0 && taps.weights[taps.radius + radius] < LEAST_WEIGHT)
        radius--;
    return radius;
}

/* The weight that the passes give to a tap: they take the kernel for symmetric. */
static double weight_in_pass(fl_taps taps, int32_t useful, int32_t tap) {
    int32_t distance = tap < taps.radius ? taps.radius - tap : tap - taps.radius;
    return distance <= useful ? taps.weights[taps.radius + distance] : 0;
}

static float bound_difference(fl_taps columns, fl_taps rows) {
    int32_t useful_x = useful_radius(columns), useful_y = useful_radius(rows);
    /* In a pass, each tap's addition rounds, and its products and pair sums as much as 4 more. */
    double bound = (useful_x + useful_y + 10) * ROUNDING;
    for (int32_t y = 0; y <= 2 * rows.radius; y++) {
        for (int32_t x = 0; x <= 2 * columns.radius; x++) {
            float weight = rows.weights[y] * columns.weights[x];
            double ours = weight_in_pass(rows, useful_y, y) * weight_in_pass(columns, useful_x, x);
            /* A step of the chain is off by no more than its own term, either. */
            bound += 255 * fabs(weight - ours) + FL_MIN(ROUNDING, 255.0 * weight);
        }
    }
    return (float)bound;
}

static void reflect_edges(uint8_t *surrounded, size_t width, size_t height, size_t border_x,
                          size_t border_y) {
    size_t stride = width + 2 * border_x;
    uint8_t *top = surrounded + border_y * stride, *bottom = top + (height - 1) * stride;
    for (uint8_t *row = top; row <= bottom; row += stride) {
        for (size_t i = 1; i <= border_x; i++) {
            row[border_x - i] = row[border_x + i];
            row[border_x + width - 1 + i] = row[border_x + width - 1 - i];
        }
    }
    for (size_t i = 1; i <= border_y; i++) {
        memcpy(top - i * stride, top + i * stride, stride);
        memcpy(bottom + i * stride, bottom - i * stride, stride);
    }
}

typedef struct convolution {
    const fl_blur_kernels *kernels;
    const fl_color_kernels *colors;
    fl_taps columns, rows;
    float margin;
    size_t width, stride;
    uint8_t *surrounded;
    float *floats;           /* of a band */
    uint8_t *levels, *marks; /* likewise */

    /* The pixels that wait to be done again. */
    const uint8_t *corners[FL_CHAINS];
    uint8_t *places[FL_CHAINS];
    size_t waiting;
} convolution;

static void redo_waiting(convolution *job) {
    uint8_t levels[FL_CHAINS];
    for (size_t i = job->waiting; i < FL_CHAINS; i++)
        job->corners[i] = job->surrounded;
    job->kernels->chains(job->corners, job->stride, job->columns, job->rows, levels);
    for (size_t i = 0; i < job->waiting; i++)
        *job->places[i] = levels[i];
    job->waiting = 0;
}

static void convolve_band(convolution *job, size_t top, size_t height, uint8_t *out) {
    size_t stride = job->stride, count = (height - 1) * stride + job->width;
    const uint8_t *band = job->surrounded + top * stride;
    const uint8_t *rows[2 * FL_MAX_CONVOLUTION_RADIUS + 1];
    int32_t radius_x = job->columns.radius, radius_y = job->rows.radius;
    for (size_t tap = 0; tap <= 2 * (size_t)radius_y; tap++)
        rows[tap] = band + tap * stride;
    job->colors->blur_down(rows + radius_y, job->rows.weights + radius_y, useful_radius(job->rows),
                           height * stride, job->floats);
    job->kernels->across(job->floats + radius_x, job->columns.weights + radius_x,
                         useful_radius(job->columns), job->margin, count, job->levels, job->marks);
    copy_rows(job->levels, stride, job->width, height, out);

    const uint8_t *end = job->marks + count;
    for (const uint8_t *mark = job->marks; (mark = memchr(mark, 1, (size_t)(end - mark))); mark++) {
        size_t at = (size_t)(mark - job->marks);
        if (at % stride >= job->width)
            continue;
        job->corners[job->waiting] = band + at;
        job->places[job->waiting] = out + at / stride * job->width + at % stride;
        if (++job->waiting == FL_CHAINS)
            redo_waiting(job);
    }
}

bool fl_convolve(fl_isa isa, fl_planes in, fl_taps columns, fl_taps rows, uint8_t *out,
                 fl_arena *arena) {
    size_t width = (size_t)in.width, height = (size_t)in.height;
    size_t border_x = (size_t)columns.radius, border_y = (size_t)rows.radius;
    size_t stride = width + 2 * border_x;
    convolution job = {kernels_for(isa),
                       fl_color_kernels_for(isa),
                       columns,
                       rows,
                       bound_difference(columns, rows),
                       width,
                       stride,
                       .surrounded = fl_arena_alloc(arena, height + 2 * border_y, stride),
                       .floats = fl_arena_alloc(arena, BAND_ROWS * stride, sizeof(float)),
                       .levels = fl_arena_alloc(arena, BAND_ROWS, stride),
                       .marks = fl_arena_alloc(arena, BAND_ROWS, stride)};
    if (!job.surrounded || !job.floats || !job.levels || !job.marks)
        return false;
    for (int32_t c = 0; c < in.channels; c++, out += width * height) {
        for (size_t y = 0; y < height; y++)
            memcpy(job.surrounded + (border_y + y) * stride + border_x,
                   fl_planes_at(in, c) + y * width, width);
        reflect_edges(job.surrounded, width, height, border_x, border_y);
        for (size_t top = 0; top < height; top += BAND_ROWS)
            convolve_band(&job, top, FL_MIN(BAND_ROWS, height - top), out + top * width);
        if (job.waiting)
            redo_waiting(&job);
    }
    return true;
}
