/* A blob goes up in blocks, which are tried again one by one, and appears when their list does. The
 * service drops the blocks of a failed upload after a week. */
#ifdef FL_HAVE_REMOTE

#include "base/parallel.h"
#include "base/text.h"
#include "cache/epoch_tracker.h"
#include "io/providers/azure.h"
#include "io/providers/remote.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define BLOCK_BYTES ((size_t)8 << 20)
/* Any 24 hexadecimal digits are Base64, as an id must be. */
#define BLOCK_ID "%016" PRIx64 "%08zx"

enum {
    MAX_BLOCKS = 50000,
    BLOCKS_AT_ONCE = 8
};

typedef struct upload {
    const char *uri;
    fl_bytes file;
    size_t block_bytes;
    uint64_t id; /* keeps its blocks apart from another writer's */
} upload;

static fl_status send_call(const upload *u, const char *query, fl_bytes body, fl_error *err) {
    fl_awaited sent = {.transfer.extent.uri = u->uri,
                       .call = {.method = "PUT", .query = query, .body = body}};
    FL_TRY(fl_awaited_run(&sent, err));
    fl_awaited_free(&sent);
    return FL_OK;
}

static fl_status send_block(void *user, size_t block, fl_error *err) {
    const upload *u = user;
    char query[64];
    snprintf(query, sizeof query, "blockid=" BLOCK_ID "&comp=block", u->id, block);
    size_t offset = block * u->block_bytes;
    return send_call(
        u, query, (fl_bytes){u->file.data + offset, FL_MIN(u->block_bytes, u->file.size - offset)},
        err);
}

fl_status fl_azure_put(const char *uri, fl_bytes content, fl_error *err) {
    upload u = {uri, content, FL_MAX(BLOCK_BYTES, content.size / MAX_BLOCKS + 1),
                fl_hash_add((uint64_t)fl_wall_ns(), (uint64_t)getpid())};
    size_t count = (content.size + u.block_bytes - 1) / u.block_bytes;
    FL_TRY(fl_parallel_for(&(fl_loop){count, BLOCKS_AT_ONCE, send_block, .user = &u}, err));
    size_t capacity = (count + 2) * 64;
    char *list = fl_alloc(capacity, 1);
    if (!list)
        return fl_fail_memory(err);
    fl_text text = fl_text_over(list, capacity);
    fl_text_add(&text, "<?xml version=\"1.0\" encoding=\"utf-8\"?><BlockList>");
    for (size_t i = 0; i < count; i++)
        fl_text_add(&text, "<Latest>" BLOCK_ID "</Latest>", u.id, i);
    fl_text_add(&text, "</BlockList>");
    fl_status status =
        send_call(&u, "comp=blocklist", (fl_bytes){(uint8_t *)list, text.length}, err);
    fl_free(list);
    return status;
}

#endif
