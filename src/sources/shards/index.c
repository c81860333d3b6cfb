#include "sources/shards/index.h"

#include "base/hash.h"
#include "data/pointer.h"
#include "sources/varint.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    RECORDS_A_MARK = 32
};

typedef struct header {
    char magic[8];
    uint64_t version;
    char format[32];
    uint64_t shard_count;
} header;

typedef struct shard_header {
    uint64_t size_bytes, tag, records, hash, name_bytes, body_bytes;
} shard_header;

typedef struct mark {
    uint64_t end, span;
} mark;

static size_t digests_offset(uint64_t records) {
    return (records + RECORDS_A_MARK - 1) / RECORDS_A_MARK * sizeof(mark);
}

static size_t spans_offset(uint64_t records) {
    return digests_offset(records) + fl_round_up(records * sizeof(uint32_t), 8);
}

static bool read_varint(fl_bytes *spans, uint64_t *value) {
    return fl_take_varint(spans, 9, value); /* below 2^63 */
}

bool fl_index_find(const fl_shard_index *index, int64_t record, fl_record_frame *out) {
    size_t number = (size_t)record, start = spans_offset((uint64_t)index->records);
    fl_bytes spans = {index->body.data + start, index->body.size - start};
    mark at;
    memcpy(&at, index->body.data + number / RECORDS_A_MARK * sizeof at, sizeof at);
    size_t skipped = FL_MIN(at.span, spans.size);
    spans = (fl_bytes){spans.data + skipped, spans.size - skipped};
    *out = (fl_record_frame){.end = at.end};
    uint64_t blanks = 0;
    for (size_t i = 0; i <= number % RECORDS_A_MARK; i++) {
        uint64_t code, gap = 0;
        if (!read_varint(&spans, &code) || (code & 1 && !read_varint(&spans, &gap)))
            return false;
        if (code & 1 && !gap && !(read_varint(&spans, &blanks) && read_varint(&spans, &gap)))
            return false;
        out->start = out->end + gap;
        out->end = out->start + (code >> 1);
    }
    memcpy(&out->digest, index->body.data + digests_offset((uint64_t)index->records) + 4 * number,
           sizeof out->digest);
    out->blanks = (int64_t)blanks;
    return out->start < out->end && blanks <= out->start &&
           out->end <= index->revision.size_bytes && out->end - out->start <= FL_MAX_RECORD_BYTES;
}

static bool append(struct fl_index_part *part, const void *data, size_t size_bytes) {
    if (!fl_reserve(&part->data, &part->capacity, part->size + size_bytes, 1))
        return false;
    memcpy(part->data + part->size, data, size_bytes);
    part->size += size_bytes;
    return true;
}

static bool append_varint(struct fl_index_part *part, uint64_t value) {
    uint8_t bytes[FL_MAX_VARINT_BYTES];
    return append(part, bytes, fl_put_varint(bytes, value));
}

bool fl_index_add(fl_index_builder *builder, const fl_record_frame *frame) {
    uint64_t gap = frame->start - builder->end;
    mark here = {builder->end, builder->spans.size};
    bool has_blanks = frame->blanks != (builder->records % RECORDS_A_MARK ? builder->blanks : 0);
    bool has_gap = gap || has_blanks;
    builder->end = frame->end;
    builder->blanks = frame->blanks;
    return (builder->records++ % RECORDS_A_MARK || append(&builder->marks, &here, sizeof here)) &&
           append(&builder->digests, &frame->digest, sizeof frame->digest) &&
           append_varint(&builder->spans, (frame->end - frame->start) << 1 | has_gap) &&
           (!has_blanks || (append_varint(&builder->spans, 0) &&
                            append_varint(&builder->spans, (uint64_t)frame->blanks))) &&
           (!has_gap || append_varint(&builder->spans, gap));
}

bool fl_index_finish(const fl_index_builder *builder, fl_shard_index *out) {
    uint64_t records = (uint64_t)builder->records;
    size_t size = spans_offset(records) + fl_round_up(builder->spans.size, 8);
    uint8_t *body = fl_alloc_zeroed(size, 1);
    if (!body)
        return false;
    if (records) {
        memcpy(body, builder->marks.data, builder->marks.size);
        memcpy(body + digests_offset(records), builder->digests.data, builder->digests.size);
        memcpy(body + spans_offset(records), builder->spans.data, builder->spans.size);
    }
    out->records = builder->records;
    out->hash = fl_hash_bytes(0, body, size);
    out->body = (fl_bytes){body, size};
    out->owned = body;
    return true;
}

void fl_index_builder_free(fl_index_builder *builder) {
    fl_free(builder->marks.data);
    fl_free(builder->digests.data);
    fl_free(builder->spans.data);
    *builder = (fl_index_builder){0};
}

fl_bytes *fl_index_lay_out(const char *format, const fl_shard_index *shards, size_t count,
                           fl_arena *arena, size_t *piece_count) {
    fl_bytes *pieces = fl_arena_alloc(arena, 2 * count + 2, sizeof *pieces), *next = pieces;
    header *head = fl_arena_alloc(arena, 1, sizeof *head);
    uint64_t *checksum = fl_arena_alloc(arena, 1, sizeof *checksum);
    if (!pieces || !head || !checksum)
        return NULL;
    *head = (header){.version = FL_INDEX_VERSION};
    memcpy(head->magic, FL_INDEX_MAGIC, sizeof head->magic);
    snprintf(head->format, sizeof head->format, "%s", format);
    for (size_t i = 0; i < count; i++)
        head->shard_count += shards[i].body.data != NULL;
    *checksum = fl_hash_bytes(0, head, sizeof *head);
    *next++ = (fl_bytes){(const uint8_t *)head, sizeof *head};

    for (const fl_shard_index *shard = shards; shard < shards + count; shard++) {
        if (!shard->body.data)
            continue;
        shard_header known = {shard->revision.size_bytes, shard->revision.tag,
                              (uint64_t)shard->records,   shard->hash,
                              shard->name.size,           shard->body.size};
        size_t size = sizeof known + fl_round_up(shard->name.size, 8);
        uint8_t *label = fl_arena_alloc(arena, size, 1);
        if (!label)
            return NULL;
        memset(label, 0, size);
        memcpy(label, &known, sizeof known);
        memcpy(label + sizeof known, shard->name.data, shard->name.size);
        *checksum = fl_hash_bytes(*checksum, label, size);
        *next++ = (fl_bytes){label, size};
        *next++ = shard->body;
    }
    *next++ = (fl_bytes){(const uint8_t *)checksum, sizeof *checksum};
    *piece_count = (size_t)(next - pieces);
    return pieces;
}

/* Takes a shard off the front of *rest. */
static bool parse_shard(fl_bytes *rest, uint64_t *checksum, fl_shard_index *out) {
    shard_header known;
    if (rest->size < sizeof known)
        return false;
    memcpy(&known, rest->data, sizeof known);
    if (known.name_bytes > rest->size || known.body_bytes > rest->size ||
        known.records >> FL_RECORD_BITS || spans_offset(known.records) > known.body_bytes)
        return false;
    size_t label_bytes = sizeof known + fl_round_up(known.name_bytes, 8);
    if (label_bytes + known.body_bytes > rest->size)
        return false;
    *checksum = fl_hash_bytes(*checksum, rest->data, label_bytes);
    *out = (fl_shard_index){.name = {(const char *)rest->data + sizeof known, known.name_bytes},
                            .revision = {known.size_bytes, known.tag},
                            .records = (int64_t)known.records,
                            .hash = known.hash,
                            .body = {rest->data + label_bytes, known.body_bytes}};
    rest->data += label_bytes + known.body_bytes;
    rest->size -= label_bytes + known.body_bytes;
    return fl_hash_bytes(0, out->body.data, out->body.size) == known.hash;
}

static fl_status fail_damaged(fl_error *err) {
    return fl_fail(err, FL_ERR_CORRUPT,
                   "the index is damaged or cut short; write it again with `feedline index`");
}

fl_status fl_index_parse(fl_bytes stored, const char *format, fl_arena *arena, fl_shard_index **out,
                         size_t *count, fl_error *err) {
    header head;
    FL_TRY(fl_refuse_pointer(stored, err));
    if (stored.size < sizeof head.magic ||
        memcmp(stored.data, FL_INDEX_MAGIC, sizeof head.magic) != 0)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "this is not one of Feedline's indexes; write one with `feedline index`");
    if (stored.size < sizeof head)
        return fail_damaged(err);
    memcpy(&head, stored.data, sizeof head);
    if (head.version != FL_INDEX_VERSION)
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "the index has version %" PRIu64
                       ", and this Feedline reads version %d; upgrade it",
                       head.version, FL_INDEX_VERSION);
    if (head.shard_count > stored.size / sizeof(shard_header))
        return fail_damaged(err);
    *count = head.shard_count;
    if (arena && !(*out = fl_arena_alloc(arena, *count, sizeof **out)))
        return fl_fail_memory(err);

    uint64_t checksum = fl_hash_bytes(0, &head, sizeof head);
    fl_bytes rest = {stored.data + sizeof head, stored.size - sizeof head};
    fl_shard_index unwanted;
    for (size_t i = 0; i < *count; i++)
        if (!parse_shard(&rest, &checksum, arena ? &(*out)[i] : &unwanted))
            return fail_damaged(err);
    if (rest.size != sizeof checksum || memcmp(rest.data, &checksum, sizeof checksum) != 0)
        return fail_damaged(err);
    if (strncmp(head.format, format, sizeof head.format) != 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "this index is for %.32s shards, not for %s",
                       head.format, format);
    return FL_OK;
}
