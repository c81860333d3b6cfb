/* A raw file does not say how wide its tokens are, but their values show most wrong guesses. */
#ifndef FL_SOURCES_TEXT_TOKEN_WIDTH_H
#define FL_SOURCES_TEXT_TOKEN_WIDTH_H

#include "base/error.h"
#include "base/memory.h"

/* Refuses a file whose first bytes, `head`, are not plausible tokens of this type. */
fl_status fl_check_token_width(fl_bytes head, fl_dtype dtype, fl_error *err);

#endif
