/* Transfers, and the network threads that run them: with retries and resumed bodies, and with no
 * cache. The threads start as the load calls for them, and again after a fork. Any thread. */
#ifndef FL_IO_HTTP_TRANSFER_H
#define FL_IO_HTTP_TRANSFER_H

#include "io/http/provider.h"

typedef struct fl_transfer {
    /* The URI must last until `done`. A range may run past the end of an object whose revision is
     * not known, and then gives the bytes that there are. */
    fl_extent extent;
    /* Called once, on a network thread, with no lock held. It must be quick, and may submit. */
    void (*done)(struct fl_transfer *transfer);

    /* The results. */
    fl_status status;
    fl_error error;
    fl_revision revision;
    uint8_t *data; /* yours, for fl_free() */
    size_t size_bytes;
    fl_io io;

    void *state; /* the network's own */
} fl_transfer;

/* A request to a provider's API, such as for a page of a listing. The whole body of its reply
 * becomes the transfer's data. */
typedef struct fl_call {
    const char *method;
    const char *query, *body_hash; /* as in fl_attempt, or NULL */
    fl_bytes body;
    fl_strings reply_headers; /* on success, yours to free */
} fl_call;

/* As fl_remote_submit(), for a URI that has a provider. `call` is NULL for a read of the extent,
 * and must last until `done`. */
fl_status fl_network_submit(const fl_uri *uri, fl_transfer *transfer, fl_call *call, fl_error *err);
/* Ends a submitted transfer soon, with FL_ERR_INTERRUPTED, unless it has ended. The caller makes
 * sure that the transfer still exists. */
void fl_remote_cancel(fl_transfer *transfer);

/* For tests, before the first transfer: the cores to start threads for. 0 takes the real number. */
extern size_t fl_network_assumed_cores;

#endif
