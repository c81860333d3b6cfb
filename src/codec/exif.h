/* Finds the orientation that Pillow's ImageOps.exif_transpose() would apply. */
#ifndef FL_CODEC_EXIF_H
#define FL_CODEC_EXIF_H

#include "base/memory.h"

/* The EXIF tag's value, from 1 to 8. */
typedef uint8_t fl_orientation;
#define FL_UPRIGHT ((fl_orientation)1)

/* `exif` is a TIFF structure, with or without "Exif\0\0" before it. `xmp` counts only if that has
 * no orientation. Either may be empty. Damaged metadata is no error: it gives FL_UPRIGHT. */
fl_orientation fl_find_orientation(fl_bytes exif, fl_bytes xmp);

#endif
