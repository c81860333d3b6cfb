/* The process's limit of open files, which the library shares with the program. */
#ifndef FL_BASE_DESCRIPTORS_H
#define FL_BASE_DESCRIPTORS_H

#include "base/memory.h"

#include <sys/resource.h>

/* How many of the `wanted` descriptors one holder may take: up to an eighth of the limit, and at
 * least one. It costs a system call. */
static inline int fl_descriptor_share(int wanted) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return wanted;
    return (int)FL_MAX(FL_MIN(limit.rlim_cur / 8, (rlim_t)wanted), 1);
}

#endif
