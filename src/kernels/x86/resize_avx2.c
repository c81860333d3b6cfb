/* The two passes of a resize. A vector holds eight sums, and each tap is one 32-bit multiply.
 *
 * A ring of bytes with 16-bit multiplies, or writing floats straight from the vertical pass, would
 * gain under 4%. */
#include "kernels/lanczos_loops.h"
#include "kernels/rows.h"
#include "kernels/x86/lanes.h"

#include <immintrin.h>

/* Doubles in a vector, and bytes in a 32-bit element. */
#define QUAD 4
#define HALF_BLOCK (FL_AXIS_BLOCK / 2)

static inline __m256i load(const void *from) {
    return _mm256_loadu_si256(from);
}

/* The empty statement keeps the additions in order. gcc would regroup them, and run out of
 * registers. */
static inline __m256i add_product(__m256i sum, __m256i a, __m256i b) {
    sum = _mm256_add_epi32(sum, _mm256_mullo_epi32(a, b));
    __asm__("" : "+x"(sum));
    return sum;
}

/* ---- Weights: fl_axis_weigh's operations, in its order, on four outputs at once. ---- */

FL_SPECIALISED __m256d filter_at(fl_filter filter, __m256d place, __m256d centre, double shrink) {
    __m256d x = _mm256_andnot_pd(_mm256_set1_pd(-0.0), (place - centre + 0.5) * shrink);
    if (filter == FL_FILTER_BILINEAR)
        return _mm256_max_pd(1 - x, _mm256_setzero_pd());
    __m256d inner = (1.5 * x - 2.5) * x * x + 1;
    __m256d outer = (((x - 5) * x + 8) * x - 4) * -0.5;
    return _mm256_blendv_pd(_mm256_and_pd(outer, (__m256d)(x < 2)), inner, (__m256d)(x < 1));
}

FL_SPECIALISED void weigh_with(fl_filter filter, const fl_axis axis) {
    double shrink = 1 / axis.stretch;
    __m256d last = _mm256_set1_pd(axis.count - 1);
    for (int32_t i = 0; i < axis.blocks * FL_AXIS_BLOCK; i += QUAD) {
        __m256d output = _mm256_min_pd(_mm256_setr_pd(0, 1, 2, 3) + (double)i, last);
        if (axis.is_reversed)
            output = last - output;
        __m256d centre = axis.box_start + (output + (axis.start + 0.5)) * axis.scale;
        __m256d first = _mm256_cvtepi32_pd(_mm_loadu_si128((const void *)(axis.first + i))) +
                        (double)axis.input_start;
        __m256d total = _mm256_setzero_pd(), place = first;
        for (int32_t t = 0; t < axis.taps; t++, place += 1)
            total += filter_at(filter, place, centre, shrink);
        __m256d unit = (double)(1 << FL_WEIGHT_BITS) / total;
        int32_t *weights = fl_axis_weights(&axis, i);
        for (int32_t t = 0; t < axis.taps; t++, first += 1, weights += FL_AXIS_BLOCK) {
            __m256d weight = filter_at(filter, first, centre, shrink) * unit;
            __m256d sign = _mm256_and_pd(weight, _mm256_set1_pd(-0.0));
            weight += _mm256_or_pd(sign, _mm256_set1_pd(0.5));
            _mm_storeu_si128((void *)weights, _mm256_cvttpd_epi32(weight));
        }
    }
}

static void weigh(fl_axis *axis) {
    if (axis->filter == FL_FILTER_BILINEAR)
        weigh_with(FL_FILTER_BILINEAR, *axis);
    else if (axis->filter == FL_FILTER_BICUBIC)
        weigh_with(FL_FILTER_BICUBIC, *axis);
    else if (axis->filter == FL_FILTER_LANCZOS)
        fl_weigh_lanczos(axis);
    else
        fl_axis_weigh(axis);
}

/* ---- Across ---- */

typedef struct row_job {
    const fl_axis *axis;
    const uint8_t *const *planes;
    int32_t *out;
    size_t plane_step;
} row_job;

FL_SPECIALISED void store_levels(int32_t *out, __m256i sum, bool clamps) {
    __m256i levels = _mm256_srai_epi32(sum, FL_WEIGHT_BITS);
    if (clamps)
        levels = _mm256_min_epi32(_mm256_max_epi32(levels, _mm256_setzero_si256()),
                                  _mm256_set1_epi32(255));
    _mm256_storeu_si256((void *)out, levels);
}

/* Adds up to FL_LOAD_TAPS taps to a block's sums, from loads at `low` and `high` in each plane. */
FL_SPECIALISED void add_taps(int32_t group, int32_t plane_count, int32_t taps,
                             const uint8_t *const *planes, size_t low, size_t high,
                             const uint32_t *picks, const int32_t *weights, __m256i *sums) {
    __m256i pixels[3];
    for (int32_t p = 0; p < plane_count; p++) {
        const void *from = planes[p] + low;
        pixels[p] = group == FL_AXIS_BLOCK
                        ? _mm256_broadcastsi128_si256(_mm_loadu_si128(from))
                        : _mm256_loadu2_m128i((const void *)(planes[p] + high), from);
    }
    for (int32_t t = 0; t < taps; t++, picks += FL_AXIS_BLOCK, weights += FL_AXIS_BLOCK)
        for (int32_t p = 0; p < plane_count; p++)
            sums[p] =
                add_product(sums[p], _mm256_shuffle_epi8(pixels[p], load(picks)), load(weights));
}

FL_SPECIALISED void resize_near(int32_t group, int32_t plane_count, int32_t taps, bool clamps,
                                const row_job *job) {
    const uint8_t *planes[3];
    for (int32_t p = 0; p < plane_count; p++)
        planes[p] = job->planes[p];
    const int32_t *origins = job->axis->first + job->axis->leftmost, *weights = job->axis->weights;
    const uint32_t *picks = job->axis->picks;
    int32_t *out = job->out;
    size_t outputs = (size_t)job->axis->blocks * FL_AXIS_BLOCK, plane_step = job->plane_step;
    for (size_t i = 0; i < outputs; i += FL_AXIS_BLOCK, picks += FL_LOAD_TAPS * FL_AXIS_BLOCK) {
        size_t low = (size_t)origins[i];
        size_t high = group == HALF_BLOCK ? (size_t)origins[i + HALF_BLOCK] : low;
        __m256i sums[3];
        for (int32_t p = 0; p < plane_count; p++)
            sums[p] = _mm256_set1_epi32(1 << (FL_WEIGHT_BITS - 1));
        int32_t left = taps;
        for (; left > FL_LOAD_TAPS; left -= FL_LOAD_TAPS) {
            add_taps(group, plane_count, FL_LOAD_TAPS, planes, low, high, picks, weights, sums);
            low += FL_LOAD_TAPS;
            high += FL_LOAD_TAPS;
            weights += (size_t)FL_LOAD_TAPS * FL_AXIS_BLOCK;
        }
        add_taps(group, plane_count, left, planes, low, high, picks, weights, sums);
        weights += (size_t)left * FL_AXIS_BLOCK;
        for (int32_t p = 0; p < plane_count; p++)
            store_levels(out + (size_t)p * plane_step + i, sums[p], clamps);
    }
}

/* The unrolled counts are those of bilinear ratios up to 3. */
FL_SPECIALISED void resize_near_any(int32_t group, int32_t plane_count, const row_job *job) {
    int32_t taps = job->axis->taps;
    switch (fl_filter_overshoots(job->axis->filter) ? 0 : taps) {
    case 2:
        resize_near(group, plane_count, 2, false, job);
        break;
    case 3:
        resize_near(group, plane_count, 3, false, job);
        break;
    case 4:
        resize_near(group, plane_count, 4, false, job);
        break;
    case 5:
        resize_near(group, plane_count, 5, false, job);
        break;
    case 6:
        resize_near(group, plane_count, 6, false, job);
        break;
    default:
        resize_near(group, plane_count, taps, true, job);
    }
}

/* Adds `quads` times four taps, by transposing a load for each output. Then each 32-bit element
 * holds four taps of its own output. The last quad has `last_taps`. */
FL_SPECIALISED __m256i add_apart(int32_t quads, int32_t last_taps, const uint8_t *plane,
                                 const size_t *first, const int32_t *weights, __m256i sum) {
    const __m256i starts = _mm256_setr_epi32(0, 4, 8, 12, 0, 4, 8, 12);
    __m256i own[HALF_BLOCK];
    for (size_t i = 0; i < HALF_BLOCK; i++)
        own[i] = _mm256_loadu2_m128i((const void *)(plane + first[i + HALF_BLOCK]),
                                     (const void *)(plane + first[i]));
    fl_transpose_lanes(own);
#pragma GCC unroll 16
    for (int32_t t = 0; t < quads * QUAD; t++, weights += FL_AXIS_BLOCK) {
        if (t - (quads - 1) * QUAD >= last_taps)
            break;
        /* A mask can run on more of the core's units than a shuffle. */
        __m256i picks =
            _mm256_add_epi32(starts, _mm256_set1_epi32((int32_t)FL_PICK_BYTE + t % QUAD));
        __m256i tap = t % QUAD ? _mm256_shuffle_epi8(own[t / QUAD], picks)
                               : _mm256_and_si256(own[t / QUAD], _mm256_set1_epi32(255));
        sum = add_product(sum, tap, load(weights));
    }
    return sum;
}

/* One plane after another, as the transposed loads of three would not fit in the registers. */
FL_SPECIALISED void resize_apart_with(int32_t last_quads, int32_t plane_count, const row_job job) {
    const fl_axis axis = *job.axis;
    size_t whole_taps = (size_t)(axis.taps - 1) / FL_LOAD_BYTES * FL_LOAD_BYTES;
    int32_t last_taps = (axis.taps - 1) % QUAD + 1;
    for (int32_t i = 0; i < axis.blocks * FL_AXIS_BLOCK; i += FL_AXIS_BLOCK) {
        size_t first[FL_AXIS_BLOCK];
        for (int32_t k = 0; k < FL_AXIS_BLOCK; k++)
            first[k] = (size_t)axis.first[i + k];
#pragma GCC unroll 1
        for (int32_t p = 0; p < plane_count; p++) {
            const int32_t *weights = fl_axis_weights(&axis, i);
            const uint8_t *plane = job.planes[p], *last = plane + whole_taps;
            __m256i sum = _mm256_set1_epi32(1 << (FL_WEIGHT_BITS - 1));
            for (; plane < last;
                 plane += FL_LOAD_BYTES, weights += (size_t)FL_LOAD_BYTES * FL_AXIS_BLOCK)
                sum = add_apart(QUAD, QUAD, plane, first, weights, sum);
            sum = add_apart(last_quads, last_taps, plane, first, weights, sum);
            store_levels(job.out + (size_t)p * job.plane_step + i, sum, true);
        }
    }
}

static void resize_apart(int32_t plane_count, const row_job *job) {
    int32_t last_quads = (job->axis->taps - 1) % FL_LOAD_BYTES / QUAD + 1;
    if (last_quads == 1)
        resize_apart_with(1, plane_count, *job);
    else if (last_quads == 2)
        resize_apart_with(2, plane_count, *job);
    else if (last_quads == 3)
        resize_apart_with(3, plane_count, *job);
    else
        resize_apart_with(QUAD, plane_count, *job);
}

FL_SPECIALISED void resize_planes(int32_t plane_count, const row_job *job) {
    if (job->axis->group == FL_AXIS_BLOCK)
        resize_near_any(FL_AXIS_BLOCK, plane_count, job);
    else if (job->axis->group == HALF_BLOCK)
        resize_near_any(HALF_BLOCK, plane_count, job);
    else
        resize_apart(plane_count, job);
}

void fl_resize_avx2(const fl_axis *axis, const uint8_t *const *planes, int32_t plane_count,
                    int32_t *out, size_t plane_step) {
    /* Three planes at once share the loads of their shuffles and weights. */
    int32_t p = plane_count >= 3 ? 3 : 0;
    if (p)
        resize_planes(3, &(row_job){axis, planes, out, plane_step});
    for (; p < plane_count; p++)
        resize_planes(1, &(row_job){axis, planes + p, out + (size_t)p * plane_step, plane_step});
}

/* ---- Down ---- */

/* Packing works within lanes, so it leaves groups of four pixels out of order. */
static inline void store_packed(uint8_t *out, __m256i low_words, __m256i high_words) {
    __m256i bytes = _mm256_packus_epi16(low_words, high_words);
    __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256((void *)out, _mm256_permutevar8x32_epi32(bytes, order));
}

/* The low 16 bits cannot change the rounding, so it is done on twice as many sums at once. */
static inline __m256i round_sums(__m256i a, __m256i b) {
    __m256i words = _mm256_packs_epi32(_mm256_srai_epi32(a, 16), _mm256_srai_epi32(b, 16));
    return _mm256_mulhrs_epi16(words, _mm256_set1_epi16(1 << (15 + 16 - FL_WEIGHT_BITS)));
}

#define BLEND_VECTORS (FL_BLEND_BLOCK / 8)

FL_SPECIALISED void sum_rows(int32_t taps, int32_t *const *rows, const int32_t *weights, size_t x,
                             __m256i sums[BLEND_VECTORS]) {
    for (size_t i = 0; i < BLEND_VECTORS; i++)
        sums[i] = _mm256_mullo_epi32(load(rows[0] + x + 8 * i), _mm256_set1_epi32(weights[0]));
    for (size_t t = 1; t < (size_t)taps; t++) {
        __m256i weight = _mm256_set1_epi32(weights[t * FL_AXIS_BLOCK]);
        for (size_t i = 0; i < BLEND_VECTORS; i++)
            sums[i] = add_product(sums[i], load(rows[t] + x + 8 * i), weight);
    }
}

FL_SPECIALISED void blend_with(int32_t taps, int32_t *const *restrict rows,
                               const int32_t *restrict weights, size_t count,
                               uint8_t *restrict out) {
    for (size_t x = 0; x < count; x += FL_BLEND_BLOCK) {
        __m256i sums[BLEND_VECTORS];
        sum_rows(taps, rows, weights, x, sums);
        store_packed(out + x, round_sums(sums[0], sums[1]), round_sums(sums[2], sums[3]));
    }
}

FL_SPECIALISED void blend_floats_with(int32_t taps, bool streams, const fl_float_row *job) {
    int32_t *rows[FL_FLOAT_ROW_TAPS], weights[FL_FLOAT_ROW_TAPS * FL_AXIS_BLOCK];
    rows[0] = job->rows[0];
    weights[0] = job->weights[0];
    for (size_t t = 1; t < (size_t)taps; t++) {
        rows[t] = job->rows[t];
        weights[t * FL_AXIS_BLOCK] = job->weights[t * FL_AXIS_BLOCK];
    }
    /* One multiply rounds the high word of a sum and clears the low one, which leaves the level
     * times 2^16. The factors take that out again, exactly. */
    const __m256i rounding = _mm256_set1_epi32(1 << (16 + 15 + 16 - FL_WEIGHT_BITS));
    size_t width = job->width;
    for (size_t c = 0; c < job->channels; c++) {
        __m256 high = _mm256_set1_ps(job->levels->high[c] * 0x1p-16f);
        __m256 low = _mm256_set1_ps(job->levels->low[c] * 0x1p-16f);
        __m256 bias = _mm256_set1_ps(job->levels->bias[c]);
        float *out = job->out + c * job->out_step;
        for (size_t x = c * width; x < (c + 1) * width; x += FL_BLEND_BLOCK) {
            __m256i sums[BLEND_VECTORS];
            sum_rows(taps, rows, weights, x, sums);
            for (size_t i = 0; i < BLEND_VECTORS; i++, out += 8) {
                __m256 level = _mm256_cvtepi32_ps(_mm256_mulhrs_epi16(sums[i], rounding));
                __m256 value = _mm256_fmadd_ps(level, high, _mm256_fmadd_ps(level, low, bias));
                if (streams)
                    _mm256_stream_ps(out, value);
                else
                    _mm256_storeu_ps(out, value);
            }
        }
    }
}

#include "kernels/x86/blend_taps.h"

static void widen(const uint8_t *in, size_t count, int32_t *out) {
    for (size_t x = 0; x < count; x += FL_BLEND_BLOCK)
        for (size_t i = 0; i < FL_BLEND_BLOCK; i += 8)
            _mm256_storeu_si256((void *)(out + x + i),
                                _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)(in + x + i))));
}

static void narrow(const int32_t *in, size_t count, uint8_t *out) {
    for (size_t x = 0; x < count; x += FL_BLEND_BLOCK)
        store_packed(out + x, _mm256_packs_epi32(load(in + x), load(in + x + 8)),
                     _mm256_packs_epi32(load(in + x + 16), load(in + x + 24)));
}

void fl_upgrade_resize_avx2(fl_row_kernels *kernels) {
    kernels->weigh = weigh;
    kernels->resize = fl_resize_avx2;
    kernels->blend = blend;
    kernels->blend_floats = blend_floats;
    kernels->widen = widen;
    kernels->narrow = narrow;
}
