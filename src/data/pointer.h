/* A repository that was cloned without its large files has a short text in place of each. */
#ifndef FL_DATA_POINTER_H
#define FL_DATA_POINTER_H

#include "base/error.h"
#include "base/memory.h"

/* A file up to this size may be such a pointer, so it is never read in ranges. */
#define FL_TINY_FILE_BYTES 1024

/* Fails if a file that starts with these bytes is a pointer of Git LFS or git-annex. The message
 * does not name the file. */
fl_status fl_refuse_pointer(fl_bytes head, fl_error *err);

#endif
