/* What the machine offers this process. */
#ifndef FL_BASE_CPU_H
#define FL_BASE_CPU_H

#include <stdbool.h>
#include <stdint.h>

typedef enum fl_isa {
    FL_ISA_SCALAR,
    FL_ISA_AVX2, /* with FMA, F16C, BMI1, BMI2, LZCNT and MOVBE: x86-64-v3 */
    /* AVX2, and AVX-512 as Ice Lake and Zen 4 have it: F, CD, BW, DQ, VL, VBMI, VBMI2 and VNNI.
     * The earlier CPUs, whose clock drops under 512-bit work, lack VBMI2. */
    FL_ISA_AVX512,
    FL_ISA_NEON,
} fl_isa;

bool fl_isa_is_supported(fl_isa isa);
/* The one that FEEDLINE_KERNELS names if it is supported, or else the best. Cheap; any thread. */
fl_isa fl_isa_active(void);
const char *fl_isa_name(fl_isa isa);

/* A kernel with no AVX-512 variant takes the AVX2 one. */
static inline bool fl_isa_has_avx2(fl_isa isa) {
    return isa == FL_ISA_AVX2 || isa == FL_ISA_AVX512;
}

/* This rank's part of the CPUs and the cgroup's quota that the ranks of its node have together, and
 * no more than its own affinity. So a rank that is pinned already keeps its CPUs. */
int fl_cpu_share(void);
/* The same for given counts and a quota, which is 0 for none. */
int fl_share_cpus(long own_cpus, long node_cpus, double quota);
/* The lesser of the machine's memory and the cgroup's limit, shared likewise. */
int64_t fl_memory_share_bytes(void);

/* The tightest limits on the cgroup that `membership` names and on its ancestors, or 0 for none.
 * The paths are normally /proc/self/cgroup and /sys/fs/cgroup. */
typedef struct fl_cgroup_limits {
    double cpus;
    double memory_bytes;
    double cpuset_cpus;
} fl_cgroup_limits;
fl_cgroup_limits fl_read_cgroup_limits(const char *membership, const char *mount);

#endif
