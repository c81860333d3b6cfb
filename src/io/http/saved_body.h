/* Whole objects from servers that cannot send a part, saved so that one download serves all reads.
 * A small one lies in memory, and a large one in a temporary file with no name. They only save
 * time: where there is no room, nothing is saved. The network threads only. */
#ifndef FL_IO_HTTP_SAVED_BODY_H
#define FL_IO_HTTP_SAVED_BODY_H

#include "data/extent.h"

typedef struct fl_saved_body fl_saved_body;

/* FL_OK, with its revision, if the object has a complete one. FL_PENDING if a request has claimed
 * it, and FL_END if there is none. */
fl_status fl_saved_body_find(uint64_t object, fl_revision *out);
/* False if that revision is gone, or cannot be read. */
bool fl_saved_body_read(uint64_t object, fl_revision revision, uint64_t offset, uint8_t *into,
                        size_t size_bytes);
/* Drops the object's complete one. */
void fl_saved_body_forget(uint64_t object);

/* An empty one, which the object's other requests wait for until it is completed or abandoned.
 * NULL if the object has one, or memory ran out. */
fl_saved_body *fl_saved_body_claim(uint64_t object);
/* After false, it can only be abandoned. */
bool fl_saved_body_append(fl_saved_body *body, fl_bytes data);
void fl_saved_body_complete(fl_saved_body *body, uint64_t tag, uint64_t served_bytes);
/* Takes NULL. */
void fl_saved_body_abandon(fl_saved_body *body);

/* Whether so many more bytes fit. It may drop complete ones. */
bool fl_saved_bodies_make_room(uint64_t size_bytes);
/* For a forked child, where no request is left to use one. */
void fl_saved_bodies_drop_all(void);

#endif
