/* Rows are cut into pieces of about 4 MiB. A piece is a piece_header, its values end to end, and
 * unless they all have one size, a zero and then the end of each, as uint32. A value is a tag, and
 * then, as far as the column's type does not say it:
 *
 *   bytes, text, opaque   its size as a varint, and its bytes
 *   array                 a free first dimension as a varint, and its numbers
 *   list, struct          the count of its members as a varint, and those
 *
 * Before each row's value is its index in the piece, as uint32. So the ends of a mapped piece need
 * no checksum: one that is wrong leads to another index, or to a value of another size.
 *
 * The last piece is stored last, under the key itself, and the others under keys made from that. */
#include "sources/columnar/rows.h"

#include "base/search.h"
#include "local/mapped.h"
#include "sources/varint.h"

#include <string.h>

enum {
    PIECE_BYTES = 4 << 20,
    MOST_UNSTORED_BYTES = 64 << 20,
    LEAST_MAPPED_BYTES = 64 << 10,
    MANY_MAPPINGS = 24000, /* Linux allows a process 65,530 by default */
    MOST_VALUE_BYTES = 1 << 30
};

typedef struct piece_header {
    uint32_t number, rows;
    uint32_t stride_bytes; /* or 0 */
    uint32_t has_nulls;
} piece_header;

typedef struct fl_piece {
    piece_header header;
    fl_bytes values;
    const uint8_t *ends;
    fl_cache_entry entry; /* or else */
    uint8_t *memory;
} piece;

static atomic_int mapping_count;

bool fl_rows_are_many(void) {
    return mapping_count > MANY_MAPPINGS;
}

/* The type of member `index` of a nested value. Numbers that have nulls among them are a list. */
static bool member_type(const fl_value *type, fl_kind kind, size_t index, fl_member *out) {
    const fl_member *members = type->data;
    if (kind == FL_KIND_LIST && type->kind == FL_KIND_ARRAY && type->ndim)
        *out = (fl_member){NULL, fl_array_row(type, 0)};
    else if (kind == type->kind && (kind == FL_KIND_LIST ? 0 : index) < fl_member_count(type))
        *out = members[kind == FL_KIND_LIST ? 0 : index];
    else
        return false;
    return true;
}

/* ---- Writing ---- */

/* Appends a tag, a number unless that is negative, and bytes. */
static fl_status put(fl_rows_writer *writer, fl_kind kind, int64_t number, fl_bytes bytes,
                     fl_error *err) {
    size_t start = writer->count ? writer->ends[writer->count] : 0;
    if (writer->size_bytes - start + bytes.size > MOST_VALUE_BYTES)
        return fl_fail(err, FL_ERR_LIMIT, "a value takes more than the limit of 1 GiB");
    size_t needed = writer->size_bytes + 1 + FL_MAX_VARINT_BYTES + bytes.size;
    if (needed > writer->capacity && !fl_reserve(&writer->data, &writer->capacity, needed, 1))
        return fl_fail_memory(err);
    uint8_t *at = writer->data + writer->size_bytes;
    *at++ = (uint8_t)kind;
    if (number >= 0)
        at += fl_put_varint(at, (uint64_t)number);
    if (bytes.size)
        memcpy(at, bytes.data, bytes.size);
    writer->size_bytes = (size_t)(at - writer->data) + bytes.size;
    return FL_OK;
}

static fl_status fail_type(const fl_value *value, const fl_value *type, fl_error *err) {
    return fl_fail(err, FL_ERR_CORRUPT, "it has a value of %s where the first file has %s",
                   fl_type_name(value).text, fl_type_name(type).text);
}

static fl_status put_value(fl_rows_writer *writer, const fl_value *value, const fl_value *type,
                           fl_error *err) {
    fl_bytes bytes = {value->data, value->size_bytes};
    if (value->kind == FL_KIND_NULL)
        return put(writer, value->kind, -1, (fl_bytes){0}, err);
    if (fl_is_nested(value)) {
        const fl_member *members = value->data;
        FL_TRY(put(writer, value->kind, (int64_t)fl_member_count(value), (fl_bytes){0}, err));
        for (size_t i = 0; i < fl_member_count(value); i++) {
            fl_member member;
            if (!member_type(type, value->kind, i, &member))
                return fail_type(value, type, err);
            FL_TRY(put_value(writer, &members[i].value, &member.value, err));
        }
        return FL_OK;
    }
    if (value->kind != FL_KIND_OPAQUE && !fl_type_fits(value, type))
        return fail_type(value, type, err);
    bool is_ragged = type->ndim && type->shape[0] == FL_FREE_DIM;
    int64_t number = value->kind != FL_KIND_ARRAY ? (int64_t)bytes.size
                     : is_ragged                  ? value->shape[0]
                                                  : -1;
    return put(writer, value->kind, number, bytes, err);
}

static fl_hash128 key_of_piece(fl_hash128 key, size_t number) {
    return fl_index_key_add(key, (fl_hash128){number, 0}, (fl_revision){0, 1});
}

static void release_piece(piece *released) {
    mapping_count -= released->entry.is_mapped;
    fl_cache_release(&released->entry);
    fl_free(released->memory);
}

/* Takes over the piece's entry or its memory, which holds `content`. FL_END if that is malformed.
 */
static fl_status add_piece(fl_rows *rows, piece added, fl_bytes content, fl_error *err) {
    mapping_count += added.entry.is_mapped;
    fl_arena arena = {0};
    fl_bytes head = {content.data, FL_MIN(content.size, sizeof added.header)};
    if (fl_cache_fetch(&added.entry, &head, &arena, NULL) == FL_OK)
        memcpy(&added.header, head.data, head.size);
    fl_arena_free(&arena);
    size_t count = added.header.rows, stride_bytes = added.header.stride_bytes;
    size_t end_bytes = stride_bytes ? 0 : (count + 1) * sizeof(uint32_t);
    fl_status status = FL_OK;
    if (added.header.number != rows->piece_count ||
        content.size < sizeof added.header + end_bytes + count * stride_bytes)
        status = FL_END;
    else if (!fl_reserve(&rows->pieces, &rows->piece_capacity, rows->piece_count + 1,
                         sizeof added) ||
             !fl_reserve(&rows->starts, &rows->start_capacity, rows->piece_count + 1,
                         sizeof *rows->starts))
        status = fl_fail_memory(err);
    if (status != FL_OK) {
        release_piece(&added);
        return status;
    }
    added.values = (fl_bytes){content.data + head.size, content.size - head.size - end_bytes};
    added.ends = added.values.data + added.values.size;
    rows->starts[rows->piece_count] = rows->count;
    rows->pieces[rows->piece_count++] = added;
    rows->count += (int64_t)count;
    rows->has_nulls |= added.header.has_nulls;
    *(added.memory ? &rows->memory_bytes : &rows->entry_bytes) += content.size;
    return FL_OK;
}

static fl_status add_copy(fl_rows *rows, const fl_bytes *parts, size_t count, fl_error *err) {
    size_t size_bytes = 0;
    for (size_t i = 0; i < count; i++)
        size_bytes += parts[i].size;
    uint8_t *memory = fl_alloc(size_bytes, 1);
    if (!memory)
        return fl_fail_memory(err);
    for (size_t i = 0, at = 0; i < count; at += parts[i++].size)
        if (parts[i].size)
            memcpy(memory + at, parts[i].data, parts[i].size);
    return add_piece(rows, (piece){.memory = memory}, (fl_bytes){memory, size_bytes}, err);
}

/* Takes over the entry. A small one is not worth one of the process's mappings. */
static fl_status add_entry(fl_rows *rows, fl_cache_entry *entry, fl_error *err) {
    piece added = {.entry = *entry};
    *entry = (fl_cache_entry){0};
    fl_bytes content = added.entry.content;
    if (!added.entry.is_mapped || content.size >= LEAST_MAPPED_BYTES)
        return add_piece(rows, added, content, err);
    fl_arena arena = {0};
    fl_status status = fl_cache_fetch(&added.entry, &content, &arena, err);
    if (status == FL_OK)
        status = add_copy(rows, &content, 1, err);
    fl_arena_free(&arena);
    fl_cache_release(&added.entry);
    return status;
}

static fl_status end_piece(fl_rows_writer *writer, bool is_last, fl_error *err) {
    fl_rows *rows = &writer->rows;
    piece_header header = {(uint32_t)rows->piece_count, (uint32_t)writer->count, writer->ends[1],
                           writer->has_nulls};
    for (size_t i = 1; header.stride_bytes && i < writer->count; i++)
        if (writer->ends[i + 1] - writer->ends[i] != header.stride_bytes)
            header.stride_bytes = 0;
    const fl_bytes parts[] = {{(const uint8_t *)&header, sizeof header},
                              {writer->data, writer->size_bytes},
                              {(const uint8_t *)writer->ends,
                               header.stride_bytes ? 0 : (writer->count + 1) * sizeof(uint32_t)}};
    writer->size_bytes = writer->count = 0;
    fl_hash128 key = is_last ? writer->key : key_of_piece(writer->key, header.number);
    fl_cache_entry entry;
    bool stores = writer->stores || rows->memory_bytes > MOST_UNSTORED_BYTES;
    if (stores && fl_is_index_key(key) && fl_cache_write(FL_ROWS_KIND, key, parts, 3) &&
        fl_cache_map(FL_ROWS_KIND, key, &entry)) {
        fl_status status = add_entry(rows, &entry, err);
        if (status != FL_END)
            return status;
    }
    return add_copy(rows, parts, 3, err);
}

fl_status fl_rows_add(fl_rows_writer *writer, const fl_value *value, fl_error *err) {
    if (writer->size_bytes >= PIECE_BYTES)
        FL_TRY(end_piece(writer, false, err));
    if (writer->count + 2 > writer->end_capacity &&
        !fl_reserve(&writer->ends, &writer->end_capacity, writer->count + 2, sizeof *writer->ends))
        return fl_fail_memory(err);
    uint32_t index = (uint32_t)writer->count;
    if (!fl_reserve(&writer->data, &writer->capacity, writer->size_bytes + sizeof index, 1))
        return fl_fail_memory(err);
    memcpy(writer->data + writer->size_bytes, &index, sizeof index);
    writer->size_bytes += sizeof index;
    FL_TRY(put_value(writer, value, writer->type, err));
    writer->has_nulls |= value->kind == FL_KIND_NULL ||
                         (value->kind == FL_KIND_LIST && writer->type->kind == FL_KIND_ARRAY);
    writer->ends[0] = 0;
    writer->ends[++writer->count] = (uint32_t)writer->size_bytes;
    return FL_OK;
}

static void clear(fl_rows *rows) {
    for (size_t i = 0; i < rows->piece_count; i++)
        release_piece(&rows->pieces[i]);
    fl_free(rows->pieces);
    fl_free(rows->starts);
}

static fl_status conclude(fl_rows *rows, fl_status status, fl_rows **out, fl_error *err) {
    if (status == FL_OK && !(*out = fl_clone(rows, 1, sizeof *rows)))
        status = fl_fail_memory(err);
    if (status != FL_OK)
        clear(rows);
    return status;
}

fl_status fl_rows_finish(fl_rows_writer *writer, fl_status status, fl_rows **out, fl_error *err) {
    if (status == FL_OK && writer->count)
        status = end_piece(writer, true, err);
    fl_free(writer->data);
    fl_free(writer->ends);
    return conclude(&writer->rows, status, out, err);
}

void fl_rows_free(fl_rows *rows) {
    if (rows)
        clear(rows);
    fl_free(rows);
}

/* ---- Reading ---- */

fl_status fl_rows_open(fl_hash128 key, fl_cache_entry *entry, int64_t count, fl_rows **out,
                       fl_error *err) {
    fl_rows rows = {0};
    fl_arena arena = {0};
    piece_header last;
    fl_bytes head = {entry->content.data, sizeof last};
    bool is_whole =
        entry->content.size >= sizeof last && fl_cache_fetch(entry, &head, &arena, NULL) == FL_OK;
    if (is_whole)
        memcpy(&last, head.data, sizeof last);
    fl_arena_free(&arena);
    fl_status status = is_whole ? FL_OK : FL_END;
    for (size_t i = 0; status == FL_OK && i < last.number; i++) {
        fl_cache_entry other;
        status = fl_cache_map(FL_ROWS_KIND, key_of_piece(key, i), &other)
                     ? add_entry(&rows, &other, err)
                     : FL_END;
    }
    if (status == FL_OK)
        status = add_entry(&rows, entry, err);
    fl_cache_release(entry);
    return conclude(&rows, status == FL_OK && rows.count != count ? FL_END : status, out, err);
}

static fl_status fail_malformed(fl_error *err) {
    return fl_fail(
        err, FL_ERR_CHANGED,
        "a column in the cache was cut short or overwritten while in use; build the dataset again");
}

static fl_status take_value(fl_bytes *rest, const fl_value *type, fl_arena *arena, fl_value *out,
                            fl_error *err);

static fl_status take_members(fl_bytes *rest, const fl_value *type, size_t count, fl_arena *arena,
                              fl_value *out, fl_error *err) {
    fl_member *members = fl_arena_alloc(arena, count, sizeof *members);
    if (!members)
        return fl_fail_memory(err);
    *out = fl_nested_value(out->kind, members, count);
    for (size_t i = 0; i < count; i++) {
        fl_member member;
        if (!member_type(type, out->kind, i, &member))
            return fail_malformed(err);
        members[i].name = member.name;
        FL_TRY(take_value(rest, &member.value, arena, &members[i].value, err));
    }
    return FL_OK;
}

static fl_status take_value(fl_bytes *rest, const fl_value *type, fl_arena *arena, fl_value *out,
                            fl_error *err) {
    if (!rest->size)
        return fail_malformed(err);
    *out = fl_bytes_value((fl_kind)rest->data[0], "", 0);
    *rest = (fl_bytes){rest->data + 1, rest->size - 1};
    if (out->kind == FL_KIND_NULL)
        return FL_OK;
    bool is_array = out->kind == FL_KIND_ARRAY;
    uint64_t number = 0;
    if ((!is_array || (type->ndim && type->shape[0] == FL_FREE_DIM)) &&
        (!fl_take_varint(rest, 5, &number) || number > MOST_VALUE_BYTES))
        return fail_malformed(err);
    if (fl_is_nested(out))
        return number <= rest->size ? take_members(rest, type, number, arena, out, err)
                                    : fail_malformed(err);
    if (out->kind != type->kind && out->kind != FL_KIND_OPAQUE)
        return fail_malformed(err);
    out->size_bytes = number;
    if (is_array) {
        *out = *type;
        if (type->ndim && type->shape[0] == FL_FREE_DIM) {
            out->shape[0] = (int64_t)number;
            out->size_bytes = number * fl_array_row(type, 0).size_bytes;
        }
    }
    if (out->size_bytes > rest->size)
        return fail_malformed(err);
    out->data = rest->data;
    *rest = (fl_bytes){rest->data + out->size_bytes, rest->size - out->size_bytes};
    return (uintptr_t)out->data % fl_value_alignment(out) == 0 || fl_value_copy(out, arena)
               ? FL_OK
               : fl_fail_memory(err);
}

/* The piece that has a row, and the row's index in it. */
static const piece *find_row(const fl_rows *rows, int64_t row, uint32_t *index) {
    int64_t number = fl_last_at_most(rows->starts, (int64_t)rows->piece_count, row);
    *index = (uint32_t)(row - rows->starts[number]);
    return &rows->pieces[number];
}

/* Where its index and its value lie, or nothing if the piece is damaged. */
static fl_bytes find_value(const piece *found, uint32_t index) {
    uint32_t stride_bytes = found->header.stride_bytes;
    uint32_t range[] = {index * stride_bytes, (index + 1) * stride_bytes};
    const uint8_t *ends = stride_bytes ? NULL : found->ends + index * sizeof *range;
    if (ends && !found->entry.is_mapped)
        memcpy(range, ends, sizeof range);
    else if (ends && !fl_mapped_copy((fl_bytes){ends, sizeof range}, range))
        range[1] = 0;
    return range[0] < range[1] && range[1] <= found->values.size
               ? (fl_bytes){found->values.data + range[0], range[1] - range[0]}
               : (fl_bytes){found->values.data, 0};
}

void fl_rows_preload(const fl_rows *rows, int64_t row, bool is_value) {
    uint32_t index;
    const piece *found = find_row(rows, row, &index);
    if (is_value)
        fl_cache_preload(&found->entry, find_value(found, index));
    else if (!found->header.stride_bytes)
        __builtin_prefetch(found->ends + index * sizeof index);
}

fl_status fl_rows_get(const fl_rows *rows, int64_t row, const fl_value *type, fl_arena *arena,
                      fl_value *out, fl_error *err) {
    uint32_t index;
    const piece *found = find_row(rows, row, &index);
    fl_bytes value = find_value(found, index);
    FL_TRY(fl_cache_fetch(&found->entry, &value, arena, err));
    if (value.size < sizeof index || memcmp(value.data, &index, sizeof index) != 0)
        return fail_malformed(err);
    value = (fl_bytes){value.data + sizeof index, value.size - sizeof index};
    FL_TRY(take_value(&value, type, arena, out, err));
    return value.size ? fail_malformed(err) : FL_OK;
}
