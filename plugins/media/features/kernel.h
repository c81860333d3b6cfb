/* From frames of audio to their mel bands, in one pass over data that stays in the first cache.
 *
 * Each lane of a vector works on a frame of its own, with no shuffles and no fused multiply-adds.
 * So a transform may have any size, and every CPU gives the same bits. */
#ifndef MEDIA_FEATURES_KERNEL_H
#define MEDIA_FEATURES_KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BLOCK_FRAMES 8

/* A triangle of the mel matrix, without the zeros on either side. */
typedef struct mel_band {
    int32_t first_bin, bins;
    const float *weights;
} mel_band;

typedef struct fft_root {
    float re, im;
} fft_root;

typedef enum energy_kind {
    NO_ENERGY,
    RAW_ENERGY,
    WINDOWED_ENERGY
} energy_kind;

/* The steps, in their order. */
typedef struct mel_plan {
    int32_t frame_samples;
    bool removes_mean;
    float preemphasis;
    const float *window;
    int32_t fft_size;      /* zeros follow the frame */
    const fft_root *roots; /* exp(-2 pi i k / fft_size), for each k */
    bool takes_magnitude;  /* in place of the power */
    int32_t band_count;
    const mel_band *bands;
    float offset, floor; /* a band is log_scale * ln(max(x + offset, floor)) */
    float log_scale;     /* or with 0, x */
    energy_kind energy;  /* ln(max(the frame's energy, energy_floor)) follows the bands */
    float energy_floor;
} mel_plan;

typedef float block_row[BLOCK_FRAMES];

/* Writes a row for each band. False if a band is not finite. `work` has mel_work_bytes(), and is
 * aligned to 32 bytes. */
typedef bool mel_kernel(const mel_plan *plan, const float *const frames[BLOCK_FRAMES], void *work,
                        block_row *out);
mel_kernel mel_block_portable, mel_block_avx2;
mel_kernel *choose_mel_kernel(void);

static inline size_t mel_work_bytes(const mel_plan *plan) {
    return (size_t)plan->fft_size * 4 * sizeof(block_row);
}

#endif
