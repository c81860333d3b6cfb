/* The two passes of a resize. A vector holds eight sums, and each tap is one 32-bit multiply. */
#include "kernels/rows.h"

#include <immintrin.h>

/* Outputs per vector of doubles. */
#define QUAD 4
#define LANE_BYTES 16
/* A shuffle that widens byte 0 of a lane to 32 bits. Adding n to it picks byte n. */
#define PICK_BYTE ((int32_t)0x80808000)

static inline __m256i load(const void *from) {
    return _mm256_loadu_si256(from);
}

static inline __m256i add_product(__m256i sum, __m256i a, __m256i b) {
    return _mm256_add_epi32(sum, _mm256_mullo_epi32(a, b));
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
        __m256d centre = (output + (axis.start + 0.5)) * axis.scale;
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
    else
        fl_axis_weigh(axis);
}

/* ---- Across ---- */

/* How the source pixels of a block's eight outputs get into vectors. */
typedef enum reach {
    REACH_SHARED, /* one load of 16 bytes holds every tap of all eight */
    REACH_PAIRED, /* a load for each half of the block holds four taps */
    REACH_APART,  /* each output has loads of its own */
} reach;

#define PAIRED_TAPS 4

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

/* Adds `taps` taps to a block's sums, from 16-byte loads at `low` and `high` in each plane. */
FL_SPECIALISED void add_taps(reach kind, int32_t plane_count, int32_t taps,
                             const uint8_t *const *planes, size_t low, size_t high, __m256i offsets,
                             const int32_t *weights, __m256i *sums) {
    __m256i pixels[3];
    for (int32_t p = 0; p < plane_count; p++)
        pixels[p] =
            kind == REACH_SHARED
                ? _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(planes[p] + low)))
                : _mm256_loadu2_m128i((const void *)(planes[p] + high),
                                      (const void *)(planes[p] + low));
    for (int32_t t = 0; t < taps; t++, weights += FL_AXIS_BLOCK) {
        __m256i picks = _mm256_add_epi32(offsets, _mm256_set1_epi32(PICK_BYTE + t));
        __m256i weight = load(weights);
        for (int32_t p = 0; p < plane_count; p++)
            sums[p] = add_product(sums[p], _mm256_shuffle_epi8(pixels[p], picks), weight);
    }
}

FL_SPECIALISED void resize_near(reach kind, int32_t plane_count, int32_t taps, bool clamps,
                                const row_job *job) {
    const uint8_t *planes[3];
    for (int32_t p = 0; p < plane_count; p++)
        planes[p] = job->planes[p];
    const int32_t *first = job->axis->first, *weights = job->axis->weights;
    const int32_t *end = first + (size_t)job->axis->blocks * FL_AXIS_BLOCK;
    int32_t *out = job->out;
    size_t plane_step = job->plane_step;
    /* The output whose taps are leftmost, among those that share a load. */
    int32_t leftmost = !job->axis->is_reversed ? 0 : kind == REACH_SHARED ? 7 : 3;
    for (; first < end; first += FL_AXIS_BLOCK, out += FL_AXIS_BLOCK) {
        __m256i places = load(first);
        __m256i origins =
            kind == REACH_SHARED
                ? _mm256_set1_epi32(first[leftmost])
                : (__m256i)_mm256_permutevar_ps((__m256)places, _mm256_set1_epi32(leftmost));
        __m256i offsets = _mm256_sub_epi32(places, origins), sums[3];
        size_t low = (size_t)first[leftmost];
        size_t high = kind == REACH_SHARED ? low : (size_t)first[leftmost + 4];
        for (int32_t p = 0; p < plane_count; p++)
            sums[p] = _mm256_set1_epi32(1 << (FL_WEIGHT_BITS - 1));
        int32_t left = taps;
        for (; kind == REACH_PAIRED && left > PAIRED_TAPS; left -= PAIRED_TAPS) {
            add_taps(kind, plane_count, PAIRED_TAPS, planes, low, high, offsets, weights, sums);
            low += PAIRED_TAPS;
            high += PAIRED_TAPS;
            weights += (size_t)PAIRED_TAPS * FL_AXIS_BLOCK;
        }
        add_taps(kind, plane_count, left, planes, low, high, offsets, weights, sums);
        weights += (size_t)left * FL_AXIS_BLOCK;
        for (int32_t p = 0; p < plane_count; p++)
            store_levels(out + (size_t)p * plane_step, sums[p], clamps);
    }
}

/* Only the cubic filter overshoots. The unrolled counts are those of bilinear ratios up to 3. */
FL_SPECIALISED void resize_near_any(reach kind, int32_t plane_count, const row_job *job) {
    int32_t taps = job->axis->taps;
    switch (job->axis->filter == FL_FILTER_BICUBIC ? 0 : taps) {
    case 2:
        resize_near(kind, plane_count, 2, false, job);
        break;
    case 3:
        resize_near(kind, plane_count, 3, false, job);
        break;
    case 4:
        resize_near(kind, plane_count, 4, false, job);
        break;
    case 5:
        resize_near(kind, plane_count, 5, false, job);
        break;
    case 6:
        resize_near(kind, plane_count, 6, false, job);
        break;
    default:
        resize_near(kind, plane_count, taps, true, job);
    }
}

/* Each 32-bit element of `pixels` holds four consecutive taps of its output. */
FL_SPECIALISED __m256i add_quad(__m256i sum, __m256i pixels, const int32_t *weights, int32_t taps) {
    const __m256i picks = _mm256_setr_epi32(0, 4, 8, 12, 0, 4, 8, 12);
    for (int32_t t = 0; t < QUAD && t < taps; t++, weights += FL_AXIS_BLOCK) {
        __m256i tap = t == 0 ? _mm256_and_si256(pixels, _mm256_set1_epi32(255))
                      : t == 3
                          ? _mm256_srli_epi32(pixels, 24)
                          : _mm256_shuffle_epi8(
                                pixels, _mm256_add_epi32(picks, _mm256_set1_epi32(PICK_BYTE + t)));
        sum = add_product(sum, tap, load(weights));
    }
    return sum;
}

/* Adds up to 16 taps, by transposing 16 bytes of each output. */
FL_SPECIALISED __m256i add_apart(__m256i sum, const uint8_t *plane, const int32_t *first,
                                 const int32_t *weights, int32_t taps) {
    __m256i own[QUAD];
    for (size_t i = 0; i < QUAD; i++)
        own[i] = _mm256_loadu2_m128i((const void *)(plane + first[i + QUAD]),
                                     (const void *)(plane + first[i]));
    const size_t step = (size_t)QUAD * FL_AXIS_BLOCK;
    __m256i a = _mm256_unpacklo_epi32(own[0], own[1]), b = _mm256_unpacklo_epi32(own[2], own[3]);
    sum = add_quad(sum, _mm256_unpacklo_epi64(a, b), weights, taps);
    if (taps > 4)
        sum = add_quad(sum, _mm256_unpackhi_epi64(a, b), weights + step, taps - 4);
    if (taps <= 8)
        return sum;
    a = _mm256_unpackhi_epi32(own[0], own[1]);
    b = _mm256_unpackhi_epi32(own[2], own[3]);
    sum = add_quad(sum, _mm256_unpacklo_epi64(a, b), weights + 2 * step, taps - 8);
    if (taps > 12)
        sum = add_quad(sum, _mm256_unpackhi_epi64(a, b), weights + 3 * step, taps - 12);
    return sum;
}

static void resize_apart(int32_t plane_count, const row_job *job) {
    const fl_axis axis = *job->axis;
    for (int32_t i = 0; i < axis.blocks * FL_AXIS_BLOCK; i += FL_AXIS_BLOCK) {
        for (int32_t p = 0; p < plane_count; p++) {
            const uint8_t *plane = job->planes[p];
            const int32_t *weights = fl_axis_weights(&axis, i);
            __m256i sum = _mm256_set1_epi32(1 << (FL_WEIGHT_BITS - 1));
            int32_t left = axis.taps;
            for (; left > LANE_BYTES; left -= LANE_BYTES) {
                sum = add_apart(sum, plane, axis.first + i, weights, LANE_BYTES);
                plane += LANE_BYTES;
                weights += (size_t)LANE_BYTES * FL_AXIS_BLOCK;
            }
            sum = add_apart(sum, plane, axis.first + i, weights, left);
            store_levels(job->out + (size_t)p * job->plane_step + i, sum, true);
        }
    }
}

static void resize(const fl_axis *axis, const uint8_t *const *planes, int32_t plane_count,
                   int32_t *out, size_t plane_step) {
    row_job job = {axis, planes, out, plane_step};
    reach kind = axis->block_spread + axis->taps <= LANE_BYTES   ? REACH_SHARED
                 : axis->half_spread + PAIRED_TAPS <= LANE_BYTES ? REACH_PAIRED
                                                                 : REACH_APART;
    if (kind == REACH_APART) {
        resize_apart(plane_count, &job);
        return;
    }
    /* Three planes at once share the work on their shuffles and weights. */
    int32_t p = plane_count >= 3 ? 3 : 0;
    if (p && kind == REACH_SHARED)
        resize_near_any(REACH_SHARED, 3, &job);
    else if (p)
        resize_near_any(REACH_PAIRED, 3, &job);
    for (; p < plane_count; p++) {
        job = (row_job){axis, planes + p, out + (size_t)p * plane_step, plane_step};
        if (kind == REACH_SHARED)
            resize_near_any(REACH_SHARED, 1, &job);
        else
            resize_near_any(REACH_PAIRED, 1, &job);
    }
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

FL_SPECIALISED void blend_with(int32_t taps, int32_t *const *restrict rows,
                               const int32_t *restrict weights, size_t count,
                               uint8_t *restrict out) {
    for (size_t x = 0; x < count; x += FL_BLEND_BLOCK) {
        __m256i sums[4];
        for (size_t i = 0; i < 4; i++)
            sums[i] = _mm256_mullo_epi32(load(rows[0] + x + 8 * i), _mm256_set1_epi32(weights[0]));
        for (size_t t = 1; t < (size_t)taps; t++) {
            __m256i weight = _mm256_set1_epi32(weights[t * FL_AXIS_BLOCK]);
            for (size_t i = 0; i < 4; i++)
                sums[i] = add_product(sums[i], load(rows[t] + x + 8 * i), weight);
        }
        store_packed(out + x, round_sums(sums[0], sums[1]), round_sums(sums[2], sums[3]));
    }
}

static void blend(int32_t *const *restrict rows, const int32_t *restrict weights, int32_t taps,
                  size_t count, uint8_t *restrict out) {
    if (taps == 2)
        blend_with(2, rows, weights, count, out);
    else if (taps == 3)
        blend_with(3, rows, weights, count, out);
    else if (taps == 4)
        blend_with(4, rows, weights, count, out);
    else
        blend_with(taps, rows, weights, count, out);
}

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
    kernels->resize = resize;
    kernels->blend = blend;
    kernels->widen = widen;
    kernels->narrow = narrow;
}
