/* The input is a stored index. Checksums would stop nearly all changes, so it is also taken as the
 * body of one shard, and stored with the right ones. No span may leave its shard. */
#include "base/hash.h"
#include "sources/shards/index.h"

#include <stdlib.h>
#include <string.h>

static void look_up_all(fl_bytes stored, fl_arena *arena) {
    fl_shard_index *shards;
    size_t count;
    if (fl_index_parse(stored, "webdataset", arena, &shards, &count, NULL) != FL_OK)
        return;
    for (const fl_shard_index *shard = shards; shard < shards + count; shard++) {
        fl_record_frame frame;
        for (int64_t i = 0; i < shard->records; i++)
            if (fl_index_find(shard, i, &frame) &&
                (frame.start >= frame.end || frame.end > shard->revision.size_bytes))
                abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    if (!size_bytes)
        return 0;
    fl_arena arena = {0};
    look_up_all((fl_bytes){data, size_bytes}, &arena);

    fl_shard_index shard = {.name = fl_slice_of("a"),
                            .revision = {1 << 20, 0},
                            .records = data[0],
                            .hash = fl_hash_bytes(0, data + 1, size_bytes - 1),
                            .body = {data + 1, size_bytes - 1}};
    size_t count, size = 0;
    const fl_bytes *pieces = fl_index_lay_out("webdataset", &shard, 1, &arena, &count);
    for (size_t i = 0; i < count; i++)
        size += pieces[i].size;
    uint8_t *stored = fl_arena_alloc(&arena, size, 1), *next = stored;
    for (size_t i = 0; i < count; next += pieces[i++].size)
        memcpy(next, pieces[i].data, pieces[i].size);
    look_up_all((fl_bytes){stored, size}, &arena);
    fl_arena_free(&arena);
    return 0;
}
