/* Objects that are read like files. */
#ifndef FL_IO_OBJECT_H
#define FL_IO_OBJECT_H

#include "io/tiers/range_read.h"

/* The revision of a remote object, which its server is asked for each time. If no folder has
 * the object, the same request brings its first bytes. Errors do not name it. */
fl_status fl_object_identify(const char *uri, fl_edition *out, fl_error *err);
/* Puts the URI in front of a failure's message, and returns the status. */
fl_status fl_object_blame(const char *uri, fl_status status, fl_error *err);

#endif
