/* A group of threads that can be ended within a deadline, even if one of them is stuck. */
#ifndef FL_BASE_THREAD_GROUP_H
#define FL_BASE_THREAD_GROUP_H

#include <feedline/feedline.h>

typedef struct fl_thread_group fl_thread_group;

/* Starts no thread. Each will call `run` once, with its index. NULL if memory ran out. */
fl_thread_group *fl_thread_group_create(const char *name, int capacity,
                                        void (*run)(void *user, int index), void *user);
/* Starts one more thread, while there is capacity. One caller at a time. */
fl_status fl_thread_group_grow(fl_thread_group *group, fl_error *err);

/* For threads that have been told to stop: waits until they have, or the deadline has passed, and
 * frees the group. `then(user)` runs once no thread is left in `run`, here or on the last of them.
 * A member may call this on its own group. */
void fl_thread_group_dismiss(fl_thread_group *group, int64_t deadline_ns, void (*then)(void *user));

#endif
