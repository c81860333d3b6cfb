/* Private operations that leave the decoding of a JPEG to a device. Those before them make the
 * draws that they always make.
 *
 *   _defer_decoding, _as_bytes   make "image" a job for the work that is left
 *   _pack_jobs                   makes a batch's jobs one array of bytes, an fl_cuda_batch
 */
#ifndef FL_OPS_IMAGE_DEFER_H
#define FL_OPS_IMAGE_DEFER_H

#include "ops/op.h"

/* Whether the jobs that `op` makes from now on have the digest of the CPU's result. It starts off,
 * changes no pixel, and means nothing to any other operation than _defer_decoding. Any thread. */
void fl_op_add_digests(const fl_op *op, bool is_on);

#endif
