/* A loop whose iterations wait for storage, run on the I/O pool while the calling thread waits. */
#ifndef FL_BASE_PARALLEL_H
#define FL_BASE_PARALLEL_H

#include "base/error.h"

typedef struct fl_loop {
    size_t count;
    int threads; /* fewer if the process may open few files */
    /* A long one asks fl_check_interrupt(). */
    fl_status (*run)(void *user, size_t index, fl_error *err);
    /* NULL, or called on the calling thread now and then. Its failure stops the loop. */
    fl_status (*progress)(void *user, fl_error *err);
    void *user;
} fl_loop;

/* The result is that of the first iteration to fail by index, whatever the timing. It can be
 * interrupted. If no thread can be started, the calling one runs the loop. */
fl_status fl_parallel_for(const fl_loop *loop, fl_error *err);

#endif
