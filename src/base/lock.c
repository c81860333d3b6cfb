#include "base/lock.h"

#include "base/thread.h"

#include <assert.h>
#include <stdatomic.h>
#include <time.h>

static atomic_bool is_timing;
static _Atomic int64_t held_ns;
static _Thread_local int held_count;
static _Thread_local int64_t held_since_ns;

static void note_taken(void) {
    if (held_count++ == 0)
        held_since_ns = atomic_load_explicit(&is_timing, memory_order_relaxed) ? fl_now_ns() : 0;
}

static void note_released(void) {
    if (--held_count == 0 && held_since_ns)
        held_ns += fl_now_ns() - held_since_ns;
}

bool fl_holds_lock(void) {
    return held_count > 0;
}

void fl_lock(pthread_mutex_t *lock) {
    pthread_mutex_lock(lock);
    note_taken();
}

void fl_unlock(pthread_mutex_t *lock) {
    note_released();
    pthread_mutex_unlock(lock);
}

void fl_cond_init(pthread_cond_t *cond) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(cond, &attributes);
    pthread_condattr_destroy(&attributes);
}

void fl_cond_wait(pthread_cond_t *cond, pthread_mutex_t *lock) {
    fl_cond_wait_until(cond, lock, FL_NEVER);
}

bool fl_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *lock, int64_t deadline_ns) {
    struct timespec deadline = {deadline_ns / FL_NS_PER_SECOND, deadline_ns % FL_NS_PER_SECOND};
    note_released();
    int failure = deadline_ns == FL_NEVER ? pthread_cond_wait(cond, lock)
                                          : pthread_cond_timedwait(cond, lock, &deadline);
    note_taken();
    return !failure;
}

int64_t fl_time_locks(bool is_on) {
    is_timing = is_on;
    return atomic_exchange(&held_ns, 0);
}

#ifdef FL_LOCK_CHECKS

void fl_assert_unlocked(void) {
    assert(held_count == 0);
}

/* The linker sends the library's calls of these functions here. cmake/lock_checks.cmake reads the
 * list. Each takes at most six integers or pointers, which pass in registers. */
#define CHECKED(name)                                                                              \
    long __real_##name(long, long, long, long, long, long) __attribute__((weak));                  \
    long __wrap_##name(long a, long b, long c, long d, long e, long f);                            \
    long __wrap_##name(long a, long b, long c, long d, long e, long f) {                           \
        fl_assert_unlocked();                                                                      \
        return __real_##name(a, b, c, d, e, f);                                                    \
    }

CHECKED(open64)
CHECKED(openat64)
CHECKED(close)
CHECKED(stat64)
CHECKED(lstat64)
CHECKED(fstat64)
CHECKED(fstatat64)
CHECKED(statfs64)
CHECKED(fstatfs64)
CHECKED(statvfs64)
CHECKED(fstatvfs64)
CHECKED(access)
CHECKED(read)
CHECKED(pread64)
CHECKED(preadv64v2)
CHECKED(write)
CHECKED(writev)
CHECKED(eventfd_write)
CHECKED(pwrite64)
CHECKED(ftruncate64)
CHECKED(fsync)
CHECKED(flock)
CHECKED(fcntl64)
CHECKED(futimens)
CHECKED(utimensat)
CHECKED(mkdir)
CHECKED(rename)
CHECKED(link)
CHECKED(linkat)
CHECKED(mkostemp64)
CHECKED(readlink)
CHECKED(glob64)
CHECKED(unlink)
CHECKED(unlinkat)
CHECKED(opendir)
CHECKED(readdir64)
CHECKED(fopen64)
CHECKED(mmap64)
CHECKED(munmap)
CHECKED(syscall)
CHECKED(pthread_create)
CHECKED(pthread_join)

#endif
