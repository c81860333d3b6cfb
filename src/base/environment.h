/* The variables that storage follows, for threads that may not look at the environment itself:
 * setenv() on another thread frees the array that getenv() walks. Such a thread is *sheltered*, and
 * sees them as they were when any other last looked. The library's own threads are. Any thread. */
#ifndef FL_BASE_ENVIRONMENT_H
#define FL_BASE_ENVIRONMENT_H

#include <stdbool.h>

/* "NAME=value" strings up to a NULL, which last for good. environment.c lists the names. */
char *const *fl_environment(void);
/* As getenv(), for one of those names. */
const char *fl_getenv(const char *name);

/* Looks now, even on a sheltered thread. The caller knows that nobody is changing a variable. */
void fl_environment_capture(void);
/* For this thread. Returns what it was before. */
bool fl_environment_shelter(bool is_sheltered);

#endif
