/* The numbers of the fields are those of parquet.thrift, in Apache's parquet-format. */
#include "sources/columnar/footer.h"

#include "data/pointer.h"
#include "io/store.h"
#include "sources/columnar/thrift.h"
#include "sources/slices.h"

#include <inttypes.h>
#include <string.h>

enum {
    MAGIC_BYTES = 4,
    TAIL_BYTES = 8,
    FIRST_READ_BYTES = 8 << 10,
    BYTE_ARRAY = 6,
    REQUIRED = 0,
    REPEATED = 2,
    LEAST_CHUNK_BYTES = 3 /* that the description of a column chunk takes */
};
#define MOST_FOOTER_BYTES (UINT32_C(1) << 30)
#define MOST_GROUP_ROWS (INT64_C(1) << 32)
#define MOST_GROUPS (1 << 24)

/* ---- Reading ---- */

static fl_status read_end(fl_extent file, uint64_t size_bytes, fl_arena *arena, fl_bytes *out,
                          fl_io *io, fl_error *err) {
    file.size_bytes = FL_MIN(size_bytes, file.revision.size_bytes);
    file.offset = file.revision.size_bytes - file.size_bytes;
    return fl_store_read(&file, true, arena, out, io, err);
}

static fl_status refuse_other_file(fl_extent file, fl_arena *arena, fl_error *err) {
    fl_bytes head;
    file.size_bytes = FL_MIN(FIRST_READ_BYTES, file.revision.size_bytes);
    FL_TRY(fl_store_read(&file, true, arena, &head, NULL, err));
    FL_TRY(fl_refuse_pointer(head, err));
    if (fl_starts_with(fl_as_slice(head), "PAR"))
        return fl_fail(err, FL_ERR_CORRUPT,
                       "it starts as Parquet, but has no footer. Was the copy cut short, or is it "
                       "still being written?");
    bool is_arrow = fl_starts_with(fl_as_slice(head), "ARROW1") ||
                    fl_starts_with(fl_as_slice(head), "\xff\xff\xff\xff");
    return fl_fail(err, FL_ERR_CORRUPT, "it is not a Parquet file%s",
                   is_arrow ? "; read it with fl.arrow" : "");
}

fl_status fl_footer_read(const char *uri, fl_revision revision, fl_arena *arena, fl_bytes *out,
                         fl_io *io, fl_error *err) {
    fl_extent file = {.uri = uri, .revision = revision};
    if (!revision.size_bytes)
        return fl_fail(err, FL_ERR_CORRUPT, "it is empty; was the copy cut short?");
    FL_TRY(read_end(file, FIRST_READ_BYTES, arena, out, io, err));
    if (out->size < MAGIC_BYTES + TAIL_BYTES)
        return refuse_other_file(file, arena, err);
    const uint8_t *tail = out->data + out->size - TAIL_BYTES;
    if (memcmp(tail + 4, "PARE", MAGIC_BYTES) == 0)
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "it is encrypted, its footer and all its columns; save a decrypted copy");
    if (memcmp(tail + 4, "PAR1", MAGIC_BYTES) != 0)
        return refuse_other_file(file, arena, err);
    uint32_t footer_bytes;
    memcpy(&footer_bytes, tail, sizeof footer_bytes);
    if (footer_bytes > FL_MIN(revision.size_bytes - MAGIC_BYTES - TAIL_BYTES, MOST_FOOTER_BYTES))
        return fl_fail(err, FL_ERR_CORRUPT,
                       "its footer claims %" PRIu32 " bytes, which cannot be; the file is damaged",
                       footer_bytes);
    size_t size_bytes = (size_t)footer_bytes + TAIL_BYTES;
    if (size_bytes > out->size)
        return read_end(file, size_bytes, arena, out, io, err);
    *out = (fl_bytes){out->data + out->size - size_bytes, size_bytes};
    return FL_OK;
}

/* ---- The schema: a tree, in depth-first order ---- */

typedef struct element {
    fl_slice name;
    int64_t repetition, child_count;
    bool is_leaf, is_byte_array, is_annotated;
} element;

static element read_element(fl_thrift *in) {
    element read = {0};
    for (fl_thrift_field field = {0}; fl_thrift_next(in, &field);) {
        read.is_leaf |= field.id == 1;
        read.is_annotated |= field.id == 6 || field.id == 10;
        if (field.id == 1)
            read.is_byte_array = fl_thrift_number(in, field) == BYTE_ARRAY;
        else if (field.id == 3)
            read.repetition = fl_thrift_number(in, field);
        else if (field.id == 4)
            read.name = fl_as_slice(fl_thrift_bytes(in, field));
        else if (field.id == 5)
            read.child_count = fl_thrift_number(in, field);
        else
            fl_thrift_skip(in, field);
    }
    in->is_broken |= read.child_count < 0 || read.child_count > INT32_MAX;
    read.is_leaf &= read.child_count == 0;
    return read;
}

static bool is_binary(element node) {
    return node.is_leaf && node.is_byte_array && !node.is_annotated && node.repetition != REPEATED;
}

/* Takes `count` elements, and all below them. */
static void skip_below(fl_thrift *in, int64_t count, size_t *elements_left, size_t *leaf_count) {
    for (; count && !in->is_broken; count--) {
        in->is_broken |= (*elements_left)-- == 0;
        element node = read_element(in);
        *leaf_count += node.is_leaf;
        count += node.child_count;
    }
}

static fl_parquet_column read_column(fl_thrift *in, size_t *elements_left, size_t *leaf_count) {
    in->is_broken |= (*elements_left)-- == 0;
    element top = read_element(in);
    fl_parquet_column column = {top.name, *leaf_count, .file_leaf = -1,
                                .file_level = top.repetition != REQUIRED,
                                .is_required = top.is_leaf && top.repetition == REQUIRED};
    if (is_binary(top))
        column.file_leaf = (ptrdiff_t)*leaf_count;
    *leaf_count += top.is_leaf;
    bool may_hold_files = top.child_count > 1 && !top.is_annotated && top.repetition != REPEATED;
    for (int64_t i = 0; i < top.child_count && !in->is_broken; i++) {
        in->is_broken |= (*elements_left)-- == 0;
        element member = read_element(in);
        if (may_hold_files && column.file_leaf < 0 && is_binary(member) &&
            fl_slice_equals(member.name, fl_slice_of("bytes"))) {
            column.file_leaf = (ptrdiff_t)*leaf_count;
            column.file_level += member.repetition != REQUIRED;
        }
        *leaf_count += member.is_leaf;
        skip_below(in, member.child_count, elements_left, leaf_count);
    }
    column.leaf_count = *leaf_count - column.first_leaf;
    if (!top.is_leaf && column.leaf_count < 2)
        column.file_leaf = -1;
    return column;
}

/* False if memory ran out. */
static bool read_schema(fl_thrift *in, fl_thrift_field field, fl_arena *arena, fl_footer *out) {
    const uint8_t *start = in->rest.data;
    size_t left = fl_thrift_structs(in, field);
    int64_t count = left-- ? read_element(in).child_count : -1;
    in->is_broken |= count < 0 || (size_t)count > left || out->columns;
    if (in->is_broken)
        return true;
    if (!(out->columns = fl_arena_alloc(arena, (size_t)count, sizeof *out->columns)))
        return false;
    while (out->column_count < (size_t)count && !in->is_broken)
        out->columns[out->column_count++] = read_column(in, &left, &out->leaf_count);
    in->is_broken |= left != 0;
    out->schema_hash = fl_hash_bytes(out->schema_hash, start, (size_t)(in->rest.data - start));
    return true;
}

static void hash_metadata(fl_thrift *in, fl_thrift_field list, fl_footer *out) {
    for (size_t left = fl_thrift_structs(in, list); left; left--) {
        bool matters = false;
        for (fl_thrift_field field = {0}; fl_thrift_next(in, &field);) {
            fl_slice text = fl_as_slice(fl_thrift_bytes(in, field));
            if (field.id == 1)
                matters = fl_slice_equals(text, fl_slice_of("ARROW:schema")) ||
                          fl_slice_equals(text, fl_slice_of("huggingface"));
            else if (matters)
                out->schema_hash = fl_hash_bytes(out->schema_hash, text.data, text.size);
        }
    }
}

/* ---- Row groups ---- */

static int64_t read_null_count(fl_thrift *in) {
    int64_t count = -1;
    for (fl_thrift_field field = {0}; fl_thrift_next(in, &field);) {
        int64_t number = fl_thrift_number(in, field);
        count = field.id == 3 ? number : count;
    }
    return count;
}

static void read_chunk_metadata(fl_thrift *in, fl_column_chunk *chunk) {
    int64_t numbers[12] = {0};
    for (fl_thrift_field field = {0}; fl_thrift_next(in, &field);) {
        if (field.id >= 0 && field.id < 12)
            numbers[field.id] = fl_thrift_number(in, field);
        else if (field.id != 12)
            fl_thrift_skip(in, field);
        else if (fl_thrift_struct(in, field))
            chunk->null_count = read_null_count(in);
    }
    int64_t data_at = numbers[9], dictionary_at = numbers[11];
    chunk->codec = (int)numbers[4];
    chunk->expanded_bytes = (uint64_t)FL_MIN(FL_MAX(numbers[6], 0), INT64_C(1) << 36);
    chunk->stored_bytes = (uint64_t)numbers[7];
    chunk->offset =
        (uint64_t)(dictionary_at > 0 && dictionary_at < data_at ? dictionary_at : data_at);
}

static fl_column_chunk read_chunk(fl_thrift *in) {
    fl_column_chunk chunk = {.null_count = -1};
    for (fl_thrift_field field = {0}; fl_thrift_next(in, &field);) {
        chunk.is_encrypted |= field.id == 8;
        if (field.id == 1)
            chunk.is_elsewhere = fl_thrift_bytes(in, field).size > 0;
        else if (field.id != 3)
            fl_thrift_skip(in, field);
        else if (fl_thrift_struct(in, field))
            read_chunk_metadata(in, &chunk);
    }
    return chunk;
}

/* False if memory ran out. */
static bool read_groups(fl_thrift *in, fl_thrift_field list, fl_arena *arena, fl_footer *out) {
    size_t count = fl_thrift_structs(in, list), leaves = out->leaf_count;
    in->is_broken |= !out->columns || out->group_rows || count > MOST_GROUPS ||
                     count * leaves > in->rest.size / LEAST_CHUNK_BYTES;
    if (in->is_broken)
        return true;
    out->group_rows = fl_arena_alloc(arena, count, sizeof *out->group_rows);
    out->chunks = fl_arena_alloc(arena, count * leaves, sizeof *out->chunks);
    if (!out->group_rows || !out->chunks)
        return false;
    for (; out->group_count < count && !in->is_broken; out->group_count++) {
        int64_t rows = -1;
        size_t found = 0;
        for (fl_thrift_field field = {0}; fl_thrift_next(in, &field);) {
            if (field.id == 3)
                rows = fl_thrift_number(in, field);
            else if (field.id != 1)
                fl_thrift_skip(in, field);
            else if ((found = fl_thrift_structs(in, field)) != leaves)
                break;
            for (size_t i = 0; field.id == 1 && i < leaves; i++)
                out->chunks[out->group_count * leaves + i] = read_chunk(in);
        }
        in->is_broken |= found != leaves || rows < 0 || rows > MOST_GROUP_ROWS;
        out->group_rows[out->group_count] = rows;
    }
    return true;
}

static fl_status check_ranges(const fl_footer *footer, uint64_t file_bytes, fl_error *err) {
    for (size_t i = 0; i < footer->column_count; i++) {
        const fl_parquet_column *column = &footer->columns[i];
        for (size_t k = 0; k < footer->group_count * column->leaf_count; k++) {
            size_t group = k / column->leaf_count;
            const fl_column_chunk *chunk =
                fl_footer_chunk(footer, group, column->first_leaf + k % column->leaf_count);
            if (footer->group_rows[group] && !chunk->is_elsewhere &&
                (chunk->offset > file_bytes || chunk->stored_bytes > file_bytes - chunk->offset))
                return fl_fail(err, FL_ERR_CORRUPT,
                               "column '%.*s' runs past the end of the file in row group %zu; a "
                               "part of the file is missing",
                               FL_SHOWN(column->name), group);
        }
    }
    return FL_OK;
}

fl_status fl_footer_parse(fl_bytes end, uint64_t file_bytes, fl_arena *arena, fl_footer *out,
                          fl_error *err) {
    *out = (fl_footer){0};
    fl_thrift in = {{end.data, end.size - TAIL_BYTES}, false};
    for (fl_thrift_field field = {0}; fl_thrift_next(&in, &field);) {
        if ((field.id == 2 && !read_schema(&in, field, arena, out)) ||
            (field.id == 4 && !read_groups(&in, field, arena, out)))
            return fl_fail_memory(err);
        if (field.id == 5)
            hash_metadata(&in, field, out);
        else if (field.id != 2 && field.id != 4)
            fl_thrift_skip(&in, field);
    }
    if (in.is_broken || !out->columns || !out->group_rows)
        return fl_fail(err, FL_ERR_CORRUPT, "its footer is damaged");
    return check_ranges(out, file_bytes - end.size, err);
}
