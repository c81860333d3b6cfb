/* Transfers that one thread starts and waits for. */
#ifndef FL_IO_PROVIDERS_CALLS_H
#define FL_IO_PROVIDERS_CALLS_H

#include "base/lock.h"
#include "io/providers/remote.h"

typedef struct fl_awaited {
    fl_transfer transfer; /* first, so that `done` leads back here */
    fl_call call;         /* unless its method is NULL */
    struct fl_wait_group *group;
    struct fl_awaited *next;
    bool has_ended;
} fl_awaited;

typedef struct fl_wait_group {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    fl_awaited *first; /* of those that were started and not yet taken */
    int64_t check_ns;  /* when to ask about an interrupt next, or 0 */
    size_t count;
} fl_wait_group;

void fl_wait_group_open(fl_wait_group *group);
/* For one that is zeroed but for its extent and its call. */
fl_status fl_wait_group_start(fl_wait_group *group, fl_awaited *awaited, fl_error *err);
/* Takes one that has ended, and returns its status and its error. *out is NULL with FL_PENDING,
 * after a short wait, and with FL_ERR_INTERRUPTED. */
fl_status fl_wait_group_take(fl_wait_group *group, fl_awaited **out, fl_error *err);
/* Cancels those that were not taken, waits for them and frees their replies. */
void fl_wait_group_close(fl_wait_group *group);

/* Runs one to its end. */
fl_status fl_awaited_run(fl_awaited *awaited, fl_error *err);
/* Frees the reply of one that succeeded. */
void fl_awaited_free(fl_awaited *awaited);

#endif
