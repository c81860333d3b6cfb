/* Reads the chunks of a PNG file that libpng passes over. `encoded` starts with the signature. */
#ifndef FL_CODEC_PNG_CHUNKS_H
#define FL_CODEC_PNG_CHUNKS_H

#include "base/arena.h"
#include "codec/exif.h"

#include <feedline/feedline.h>

/* A file that only lacks its last checksum or its IEND chunk does not count, as in Pillow. */
bool fl_png_ends_inside_chunk(fl_bytes encoded);

/* It fails only for lack of memory. */
fl_status fl_png_orientation(fl_bytes encoded, fl_orientation *orientation, fl_arena *arena,
                             fl_error *err);

#endif
