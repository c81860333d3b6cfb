/* Rows from the caller's memory, from Arrow arrays and from mapped .npy files. */
#include "base/hash.h"
#include "base/search.h"
#include "data/arrow.h"
#include "io/providers/uri.h"
#include "io/whole.h"
#include "sources/arrays/npy.h"
#include "sources/errors.h"
#include "sources/table.h"

#include <inttypes.h>
#include <string.h>

/* A smaller file is read into memory, where its rows need no copy and no check. */
#define MOST_COPIED_BYTES ((size_t)32 << 20)
/* NumPy itself takes no header of more than 10,000 bytes. */
#define HEAD_BYTES ((size_t)128 << 10)

typedef struct array_column {
    fl_value row; /* row 0 of an array; of items, their kind and where offsets count from */
    int64_t rows;
    int64_t stride_bytes;
    const uint64_t *offsets; /* NULL for an array */
    bool is_unaligned;
    fl_mapped_file *file;   /* or NULL */
    bool is_mapped;         /* its rows are only addresses, for fl_mapped_read() */
    fl_arrow_chunks chunks; /* with a schema, in place of all that; `row` is then their type */
    int64_t *chunk_starts;
    bool is_nullable;
} array_column;

typedef struct arrays_table {
    fl_table base;
    array_column *columns;
    size_t count;
    fl_arena arena;
    void (*release)(void *user);
    void *user;
} arrays_table;

static fl_status copy_out(const array_column *column, fl_bytes from, void *into, fl_error *err) {
    if (column->is_mapped)
        return fl_mapped_read(column->file, from, into, err);
    memcpy(into, from.data, from.size);
    return FL_OK;
}

static fl_status read_arrow(const array_column *column, int64_t row, fl_arena *arena, fl_value *out,
                            fl_error *err) {
    const fl_arrow_chunks *chunks = &column->chunks;
    int64_t chunk = fl_last_at_most(column->chunk_starts, (int64_t)chunks->count, row);
    return fl_arrow_read(chunks->schema, &chunks->arrays[chunk], row - column->chunk_starts[chunk],
                         arena, out, err);
}

static fl_status load_row(const fl_table *base, int64_t row, fl_sample *sample, fl_error *err) {
    const arrays_table *table = (const arrays_table *)base;
    for (size_t i = 0; i < table->count; i++) {
        const array_column *column = &table->columns[i];
        FL_TRY(fl_sample_append(sample, base->schema.fields[i].name, column->row, err));
        fl_value *value = &sample->fields[sample->count - 1].value;
        const uint8_t *start = column->row.data;
        if (column->chunks.schema) {
            FL_TRY(read_arrow(column, row, sample->arena, value, err));
            continue;
        }
        if (column->offsets) {
            value->data = start + column->offsets[row];
            value->size_bytes = column->offsets[row + 1] - column->offsets[row];
            continue;
        }
        value->data = start + row * column->stride_bytes;
        /* Operations read items through typed pointers. */
        if (column->is_unaligned || column->is_mapped) {
            void *copy = sample->places ? sample->places[i]
                                        : fl_arena_alloc(sample->arena, value->size_bytes, 1);
            if (!copy)
                return fl_fail_memory(err);
            FL_TRY(copy_out(column, (fl_bytes){value->data, value->size_bytes}, copy, err));
            value->data = copy;
        }
    }
    return FL_OK;
}

static void close_table(fl_table *base) {
    arrays_table *table = (arrays_table *)base;
    for (size_t i = 0; i < table->count; i++)
        fl_mapped_close(table->columns[i].file);
    fl_free(table->columns);
    fl_arena_free(&table->arena);
    if (table->release)
        table->release(table->user);
}

static const fl_table_ops arrays_ops = {.name = "arrays", .load = load_row, .close = close_table};

/* ---- The four forms of a column -------------------------------------------------------------- */

/* Stands in for NULL where there are no bytes, so that rows can still be counted from it. */
static const uint64_t no_data;

static fl_status open_array(array_column *column, const char *name, const fl_value *values,
                            int64_t stride_bytes, fl_error *err) {
    if (values->ndim == 0)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "field '%s' is a single number; its first dimension must count the rows",
                       name);
    /* With a stride, the size that the caller gives could be that of the items or of their span. */
    fl_value packed = *values;
    if (stride_bytes && (unsigned)values->dtype <= FL_FLOAT64 &&
        (unsigned)values->ndim <= FL_MAX_DIMS)
        packed = fl_array_value(values->dtype, values->ndim, values->shape, values->data);
    FL_TRY(fl_value_check(&packed, name, err));

    column->rows = values->shape[0];
    column->row = fl_array_value(values->dtype, values->ndim - 1, values->shape + 1,
                                 packed.size_bytes ? values->data : &no_data);
    if (packed.size_bytes)
        column->stride_bytes = stride_bytes ? stride_bytes : (int64_t)column->row.size_bytes;
    column->is_unaligned = ((uintptr_t)column->row.data | (uintptr_t)column->stride_bytes) %
                           fl_dtype_bytes(values->dtype);
    return FL_OK;
}

static fl_status read_npy(array_column *column, const fl_column *given, fl_arena *arena,
                          fl_error *err) {
    FL_TRY(fl_map_file(given->npy_path, MOST_COPIED_BYTES, &column->file, err));
    column->is_mapped = !fl_mapped_is_copy(column->file);
    fl_bytes content = fl_mapped_bytes(column->file);
    size_t head_bytes = FL_MIN(content.size, HEAD_BYTES);
    uint8_t *head = fl_arena_alloc(arena, head_bytes, 1);
    const char *shown = fl_shown_uri(given->npy_path, arena);
    if (!head || !shown)
        return fl_fail_memory(err);
    FL_TRY(copy_out(column, (fl_bytes){content.data, head_bytes}, head, err));
    fl_value values;
    FL_TRY(fl_error_in(
        shown, fl_npy_parse((fl_bytes){head, head_bytes}, content.size, &values, err), err));
    values.data = content.data + ((const uint8_t *)values.data - head);
    FL_TRY(fl_error_in(shown, open_array(column, given->name, &values, 0, err), err));
    size_t used_bytes = (size_t)((const uint8_t *)values.data - content.data) + values.size_bytes;
    if (used_bytes < content.size)
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "%s: the %zu bytes after the array would not be read; save each array in a "
                       "file of its own, or join them with numpy.concatenate",
                       shown, content.size - used_bytes);
    return FL_OK;
}

static fl_status open_items(array_column *column, const fl_column *given, fl_error *err) {
    const fl_value *values = &given->values;
    FL_TRY(fl_value_check(values, given->name, err));
    column->rows = values->shape[0];
    if (column->rows < 0 || (column->rows && !given->offsets) || values->kind > FL_KIND_JSON)
        return fl_fail(err, FL_ERR_ARGUMENT, "field '%s' needs a count of rows and their offsets",
                       given->name);
    column->offsets = column->rows ? given->offsets : &no_data;
    for (int64_t row = 0; row < column->rows; row++)
        if (column->offsets[row] > column->offsets[row + 1] ||
            column->offsets[row + 1] > values->size_bytes)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "the offsets of row %" PRId64
                           " of field '%s' go backwards, or past its %zu bytes",
                           row, given->name, values->size_bytes);
    column->row = fl_bytes_value(values->kind, values->data ? values->data : &no_data, 0);
    return FL_OK;
}

static fl_status open_arrow(array_column *column, const fl_column *given, fl_arena *arena,
                            fl_error *err) {
    const fl_arrow_chunks *chunks = given->values.data;
    if (!chunks || !chunks->schema)
        return fl_fail(err, FL_ERR_ARGUMENT, "field '%s' has no Arrow schema", given->name);
    fl_status status = fl_arrow_type(chunks->schema, arena, &column->row, err);
    if (status != FL_OK) {
        fl_error_prefix(err, "field '%s': ", given->name);
        return status;
    }
    column->chunks = *chunks;
    column->chunk_starts = fl_arena_alloc(arena, chunks->count, sizeof(int64_t));
    if (!column->chunk_starts)
        return fl_fail_memory(err);
    for (size_t i = 0; i < chunks->count; column->rows += chunks->arrays[i++].length) {
        column->chunk_starts[i] = column->rows;
        column->is_nullable |= fl_arrow_has_nulls(chunks->schema, &chunks->arrays[i]);
    }
    return FL_OK;
}

static fl_status open_column(array_column *column, const fl_column *given, fl_arena *arena,
                             fl_error *err) {
    FL_TRY(fl_check_field_name(given->name, err));
    if (given->values.kind == FL_KIND_ARROW)
        return open_arrow(column, given, arena, err);
    if (given->npy_path && !given->values.data) {
        fl_arena scratch = {0};
        fl_status status = read_npy(column, given, &scratch, err);
        fl_arena_free(&scratch);
        return status;
    }
    if (given->values.kind != FL_KIND_ARRAY)
        return open_items(column, given, err);
    /* A file that has no name any more cannot be changed either. */
    if (given->npy_path && fl_is_file("", given->npy_path))
        FL_TRY(fl_mapped_watch(given->npy_path, &column->file, err));
    column->is_mapped = column->file != NULL;
    return open_array(column, given->name, &given->values, given->row_stride_bytes, err);
}

/* ---- The fingerprint ------------------------------------------------------------------------- */

enum {
    BLOCK_BYTES = 4096,
    WHOLE_BLOCKS = 4096,  /* a column of up to 16 MiB is hashed whole, */
    SAMPLED_BLOCKS = 256, /* and a larger one by this many blocks */
    WHOLE_OFFSETS = 1 << 21,
    SAMPLED_OFFSETS = 4096,
    SAMPLED_ARROW_ROWS = 16384
};

/* Pick `index` of `picks`, spaced evenly from the first of `count` things to the last. */
static uint64_t spread(uint64_t index, uint64_t picks, uint64_t count) {
    if (picks == count)
        return index;
    return (count - 1) / (picks - 1) * index + (count - 1) % (picks - 1) * index / (picks - 1);
}

/* Gathers bytes of the column, as it would be with its rows packed. */
static fl_status gather(const array_column *column, uint64_t at, size_t size_bytes, uint8_t *block,
                        fl_error *err) {
    const uint8_t *start = column->row.data;
    size_t row_bytes = column->row.size_bytes;
    if (column->offsets)
        start += column->offsets[0];
    if (!row_bytes || column->stride_bytes == (int64_t)row_bytes)
        return copy_out(column, (fl_bytes){start + at, size_bytes}, block, err);
    int64_t row = (int64_t)(at / row_bytes);
    for (size_t done = 0, skip = at % row_bytes; done < size_bytes; row++, skip = 0) {
        fl_bytes part = {start + row * column->stride_bytes + skip,
                         FL_MIN(row_bytes - skip, size_bytes - done)};
        FL_TRY(copy_out(column, part, block + done, err));
        done += part.size;
    }
    return FL_OK;
}

/* By rows, so that the way it is cut into chunks does not count. A bad row fails in its turn. */
static fl_status hash_arrow(const array_column *column, uint64_t *hash, fl_error *err) {
    uint64_t rows = (uint64_t)column->rows, picks = FL_MIN(rows, SAMPLED_ARROW_ROWS);
    fl_arena arena = {0};
    fl_status status = FL_OK;
    for (uint64_t i = 0; status != FL_ERR_MEMORY && i < picks; i++) {
        fl_value value;
        fl_arena_reset(&arena);
        status = read_arrow(column, (int64_t)spread(i, picks, rows), &arena, &value, err);
        *hash = status == FL_OK ? fl_value_hash(*hash, &value) : *hash;
    }
    fl_arena_free(&arena);
    return status == FL_ERR_MEMORY ? status : FL_OK;
}

static fl_status hash_column(const array_column *column, const char *name, uint64_t *out,
                             fl_error *err) {
    uint64_t rows = (uint64_t)column->rows, total_bytes = rows * column->row.size_bytes;
    uint64_t hash = fl_hash_add(fl_hash_text(0, name), column->row.kind);
    *out = hash;
    if (column->chunks.schema)
        return hash_arrow(column, out, err);
    if (column->offsets) {
        total_bytes = column->offsets[rows] - column->offsets[0];
        uint64_t picks = rows <= WHOLE_OFFSETS ? rows : SAMPLED_OFFSETS;
        for (uint64_t i = 0; i < picks; i++)
            hash =
                fl_hash_add(hash, column->offsets[spread(i, picks, rows) + 1] - column->offsets[0]);
    } else {
        hash = fl_hash_bytes(fl_hash_add(hash, column->row.dtype), column->row.shape,
                             (size_t)column->row.ndim * sizeof *column->row.shape);
    }

    uint64_t blocks = (total_bytes + BLOCK_BYTES - 1) / BLOCK_BYTES;
    uint64_t picks = blocks <= WHOLE_BLOCKS ? blocks : SAMPLED_BLOCKS;
    for (uint64_t i = 0; i < picks; i++) {
        uint8_t block[BLOCK_BYTES];
        uint64_t at = spread(i, picks, blocks) * BLOCK_BYTES;
        size_t size_bytes = FL_MIN(BLOCK_BYTES, total_bytes - at);
        FL_TRY(gather(column, at, size_bytes, block, err));
        hash = fl_hash_bytes(hash, block, size_bytes);
    }
    *out = hash;
    return FL_OK;
}

/* ---- The table ------------------------------------------------------------------------------- */

static fl_status fill_table(arrays_table *table, const fl_column *given, size_t count,
                            fl_error *err) {
    if (!count || !given)
        return fl_fail(err, FL_ERR_ARGUMENT, "arrays needs at least one field");
    table->columns = fl_alloc_zeroed(count, sizeof *table->columns);
    if (!table->columns)
        return fl_fail_memory(err);
    table->count = count;

    uint64_t sum = 0; /* a sum, so that the order of the fields does not matter */
    for (size_t i = 0; i < count; i++) {
        array_column *column = &table->columns[i];
        FL_TRY(open_column(column, &given[i], &table->arena, err));
        FL_TRY(fl_schema_add(&table->base.schema, given[i].name, column->row, err));
        table->base.schema.fields[i].is_ragged =
            column->row.ndim && column->row.shape[0] == FL_FREE_DIM;
        table->base.schema.fields[i].is_nullable = column->is_nullable;
        if (column->is_nullable || table->base.schema.fields[i].is_ragged)
            FL_TRY(fl_schema_keep_listed(&table->base.schema, given[i].name, err));
        if (column->rows != table->columns[0].rows)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "field '%s' has %" PRId64 " rows but field '%s' has %" PRId64
                           "; all fields need the same length",
                           given[0].name, table->columns[0].rows, given[i].name, column->rows);
        uint64_t hash = 0;
        fl_mapped_checks checks = {0};
        fl_mapped_defer(&checks);
        fl_status status = hash_column(column, given[i].name, &hash, err);
        fl_mapped_defer(NULL);
        FL_TRY(status);
        FL_TRY(fl_mapped_verify(&checks, NULL, err));
        sum += hash;
        table->base.is_mapped |= column->is_mapped;
        if (column->offsets)
            table->base.index_bytes += ((size_t)column->rows + 1) * sizeof *column->offsets;
    }
    table->base.rows = table->columns[0].rows;
    table->base.fingerprint = fl_hash_add(sum, (uint64_t)table->base.rows);
    return FL_OK;
}

fl_status fl_table_arrays(const fl_column *columns, size_t count, void (*release)(void *user),
                          void *user, fl_table **out, fl_error *err) {
    *out = NULL;
    arrays_table *table = fl_table_create(&arrays_ops, sizeof *table);
    if (!table) {
        if (release)
            release(user);
        return fl_fail_memory(err);
    }
    table->release = release;
    table->user = user;
    return fl_table_conclude(fill_table(table, columns, count, err), table, out);
}
