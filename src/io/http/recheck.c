/* Some stores list an object with another ETag than they serve it with. So an object of the listed
 * size but another tag is listed again, alone, after it was read. If the listing still has the old
 * tag, the object has not changed. */
#ifdef FL_HAVE_REMOTE

#include "io/http/request.h"

#include <errno.h>

typedef struct fl_recheck {
    fl_transfer listing, *read;
    fl_call call;
    fl_slice key;
    fl_arena arena;
} fl_recheck;

fl_status fl_recheck_begin(fl_request *r) {
    fl_transfer *t = r->transfer;
    uint64_t served_tag = fl_served_tag(r->object, t->extent.revision, 0);
    if (served_tag)
        return served_tag == t->revision.tag ? FL_OK : fl_fail_changed(&t->error);
    fl_recheck *self = fl_alloc_zeroed(1, sizeof *self);
    if (!self)
        return fl_fail_memory(&t->error);
    self->read = t;
    self->listing.extent = (fl_extent){.uri = t->extent.uri, .size_bytes = FL_WHOLE_OBJECT};
    self->key = (fl_slice){r->uri.path.data + 1, r->uri.path.size - 1};
    /* A key sorts before all others that start with it. */
    fl_page_request request = {.prefix = self->key, .token = "", .wants_one = true};
    self->call.method = "GET";
    self->call.query = r->uri.provider->list_query(&request, &self->arena);
    r->recheck = self;
    r->transfer = &self->listing;
    r->call = &self->call;
    r->uri.path.size = 0;
    r->phase = FL_ASK_BODY;
    r->capacity = 0;
    r->due_ns = 0;
    return self->call.query ? FL_PENDING : fl_fail_memory(&self->listing.error);
}

static fl_status compare(const fl_request *r, const fl_recheck *self) {
    fl_transfer *t = self->read;
    fl_page page = {0};
    fl_status status =
        r->uri.provider->parse_page((fl_bytes){self->listing.data, self->listing.size_bytes},
                                    &self->call.reply_headers, &page, &t->error);
    bool is_same = false;
    for (size_t i = 0; status == FL_OK && i < page.keys.count; i++)
        is_same |= fl_slice_equals(fl_strings_get(&page.keys, i), self->key) &&
                   page.revisions[i].tag == t->extent.revision.tag;
    fl_page_free(&page);
    FL_TRY(status);
    if (!is_same ||
        fl_served_tag(r->object, t->extent.revision, t->revision.tag) != t->revision.tag)
        return fl_fail_changed(&t->error);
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
    fl_strings_free(&self->call.reply_headers);
    fl_arena_free(&self->arena);
    fl_free(self);
    return status;
}

#endif
