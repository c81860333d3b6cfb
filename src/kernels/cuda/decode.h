/* The kernel `decode`: each thread takes a span from its bits to its samples. A warp goes block by
 * block, so that its threads are together again for each IDCT, and no coefficient leaves the chip.
 */
#ifndef FL_KERNELS_CUDA_DECODE_H
#define FL_KERNELS_CUDA_DECODE_H

#include "kernels/cuda/huffman.h"
#include "kernels/cuda/idct.h"

/* The row * 8 + column of each coefficient of a scan. */
FL_DEVICE_TABLE uint8_t fl_cuda_zigzag[64] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63,
};

/* A thread's coefficients lie in pairs, a row of threads apart, so it has a bank to itself. */
enum {
    FL_CUDA_PAIR_STEP = 2 * FL_CUDA_THREADS
};

typedef struct fl_cuda_decoder {
    FL_ALIGNED(4) int16_t coefficients[32 * FL_CUDA_PAIR_STEP];
    uint32_t places[3][64]; /* in the scan's order: the quantiser * 2^16 + the offset in those */
    fl_cuda_huffman tables[6];
} fl_cuda_decoder;

FL_DEVICE uint32_t fl_cuda_offset_of(uint32_t coefficient) {
    return coefficient / 2 * FL_CUDA_PAIR_STEP + coefficient % 2;
}

FL_DEVICE void fl_cuda_prepare_decoder(const fl_cuda_block *block, fl_cuda_decoder *decoder) {
    const fl_cuda_tables *given = FL_CUDA_AT(fl_cuda_tables, block->job, block->job->tables_at);
    uint32_t components = block->job->window.components;
    FL_EACH_THREAD(block) {
        if (thread < 2 * components)
            fl_cuda_measure_codes(&decoder->tables[thread], &given->codes[thread]);
        for (uint32_t i = thread; i < 2 * components * 256; i += FL_CUDA_THREADS)
            decoder->tables[i / 256].symbols[i % 256] = given->codes[i / 256].symbols[i % 256];
        for (uint32_t i = thread; i < components * 64; i += FL_CUDA_THREADS) {
            uint32_t at = fl_cuda_zigzag[i % 64];
            decoder->places[i / 64][i % 64] =
                (uint32_t)given->quant[i / 64][at] << 16 | fl_cuda_offset_of(at);
        }
    }
    FL_EACH_THREAD(block) {
        for (uint32_t table = 0; table < 2 * components; table++)
            for (uint32_t i = thread; i < 1 << FL_CUDA_SHORT_BITS; i += FL_CUDA_THREADS)
                fl_cuda_fill_short_code(&decoder->tables[table], i);
    }
}

FL_DEVICE void fl_cuda_put(int16_t *coefficients, uint32_t place, int32_t value) {
    coefficients[place & 0xFFFF] = (int16_t)((uint32_t)value * (place >> 16));
}

/* `dc` has 16 bits for each component. The result is whether any coefficient lies below the top
 * row. As in libjpeg, a run past the end of the block lands on its last coefficient. */
FL_DEVICE bool fl_cuda_read_block(const fl_cuda_decoder *decoder, uint32_t component,
                                  fl_cuda_bits *bits, uint64_t *dc, int16_t *coefficients) {
    FL_UNROLL
    for (uint32_t i = 0; i < 64; i++)
        coefficients[fl_cuda_offset_of(i)] = 0;
    const uint32_t *places = decoder->places[component];
    int32_t value;
    fl_cuda_read_symbol(&decoder->tables[2 * component], bits, &value);
    uint16_t before = (uint16_t)(*dc >> 16 * component), after = (uint16_t)(before + value);
    *dc ^= (uint64_t)(before ^ after) << 16 * component;
    fl_cuda_put(coefficients, places[0], after);
    uint32_t seen = 0;
    for (uint32_t k = 1; k < 64; k++) {
        uint32_t symbol = fl_cuda_read_symbol(&decoder->tables[2 * component + 1], bits, &value);
        k += symbol % 16 || symbol == 0xF0 ? symbol / 16 : 64;
        if (value) {
            uint32_t place = places[FL_MIN(k, 63U)];
            fl_cuda_put(coefficients, place, value);
            seen |= place;
        }
    }
    return (seen & 0xFFFF) >= fl_cuda_offset_of(8);
}

FL_DEVICE void fl_cuda_write_block(const int16_t *coefficients, bool has_lower_rows, uint8_t *out) {
    int32_t values[64];
    FL_UNROLL
    for (uint32_t i = 0; i < 64; i++)
        values[i] = coefficients[fl_cuda_offset_of(i)];
    fl_cuda_idct(values, has_lower_rows, (fl_cuda_samples *)out);
}

/* A field of the packed entry points, of up to 32 bits. */
FL_DEVICE uint32_t fl_cuda_entry_field(const fl_cuda_job *job, uint32_t bit, uint32_t width) {
    bit -= job->scan.skipped_bits;
    const uint32_t *words = FL_CUDA_AT(uint32_t, job, job->scan.entries_at) + bit / 32;
    return (uint32_t)(((uint64_t)words[1] << 32 | words[0]) >> bit % 32 &
                      (((uint64_t)1 << width) - 1));
}

/* Gives an entry's predictors, and adds to *bit its distance from the entry `from`. */
FL_DEVICE uint64_t fl_cuda_unpack_entry(const fl_cuda_job *job, uint32_t from, uint32_t entry,
                                        uint32_t *bit) {
    const uint8_t *widths = job->scan.widths;
    uint32_t step = (uint32_t)(widths[0] + widths[1] + widths[2] + widths[3]);
    for (; from < entry; from++)
        *bit += fl_cuda_entry_field(job, from * step, widths[0]);
    if (!entry)
        return 0;
    uint64_t dc = 0;
    uint32_t at = (entry - 1) * step;
    FL_UNROLL
    for (uint32_t c = 0; c < 3; c++) {
        at += widths[c];
        uint32_t field = fl_cuda_entry_field(job, at, widths[c + 1]);
        dc |= (uint64_t)(uint16_t)(field + (uint32_t)job->scan.least[c]) << 16 * c;
    }
    return dc;
}

FL_DEVICE void fl_cuda_decode_span(const fl_cuda_block *block, fl_cuda_decoder *decoder,
                                   uint32_t index, uint32_t thread) {
    const fl_cuda_window window = block->job->window;
    uint32_t row = index / window.row_spans, row_mcu = window.first_mcu + row * window.mcus_across;
    uint32_t row_entry = row_mcu / window.spacing_mcus,
             entry = row_entry + index % window.row_spans;
    uint32_t mcu = entry * window.spacing_mcus;
    uint32_t end_mcu = FL_MIN(mcu + window.spacing_mcus, row_mcu + window.columns);
    if (row >= window.rows || mcu >= end_mcu)
        return;
    uint32_t restart_mcu = (mcu / window.interval_mcus + 1) * window.interval_mcus;
    uint32_t bit = FL_CUDA_AT(uint32_t, block->job, block->job->scan.row_bits_at)[row];
    uint64_t dc = fl_cuda_unpack_entry(block->job, row_entry, entry, &bit);
    fl_cuda_bits bits = fl_cuda_bits_at(block, bit);
    int16_t *coefficients = decoder->coefficients + 2 * thread;
    uint32_t last_luma = window.phases - window.components;
    for (; mcu < end_mcu; mcu++) {
        if (mcu == restart_mcu) {
            fl_cuda_skip_bits(&bits, (32 - bits.used) % 8);
            dc = 0;
            restart_mcu += window.interval_mcus;
        }
        uint32_t first_block = (row * window.columns + mcu - row_mcu) * window.phases;
        for (uint32_t phase = 0; phase < window.phases; phase++) {
            uint32_t component = FL_MAX(phase, last_luma) - last_luma;
            bool has_lower_rows = fl_cuda_read_block(decoder, component, &bits, &dc, coefficients);
            if (mcu >= row_mcu)
                fl_cuda_write_block(coefficients, has_lower_rows,
                                    block->scratch + (first_block + phase) * 64);
        }
    }
}

FL_DEVICE void fl_cuda_decode(const fl_cuda_block *block) {
    FL_SHARED(fl_cuda_decoder, decoder);
    fl_cuda_prepare_decoder(block, &decoder);
    FL_EACH_THREAD(block) {
        FL_EACH_TILE(block) {
            fl_cuda_decode_span(block, &decoder, tile * FL_CUDA_THREADS + thread, thread);
        }
    }
}

#endif
