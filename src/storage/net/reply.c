/* Takes a reply apart as it arrives, and keeps the bytes of it that the transfer wants. */
#ifdef FL_HAVE_REMOTE

#include "storage/net/request.h"
#include "storage/net/xml.h"

#include <inttypes.h>
#include <string.h>

#define MAX_CALL_BYTES ((uint64_t)64 << 20)
/* libcurl keeps all headers, and before version 8.3 sets no limit. */
#define MAX_HEADER_BYTES ((size_t)256 << 10)

fl_status fl_fail_changed(fl_error *err) {
    return fl_fail(err, FL_ERR_CHANGED,
                   "the object has changed since it was listed or first read; make the dataset "
                   "again");
}

/* ---- The head -------------------------------------------------------------------------------- */

static fl_slice after(fl_slice text, size_t count) {
    return (fl_slice){text.data + count, text.size - count};
}

static fl_slice after_letter(fl_slice text, char letter) {
    const char *found = memchr(text.data, letter, text.size);
    return after(text, found ? (size_t)(found + 1 - text.data) : text.size);
}

static uint64_t leading_number(fl_slice text) {
    uint64_t number = 0;
    size_t i = 0;
    for (; i < text.size && text.data[i] >= '0' && text.data[i] <= '9'; i++)
        number = number * 10 + (uint64_t)(text.data[i] - '0');
    return i && i <= 18 ? number : FL_UNKNOWN;
}

/* A value that does not fit counts as none. */
static void copy_value(char *into, size_t capacity, fl_slice value) {
    size_t size = value.size < capacity ? value.size : 0;
    memcpy(into, value.data, size);
    into[size] = '\0';
}

static void read_field(fl_reply *reply, fl_slice line) {
    const char *colon = memchr(line.data, ':', line.size);
    if (!colon)
        return;
    fl_slice name = {line.data, (size_t)(colon - line.data)}, value = after(line, name.size + 1);
    while (value.size && (value.data[0] == ' ' || value.data[0] == '\t'))
        value = after(value, 1);
    if (fl_slice_matches(name, "content-length")) {
        reply->length = leading_number(value);
    } else if (fl_slice_matches(name, "content-range")) { /* bytes 5-9/20 */
        reply->range_start = leading_number(after_letter(value, ' '));
        reply->total_bytes = leading_number(after_letter(value, '/'));
    } else if (fl_slice_matches(name, "transfer-encoding")) {
        reply->is_chunked = fl_slice_matches(value, "chunked");
    } else if (fl_slice_matches(name, "etag")) {
        copy_value(reply->etag, sizeof reply->etag, value);
    } else if (fl_slice_matches(name, "last-modified")) {
        reply->modified_tag = fl_etag_hash(value);
    } else if (fl_slice_matches(name, "retry-after")) {
        reply->retry_after_seconds = leading_number(value);
    } else if (fl_slice_matches(name, "x-amz-bucket-region")) {
        copy_value(reply->region, sizeof reply->region, value);
    }
}

/* What is not known of either revision is not compared. */
static bool differs(fl_revision known, fl_revision seen) {
    return (known.tag && seen.tag && known.tag != seen.tag) ||
           ((known.tag || known.size_bytes) && known.size_bytes != FL_UNKNOWN &&
            seen.size_bytes != FL_UNKNOWN && known.size_bytes != seen.size_bytes);
}

/* As far as the size of the object is known. */
static uint64_t wanted_bytes(const fl_request *r) {
    const fl_extent *extent = &r->transfer->extent;
    uint64_t total_bytes = r->reply.total_bytes;
    if (r->step != FL_ASK_BODY || extent->offset >= total_bytes)
        return 0;
    return FL_MIN(extent->size_bytes, total_bytes - extent->offset);
}

static fl_status make_room(fl_request *r, uint64_t size_bytes, bool is_exact) {
    fl_transfer *t = r->transfer;
    uint64_t limit = r->call ? MAX_CALL_BYTES : FL_MAX_EXTENT_BYTES;
    if (size_bytes > limit)
        return fl_fail(&t->error, FL_ERR_LIMIT,
                       "the %s is larger than the limit of %" PRIu64 " bytes",
                       r->call ? "reply" : "object", limit);
    if (t->data && size_bytes <= r->capacity)
        return FL_OK;
    size_t capacity = is_exact ? size_bytes : FL_MIN(2 * size_bytes, limit);
    uint8_t *data = fl_realloc(t->data, capacity, 1);
    if (!data)
        return fl_fail_memory(&t->error);
    t->data = data;
    r->capacity = capacity;
    return FL_OK;
}

static fl_status accept_reply(fl_request *r) {
    fl_transfer *t = r->transfer;
    fl_reply *reply = &r->reply;
    if (reply->is_chunked)
        reply->length = FL_UNKNOWN;
    if (reply->status != 206) { /* the whole object, whatever was asked */
        reply->range_start = 0;
        reply->total_bytes = reply->length;
    }
    uint64_t next = r->step == FL_ASK_BODY ? t->extent.offset + t->size_bytes : 0;
    if (reply->range_start > next || (reply->status == 206 && reply->total_bytes == FL_UNKNOWN))
        return FL_OK; /* a range that is of no use */
    reply->position = reply->range_start;
    reply->end = reply->length == FL_UNKNOWN ? FL_UNKNOWN : reply->position + reply->length;

    uint64_t tag = fl_etag_hash(fl_slice_of(reply->etag));
    fl_revision seen = {reply->total_bytes, tag ? tag : reply->modified_tag};
    if (differs(t->extent.revision, seen) || (t->size_bytes && differs(t->revision, seen)))
        return fl_fail_changed(&t->error);
    t->revision = seen;
    memcpy(r->etag, reply->etag, sizeof r->etag);
    reply->is_accepted = true;
    return make_room(r, reply->total_bytes == FL_UNKNOWN ? 0 : wanted_bytes(r), true);
}

static bool brings_object(const fl_request *r) {
    int status = r->reply.status;
    if (r->call)
        return status == 200 || status == 201 || status == 204;
    return status == 200 || status == 203 || status == 206;
}

size_t fl_reply_on_header(char *line, size_t unit, size_t size, void *request) {
    (void)unit;
    fl_request *r = request;
    fl_reply *reply = &r->reply;
    fl_slice text = {line, size};
    while (text.size && (unsigned char)line[text.size - 1] <= ' ')
        text.size--;
    r->active_ns = fl_now_ns();
    if ((r->header_bytes += size) > MAX_HEADER_BYTES) {
        r->transfer->status = fl_fail(&r->transfer->error, FL_ERR_STORAGE,
                                      "the server's headers are longer than the limit of %zu bytes",
                                      MAX_HEADER_BYTES);
        return 0;
    }
    if (reply->is_accepted)
        return size; /* a trailer */
    if (text.size > 5 && memcmp(line, "HTTP/", 5) == 0) {
        *reply = (fl_reply){.status = (int)FL_MIN(leading_number(after_letter(text, ' ')), 999),
                            .length = FL_UNKNOWN,
                            .range_start = FL_UNKNOWN,
                            .total_bytes = FL_UNKNOWN};
    } else if (text.size) {
        read_field(reply, text);
    } else {
        reply->has_head = reply->status >= 200;
        if (brings_object(r))
            r->transfer->status = accept_reply(r);
    }
    return r->transfer->status == FL_OK ? size : 0;
}

/* ---- The body -------------------------------------------------------------------------------- */

static bool has_enough(const fl_request *r) {
    return r->reply.total_bytes != FL_UNKNOWN && r->transfer->size_bytes == wanted_bytes(r);
}

size_t fl_reply_on_body(char *data, size_t unit, size_t size, void *request) {
    (void)unit;
    fl_request *r = request;
    fl_transfer *t = r->transfer;
    fl_reply *reply = &r->reply;
    r->active_ns = fl_now_ns();
    if (!reply->is_accepted) {
        size_t part =
            FL_MIN(size, sizeof reply->text - FL_MIN(reply->text_size, sizeof reply->text));
        if (part)
            memcpy(reply->text + reply->text_size, data, part);
        reply->text_size += size;
        return reply->text_size <= 64 * sizeof reply->text ? size : 0;
    }
    t->io.downloaded_bytes += (int64_t)size;
    uint64_t next = t->extent.offset + t->size_bytes;
    size_t skipped = next > reply->position ? FL_MIN(next - reply->position, size) : 0;
    size_t part = FL_MIN(size - skipped, wanted_bytes(r) - t->size_bytes);
    reply->position += size;
    t->status = make_room(r, t->size_bytes + part, false);
    if (t->status != FL_OK)
        return 0;
    memcpy(t->data + t->size_bytes, data + skipped, part);
    t->size_bytes += part;
    /* Hanging up costs the connection, so it is done only where more than a little would follow. */
    bool goes_on = reply->end != FL_UNKNOWN ? reply->end - reply->position > 65536 : part < size;
    return has_enough(r) && goes_on ? 0 : size;
}

fl_status fl_reply_end(fl_request *r, bool is_whole) {
    fl_transfer *t = r->transfer;
    fl_reply *reply = &r->reply;
    if (reply->total_bytes == FL_UNKNOWN && is_whole && r->step != FL_ASK_HEAD) {
        /* A body that the end of the connection ends may have been cut short. */
        if (!reply->is_chunked && reply->position < t->extent.revision.size_bytes)
            return FL_PENDING;
        t->revision.size_bytes = reply->total_bytes = reply->position;
        if (differs(t->extent.revision, t->revision))
            return fl_fail_changed(&t->error);
    }
    return has_enough(r) ? FL_OK : FL_PENDING;
}

#endif
