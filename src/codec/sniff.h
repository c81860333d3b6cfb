/* Says what a file is, for the message when it cannot be decoded. */
#ifndef FL_CODEC_SNIFF_H
#define FL_CODEC_SNIFF_H

#include "base/memory.h"

/* Words that follow "the file is", or NULL if the content might be an image. */
const char *fl_sniff_non_image(fl_bytes content);

/* The name of an image format that the library does not decode, or NULL. */
const char *fl_sniff_other_image(fl_bytes content);

#endif
