/* Inflates the zlib stream in a PNG file's IDAT chunks: with ISA-L if the build has it, or zlib. */
#ifndef FL_CODEC_PNG_INFLATE_H
#define FL_CODEC_PNG_INFLATE_H

#include "base/arena.h"

#include <feedline/feedline.h>

/* For fl_verdict_find(). */
extern const char fl_png_inflater_name[];
extern const uint64_t fl_png_inflater_version;

/* Fills `out` from the start of the stream. `chunks` runs from the first IDAT chunk to the file's
 * end. With `is_all`, the stream must end there with the right checksum, and `out` has room for one
 * byte more. Gives FL_ERR_CORRUPT or FL_ERR_MEMORY, and no message. */
fl_status fl_png_inflate(fl_bytes chunks, uint8_t *out, uint32_t size_bytes, bool is_all,
                         fl_arena *arena);

/* The same for a text chunk's stream, which is cut off at `*size_bytes`. That becomes the size of
 * the text, or 0 if it is damaged. False if memory ran out. */
bool fl_png_inflate_text(fl_bytes stream, uint8_t *out, size_t *size_bytes, fl_arena *arena);

#endif
