#ifndef MEDIA_COMMON_CPU_H
#define MEDIA_COMMON_CPU_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
/* Whether the files named *_avx2.c may run. It reads the environment, so call it in `open`. */
static inline bool media_uses_avx2(void) {
    const char *wanted = getenv("FEEDLINE_KERNELS");
    return !(wanted && strcmp(wanted, "scalar") == 0) && __builtin_cpu_supports("avx2") &&
           __builtin_cpu_supports("fma");
}
#endif

#endif
