/* The shared chunks of one executor. A chunk is read and decoded once, stays while any sample uses
 * it, and after that until its room is needed. Any thread. */
#ifndef FL_ENGINE_CHUNKS_H
#define FL_ENGINE_CHUNKS_H

#include "io/fetch.h"

typedef struct fl_chunks fl_chunks;

/* A sample that is set aside until its chunks are there. */
typedef struct fl_chunk_waiter {
    struct fl_chunk_waiter *next;
    fl_sample *sample;
} fl_chunk_waiter;

/* A chunk's stored bytes, on their way. */
typedef struct fl_chunk_read {
    fl_fetch_request request;
    struct fl_chunk_read *next; /* the executor's to use */
} fl_chunk_read;

/* Both are called with no lock held. */
typedef struct fl_chunk_events {
    /* Fetches the request, unless its status is a failure, and then calls fl_chunks_decode(). */
    void (*read)(void *user, fl_chunk_read *read);
    /* The sample should call fl_chunks_take() again. */
    void (*resume)(void *user, fl_chunk_waiter *waiter);
    void *user;
} fl_chunk_events;

/* The chunks of one sample are loaded even if they exceed the limit. NULL if memory ran out. */
fl_chunks *fl_chunks_create(int64_t limit_bytes, fl_chunk_events events);
/* No chunk may be in use, or on its way. Takes NULL. */
void fl_chunks_free(fl_chunks *self);
int64_t fl_chunks_bytes(const fl_chunks *self);
/* Whether any sample has asked for a chunk. */
bool fl_chunks_are_used(const fl_chunks *self);

/* Makes the sample's chunks ready, or gives the failure of the first that cannot be. Unless
 * `may_wait`, it returns FL_PENDING instead of loading one. */
fl_status fl_chunks_take(fl_chunks *self, fl_sample *sample, bool may_wait, fl_io *io,
                         fl_error *err);
/* After FL_PENDING: has the chunks loaded as soon as there is room, and resumes the sample then.
 * Only for a sample that can go on without the consumer, as others may be waiting for its room. */
fl_status fl_chunks_await(fl_chunks *self, fl_chunk_waiter *waiter, fl_error *err);
/* For a sample that is not due yet: starts to load its chunks if there is room to spare. The result
 * is whether all are ready. */
bool fl_chunks_prefetch(fl_chunks *self, const fl_sample *sample);
/* Every sample that has chunks ends with this. */
void fl_chunks_release(fl_chunks *self, fl_sample *sample);

void fl_chunks_decode(fl_chunks *self, fl_chunk_read *read);
/* Resumes the samples that wait for room, and forgets which chunks were prefetched. */
void fl_chunks_cancel(fl_chunks *self);

#endif
