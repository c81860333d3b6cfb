/* What others need to know of the operations on encoded images. */
#ifndef FL_OPS_IMAGE_DECODE_H
#define FL_OPS_IMAGE_DECODE_H

#include "ops/op.h"

/* Whether it is decode_image, and `field` is among those that it reads. */
bool fl_op_decodes(const fl_op *op, const char *field);
/* Of decode_image. */
fl_decode_options fl_decode_options_of(const fl_op *op);
fl_names fl_decode_inputs_of(const fl_op *op);
/* Refuses what is not bytes, a flat array of them, or Hugging Face's struct of "bytes" and "path".
 */
fl_status fl_check_encoded(const fl_value *type, const char *field, fl_error *err);
/* The file that a field holds. If its struct has only a path, the field becomes that file's extent,
 * and the result is FL_PENDING. A struct makes the field upright, as `datasets` turns its images.
 */
fl_status fl_encoded_file(fl_field *field, fl_arena *arena, fl_bytes *out, fl_error *err);
/* The bits of a pixel if the file is a grey PNG with no alpha; else 0. */
int fl_gray_png_depth(fl_bytes file);
/* Starts a view of the file of a mask or a depth map, with its numbers unchanged. */
fl_status fl_view_of_map(fl_view *view, fl_bytes file, bool holds_labels,
                         fl_map_orientation orientation, fl_error *err);

#endif
