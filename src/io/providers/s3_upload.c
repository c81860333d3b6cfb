/* An object goes up in one request, or in parts, which are tried again one by one. */
#ifdef FL_HAVE_REMOTE

#include "base/text.h"
#include "io/providers/calls.h"
#include "io/providers/s3.h"

#include <string.h>

#define PART_BYTES ((size_t)8 << 20)
#define ABORT_NS (2 * FL_NS_PER_SECOND)

enum {
    MAX_PARTS = 10000,
    MAX_ETAG_BYTES = 256,
    LANES = 8
};

typedef struct lane {
    fl_awaited awaited; /* first, so that a transfer is its lane */
    size_t part;
    char body_hash[FL_SHA256_TEXT_BYTES];
} lane;

typedef struct upload {
    const char *uri;
    fl_bytes file;
    size_t part_bytes, part_count;
    fl_arena arena;
    const char *query;  /* names the upload */
    const char **etags; /* one a part */
} upload;

/* If `reply` is not NULL, it gets the value of that name in the reply's `root`, or "". */
static fl_status send_call(const char *uri, fl_call call, const char *root, const char *name,
                           char reply[FL_XML_VALUE_BYTES], fl_error *err) {
    char body_hash[FL_SHA256_TEXT_BYTES];
    if (!fl_sha256_text(call.body, body_hash))
        return fl_fail_memory(err);
    call.body_hash = body_hash;
    fl_awaited awaited = {.transfer.extent.uri = uri, .call = call};
    FL_TRY(fl_awaited_run(&awaited, err));
    fl_bytes body = {awaited.transfer.data, awaited.transfer.size_bytes};
    bool is_valid = !reply || fl_xml_find(body, root, name, reply, FL_XML_VALUE_BYTES);
    fl_awaited_free(&awaited);
    return is_valid ? FL_OK : fl_fail(err, FL_ERR_STORAGE, "the server's reply is no %s", root);
}

static fl_status start_part(upload *u, fl_wait_group *group, lane *own, size_t part,
                            fl_error *err) {
    size_t offset = part * u->part_bytes;
    fl_call call = {
        .method = "PUT",
        .query = fl_arena_print(&u->arena, "partNumber=%zu&%s", part + 1, u->query),
        .body_hash = own->body_hash,
        .body = {u->file.data + offset, FL_MIN(u->part_bytes, u->file.size - offset)},
    };
    *own = (lane){.awaited = {.transfer.extent.uri = u->uri, .call = call}, .part = part};
    if (!call.query || !fl_sha256_text(call.body, own->body_hash))
        return fl_fail_memory(err);
    return fl_wait_group_start(group, &own->awaited, err);
}

static fl_status run_lanes(upload *u, fl_wait_group *group, lane *lanes, fl_error *err) {
    size_t next = 0;
    for (; next < FL_MIN(u->part_count, LANES); next++)
        FL_TRY(start_part(u, group, &lanes[next], next, err));
    while (group->count) {
        fl_awaited *ended;
        fl_status status = fl_wait_group_take(group, &ended, err);
        if (status == FL_PENDING)
            continue;
        FL_TRY(status);
        lane *own = (lane *)ended;
        fl_slice given = fl_header(&ended->call.reply_headers, "etag");
        const char *etag = u->etags[own->part] = fl_arena_copy(&u->arena, given.data, given.size);
        fl_awaited_free(ended);
        if (!etag)
            return fl_fail_memory(err);
        if (!etag[0] || given.size >= MAX_ETAG_BYTES || strpbrk(etag, "<&"))
            return fl_fail(err, FL_ERR_STORAGE, "the server gave a part no usable ETag");
        if (next < u->part_count)
            FL_TRY(start_part(u, group, own, next++, err));
    }
    return FL_OK;
}

static fl_status send_parts(upload *u, fl_error *err) {
    size_t capacity = (u->part_count + 1) * (MAX_ETAG_BYTES + 64);
    char *list = fl_arena_alloc(&u->arena, capacity, 1);
    lane *lanes = fl_arena_alloc(&u->arena, LANES, sizeof *lanes);
    u->etags = (const char **)fl_arena_alloc(&u->arena, u->part_count, sizeof *u->etags);
    if (!list || !lanes || !u->etags)
        return fl_fail_memory(err);
    fl_wait_group group;
    fl_wait_group_open(&group);
    fl_status status = run_lanes(u, &group, lanes, err);
    fl_wait_group_close(&group);
    FL_TRY(status);

    fl_text text = fl_text_over(list, capacity);
    fl_text_add(&text, "<CompleteMultipartUpload>");
    for (size_t i = 0; i < u->part_count; i++)
        fl_text_add(&text, "<Part><PartNumber>%zu</PartNumber><ETag>%s</ETag></Part>", i + 1,
                    u->etags[i]);
    fl_text_add(&text, "</CompleteMultipartUpload>");
    fl_call call = {.method = "POST", .query = u->query, .body = {(uint8_t *)list, text.length}};
    char etag[FL_XML_VALUE_BYTES];
    return send_call(u->uri, call, "CompleteMultipartUploadResult", "ETag", etag, err);
}

/* Parts that are left behind are paid for, though nobody sees them. This has a moment to run
 * even after an interrupt, and no longer. */
static void abort_upload(const upload *u) {
    fl_awaited awaited = {.transfer.extent.uri = u->uri,
                          .call = {.method = "DELETE", .query = u->query}};
    fl_wait_group group;
    fl_wait_group_open(&group);
    group.check_ns = fl_now_ns() + ABORT_NS;
    fl_awaited *ended;
    if (fl_wait_group_start(&group, &awaited, NULL) == FL_OK)
        fl_wait_group_take(&group, &ended, NULL);
    fl_wait_group_close(&group);
    fl_awaited_free(&awaited);
}

static fl_status put_in_parts(upload *u, fl_error *err) {
    u->part_bytes = FL_MAX(PART_BYTES, u->file.size / MAX_PARTS + 1);
    u->part_count = (u->file.size + u->part_bytes - 1) / u->part_bytes;
    char id[FL_XML_VALUE_BYTES];
    FL_TRY(send_call(u->uri, (fl_call){.method = "POST", .query = "uploads="},
                     "InitiateMultipartUploadResult", "UploadId", id, err));
    const char *encoded = fl_uri_encode(fl_slice_of(id), "", &u->arena);
    u->query = encoded ? fl_arena_print(&u->arena, "uploadId=%s", encoded) : NULL;
    if (!u->query)
        return fl_fail_memory(err);
    fl_status status = send_parts(u, err);
    if (status != FL_OK)
        abort_upload(u);
    return status;
}

fl_status fl_s3_put(const char *uri, fl_bytes content, fl_error *err) {
    upload u = {.uri = uri, .file = content};
    fl_status status =
        u.file.size > 2 * PART_BYTES
            ? put_in_parts(&u, err)
            : send_call(uri, (fl_call){.method = "PUT", .body = u.file}, NULL, NULL, NULL, err);
    fl_arena_free(&u.arena);
    return status;
}

#endif
