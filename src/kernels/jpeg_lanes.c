/* The lock-step Huffman loops. A step waits for two loads in a row, so a lone lane leaves the CPU
 * idle; the steps of independent lanes overlap. */
#include "kernels/jpeg.h"

#include <string.h>

#define EACH_LANE _Pragma("GCC unroll 8") for (int i = 0; i < FL_JPEG_LANES; i++)
#define EACH_STEP _Pragma("GCC unroll 8") for (int step = 0; step < FL_JPEG_ROUND_STEPS; step++)

/* A step of no bits stores what it sees here, so the variants must agree even on the lowest bit,
 * which is a marker for those that count the bits gone by its place. */
static inline uint64_t refill(const uint8_t *stream, uint32_t bit) {
    uint64_t word;
    memcpy(&word, stream + bit / 8, sizeof word);
    return (__builtin_bswap64(word) | 1) << bit % 8;
}

static inline __attribute__((always_inline)) void run(const fl_jpeg_machine *machine,
                                                      const uint8_t *stream, fl_jpeg_lane *lanes,
                                                      uint32_t rounds, bool is_walking) {
    uint64_t bits[FL_JPEG_LANES];
    size_t state[FL_JPEG_LANES];
    uint32_t bit[FL_JPEG_LANES];
    uint8_t *output[FL_JPEG_LANES];
    EACH_LANE {
        state[i] = lanes[i].state;
        bit[i] = lanes[i].bit;
        output[i] = lanes[i].output;
    }
    for (bool is_due = false; !is_due; is_due |= --rounds == 0) {
        EACH_LANE {
            bits[i] = refill(stream, bit[i]);
        }
        EACH_STEP EACH_LANE {
            const fl_jpeg_state *now = &machine->states[state[i]];
            uint32_t entry = now->table + (uint32_t)(bits[i] >> now->shift);
            fl_jpeg_symbol symbol =
                is_walking ? (fl_jpeg_symbol){machine->steps[entry], 0} : machine->symbols[entry];
            state[i] = (size_t)now->base + symbol.step.advance;
            uint16_t value = fl_jpeg_coefficient(symbol, bits[i]);
            bits[i] <<= symbol.step.bits;
            bit[i] += symbol.step.bits;
            if (is_walking)
                memcpy(output[i], &bit[i], sizeof bit[i]);
            else
                memcpy(output[i] + sizeof value * machine->states[state[i]].slot, &value,
                       sizeof value);
            output[i] += machine->output_bytes[state[i]];
        }
        EACH_LANE {
            is_due |= (is_walking ? bit[i] : (uintptr_t)output[i]) >= lanes[i].limit;
            is_due |= state[i] % FL_JPEG_PHASE_STATES >= FL_JPEG_STALLED;
        }
    }
    EACH_LANE {
        lanes[i].state = (uint32_t)state[i];
        lanes[i].bit = bit[i];
        lanes[i].output = output[i];
    }
}

void fl_jpeg_decode_scalar(const fl_jpeg_machine *machine, const uint8_t *stream,
                           fl_jpeg_lane lanes[FL_JPEG_LANES], uint32_t rounds) {
    run(machine, stream, lanes, rounds, false);
}

void fl_jpeg_walk_scalar(const fl_jpeg_machine *machine, const uint8_t *stream,
                         fl_jpeg_lane lanes[FL_JPEG_LANES], uint32_t rounds) {
    run(machine, stream, lanes, rounds, true);
}
