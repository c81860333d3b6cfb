/* The thread that runs all transfers, and waiting for it. Any thread. */
#ifndef FL_IO_PROVIDERS_NETWORK_H
#define FL_IO_PROVIDERS_NETWORK_H

#include "io/providers/remote.h"
#include "io/providers/sign.h"

#define FL_ETAG_BYTES 256

/* A request that is no read of an object. Its whole reply becomes the transfer's data. */
typedef struct fl_call {
    const char *method;
    const char *query; /* as in fl_s3_request */
    fl_bytes body;
    char body_hash[FL_SHA256_TEXT_BYTES]; /* unless the body is empty */
    char etag[FL_ETAG_BYTES];             /* of the reply */
} fl_call;

/* As fl_remote_submit(). `call` may be NULL, and must last until `done`. */
fl_status fl_network_submit(fl_transfer *transfer, fl_call *call, fl_error *err);

/* Transfers that one thread starts and waits for. */
typedef struct fl_errand {
    fl_transfer transfer; /* first, so that `done` finds the errand */
    fl_call call;         /* unless its method is NULL */
    struct fl_errands *group;
    struct fl_errand *next;
    bool has_ended;
} fl_errand;

typedef struct fl_errands {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    fl_errand *first; /* of those that were started and not yet taken */
    int64_t check_ns; /* when to ask about an interrupt next, or 0 */
    size_t count;
} fl_errands;

void fl_errands_open(fl_errands *group);
/* The errand has its extent and its call, and is otherwise zeroed. */
fl_status fl_errands_start(fl_errands *group, fl_errand *errand, fl_error *err);
/* Takes one that has ended, whose data is then yours, and returns its status and its error.
 * *out is NULL with FL_PENDING, after a short wait, and with FL_ERR_INTERRUPTED. */
fl_status fl_errands_take(fl_errands *group, fl_errand **out, fl_error *err);
/* Cancels those that were not taken, waits for them and frees their data. */
void fl_errands_close(fl_errands *group);

/* Runs one errand to its end. Its data is yours. */
fl_status fl_errand_run(fl_errand *errand, fl_error *err);

#endif
