/* Naming the file in an error that is passed on. */
#ifndef FL_SOURCES_ERRORS_H
#define FL_SOURCES_ERRORS_H

#include "base/error.h"

/* Returns `status`. Unless that is FL_OK, it puts "name: " in front of the message. */
static inline fl_status fl_error_in(const char *name, fl_status status, fl_error *err) {
    if (status != FL_OK)
        fl_error_prefix(err, "%s: ", name);
    return status;
}

#endif
