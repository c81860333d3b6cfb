/* A memory manager for libjpeg's decoder that draws on an arena. The stock one would map and fault
 * in megabytes of coefficients afresh for every progressive image. */
#ifndef FL_CODEC_LIBJPEG_MEMORY_H
#define FL_CODEC_LIBJPEG_MEMORY_H

#include "base/arena.h"

#include <stdio.h> /* jpeglib.h needs FILE */

#include <jpeglib.h>

typedef struct fl_libjpeg_memory {
    struct jpeg_memory_mgr methods;
    struct jpeg_memory_mgr *stock;
    fl_arena *arena;
} fl_libjpeg_memory;

/* Call it after jpeg_create_decompress(). `memory` must last until jpeg_destroy_decompress(). */
void fl_libjpeg_use_arena(j_decompress_ptr info, fl_libjpeg_memory *memory, fl_arena *arena);

#endif
