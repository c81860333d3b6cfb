/* Takes a reply apart as it arrives, and keeps the bytes of it that the transfer wants. */
#ifdef FL_HAVE_REMOTE

#include "io/http/request.h"

#include <inttypes.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

#define MAX_CALL_BYTES ((uint64_t)64 << 20)
/* libcurl keeps all headers, and before version 8.3 sets no limit. */
#define MAX_HEADER_BYTES ((size_t)256 << 10)
/* Hanging up costs the connection, so it is done only where more than this would follow. */
#define LITTLE_BYTES ((uint64_t)64 << 10)
/* A read from the start of a larger object may be only a look at its head, so it is not saved. */
#define EAGER_SAVE_BYTES ((uint64_t)64 << 20)

fl_status fl_fail_changed(fl_error *err) {
    return fl_fail(err, FL_ERR_CHANGED,
                   "the object has changed since it was listed or first read; make the dataset "
                   "again");
}

/* ---- The head -------------------------------------------------------------------------------- */

static fl_slice after_letter(fl_slice text, char letter) {
    const char *found = memchr(text.data, letter, text.size);
    return fl_slice_after(text, found ? (size_t)(found + 1 - text.data) : text.size);
}

uint64_t fl_leading_number(fl_slice text) {
    uint64_t number = 0;
    size_t i = 0;
    for (; i < text.size && text.data[i] >= '0' && text.data[i] <= '9'; i++)
        number = number * 10 + (uint64_t)(text.data[i] - '0');
    return i && i <= 18 ? number : FL_UNKNOWN;
}

/* People store all sorts of words in this header, such as "utf-8", and so do servers. As in a
 * browser, only the names of compressions count. */
static void read_codings(fl_reply *reply, fl_slice list) {
    static const char *const gzip[] = {"gzip", "x-gzip", NULL};
    static const char *const others[] = {"deflate", "br", "zstd", "compress", "x-compress", NULL};
    while (list.size) {
        fl_slice word = {list.data, 0};
        while (word.size < list.size && list.data[word.size] != ',' && list.data[word.size] != ' ')
            word.size++;
        if (fl_slice_matches_any(word, gzip) && reply->coding == FL_CODING_NONE)
            reply->coding = FL_CODING_GZIP;
        else if (fl_slice_matches_any(word, gzip) || fl_slice_matches_any(word, others))
            reply->coding = FL_CODING_OTHER;
        list = fl_slice_after(list, FL_MIN(word.size + 1, list.size));
    }
}

/* As in `"api";r=0;t=55, "pages";r=7;t=20`: the requests that remain, and the seconds to go. */
static void read_rate_limits(fl_reply *reply, fl_slice list) {
    uint64_t remaining = FL_UNKNOWN, seconds = FL_UNKNOWN;
    for (size_t i = 0; i < list.size; i++) {
        if (list.data[i] == ',') {
            remaining = seconds = FL_UNKNOWN;
        } else if (list.data[i] == '=' && i > 1 && strchr("; ", list.data[i - 2])) {
            uint64_t number = fl_leading_number(fl_slice_after(list, i + 1));
            remaining = list.data[i - 1] == 'r' ? number : remaining;
            seconds = list.data[i - 1] == 't' ? number : seconds;
        }
        if (!remaining && seconds != FL_UNKNOWN)
            reply->limited_seconds = FL_MAX(reply->limited_seconds, seconds + 1);
    }
}

/* False if memory ran out. */
static bool read_field(fl_request *r, fl_slice line) {
    fl_reply *reply = &r->reply;
    const char *colon = memchr(line.data, ':', line.size);
    if (!colon)
        return true;
    fl_slice name = {line.data, (size_t)(colon - line.data)},
             value = fl_slice_after(line, name.size + 1);
    while (value.size && (value.data[0] == ' ' || value.data[0] == '\t'))
        value = fl_slice_after(value, 1);
    if (fl_slice_matches(name, "content-length")) {
        reply->length = fl_leading_number(value);
    } else if (fl_slice_matches(name, "content-range")) { /* bytes 5-9/20 */
        reply->range_start = fl_leading_number(after_letter(value, ' '));
        reply->total_bytes = fl_leading_number(after_letter(value, '/'));
    } else if (fl_slice_matches(name, "transfer-encoding")) {
        reply->is_chunked = fl_slice_matches(value, "chunked");
    } else if (fl_slice_matches(name, r->uri.provider->revision_header)) {
        reply->revision_tag = fl_etag_hash(value);
    } else if (fl_slice_matches(name, "last-modified")) {
        reply->modified_tag = fl_etag_hash(value);
    } else if (fl_slice_matches(name, "date")) {
        reply->date_tag = fl_etag_hash(value);
    } else if (fl_slice_matches(name, "content-encoding")) {
        read_codings(reply, value);
    } else if (fl_slice_matches(name, "x-goog-stored-content-encoding")) {
        reply->is_stored_as_gzip = fl_slice_matches(value, "gzip");
    } else if (fl_slice_matches(name, "retry-after")) {
        reply->retry_after_seconds = fl_leading_number(value);
    } else if (fl_slice_matches(name, "ratelimit")) {
        read_rate_limits(reply, value);
    }
    return fl_strings_add(&r->headers, name) && fl_strings_add(&r->headers, value);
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
    if (r->phase != FL_ASK_BODY || extent->offset >= total_bytes)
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

static uint64_t tag_of(const fl_reply *reply) {
    return reply->revision_tag ? reply->revision_tag : reply->modified_tag;
}

/* What is unpacked is another revision than the stored bytes, of which a listing speaks. */
static uint64_t unpacked_tag(uint64_t tag) {
    return tag ? fl_hash_add(tag, FL_CODING_GZIP) | 1 : 0;
}

/* A file whose name says that it is compressed is wanted so. So are the bytes that a listing
 * described, since their size has been counted on. */
static bool wants_stored_bytes(const fl_request *r) {
    const fl_reply *reply = &r->reply;
    fl_revision known = r->transfer->extent.revision;
    fl_slice path = r->uri.path;
    if (r->call)
        return false;
    if (reply->coding == FL_CODING_OTHER)
        return path.size > 4 && fl_slice_matches(fl_slice_after(path, path.size - 4), ".zst");
    return fl_uri_names_gzip(&r->uri) ||
           (known.tag && known.tag != unpacked_tag(tag_of(reply)) &&
            known.size_bytes == (reply->status == 206 ? reply->total_bytes : reply->length));
}

/* Some servers send the range that was asked for, but with the status of a whole object. */
static bool may_be_part(const fl_request *r) {
    const fl_reply *reply = &r->reply;
    if (reply->status == 206 || !r->asked_bytes ||
        (reply->length && reply->length == r->transfer->extent.revision.size_bytes))
        return false;
    return reply->total_bytes != FL_UNKNOWN
               ? reply->length != reply->total_bytes
               : reply->length != FL_UNKNOWN && reply->length == r->asked_bytes;
}

/* A date counts in seconds, so until its second is over, the object can change and keep it. */
static bool has_unsettled_date(const fl_request *r) {
    const fl_reply *reply = &r->reply;
    return !r->call && !reply->revision_tag && reply->modified_tag &&
           reply->modified_tag == reply->date_tag &&
           !fl_revision_is_known(r->transfer->extent.revision);
}

static fl_status ask_again(fl_request *r, int64_t pause_ns) {
    r->reply.asks_again = true;
    r->due_ns = pause_ns ? fl_now_ns() + pause_ns : 0;
    return FL_OK;
}

static void abandon_saving(fl_request *r) {
    fl_saved_body_abandon(r->saved_body);
    r->saved_body = NULL;
    r->saves_body = false;
}

static bool is_worth_saving(const fl_request *r) {
    const fl_extent *extent = &r->transfer->extent;
    uint64_t total_bytes = r->reply.total_bytes;
    if (r->reply.status == 206 || r->phase == FL_ASK_HEAD)
        return false;
    return total_bytes == FL_UNKNOWN ||
           (r->phase == FL_ASK_BODY && total_bytes - wanted_bytes(r) > LITTLE_BYTES &&
            (extent->offset || total_bytes <= EAGER_SAVE_BYTES));
}

/* Drops a saved body that this reply outdates, and saves this one if it brings more than is wanted.
 * False if another request's saved body is to answer instead. */
static bool arrange_saving(fl_request *r, fl_revision seen) {
    fl_revision saved;
    fl_status other = r->saved_body ? FL_END : fl_saved_body_find(r->object, &saved);
    bool is_wanted = is_worth_saving(r);
    if (other == FL_PENDING)
        return !is_wanted;
    if (other == FL_OK && (!seen.tag || differs(saved, seen) || !saved.tag)) {
        fl_saved_body_forget(r->object);
    } else if (other == FL_OK) {
        bool may_answer = !r->current_tag && !fl_revision_is_known(r->transfer->extent.revision);
        r->current_tag = seen.tag;
        return !is_wanted || !may_answer;
    }
    if (is_wanted &&
        (seen.size_bytes == FL_UNKNOWN || fl_saved_bodies_make_room(seen.size_bytes))) {
        r->saved_body = r->saved_body ? r->saved_body : fl_saved_body_claim(r->object);
        r->saves_body = r->saved_body;
    }
    return true;
}

static fl_status start_inflater(fl_request *r) {
    z_stream *inflater = fl_alloc_zeroed(1, sizeof *inflater);
    if (!inflater || inflateInit2(inflater, 16 + MAX_WBITS) != Z_OK) {
        fl_free(inflater);
        return fl_fail_memory(&r->transfer->error);
    }
    r->inflater = inflater;
    r->reply.has_inflated_all = true; /* an empty body is an empty object */
    return FL_OK;
}

/* Takes the body for a part of the object that has this tag. */
static fl_status accept_body(fl_request *r, uint64_t tag) {
    fl_transfer *t = r->transfer;
    fl_reply *reply = &r->reply;
    if (reply->status != 206) { /* the whole object, whatever was asked */
        reply->range_start = 0;
        reply->total_bytes = reply->length;
    }
    uint64_t next = r->phase == FL_ASK_BODY ? t->extent.offset + t->size_bytes : 0;
    if (reply->range_start > next || (reply->status == 206 && reply->total_bytes == FL_UNKNOWN))
        return FL_OK; /* a range that is of no use */
    reply->position = reply->range_start;
    reply->end = reply->length == FL_UNKNOWN ? FL_UNKNOWN : reply->position + reply->length;

    fl_revision known = t->extent.revision, seen = {reply->total_bytes, tag};
    bool needs_recheck = r->uri.provider->list_query && !r->uri.provider->repository &&
                         r->phase == FL_ASK_BODY && known.size_bytes == seen.size_bytes &&
                         differs(known, seen);
    if ((differs(known, seen) && !needs_recheck) || (t->size_bytes && differs(t->revision, seen)))
        return fl_fail_changed(&t->error);
    if (r->object && !r->call && !needs_recheck && !arrange_saving(r, seen))
        return ask_again(r, 0);
    t->revision = seen;
    fl_slice etag = fl_header(&r->headers, "etag");
    etag = etag.size < sizeof r->etag ? etag : fl_slice_of("");
    memcpy(r->etag, etag.data, etag.size + 1);
    reply->is_accepted = true;
    return make_room(r, reply->total_bytes == FL_UNKNOWN ? 0 : wanted_bytes(r), true);
}

static fl_status accept_reply(fl_request *r) {
    fl_reply *reply = &r->reply;
    bool is_transcoded = reply->is_stored_as_gzip && reply->coding == FL_CODING_NONE;
    bool is_packed = reply->coding != FL_CODING_NONE && !wants_stored_bytes(r);
    if (is_packed && reply->coding == FL_CODING_OTHER)
        return fl_fail(&r->transfer->error, FL_ERR_STORAGE,
                       "the server sends it with a Content-Encoding other than gzip; store it "
                       "without one, or under a name that ends in .zst if it is zstd");
    if (is_transcoded && !r->accepts_gzip) {
        r->accepts_gzip = true;
        return ask_again(r, 0);
    }
    /* A part of a compressed body cannot be unpacked. */
    if ((is_packed && reply->status == 206) || (!is_packed && may_be_part(r))) {
        bool has_tried = r->avoids_range;
        r->avoids_range = true;
        return has_tried ? FL_OK : ask_again(r, 0);
    }
    if (has_unsettled_date(r) && !r->has_waited_for_date) {
        r->has_waited_for_date = true;
        return ask_again(r, FL_NS_PER_SECOND);
    }
    uint64_t tag = has_unsettled_date(r) ? 0 : tag_of(reply);
    /* Some servers say 0 to every HEAD, and some give an error the status 200 and no tag. */
    bool is_doubted = r->phase == FL_ASK_HEAD && (!reply->length || is_transcoded ||
                                                  (r->uri.provider->tags_every_object && !tag));
    if (is_packed || is_doubted)
        reply->length = FL_UNKNOWN;
    r->avoids_range |= is_packed;
    if (is_packed && r->phase != FL_ASK_HEAD)
        FL_TRY(start_inflater(r));
    return accept_body(r, is_packed || is_transcoded ? unpacked_tag(tag) : tag);
}

static bool brings_object(const fl_request *r) {
    int status = r->reply.status;
    if (r->phase == FL_ASK_REGION)
        return false;
    if (r->call)
        return status == 200 || status == 201 || status == 204;
    return (status == 200 || status == 203 || status == 206) &&
           !(r->uri.provider->is_directory && r->uri.provider->is_directory(&r->headers));
}

/* The ETag of a repository's target is the storage's own, and not that of listings. Under a commit
 * there is only one revision, whatever a mirror calls it. */
static void take_linked_tag(fl_request *r) {
    uint64_t tag = fl_uri_is_pinned(&r->uri) ? r->transfer->extent.revision.tag : 0;
    tag = tag ? tag : r->linked.tag;
    r->reply.revision_tag = tag ? tag : r->reply.revision_tag;
}

/* A repository's redirect may say all that a HEAD is for. */
static void read_link(fl_request *r, const fl_repository_ops *repository) {
    uint64_t tag = fl_etag_hash(fl_header(&r->headers, repository->tag_header));
    uint64_t size_bytes = fl_leading_number(fl_header(&r->headers, repository->size_header));
    r->linked.tag = r->linked.tag ? r->linked.tag : tag;
    if (r->phase != FL_ASK_HEAD || !tag || size_bytes == FL_UNKNOWN)
        return;
    take_linked_tag(r);
    r->reply.length = size_bytes;
    r->transfer->status = accept_body(r, r->reply.revision_tag);
}

static void end_head(fl_request *r) {
    fl_reply *reply = &r->reply;
    reply->has_head = reply->status >= 200;
    if (reply->is_chunked)
        reply->length = FL_UNKNOWN;
    const fl_repository_ops *repository = r->call ? NULL : r->uri.provider->repository;
    if (repository && fl_reply_redirects(r))
        read_link(r, repository);
    if (!brings_object(r))
        return;
    if (repository)
        take_linked_tag(r);
    reply->may_be_error = reply->status == 200 && !r->call && r->phase != FL_ASK_HEAD &&
                          !tag_of(reply) &&
                          (reply->length == FL_UNKNOWN || reply->length <= sizeof reply->text);
    if (!reply->may_be_error)
        r->transfer->status = accept_reply(r);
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
    if (reply->is_accepted || reply->asks_again || reply->may_be_error)
        return size; /* a trailer */
    if (text.size > 5 && memcmp(line, "HTTP/", 5) == 0) {
        *reply = (fl_reply){.status = (int)FL_MIN(fl_leading_number(after_letter(text, ' ')), 999),
                            .length = FL_UNKNOWN,
                            .range_start = FL_UNKNOWN,
                            .total_bytes = FL_UNKNOWN};
        r->headers.count = 0;
    } else if (!text.size) {
        end_head(r);
    } else if (!read_field(r, text)) {
        r->transfer->status = fl_fail_memory(&r->transfer->error);
    }
    return r->transfer->status == FL_OK ? size : 0;
}

/* ---- The body -------------------------------------------------------------------------------- */

static bool has_enough(const fl_request *r) {
    return r->reply.total_bytes != FL_UNKNOWN && r->transfer->size_bytes == wanted_bytes(r);
}

/* Takes the object's next bytes. */
static fl_status take(fl_request *r, fl_bytes data) {
    fl_transfer *t = r->transfer;
    fl_reply *reply = &r->reply;
    uint64_t next = t->extent.offset + t->size_bytes;
    size_t skipped = next > reply->position ? FL_MIN(next - reply->position, data.size) : 0;
    size_t part = FL_MIN(data.size - skipped, wanted_bytes(r) - t->size_bytes);
    reply->position += data.size;
    FL_TRY(make_room(r, t->size_bytes + part, false));
    memcpy(t->data + t->size_bytes, data.data + skipped, part);
    t->size_bytes += part;
    if (r->saves_body && !fl_saved_body_append(r->saved_body, data))
        abandon_saving(r);
    return FL_OK;
}

static fl_status fail_not_gzip(fl_error *err) {
    return fl_fail(err, FL_ERR_STORAGE,
                   "the server says Content-Encoding: gzip, but the body is not whole gzip; store "
                   "the object again, or without that header");
}

static fl_status inflate_and_take(fl_request *r, fl_bytes data) {
    z_stream *inflater = r->inflater;
    inflater->next_in = data.data;
    inflater->avail_in = (unsigned)data.size;
    for (bool has_more = data.size; has_more;) {
        uint8_t plain[32 << 10];
        if (r->reply.has_inflated_all) /* another member follows */
            inflateReset(inflater);
        inflater->next_out = plain;
        inflater->avail_out = sizeof plain;
        int result = inflate(inflater, Z_NO_FLUSH);
        if (result == Z_MEM_ERROR)
            return fl_fail_memory(&r->transfer->error);
        if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
            return fail_not_gzip(&r->transfer->error);
        r->reply.has_inflated_all = result == Z_STREAM_END;
        FL_TRY(take(r, (fl_bytes){plain, sizeof plain - inflater->avail_out}));
        has_more = inflater->avail_in || (!inflater->avail_out && result != Z_STREAM_END);
    }
    return FL_OK;
}

static void take_body(fl_request *r, fl_bytes data) {
    r->transfer->io.downloaded_bytes += (int64_t)data.size;
    r->transfer->status = r->inflater ? inflate_and_take(r, data) : take(r, data);
}

void fl_reply_accept_held(fl_request *r) {
    r->reply.may_be_error = false;
    r->transfer->status = accept_reply(r);
    if (r->transfer->status == FL_OK && r->reply.is_accepted)
        take_body(r, (fl_bytes){r->reply.text, r->reply.text_size});
}

size_t fl_reply_on_body(char *data, size_t unit, size_t size, void *request) {
    (void)unit;
    fl_request *r = request;
    fl_transfer *t = r->transfer;
    fl_reply *reply = &r->reply;
    r->active_ns = fl_now_ns();
    if (reply->may_be_error && reply->text_size + size > sizeof reply->text)
        fl_reply_accept_held(r);
    if (t->status != FL_OK)
        return 0;
    if (!reply->is_accepted) {
        size_t part =
            FL_MIN(size, sizeof reply->text - FL_MIN(reply->text_size, sizeof reply->text));
        if (part)
            memcpy(reply->text + reply->text_size, data, part);
        reply->text_size += size;
        return reply->text_size <= LITTLE_BYTES ? size : 0;
    }
    size_t size_before = t->size_bytes;
    take_body(r, (fl_bytes){(const uint8_t *)data, size});
    if (t->status != FL_OK)
        return 0;
    bool goes_on = reply->end != FL_UNKNOWN ? reply->end - reply->position > LITTLE_BYTES
                                            : t->size_bytes - size_before < size;
    return has_enough(r) && goes_on && !r->saves_body ? 0 : size;
}

/* For a body that only the end of the connection ends. If the object's size is not known, it is
 * believed once it has ended twice at the same byte. */
static bool may_be_cut_short(fl_request *r) {
    fl_revision known = r->transfer->extent.revision;
    uint64_t end = r->reply.position;
    if (fl_revision_is_known(known))
        return end < known.size_bytes;
    r->reply.is_unconfirmed = end + 1 != r->longest_body;
    r->longest_body = FL_MAX(r->longest_body, end + 1);
    return r->reply.is_unconfirmed;
}

fl_status fl_reply_end(fl_request *r, bool is_whole) {
    fl_transfer *t = r->transfer;
    fl_reply *reply = &r->reply;
    if (r->inflater && is_whole && !reply->has_inflated_all)
        return r->failures < 3 ? FL_PENDING : fail_not_gzip(&t->error);
    if (reply->total_bytes == FL_UNKNOWN && is_whole && r->phase != FL_ASK_HEAD) {
        if (!reply->is_chunked && !r->inflater && !r->call && may_be_cut_short(r))
            return FL_PENDING;
        t->revision.size_bytes = reply->total_bytes = reply->position;
        if (differs(t->extent.revision, t->revision))
            return fl_fail_changed(&t->error);
    }
    if (r->saves_body && reply->position == reply->total_bytes && t->size_bytes < reply->position) {
        fl_saved_body_complete(r->saved_body, t->revision.tag, t->size_bytes);
        r->saved_body = NULL;
    }
    return has_enough(r) ? FL_OK : FL_PENDING;
}

void fl_reply_free(fl_request *r) {
    if (!r->is_on_way)
        abandon_saving(r);
    if (r->inflater)
        inflateEnd(r->inflater);
    fl_free(r->inflater);
    r->inflater = NULL;
}

fl_status fl_reply_from_saved_body(fl_request *r, fl_revision revision) {
    fl_transfer *t = r->transfer;
    r->reply = (fl_reply){.total_bytes = revision.size_bytes};
    t->revision = revision;
    t->size_bytes = 0;
    uint64_t size_bytes = wanted_bytes(r);
    FL_TRY(make_room(r, size_bytes, true));
    if (!fl_saved_body_read(r->object, revision, t->extent.offset, t->data, size_bytes))
        return FL_PENDING;
    t->size_bytes = size_bytes;
    return FL_OK;
}

#endif
