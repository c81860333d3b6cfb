#include "base/hash.h"

#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Feedline's stored formats and kernels need a little-endian CPU"
#endif

enum {
    LANES = 4,
    BLOCK_BYTES = 16 * LANES
};

/* Multiplies two words and folds the product. The operands are added back, so that a factor of
 * zero loses neither the state nor the other word. */
static inline uint64_t absorb(uint64_t state, const uint8_t *bytes, uint64_t constant) {
    uint64_t a, b;
    memcpy(&a, bytes, 8);
    memcpy(&b, bytes + 8, 8);
    a ^= constant;
    b ^= state;
    __extension__ unsigned __int128 product = (unsigned __int128)a * b;
    return ((uint64_t)product ^ (uint64_t)(product >> 64)) + (a ^ (b << 32 | b >> 32));
}

static inline void absorb_block(uint64_t lane[LANES], const uint8_t *block) {
    /* Fractional bits of the square roots of 2, 3, 5 and 7. */
    lane[0] = absorb(lane[0], block, UINT64_C(0x6a09e667f3bcc908));
    lane[1] = absorb(lane[1], block + 16, UINT64_C(0xbb67ae8584caa73b));
    lane[2] = absorb(lane[2], block + 32, UINT64_C(0x3c6ef372fe94f82b));
    lane[3] = absorb(lane[3], block + 48, UINT64_C(0xa54ff53a5f1d36f1));
}

fl_hash128 fl_hash_bytes128(uint64_t seed, const void *data, size_t size_bytes) {
    uint64_t start = fl_hash_add(seed, size_bytes);
    uint64_t lane[LANES];
    for (uint64_t i = 0; i < LANES; i++)
        lane[i] = fl_mix(start + (i + 1) * FL_GOLDEN);

    const uint8_t *bytes = data;
    for (; size_bytes >= BLOCK_BYTES; bytes += BLOCK_BYTES, size_bytes -= BLOCK_BYTES)
        absorb_block(lane, bytes);
    uint8_t tail[BLOCK_BYTES] = {0};
    if (size_bytes)
        memcpy(tail, bytes, size_bytes);
    absorb_block(lane, tail);

    fl_hash128 hash = {start, ~start};
    for (int i = 0; i < LANES; i++) {
        hash.low = fl_mix(hash.low ^ lane[i]);
        hash.high = fl_mix(hash.high + lane[LANES - 1 - i]);
    }
    return hash;
}

uint64_t fl_hash_bytes(uint64_t hash, const void *data, size_t size_bytes) {
    return fl_hash_bytes128(hash, data, size_bytes).low;
}

uint64_t fl_hash_text(uint64_t hash, const char *text) {
    return fl_hash_bytes(hash, text, strlen(text));
}
