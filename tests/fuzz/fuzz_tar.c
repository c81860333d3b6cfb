/* The input is a shard, compressed or not. Whatever is framed must have the digest that an index
 * would hold, and be safe to parse and to describe. */
#include "sources/shards/webdataset.h"
#include "support/fuzzed_rows.h"

#include <stdlib.h>

enum {
    MOST_RECORDS = 64,
    MOST_RECORD_BYTES = 1 << 20
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    const fl_shard_format *format = &fl_webdataset_format;
    fl_input *input;
    fl_error err;
    fl_input_options options = {.is_plain = format->is_plain, .is_sparse = size_bytes % 2};
    if (fl_input_over((fl_bytes){data, size_bytes}, &options, &input, &err) != FL_OK)
        return 0;
    fl_arena arena = {0};
    fl_bytes records[MOST_RECORDS];
    /* Hard links are looked up in the shard's file. */
    fl_shard shard = {.uri = fuzzed_file("a.tar", (fl_bytes){data, size_bytes}), .name = "shard"};
    fl_shard_head head = {
        "shard", {data, size_bytes}, records, 0, 0, &(fl_shard_list){.shards = &shard, .count = 1},
        0};
    fl_record_frame frame = {0};
    for (uint64_t from = 0; head.count < MOST_RECORDS; from = frame.end) {
        fl_bytes record;
        fl_input_skip_to(input, from);
        if (format->frame(input, from, &frame, &err) != FL_OK)
            break;
        size_t size = frame.end - frame.start;
        if (frame.start < from || frame.end <= frame.start)
            abort();
        if (size > MOST_RECORD_BYTES ||
            fl_input_look(input, frame.start, size, &record, &err) != FL_OK || record.size < size)
            break;
        record = (fl_bytes){(const uint8_t *)fl_arena_copy(&arena, record.data, size), size};
        if (format->digest(record) != frame.digest)
            abort();
        records[head.count++] = record;
    }
    /* A wrong index can hand over any bytes. */
    format->digest(head.prologue);
    if (!head.count)
        records[head.count++] = head.prologue;

    fl_table table = {0};
    fl_webdataset_state *state = fl_alloc_zeroed(1, sizeof *state);
    state->decodes = true;
    format->describe(state, &head, &table, &err);
    fl_schema_free(&table.schema);
    format->free_state(state);
    fl_arena_free(&arena);
    fl_input_close(input);
    return 0;
}
