/* The environment variables that storage follows. setenv() on another thread frees the array that
 * getenv() walks, so the library's own threads read a snapshot. Any other thread brings that up to
 * date whenever it reads. Any thread. */
#ifndef FL_BASE_ENVIRONMENT_H
#define FL_BASE_ENVIRONMENT_H

#include <stdbool.h>

/* "NAME=value" strings up to a NULL, which last for good. environment.c lists the names. */
char *const *fl_environment(void);
/* As getenv(), for one of those names. */
const char *fl_getenv(const char *name);

/* Updates the snapshot. The caller knows that nobody is changing a variable. */
void fl_environment_capture(void);
/* Whether this thread only reads the snapshot. Returns the setting before. */
bool fl_environment_use_snapshot(bool is_on);

#endif
