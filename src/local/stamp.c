#include "local/stamp.h"

#include "base/hash.h"
#include "base/thread.h"

#include <errno.h>
#include <sys/vfs.h>
#include <time.h>

/* A kernel's tick lasts at most 10 ms, and a file system that stores no fractions may count in
 * steps of 2 seconds. */
#define FINE_TICK_NS (20 * FL_NS_PER_MS)
#define COARSE_TICK_NS (3 * FL_NS_PER_SECOND)

static uint64_t in_ns(struct timespec time) {
    return (uint64_t)time.tv_sec * FL_NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

static uint64_t wall_clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return in_ns(now);
}

/* Mounted buckets and FAT number a file anew whenever the kernel has forgotten it, and the times of
 * their folders need not follow the entries. Each device is asked once. */
static bool makes_up_inodes(const char *path, const struct stat *info) {
    enum {
        FUSE = 0x65735546,
        FAT = 0x4d44,
        EXFAT = 0x2011bab0
    };
    static _Atomic uint64_t answers[64]; /* a device's hash, whose lowest bit is the answer */
    uint64_t device = fl_hash_add(0, info->st_dev);
    _Atomic uint64_t *slot = &answers[(device >> 1) % FL_COUNT(answers)];
    uint64_t known = atomic_load_explicit(slot, memory_order_relaxed);
    if (known >> 1 == device >> 1)
        return known & 1;
    struct statfs system;
    if (statfs(path, &system) != 0)
        return false;
    bool answer = system.f_type == FUSE || system.f_type == FAT || system.f_type == EXFAT;
    atomic_store_explicit(slot, device >> 1 << 1 | answer, memory_order_relaxed);
    return answer;
}

/* Reproducible images set every time to 0 or 1, so two of them may hold different files under one
 * stamp. */
static bool has_real_times(const struct stat *info) {
    return info->st_ctim.tv_sec > 1;
}

static uint64_t this_run(void) {
    static _Atomic uint64_t started_ns;
    if (!started_ns)
        atomic_compare_exchange_strong(&started_ns, &(uint64_t){0}, wall_clock_ns());
    return started_ns;
}

fl_revision fl_stamp_revision(const char *path, const struct stat *info) {
    uint64_t tag =
        fl_hash_add(makes_up_inodes(path, info) ? 0 : info->st_ino, in_ns(info->st_mtim));
    tag = fl_hash_add(tag, has_real_times(info) ? in_ns(info->st_ctim) : this_run());
    return (fl_revision){(uint64_t)info->st_size, tag | 1};
}

int64_t fl_stamp_unsettled_ns(const struct stat *info) {
    int64_t age_ns = (int64_t)(wall_clock_ns() - in_ns(info->st_ctim));
    int64_t tick_ns = info->st_ctim.tv_nsec ? FINE_TICK_NS : COARSE_TICK_NS;
    /* A server's clock may run a little ahead. A time far in the future was not set just now. */
    if (age_ns >= tick_ns || age_ns < -COARSE_TICK_NS)
        return 0;
    return tick_ns - FL_MAX(age_ns, 0);
}

static void sleep_for(int64_t ns) {
    struct timespec left = {ns / FL_NS_PER_SECOND, ns % FL_NS_PER_SECOND};
    while (ns && nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

void fl_stamp_settle(const struct stat *info) {
    sleep_for(fl_stamp_unsettled_ns(info));
}

void fl_stamps_settle(void) {
    sleep_for(FINE_TICK_NS);
}

bool fl_stamp_follows_entries(const char *path, const struct stat *info) {
    return has_real_times(info) && !makes_up_inodes(path, info);
}
