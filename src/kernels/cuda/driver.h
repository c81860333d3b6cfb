/* Runs the kernels through CUDA's driver, in a device's primary context, which is also the one that
 * PyTorch uses. The caller owns all memory and streams. Any thread; each call leaves the thread's
 * current context as it found it. */
#ifndef FL_KERNELS_CUDA_DRIVER_H
#define FL_KERNELS_CUDA_DRIVER_H

#include "kernels/cuda/batch.h"

typedef struct fl_cuda_device fl_cuda_device;

/* Compiles the kernels and loads them. Open a device once: it lasts as long as the process, since
 * the driver may not be called at exit or after a fork. */
fl_status fl_cuda_open(const char *driver_path, const char *nvrtc_path, int ordinal,
                       fl_cuda_device **out, fl_error *err);

/* Queues a batch's launches on `stream`, as fl_cuda_launch_all(), and does not wait. It has no more
 * need of the host's `batch` once it returns. */
fl_status fl_cuda_queue(const fl_cuda_device *device, const fl_cuda_batch *batch,
                        fl_cuda_launch memory, void *stream, fl_error *err);

#endif
