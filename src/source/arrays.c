/* Rows from the caller's memory and from mapped .npy files. */
#include "base/hash.h"
#include "source/npy.h"
#include "source/table.h"
#include "storage/net/remote.h"
#include "storage/whole.h"

#include <inttypes.h>
#include <string.h>

typedef struct array_column {
    fl_value row; /* row 0 of an array; of items, their kind and where offsets count from */
    int64_t rows;
    int64_t stride_bytes;
    const uint64_t *offsets; /* NULL for an array */
    bool is_unaligned;
    fl_bytes mapping;
} array_column;

typedef struct arrays_table {
    fl_table base;
    array_column *columns;
    size_t count;
    void (*release)(void *user);
    void *user;
} arrays_table;

static fl_status load_row(const fl_table *base, int64_t row, fl_sample *sample, fl_error *err) {
    const arrays_table *table = (const arrays_table *)base;
    for (size_t i = 0; i < table->count; i++) {
        const array_column *column = &table->columns[i];
        FL_TRY(fl_sample_append(sample, base->schema.fields[i].name, column->row, err));
        fl_value *value = &sample->fields[sample->count - 1].value;
        const uint8_t *start = column->row.data;
        if (column->offsets) {
            value->data = start + column->offsets[row];
            value->size_bytes = column->offsets[row + 1] - column->offsets[row];
            continue;
        }
        value->data = start + row * column->stride_bytes;
        /* Steps read items through typed pointers. */
        if (column->is_unaligned) {
            value->data = fl_arena_copy(sample->arena, value->data, value->size_bytes);
            if (!value->data)
                return fl_fail_memory(err);
        }
    }
    return FL_OK;
}

static void close_table(fl_table *base) {
    arrays_table *table = (arrays_table *)base;
    for (size_t i = 0; i < table->count; i++)
        fl_unmap_file(table->columns[i].mapping);
    fl_free(table->columns);
    if (table->release)
        table->release(table->user);
}

static const fl_table_ops arrays_ops = {.name = "arrays", .load = load_row, .close = close_table};

/* ---- The three forms of a column ------------------------------------------------------------- */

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

static fl_status read_npy(array_column *column, const fl_column *given, const char *shown,
                          fl_error *err) {
    FL_TRY(fl_map_file(given->npy_path, &column->mapping, err));
    fl_value values;
    fl_status status = fl_npy_parse(column->mapping, &values, err);
    if (status == FL_OK)
        status = open_array(column, given->name, &values, 0, err);
    if (status != FL_OK) {
        fl_error_prefix(err, "%s: ", shown);
        return status;
    }
    size_t used_bytes =
        (size_t)((const uint8_t *)values.data - column->mapping.data) + values.size_bytes;
    if (used_bytes < column->mapping.size)
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "%s: the %zu bytes after the array would not be read; save each array in a "
                       "file of its own, or join them with numpy.concatenate",
                       shown, column->mapping.size - used_bytes);
    return FL_OK;
}

static fl_status open_npy(array_column *column, const fl_column *given, fl_error *err) {
    fl_arena arena = {0};
    const char *shown = fl_shown_uri(given->npy_path, &arena);
    fl_status status = shown ? read_npy(column, given, shown, err) : fl_fail_memory(err);
    fl_arena_free(&arena);
    return status;
}

static fl_status open_items(array_column *column, const fl_column *given, fl_error *err) {
    const fl_value *values = &given->values;
    FL_TRY(fl_value_check(values, given->name, err));
    column->rows = values->shape[0];
    if (column->rows < 0 || (column->rows && !given->offsets))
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

static fl_status open_column(array_column *column, const fl_column *given, fl_error *err) {
    FL_TRY(fl_check_field_name(given->name, err));
    if (given->npy_path)
        return open_npy(column, given, err);
    if (given->values.kind != FL_KIND_ARRAY)
        return open_items(column, given, err);
    return open_array(column, given->name, &given->values, given->row_stride_bytes, err);
}

/* ---- The fingerprint ------------------------------------------------------------------------- */

enum {
    BLOCK_BYTES = 4096,
    WHOLE_BLOCKS = 4096,  /* a column of up to 16 MiB is hashed whole, */
    SAMPLED_BLOCKS = 256, /* and a larger one by this many blocks */
    WHOLE_OFFSETS = 1 << 21,
    SAMPLED_OFFSETS = 4096
};

/* Pick `index` of `picks`, spaced evenly from the first of `count` things to the last. */
static uint64_t spread(uint64_t index, uint64_t picks, uint64_t count) {
    if (picks == count)
        return index;
    return (count - 1) / (picks - 1) * index + (count - 1) % (picks - 1) * index / (picks - 1);
}

/* Bytes of the column as it would be with its rows packed. They may be gathered into `block`. */
static const uint8_t *packed_bytes(const array_column *column, uint64_t at, size_t size_bytes,
                                   uint8_t *block) {
    const uint8_t *start = column->row.data;
    size_t row_bytes = column->row.size_bytes;
    if (column->offsets)
        return start + column->offsets[0] + at;
    if (!row_bytes || column->stride_bytes == (int64_t)row_bytes)
        return start + at;
    int64_t row = (int64_t)(at / row_bytes);
    for (size_t done = 0, skip = at % row_bytes; done < size_bytes; row++, skip = 0) {
        size_t part = FL_MIN(row_bytes - skip, size_bytes - done);
        memcpy(block + done, start + row * column->stride_bytes + skip, part);
        done += part;
    }
    return block;
}

static uint64_t hash_column(const array_column *column, const char *name) {
    uint64_t rows = (uint64_t)column->rows, total_bytes = rows * column->row.size_bytes;
    uint64_t hash = fl_hash_add(fl_hash_text(0, name), column->row.kind);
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
        hash = fl_hash_bytes(hash, packed_bytes(column, at, size_bytes, block), size_bytes);
    }
    return hash;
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
        FL_TRY(open_column(column, &given[i], err));
        FL_TRY(fl_schema_add(&table->base.schema, given[i].name, column->row, err));
        if (column->rows != table->columns[0].rows)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "field '%s' has %" PRId64 " rows but field '%s' has %" PRId64
                           "; all fields need the same length",
                           given[0].name, table->columns[0].rows, given[i].name, column->rows);
        sum += hash_column(column, given[i].name);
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
    fl_status status = fill_table(table, columns, count, err);
    if (status == FL_OK)
        *out = &table->base;
    else
        fl_table_release(&table->base);
    return status;
}
