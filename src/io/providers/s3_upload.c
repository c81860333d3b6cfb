/* An object goes up in one request, or in parts, which are tried again one by one. */
#ifdef FL_HAVE_REMOTE

#include "base/parallel.h"
#include "base/text.h"
#include "base/thread.h"
#include "io/providers/remote.h"
#include "io/providers/s3.h"

#include <stdio.h>
#include <string.h>

#define PART_BYTES ((size_t)8 << 20)
#define ABORT_NS (2 * FL_NS_PER_SECOND)

enum {
    MAX_PARTS = 10000,
    MAX_ETAG_BYTES = 256,
    PARTS_AT_ONCE = 8
};

typedef struct upload {
    const char *uri;
    fl_bytes file;
    size_t part_bytes, part_count;
    fl_arena arena;
    const char *query;             /* names the upload */
    char (*etags)[MAX_ETAG_BYTES]; /* one a part */
} upload;

static fl_status send_call(const upload *u, fl_call call, fl_awaited *out, fl_error *err) {
    char body_hash[FL_SHA256_TEXT_BYTES];
    call.body_hash = body_hash;
    *out = (fl_awaited){.transfer.extent.uri = u->uri, .call = call};
    return fl_sha256_text(call.body, body_hash) ? fl_awaited_run(out, err) : fl_fail_memory(err);
}

/* `value` gets the text of <root><name> in the reply. */
static fl_status post(const upload *u, const char *query, fl_bytes body, const char *root,
                      const char *name, char value[FL_XML_VALUE_BYTES], fl_error *err) {
    fl_awaited sent;
    FL_TRY(send_call(u, (fl_call){.method = "POST", .query = query, .body = body}, &sent, err));
    fl_bytes reply = {sent.transfer.data, sent.transfer.size_bytes};
    bool is_valid = fl_xml_find(reply, root, name, value, FL_XML_VALUE_BYTES);
    fl_awaited_free(&sent);
    return is_valid ? FL_OK : fl_fail(err, FL_ERR_STORAGE, "the server's reply is no %s", root);
}

static fl_status send_part(void *user, size_t part, fl_error *err) {
    const upload *u = user;
    char query[3 * FL_XML_VALUE_BYTES + 64];
    snprintf(query, sizeof query, "partNumber=%zu&%s", part + 1, u->query);
    size_t offset = part * u->part_bytes;
    fl_bytes body = {u->file.data + offset, FL_MIN(u->part_bytes, u->file.size - offset)};
    fl_awaited sent;
    FL_TRY(send_call(u, (fl_call){.method = "PUT", .query = query, .body = body}, &sent, err));
    fl_slice etag = fl_header(&sent.call.reply_headers, "etag");
    bool is_usable = etag.size && etag.size < MAX_ETAG_BYTES && !strpbrk(etag.data, "<&");
    if (is_usable)
        memcpy(u->etags[part], etag.data, etag.size + 1);
    fl_awaited_free(&sent);
    return is_usable ? FL_OK
                     : fl_fail(err, FL_ERR_STORAGE, "the server gave a part no usable ETag");
}

static fl_status send_parts(upload *u, fl_error *err) {
    size_t capacity = (u->part_count + 1) * (MAX_ETAG_BYTES + 64);
    char *list = fl_arena_alloc(&u->arena, capacity, 1);
    u->etags = fl_arena_alloc(&u->arena, u->part_count, sizeof *u->etags);
    if (!list || !u->etags)
        return fl_fail_memory(err);
    FL_TRY(fl_parallel_for(&(fl_loop){u->part_count, PARTS_AT_ONCE, send_part, .user = u}, err));

    fl_text text = fl_text_over(list, capacity);
    fl_text_add(&text, "<CompleteMultipartUpload>");
    for (size_t i = 0; i < u->part_count; i++)
        fl_text_add(&text, "<Part><PartNumber>%zu</PartNumber><ETag>%s</ETag></Part>", i + 1,
                    u->etags[i]);
    fl_text_add(&text, "</CompleteMultipartUpload>");
    char etag[FL_XML_VALUE_BYTES];
    return post(u, u->query, (fl_bytes){(uint8_t *)list, text.length},
                "CompleteMultipartUploadResult", "ETag", etag, err);
}

static fl_status put_in_parts(upload *u, fl_error *err) {
    u->part_bytes = FL_MAX(PART_BYTES, u->file.size / MAX_PARTS + 1);
    u->part_count = (u->file.size + u->part_bytes - 1) / u->part_bytes;
    char id[FL_XML_VALUE_BYTES];
    FL_TRY(
        post(u, "uploads=", (fl_bytes){0}, "InitiateMultipartUploadResult", "UploadId", id, err));
    const char *encoded = fl_uri_encode(fl_slice_of(id), "", &u->arena);
    u->query = encoded ? fl_arena_print(&u->arena, "uploadId=%s", encoded) : NULL;
    if (!u->query)
        return fl_fail_memory(err);
    fl_status status = send_parts(u, err);
    /* Parts that are left behind are paid for, though nobody sees them. So the abort has a moment
     * to run even after an interrupt. */
    fl_awaited abort = {.transfer.extent.uri = u->uri,
                        .call = {.method = "DELETE", .query = u->query},
                        .timeout_ns = ABORT_NS};
    if (status != FL_OK && fl_awaited_run(&abort, NULL) == FL_OK)
        fl_awaited_free(&abort);
    return status;
}

fl_status fl_s3_put(const char *uri, fl_bytes content, fl_error *err) {
    upload u = {.uri = uri, .file = content};
    fl_awaited sent = {0};
    fl_status status = content.size > 2 * PART_BYTES
                           ? put_in_parts(&u, err)
                           : send_call(&u, (fl_call){.method = "PUT", .body = content}, &sent, err);
    fl_awaited_free(&sent);
    fl_arena_free(&u.arena);
    return status;
}

#endif
