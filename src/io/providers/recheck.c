/* Some stores list an object with another ETag than they serve it with. So an object of the listed
 * size but another tag is listed again, alone, after it was read. If the listing still has the old
 * tag, the object has not changed. */
#ifdef FL_HAVE_REMOTE

#include "io/providers/learnt.h"
#include "io/providers/request.h"
#include "io/providers/xml.h"

#include <errno.h>

typedef struct fl_recheck {
    fl_transfer listing, *read;
    fl_call call;
    fl_slice key;
    fl_arena arena;
} fl_recheck;

fl_status fl_recheck_begin(fl_request *r) {
    fl_transfer *t = r->transfer;
    uint64_t served_tag = fl_object_note_add(r->object, t->extent.revision)->served_tag;
    if (served_tag)
        return served_tag == t->revision.tag ? FL_OK : fl_fail_changed(&t->error);
    fl_recheck *self = fl_alloc_zeroed(1, sizeof *self);
    if (!self)
        return fl_fail_memory(&t->error);
    self->read = t;
    self->listing.extent = (fl_extent){.uri = t->extent.uri, .size_bytes = FL_WHOLE_OBJECT};
    self->key = (fl_slice){r->uri.path.data + 1, r->uri.path.size - 1};
    /* A key sorts before all others that start with it. */
    const char *prefix = fl_uri_encode(self->key, "", &self->arena);
    self->call.method = "GET";
    self->call.query =
        prefix ? fl_arena_print(&self->arena, "encoding-type=url&list-type=2&max-keys=1&prefix=%s",
                                prefix)
               : NULL;
    r->recheck = self;
    r->transfer = &self->listing;
    r->call = &self->call;
    r->uri.path.size = 0;
    r->step = FL_ASK_BODY;
    r->capacity = 0;
    r->due_ns = 0;
    return self->call.query ? FL_PENDING : fl_fail_memory(&self->listing.error);
}

static fl_status compare(const fl_request *r, const fl_recheck *self) {
    fl_transfer *t = self->read;
    fl_page page = {0};
    fl_status status =
        fl_page_parse((fl_bytes){self->listing.data, self->listing.size_bytes}, &page, &t->error);
    bool is_same = false;
    for (size_t i = 0; status == FL_OK && i < page.keys.count; i++)
        is_same |= fl_slice_equals(fl_strings_get(&page.keys, i), self->key) &&
                   page.revisions[i].tag == t->extent.revision.tag;
    fl_page_free(&page);
    FL_TRY(status);
    fl_object_note *note = fl_object_note_add(r->object, t->extent.revision);
    if (!is_same || (note->served_tag && note->served_tag != t->revision.tag))
        return fl_fail_changed(&t->error);
    note->served_tag = t->revision.tag;
    return FL_OK;
}

fl_status fl_recheck_end(fl_request *r, fl_status status) {
    fl_recheck *self = r->recheck;
    if (!self)
        return status;
    fl_transfer *t = r->transfer = self->read;
    r->recheck = NULL;
    r->call = NULL;
    t->io.requests += self->listing.io.requests;
    t->io.retries += self->listing.io.retries;
    if (status == FL_OK)
        status = compare(r, self);
    else if (self->listing.error.os_error == EACCES) /* so the tag came from no listing */
        status = fl_fail_changed(&t->error);
    else
        t->error = self->listing.error;
    fl_free(self->listing.data);
    fl_arena_free(&self->arena);
    fl_free(self);
    return status;
}

#endif
