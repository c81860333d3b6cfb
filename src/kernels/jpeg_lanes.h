/* The lock-step Huffman loops. They are plain C, included once for each set of compiler flags. */
#ifndef FL_KERNELS_JPEG_LANES_H
#define FL_KERNELS_JPEG_LANES_H

#include "kernels/jpeg.h"

#include <string.h>

#define LANE_INLINE static inline __attribute__((always_inline))
#define EACH_LANE _Pragma("GCC unroll 8") for (int i = 0; i < FL_JPEG_LANES; i++)
#define EACH_STEP _Pragma("GCC unroll 8") for (int step = 0; step < FL_JPEG_ROUND_STEPS; step++)

/* The lowest set bit is a marker, whose place tells how many bits have gone since the byte. */
LANE_INLINE uint64_t refill(const uint8_t *byte, unsigned bits_gone) {
    uint64_t word;
    memcpy(&word, byte, sizeof word);
    return (__builtin_bswap64(word) | 1) << bits_gone;
}

LANE_INLINE size_t find_entry(const fl_jpeg_machine *machine, size_t state, uint64_t bits) {
    return (uint32_t)(bits >> machine->states[state].shift) + machine->states[state].table;
}

LANE_INLINE bool is_stalled(size_t state) {
    return (uint8_t)state >= FL_JPEG_STALLED;
}

static void decode_lanes(const fl_jpeg_machine *machine, const uint8_t *stream,
                         fl_jpeg_lane lanes[FL_JPEG_LANES], uint32_t rounds) {
    uint64_t bits[FL_JPEG_LANES];
    size_t state[FL_JPEG_LANES];
    uint8_t *output[FL_JPEG_LANES];
    /* Volatile keeps what is used once a round out of the registers, which are all needed. */
    const uint8_t *volatile byte[FL_JPEG_LANES];
    volatile uintptr_t limit[FL_JPEG_LANES];
    volatile uint32_t rounds_left = rounds;
    EACH_LANE {
        byte[i] = stream + lanes[i].bit / 8;
        bits[i] = UINT64_C(1) << lanes[i].bit % 8;
        state[i] = lanes[i].state;
        output[i] = lanes[i].output;
        limit[i] = lanes[i].limit;
    }
    do {
        EACH_LANE {
            size_t gone = (size_t)__builtin_ctzll(bits[i]);
            bits[i] = refill(byte[i] += gone / 8, gone % 8);
        }
        EACH_STEP EACH_LANE {
            size_t entry = find_entry(machine, state[i], bits[i]);
            state[i] = (size_t)machine->states[state[i]].base + machine->steps[entry].advance;
            unsigned taken = machine->steps[entry].bits;
            uint16_t value = (uint16_t)((bits[i] >> (-taken & 63)) + machine->biases[entry]);
            bits[i] <<= taken;
            memcpy(output[i] + 2 * (size_t)machine->states[state[i]].slot, &value, sizeof value);
            output[i] += machine->output_bytes[state[i]];
        }
        EACH_LANE {
            if ((uintptr_t)output[i] >= limit[i] || is_stalled(state[i]))
                goto stop;
        }
    } while (--rounds_left);
stop:
    EACH_LANE {
        lanes[i].bit = (uint32_t)(byte[i] - stream) * 8 + (uint32_t)__builtin_ctzll(bits[i]);
        lanes[i].state = (uint32_t)state[i];
        lanes[i].output = output[i];
    }
}

static void walk_lanes(const fl_jpeg_machine *machine, const uint8_t *stream,
                       fl_jpeg_lane lanes[FL_JPEG_LANES], uint32_t rounds) {
    uint64_t bits[FL_JPEG_LANES];
    size_t state[FL_JPEG_LANES];
    uint32_t bit[FL_JPEG_LANES];
    uint8_t *volatile output[FL_JPEG_LANES];
    volatile uint32_t limit[FL_JPEG_LANES];
    volatile uint32_t rounds_left = rounds;
    EACH_LANE {
        bit[i] = lanes[i].bit;
        state[i] = lanes[i].state;
        output[i] = lanes[i].output;
        limit[i] = (uint32_t)lanes[i].limit;
    }
    do {
        EACH_LANE bits[i] = refill(stream + bit[i] / 8, bit[i] % 8);
        EACH_STEP EACH_LANE {
            size_t entry = find_entry(machine, state[i], bits[i]);
            state[i] = (size_t)machine->states[state[i]].base + machine->steps[entry].advance;
            unsigned taken = machine->steps[entry].bits;
            bits[i] <<= taken;
            bit[i] += taken;
            uint8_t *at = output[i];
            memcpy(at, &bit[i], sizeof bit[i]);
            output[i] = at + machine->output_bytes[state[i]];
        }
        EACH_LANE {
            if (bit[i] >= limit[i] || is_stalled(state[i]))
                goto stop;
        }
    } while (--rounds_left);
stop:
    EACH_LANE {
        lanes[i].bit = bit[i];
        lanes[i].state = (uint32_t)state[i];
        lanes[i].output = output[i];
    }
}

#endif
