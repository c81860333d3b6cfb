/* A new file or object, which readers see whole or not at all, even if the process is killed.
 * Errors name it. One thread at a time. */
#ifndef FL_IO_OUTPUT_H
#define FL_IO_OUTPUT_H

#include "base/error.h"
#include "base/memory.h"

typedef struct fl_output fl_output;

/* An object is drafted in $TMPDIR. A file's folder is made if need be. */
fl_status fl_output_open(const char *uri, fl_output **out, fl_error *err);
fl_status fl_output_write(fl_output *output, const void *data, size_t size_bytes, fl_error *err);
/* Puts the bytes in place of whatever was there. */
fl_status fl_output_publish(fl_output *output, fl_error *err);
/* Discards what was not published. Takes NULL. */
void fl_output_close(fl_output *output);

#endif
