#include "base/cpu.h"

#include "base/launcher.h"
#include "base/memory.h"

#include <feedline/feedline.h>
#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>

static bool has_x86_64_v3(void) {
    unsigned a, b, c, d;
    const unsigned basic = bit_FMA | bit_F16C | bit_MOVBE;
    /* The compiler's test of AVX2 also asks whether the system saves the registers. */
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
           __builtin_cpu_supports("bmi2") && __get_cpuid(1, &a, &b, &c, &d) &&
           (c & basic) == basic && __get_cpuid(0x80000001, &a, &b, &c, &d) && (c & bit_LZCNT);
}

static bool has_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vbmi") &&
           __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512vnni");
}
#endif

bool fl_isa_is_supported(fl_isa isa) {
#if defined(__x86_64__)
    if (isa == FL_ISA_AVX2)
        return has_x86_64_v3();
    if (isa == FL_ISA_AVX512)
        return has_x86_64_v3() && has_avx512();
#elif defined(__aarch64__)
    if (isa == FL_ISA_NEON)
        return true;
#endif
    return isa == FL_ISA_SCALAR;
}

static fl_isa choose_isa(const char *wanted) {
    fl_isa best = FL_ISA_SCALAR;
    for (fl_isa isa = FL_ISA_SCALAR; isa <= FL_ISA_NEON; isa++) {
        if (!fl_isa_is_supported(isa))
            continue;
        if (wanted && strcmp(wanted, fl_isa_name(isa)) == 0)
            return isa;
        best = isa;
    }
    return best;
}

fl_isa fl_isa_active(void) {
    static atomic_int chosen = -1;
    int isa = atomic_load_explicit(&chosen, memory_order_relaxed);
    if (isa < 0) {
        isa = (int)choose_isa(getenv("FEEDLINE_KERNELS"));
        atomic_store_explicit(&chosen, isa, memory_order_relaxed);
    }
    return (fl_isa)isa;
}

const char *fl_isa_name(fl_isa isa) {
    static const char *const names[] = {"scalar", "avx2", "avx512", "neon"};
    return names[isa];
}

const char *fl_kernels_name(void) {
    return fl_isa_name(fl_isa_active());
}

/* The file's number at `index`, or 0 if it is missing, "max" or negative. */
static double read_number(const char *folder, const char *name, int index) {
    char path[PATH_MAX + 32], line[128];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    long long number = 0;
    char *next = fgets(line, sizeof line, file);
    for (int i = 0; next && i <= index; i++)
        number = strtoll(next, &next, 10);
    fclose(file);
    return number > 0 ? (double)number : 0;
}

/* The length of a list such as "0-3,8", or 0 if the file is missing. */
static double count_listed(const char *folder, const char *name) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    char line[4096], *next = fgets(line, sizeof line, file);
    fclose(file);
    double count = 0;
    while (next && *next >= '0' && *next <= '9') {
        long first = strtol(next, &next, 10);
        count += *next == '-' ? (double)(strtol(next + 1, &next, 10) - first) + 1 : 1;
        next += *next == ',';
    }
    return count;
}

static void tighten(double *limit, double amount, double period) {
    if (amount > 0 && period > 0 && (*limit == 0 || amount / period < *limit))
        *limit = amount / period;
}

static void read_ancestors(fl_cgroup_limits *limits, char *folder, size_t mount_length) {
    for (;;) {
        tighten(&limits->cpus, read_number(folder, "cpu.max", 0),
                read_number(folder, "cpu.max", 1));
        tighten(&limits->cpus, read_number(folder, "cpu.cfs_quota_us", 0),
                read_number(folder, "cpu.cfs_period_us", 0));
        tighten(&limits->memory_bytes, read_number(folder, "memory.max", 0), 1);
        tighten(&limits->memory_bytes, read_number(folder, "memory.limit_in_bytes", 0), 1);
        tighten(&limits->cpuset_cpus, count_listed(folder, "cpuset.cpus.effective"), 1);
        tighten(&limits->cpuset_cpus, count_listed(folder, "cpuset.effective_cpus"), 1);
        char *slash = strrchr(folder + mount_length, '/');
        if (!slash)
            return;
        *slash = '\0';
    }
}

fl_cgroup_limits fl_read_cgroup_limits(const char *membership, const char *mount) {
    fl_cgroup_limits limits = {0};
    FILE *file = fopen(membership, "re");
    if (!file)
        return limits;
    /* Lines are "id:controllers:path". Version 2 has no controllers, and one tree for all. */
    char line[PATH_MAX], folder[PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':');
        char *path = controllers ? strchr(++controllers, ':') : NULL;
        if (!path)
            continue;
        *path++ = '\0';
        int length = snprintf(folder, sizeof folder, "%s/%s%s", mount, controllers, path);
        if (length > 0 && (size_t)length < sizeof folder)
            read_ancestors(&limits, folder, strlen(mount));
    }
    fclose(file);
    return limits;
}

static fl_cgroup_limits own_limits(void) {
    return fl_read_cgroup_limits("/proc/self/cgroup", "/sys/fs/cgroup");
}

int fl_share_cpus(long own_cpus, long node_cpus, double quota) {
    fl_launch launch = fl_read_launch();
    node_cpus = FL_MAX(node_cpus, launch.cpus_per_rank * launch.local_ranks);
    if (quota > 0 && quota < (double)node_cpus)
        node_cpus = (long)ceil(quota);
    long cpus = FL_MIN(own_cpus, node_cpus / launch.local_ranks);
    return (int)FL_MAX(cpus, 1);
}

/* Those that a process may run on, or with 0, the calling thread. */
static long allowed_cpus(pid_t process) {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(process, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
#endif
    (void)process;
    return sysconf(_SC_NPROCESSORS_ONLN);
}

int fl_cpu_share(void) {
    fl_cgroup_limits limits = own_limits();
    long own = allowed_cpus(0), node = own;
    /* A launcher that pins may start a rank through a shell, which is then pinned too. */
    if (fl_read_launch().may_pin)
        node = limits.cpuset_cpus > 0 ? (long)limits.cpuset_cpus : sysconf(_SC_NPROCESSORS_ONLN);
    else if (getppid() > 0)
        node = allowed_cpus(getppid());
    return fl_share_cpus(own, FL_MAX(own, node), limits.cpus);
}

int64_t fl_memory_share_bytes(void) {
    double bytes = own_limits().memory_bytes;
    tighten(&bytes, (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE), 1);
    return (int64_t)bytes / fl_read_launch().local_ranks;
}
