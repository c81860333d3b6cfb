/* Changes of layout and of type. A run that is not a whole number of steps ends with a step that
 * overlaps the one before, so nothing past its end is touched. */
#include "kernels/rows.h"
#include "kernels/x86/lanes.h"

#include <immintrin.h>

/* Shuffles work within lanes, so each lane takes a run of this many pixels of its own. */
#define LANE_PIXELS ((size_t)16)

#define LANES(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)

/* Byte i comes from a, b or c as i % 3 is 0, 1 or 2. */
static inline __m256i deal(__m256i a, __m256i b, __m256i c) {
    __m256i second = LANES(0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0);
    __m256i third = LANES(0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0);
    return _mm256_blendv_epi8(_mm256_blendv_epi8(a, b, second), c, third);
}

static inline void transpose_bytes(__m256i v[4]) {
    for (size_t i = 0; i < 4; i++)
        v[i] =
            _mm256_shuffle_epi8(v[i], LANES(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
}

FL_SPECIALISED void deinterleave(size_t channels, __m256i v[FL_MAX_CHANNELS]) {
    if (channels == 2) {
        __m256i order = LANES(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
        __m256i a = _mm256_shuffle_epi8(v[0], order), b = _mm256_shuffle_epi8(v[1], order);
        v[0] = _mm256_unpacklo_epi64(a, b);
        v[1] = _mm256_unpackhi_epi64(a, b);
    } else if (channels == 3) {
        /* A channel has one byte at each place in the three vectors. */
        __m256i a = deal(v[0], v[2], v[1]), b = deal(v[1], v[0], v[2]), c = deal(v[2], v[1], v[0]);
        v[0] = _mm256_shuffle_epi8(a, LANES(0, 3, 6, 9, 12, 15, 2, 5, 8, 11, 14, 1, 4, 7, 10, 13));
        v[1] = _mm256_shuffle_epi8(b, LANES(1, 4, 7, 10, 13, 0, 3, 6, 9, 12, 15, 2, 5, 8, 11, 14));
        v[2] = _mm256_shuffle_epi8(c, LANES(2, 5, 8, 11, 14, 1, 4, 7, 10, 13, 0, 3, 6, 9, 12, 15));
    } else if (channels == 4) {
        transpose_bytes(v);
        fl_transpose_lanes(v);
    }
}

FL_SPECIALISED void interleave(size_t channels, __m256i v[FL_MAX_CHANNELS]) {
    if (channels == 2) {
        __m256i a = v[0], b = v[1];
        v[0] = _mm256_unpacklo_epi8(a, b);
        v[1] = _mm256_unpackhi_epi8(a, b);
    } else if (channels == 3) {
        __m256i a = LANES(0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10, 5);
        __m256i b = LANES(5, 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10);
        __m256i c = LANES(10, 5, 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15);
        a = _mm256_shuffle_epi8(v[0], a);
        b = _mm256_shuffle_epi8(v[1], b);
        c = _mm256_shuffle_epi8(v[2], c);
        v[0] = deal(a, b, c);
        v[1] = deal(b, c, a);
        v[2] = deal(c, a, b);
    } else if (channels == 4) {
        fl_transpose_lanes(v);
        transpose_bytes(v);
    }
}

/* The two lanes of a step write `gap` pixels apart: a whole lane, unless the row is short. */
FL_SPECIALISED void split_with(size_t channels, bool flip_x, size_t gap, const fl_split job) {
    size_t width = (size_t)job.width, step = LANE_PIXELS + gap;
    for (int32_t y = 0; y < job.rows; y++) {
        const uint8_t *in = job.pixels + y * job.stride_bytes;
        uint8_t *out = job.planes + (size_t)y * width;
        for (size_t next = 0; next < width; next += step) {
            size_t x = FL_MIN(next, width - step);
            const uint8_t *low = in + (flip_x ? width - LANE_PIXELS - x : x) * channels;
            const uint8_t *high = flip_x ? low - gap * channels : low + gap * channels;
            __m256i v[FL_MAX_CHANNELS];
            for (size_t c = 0; c < channels; c++)
                v[c] = _mm256_loadu2_m128i((const void *)(high + c * LANE_PIXELS),
                                           (const void *)(low + c * LANE_PIXELS));
            deinterleave(channels, v);
            for (size_t c = 0; c < channels; c++) {
                uint8_t *to = out + c * job.plane_bytes + x;
                if (flip_x)
                    v[c] = _mm256_shuffle_epi8(
                        v[c], LANES(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0));
                if (gap == LANE_PIXELS)
                    _mm256_storeu_si256((void *)to, v[c]);
                else
                    _mm256_storeu2_m128i((void *)(to + gap), (void *)to, v[c]);
            }
        }
    }
}

FL_SPECIALISED void split_channels(size_t channels, const fl_split *job) {
    size_t width = (size_t)job->width;
    if (width < 2 * LANE_PIXELS)
        split_with(channels, job->flip_x, width - LANE_PIXELS, *job);
    else if (job->flip_x)
        split_with(channels, true, LANE_PIXELS, *job);
    else
        split_with(channels, false, LANE_PIXELS, *job);
}

static void split(const fl_split *job) {
    if ((size_t)job->width < LANE_PIXELS)
        fl_split_scalar(job);
    else if (job->channels == 1)
        split_channels(1, job);
    else if (job->channels == 2)
        split_channels(2, job);
    else if (job->channels == 3)
        split_channels(3, job);
    else
        split_channels(4, job);
}

FL_SPECIALISED void merge_with(size_t channels, const uint8_t *const *restrict planes,
                               size_t pixels, uint8_t *restrict out) {
    const size_t step = 2 * LANE_PIXELS;
    for (size_t next = 0; next < pixels; next += step) {
        size_t x = FL_MIN(next, pixels - step);
        __m256i v[FL_MAX_CHANNELS];
        for (size_t c = 0; c < channels; c++)
            v[c] = _mm256_loadu_si256((const void *)(planes[c] + x));
        interleave(channels, v);
        for (size_t c = 0; c < channels; c++) {
            uint8_t *to = out + x * channels + c * LANE_PIXELS;
            _mm256_storeu2_m128i((void *)(to + channels * LANE_PIXELS), (void *)to, v[c]);
        }
    }
}

static void merge(const uint8_t *const *planes, int32_t channels, size_t pixels, uint8_t *out) {
    if (pixels < 2 * LANE_PIXELS || channels == 1)
        fl_merge_scalar(planes, channels, pixels, out);
    else if (channels == 2)
        merge_with(2, planes, pixels, out);
    else if (channels == 3)
        merge_with(3, planes, pixels, out);
    else
        merge_with(4, planes, pixels, out);
}

/* ---- Floats ---- */

/* Levels are converted in pairs of vectors, which fill one vector of 16-bit floats. */
#define PAIR_LEVELS ((size_t)16)

typedef struct factors {
    __m256 high, low, bias;
} factors;

typedef struct conversion {
    /* Of consecutive vectors. They are all alike unless there are three channels. */
    factors phases[3];
    const uint8_t *in;
    size_t count;
    uint8_t *out;
} conversion;

static inline __m256 spread(const float values[FL_MAX_CHANNELS], __m256i channels) {
    __m128 lane = _mm_loadu_ps(values);
    return _mm256_permutevar_ps(_mm256_set_m128(lane, lane), channels);
}

static inline factors factors_of(const fl_levels *levels, int32_t first_channel, __m256i channels) {
    channels = _mm256_add_epi32(channels, _mm256_set1_epi32(first_channel));
    return (factors){spread(levels->high, channels), spread(levels->low, channels),
                     spread(levels->bias, channels)};
}

static inline __m256 floats_of(const uint8_t *in, factors f) {
    __m256 x = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)in)));
    return _mm256_fmadd_ps(x, f.high, _mm256_fmadd_ps(x, f.low, f.bias));
}

static inline __m256i bfloat16_of(__m256 floats) {
    __m256i bits = (__m256i)floats;
    __m256i is_odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    __m256i carry = _mm256_add_epi32(is_odd, _mm256_set1_epi32(0x7fff));
    return _mm256_srli_epi32(_mm256_add_epi32(bits, carry), 16);
}

FL_SPECIALISED void put(bool streams, void *out, __m256i value) {
    if (streams)
        _mm256_stream_si256(out, value);
    else
        _mm256_storeu_si256(out, value);
}

FL_SPECIALISED void convert_with(fl_dtype dtype, size_t period, bool streams,
                                 const conversion *job) {
    const size_t step = period * PAIR_LEVELS, item_bytes = dtype == FL_FLOAT32 ? 4 : 2;
    for (size_t next = 0; next < job->count; next += step) {
        size_t start = streams ? next : FL_MIN(next, job->count - step);
        for (size_t pair = 0; pair < period; pair++) {
            size_t i = start + pair * PAIR_LEVELS;
            __m256 a = floats_of(job->in + i, job->phases[2 * pair % period]);
            __m256 b = floats_of(job->in + i + 8, job->phases[(2 * pair + 1) % period]);
            uint8_t *out = job->out + i * item_bytes;
            if (dtype == FL_FLOAT32) {
                put(streams, out, (__m256i)a);
                put(streams, out + sizeof a, (__m256i)b);
            } else if (dtype == FL_FLOAT16) {
                put(streams, out,
                    _mm256_set_m128i(_mm256_cvtps_ph(b, _MM_FROUND_TO_NEAREST_INT),
                                     _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT)));
            } else {
                __m256i packed = _mm256_packus_epi32(bfloat16_of(a), bfloat16_of(b));
                put(streams, out, _mm256_permute4x64_epi64(packed, _MM_SHUFFLE(3, 1, 2, 0)));
            }
        }
    }
}

FL_SPECIALISED void convert_to(fl_dtype dtype, size_t period, bool may_stream,
                               const conversion *job) {
    /* Non-temporal stores spare reading the batch's lines into the cache. Streaming part of a line
     * costs far more than it saves. Whole lines are whole steps. */
    size_t size_bytes = job->count * (dtype == FL_FLOAT32 ? 4 : 2);
    if (may_stream && ((uintptr_t)job->out | size_bytes) % FL_CACHE_LINE == 0)
        convert_with(dtype, period, true, job);
    else
        convert_with(dtype, period, false, job);
}

FL_SPECIALISED void convert_any(const fl_levels *levels, size_t period, const conversion *job) {
    if (levels->dtype == FL_FLOAT32)
        convert_to(FL_FLOAT32, period, levels->may_stream, job);
    else if (levels->dtype == FL_FLOAT16)
        convert_to(FL_FLOAT16, period, levels->may_stream, job);
    else
        convert_to(FL_BFLOAT16, period, levels->may_stream, job);
}

static void convert(const fl_levels *levels, int32_t first_channel, int32_t channels,
                    const uint8_t *in, size_t count, void *out) {
    if (count < (channels == 3 ? 3 : 1) * PAIR_LEVELS) {
        fl_convert_scalar(levels, first_channel, channels, in, count, out);
    } else if (channels == 3) {
        factors a = factors_of(levels, first_channel, _mm256_setr_epi32(0, 1, 2, 0, 1, 2, 0, 1));
        factors b = factors_of(levels, first_channel, _mm256_setr_epi32(2, 0, 1, 2, 0, 1, 2, 0));
        factors c = factors_of(levels, first_channel, _mm256_setr_epi32(1, 2, 0, 1, 2, 0, 1, 2));
        convert_any(levels, 3, &(conversion){{a, b, c}, in, count, out});
    } else {
        __m256i places = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
        factors a = factors_of(levels, first_channel,
                               _mm256_and_si256(places, _mm256_set1_epi32(channels - 1)));
        convert_any(levels, 1, &(conversion){{a, a, a}, in, count, out});
    }
}

static void fence(void) {
    _mm_sfence();
}

void fl_upgrade_output_avx2(fl_row_kernels *kernels) {
    kernels->split = split;
    kernels->merge = merge;
    kernels->convert = convert;
    kernels->fence = fence;
}
