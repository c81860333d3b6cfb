/* Packs jobs into a batch, and plans its launches. Any thread. Jobs and batches are the library's
 * own, and are not checked. */
#ifndef FL_KERNELS_CUDA_BATCH_H
#define FL_KERNELS_CUDA_BATCH_H

#include "base/error.h"
#include "kernels/cuda/host.h"

/* A batch needs no more scratch memory than this, unless one of its images does. */
#define FL_CUDA_SCRATCH_BYTES ((size_t)256 << 20)

/* Makes room at the end of a job that has *job_bytes so far, and returns its offset. */
static inline uint32_t fl_cuda_add_part(size_t *job_bytes, size_t size_bytes) {
    size_t start = *job_bytes;
    *job_bytes += fl_round_up(size_bytes, FL_CUDA_ALIGNMENT);
    return (uint32_t)start;
}

/* Sets the tiles and the scratch memory of a job that has all else. False if it is too large. */
bool fl_cuda_plan_job(fl_cuda_job *job);

/* The type of a job's result, with no data. */
fl_value fl_cuda_job_type(fl_bytes job);
/* How many jobs agree in that with the first, before one does not. In a batch, all must. */
size_t fl_cuda_count_alike(const fl_bytes *jobs, size_t count);
/* The size of a batch's head, which comes before its jobs, and of all of it. */
size_t fl_cuda_head_bytes(size_t count);
size_t fl_cuda_batch_bytes(const fl_bytes *jobs, size_t count);
/* There is a job or more, each at any address. `out` has room for fl_cuda_batch_bytes(). `jobs`
 * then names the copies. */
void fl_cuda_pack(fl_bytes *jobs, size_t count, size_t scratch_bytes, fl_cuda_batch *out);
/* The same for jobs that lie behind the head already, aligned, in any order and with any gaps. */
void fl_cuda_pack_in_place(const fl_bytes *jobs, size_t count, size_t scratch_bytes,
                           fl_cuda_batch *out);

/* Runs a launch after those before it, or queues it so. */
typedef fl_status fl_cuda_launcher(void *user, const fl_cuda_grid *grid, fl_error *err);
/* Its `user` is the address of a seed, which it changes. */
fl_cuda_launcher fl_cuda_launch_on_host;

/* `memory` has the device's copy of the batch, its scratch memory and its result. */
fl_status fl_cuda_launch_all(const fl_cuda_batch *batch, fl_cuda_launch memory,
                             fl_cuda_launcher *launcher, void *user, fl_error *err);

uint64_t fl_cuda_digest(const void *image, size_t size_bytes);
/* Finds the first image of `result` that is not the CPU's, or gives -1. Where a job has no digest,
 * the CPU runs the kernels. */
fl_status fl_cuda_find_difference(const fl_cuda_batch *batch, const uint8_t *result, int64_t *index,
                                  fl_error *err);

#endif
