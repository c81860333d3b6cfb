/* Turns a sample's extents into bytes, on this thread or in the background. */
#ifndef FL_IO_FETCH_H
#define FL_IO_FETCH_H

#include "base/meter.h"
#include "data/sample.h"

/* Reads every extent into the sample's arena, and adds what that took to *io. Unless
 * `may_wait`, it returns FL_PENDING instead of waiting, and can be called again. */
fl_status fl_fetch_sample(fl_sample *sample, bool may_wait, fl_io *io, fl_error *err);

typedef struct fl_fetch_request {
    fl_sample *sample;
    /* NULL, or fills in the sample first, on a thread that may wait. */
    fl_status (*load)(struct fl_fetch_request *request, fl_error *err);
    /* The rest belongs to the fetcher until the request is done. */
    fl_async async;
    fl_status status;
    fl_error error;
    bool was_cached; /* it needed no wait */
    fl_io io;
    int64_t elapsed_ns;
} fl_fetch_request;

typedef struct fl_fetcher fl_fetcher;

/* `done` is called once for each request, on a thread of the I/O pool, with no lock held. It may
 * submit, and should not wait. A local read takes a thread while it waits, and a remote one none.
 * NULL if memory ran out. */
fl_fetcher *fl_fetcher_create(void (*done)(void *user, fl_fetch_request *request), void *user);
/* The most requests that it is worth keeping in flight now. It takes no lock. Any thread. */
int fl_fetcher_depth(const fl_fetcher *fetcher);
/* Never waits for storage. Any thread, with no lock held. If it fails, `done` is not called. */
fl_status fl_fetcher_submit(fl_fetcher *fetcher, fl_fetch_request *request, fl_error *err);
/* Ends remote requests, and those that have not begun, with FL_ERR_INTERRUPTED, and frees the
 * fetcher. Nothing may be submitted from here on. The deadline and `then`, or NULL, are as in
 * fl_task_group_close(). */
void fl_fetcher_close(fl_fetcher *fetcher, int64_t deadline_ns, void (*then)(void *user));

#endif
