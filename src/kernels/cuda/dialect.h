/* What lets one source be C for the host and CUDA C++ for NVRTC.
 * docs/internals/gpu.md has the design.
 *
 * A kernel is a function of a block. Its threads work only inside FL_EACH_THREAD, which ends with a
 * barrier, and pass nothing from one such step to the next but through memory. The host runs the
 * threads of a step one after another, in any order. */
#ifndef FL_KERNELS_CUDA_DIALECT_H
#define FL_KERNELS_CUDA_DIALECT_H

#define FL_CUDA_THREADS 128

#ifdef __CUDACC_RTC__

/* NVRTC has no system headers, and compiler.c gives it the constants of ours. */
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;

#define FL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define FL_MAX(a, b) ((a) > (b) ? (a) : (b))
#define FL_DEVICE static __device__ __forceinline__
#define FL_DEVICE_TABLE static __device__ const
#define FL_ALIGNED(bytes) alignas(bytes)
#define FL_UNROLL _Pragma("unroll")
#define FL_COUNT_ONES(word) ((uint32_t)__popc(word))
#define FL_SWAP_BYTES(word) __byte_perm(word, 0, 0x0123)
#define FL_SHARED(type, name) __shared__ type name
#define FL_EACH_THREAD(block)                                                                      \
    for (uint32_t thread = threadIdx.x, is_due = 1; is_due; is_due = 0, __syncthreads())

#else

#include "base/memory.h"
#include "kernels/axis.h"
#include "kernels/jpeg.h"

#include <string.h>

#define FL_DEVICE static inline
#define FL_DEVICE_TABLE static const
#define FL_ALIGNED(bytes) _Alignas(bytes)
#define FL_UNROLL
#define FL_COUNT_ONES(word) ((uint32_t)__builtin_popcount(word))
#define FL_SWAP_BYTES(word) __builtin_bswap32(word)
/* A device does not clear it either. */
#define FL_SHARED(type, name)                                                                      \
    type name;                                                                                     \
    memset(&(name), 0xA5, sizeof(name))
#define FL_EACH_THREAD(block)                                                                      \
    for (uint32_t turn = 0, thread;                                                                \
         turn < FL_CUDA_THREADS && (thread = (block)->order[turn], true); turn++)

#endif

FL_DEVICE int32_t fl_cuda_clamp(int32_t value, int32_t low, int32_t high) {
    return FL_MIN(FL_MAX(value, low), high);
}

#endif
