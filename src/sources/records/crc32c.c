#include "sources/records/crc32c.h"

#include "base/cpu.h"

#include <pthread.h>
#include <string.h>

#define POLYNOMIAL UINT32_C(0x82f63b78) /* with its bits reversed */

static uint32_t remainders[256];

static void fill_remainders(void) {
    for (uint32_t byte = 0; byte < FL_COUNT(remainders); byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? POLYNOMIAL : 0);
        remainders[byte] = crc;
    }
}

uint32_t fl_crc32c_scalar(fl_bytes bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_remainders);
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < bytes.size; i++)
        crc = crc >> 8 ^ remainders[(crc ^ bytes.data[i]) & 0xff];
    return ~crc;
}

#if defined(__x86_64__)
#include <nmmintrin.h>
#define CRC_TARGET "sse4.2"
#define HAS_INSTRUCTION() (fl_isa_has_avx2(fl_isa_active()))
#define ADD_WORD _mm_crc32_u64
#define ADD_BYTE _mm_crc32_u8
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#define HAS_INSTRUCTION() (fl_isa_active() == FL_ISA_NEON && getauxval(AT_HWCAP) & HWCAP_CRC32)
#ifdef __clang__
#define CRC_TARGET "crc"
#define ADD_WORD __builtin_arm_crc32cd
#define ADD_BYTE __builtin_arm_crc32cb
#else
#include <arm_acle.h>
#define CRC_TARGET "+crc"
#define ADD_WORD __crc32cd
#define ADD_BYTE __crc32cb
#endif
#endif

#ifdef CRC_TARGET
__attribute__((target(CRC_TARGET))) static uint32_t with_instruction(fl_bytes bytes) {
    uint64_t crc = UINT32_MAX, word;
    size_t i = 0;
    for (; i + sizeof word <= bytes.size; i += sizeof word) {
        memcpy(&word, bytes.data + i, sizeof word);
        crc = ADD_WORD(crc, word);
    }
    for (; i < bytes.size; i++)
        crc = ADD_BYTE((uint32_t)crc, bytes.data[i]);
    return ~(uint32_t)crc;
}
#endif

uint32_t fl_crc32c(fl_bytes bytes) {
#ifdef CRC_TARGET
    if (HAS_INSTRUCTION())
        return with_instruction(bytes);
#endif
    return fl_crc32c_scalar(bytes);
}
