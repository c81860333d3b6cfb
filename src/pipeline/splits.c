/* split() and folds(): parts of a table that share no row. */
#include "cache/index.h"
#include "order/partition.h"
#include "pipeline/flat_map.h"
#include "pipeline/scan.h"
#include "sources/cells.h"
#include "sources/manifest/columns.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    MOST_FOLDS = 1 << 16
};

/* ---- Keys ------------------------------------------------------------------------------------ */

typedef struct keying {
    const char *field;
    const fl_dataset *classes; /* whose names stand for the field's numbers, or NULL */
    uint64_t *keys;
} keying;

/* A key counts as its text, with one spelling for each whole number, since one more row may change
 * the type that a file's column is read as. A label counts as its class's name, since one more
 * class may shift it. Splits by key depend on this, so it can never change. */
static fl_status hash_key(void *user, const fl_visited *visited, uint64_t *out, fl_error *err) {
    const keying *self = user;
    const char *name = self->field;
    const fl_value *value = &visited->field->value;
    fl_cell cell;
    if (!fl_cell_of(value, &cell))
        return fl_fail(err, FL_ERR_ARGUMENT, "it takes one integer or text a row, but '%s' is %s",
                       name, fl_type_name(value).text);
    if (!cell.text.size)
        return fl_fail(err, FL_ERR_CORRUPT, "'%s' is missing; fill it in, or leave the row out",
                       name);
    if (cell.is_inexact)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "'%s' is %.*s, which may have been rounded; use integers or text", name,
                       FL_SHOWN(cell.text));
    double label = self->classes && value->kind == FL_KIND_ARRAY ? fl_number_at(value, 0) : -1;
    if (label >= 0 && label < (double)fl_dataset_class_count(self->classes))
        cell.text = fl_slice_of(fl_dataset_class_name(self->classes, (size_t)label));
    char digits[FL_INTEGER_BYTES];
    fl_slice text = fl_plain_integer(cell.text, digits);
    *out = fl_hash_bytes(0, text.data, text.size);
    return FL_OK;
}

static fl_status note_key(void *user, const fl_visited *visited, fl_error *err) {
    const keying *self = user;
    return hash_key(user, visited, &self->keys[visited->row], err);
}

/* *out is yours, for fl_free(), also after a failure. */
static fl_status read_keys(const fl_dataset *data, const char *field, bool names_classes,
                           uint64_t **out, fl_error *err) {
    if (!(*out = fl_alloc((size_t)data->rows, sizeof **out)))
        return fl_fail_memory(err);
    bool is_in_files = false;
    for (const fl_plan *plan = data->plans; plan < data->plans + data->plan_count; plan++) {
        if (fl_plan_first_function(plan))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "a function may change the field '%s'; put this call before map()",
                           field);
        is_in_files |= plan->table->ops->unpack || fl_is_index_key(plan->table->contents_key);
    }
    keying self = {field, names_classes ? data : NULL, *out};
    if (!is_in_files)
        return fl_dataset_scan(data, &(fl_scan){field, .visit = note_key, .user = &self}, err);
    uint64_t variant = 0;
    for (size_t i = 0; names_classes && i < fl_dataset_class_count(data); i++)
        variant = fl_hash_text(variant, fl_dataset_class_name(data, i));
    return fl_dataset_scan_cached(data, &(fl_scan){field, .measure = hash_key, .user = &self},
                                  (fl_cache_kind){"keys", 2}, variant, *out, err);
}

/* With no field, each row is a group, or after flat_map, the results of each row are. */
static fl_status find_groups(const fl_dataset *data, const char *field, fl_groups *out,
                             fl_error *err) {
    uint64_t *keys = NULL;
    fl_keyed_row *items = fl_alloc((size_t)data->rows, sizeof *items);
    fl_status status = !items  ? fl_fail_memory(err)
                       : field ? read_keys(data, field, false, &keys, err)
                               : FL_OK;
    bool is_flat = fl_has_flat_rows(data);
    for (int64_t row = 0; status == FL_OK && row < data->rows; row++) {
        uint64_t key = keys ? keys[row] : is_flat ? fl_row_origin(data, row) : (uint64_t)row;
        items[row] = (fl_keyed_row){key, row};
    }
    if (status == FL_OK)
        status = fl_groups_build(out, items, data->rows, err);
    fl_free(items);
    fl_free(keys);
    return status;
}

/* ---- Several labels a row -------------------------------------------------------------------- */

static bool has_vectors(const fl_dataset *data, const char *field) {
    const fl_field_spec *spec = field ? fl_schema_find(&data->schema, field) : NULL;
    return spec && fl_spec_is_fixed(spec) && spec->type.ndim == 1 && spec->type.shape[0] > 1;
}

typedef struct tagging {
    const char *field;
    fl_keyed_row *items; /* a class, and a row that has it */
    size_t count, capacity;
} tagging;

static fl_status note_classes(void *user, const fl_visited *visited, fl_error *err) {
    tagging *self = user;
    const fl_value *value = &visited->field->value;
    if (value->kind != FL_KIND_ARRAY || value->ndim != 1)
        return fl_fail(err, FL_ERR_CORRUPT, "'%s' is %s, and no vector", self->field,
                       fl_type_name(value).text);
    for (int64_t i = 0; i < value->shape[0]; i++) {
        double number = fl_number_at(value, (size_t)i);
        if (number == 0)
            continue;
        if (number != 1)
            return fl_fail(err, FL_ERR_CORRUPT,
                           "stratify takes one value a row or a vector of 0 and 1, but '%s' has %g",
                           self->field, number);
        if (!fl_reserve(&self->items, &self->capacity, self->count + 1, sizeof *self->items))
            return fl_fail_memory(err);
        self->items[self->count++] = (fl_keyed_row){(uint64_t)i, visited->row};
    }
    return FL_OK;
}

static fl_status group_by_vectors(const fl_dataset *data, const char *field, fl_groups *out,
                                  fl_error *err) {
    tagging self = {.field = field};
    fl_status status = fl_dataset_scan(
        data, &(fl_scan){field, .is_serial = true, .visit = note_classes, .user = &self}, err);
    if (status == FL_OK && self.count)
        status = fl_groups_build(out, self.items, (int64_t)self.count, err);
    fl_free(self.items);
    return status;
}

/* ---- Choosing each row's part ---------------------------------------------------------------- */

typedef struct splitting {
    const fl_dataset *data;
    const char *call;
    fl_split_options options;
    const double *shares;
    size_t count;
    int64_t *sizes; /* in proportion to which single rows are dealt */
    uint32_t *part_of;
} splitting;

static fl_status name_call(const splitting *self, fl_status status, fl_error *err) {
    if (status != FL_OK)
        fl_error_prefix(err, "%s: ", self->call);
    return status;
}

static fl_status start(splitting *self, const fl_split_options *given, fl_error *err) {
    fl_split_options *options = &self->options;
    *options = (fl_split_options)FL_SPLIT_OPTIONS_INIT;
    FL_TRY(fl_read_options(options, given, err));
    FL_TRY(fl_dataset_check_rows(self->data, self->call, err));
    if (options->key && (options->stratify || options->groups))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s: with key, a row's part depends on nothing else, so leave out %s",
                       self->call,
                       options->groups ? "groups; rows with the same key stay together"
                                       : "stratify; each class gets its share on average");
    self->sizes = fl_alloc(self->count, sizeof *self->sizes);
    self->part_of = fl_alloc((size_t)self->data->rows, sizeof *self->part_of);
    return self->sizes && self->part_of ? FL_OK : fl_fail_memory(err);
}

static fl_status assign_by_key(const splitting *self, fl_error *err) {
    const char *key = self->options.key;
    uint64_t *keys;
    fl_status status = read_keys(self->data, key, strcmp(key, "label") == 0, &keys, err);
    if (status == FL_OK)
        fl_partition_by_hash(keys, self->data->rows, self->shares, self->count, self->options.seed,
                             self->part_of);
    fl_free(keys);
    return name_call(self, status, err);
}

static fl_status assign_groups(const splitting *self, const fl_groups *classes, fl_error *err) {
    const char *field = self->options.groups;
    int64_t wanted = 0;
    for (size_t i = 0; i < self->count; i++)
        wanted += self->shares[i] > 0;
    fl_groups groups = {0};
    fl_status status = find_groups(self->data, field, &groups, err);
    if (status == FL_OK && field && groups.count < wanted)
        status = fl_fail(err, FL_ERR_ARGUMENT,
                         "'%s' has %" PRId64 " different values, too few for %" PRId64 " parts",
                         field, groups.count, wanted);
    if (status == FL_OK && fl_has_flat_rows(self->data) && groups.count < wanted)
        status = fl_fail(err, FL_ERR_ARGUMENT,
                         "flat_map's results of one row stay together, and %" PRId64
                         " such rows are too few for %" PRId64 " parts",
                         groups.count, wanted);
    if (status == FL_OK)
        status = fl_partition_groups(&groups, classes, self->shares, self->count,
                                     self->options.seed, self->part_of, err);
    fl_groups_free(&groups);
    return name_call(self, status, err);
}

static fl_status assign(const splitting *self, fl_error *err) {
    const fl_split_options *options = &self->options;
    if (options->key)
        return assign_by_key(self, err);
    fl_groups classes = {0};
    fl_status status = FL_OK;
    bool is_multi_hot = has_vectors(self->data, options->stratify);
    bool has_groups = options->groups || fl_has_flat_rows(self->data);
    if (is_multi_hot)
        status =
            name_call(self, group_by_vectors(self->data, options->stratify, &classes, err), err);
    else if (options->stratify || !has_groups)
        status = fl_dataset_group_rows(self->data, self->call, options->stratify, &classes, err);
    if (status == FL_OK)
        status = is_multi_hot || has_groups ? assign_groups(self, &classes, err)
                                            : fl_groups_deal(&classes, self->sizes, self->count,
                                                             options->seed, self->part_of, err);
    fl_groups_free(&classes);
    return status;
}

/* The rows that are in the part, or with `is_rest`, all the others. */
static fl_status take_part(const splitting *self, size_t part, bool is_rest, fl_dataset **out,
                           fl_error *err) {
    int64_t *rows = fl_alloc((size_t)self->data->rows, sizeof *rows);
    if (!rows)
        return fl_fail_memory(err);
    size_t count = 0;
    for (int64_t row = 0; row < self->data->rows; row++)
        if ((self->part_of[row] == part) != is_rest)
            rows[count++] = row;
    fl_status status = fl_dataset_select(self->data, rows, count, out, err);
    fl_free(rows);
    if (!count && !is_rest && self->shares[part] > 0 && self->options.key)
        fl_notice("%s: part %zu is empty, as no value of '%s' falls into it", self->call, part,
                  self->options.key);
    else if (!count && !is_rest && self->shares[part] > 0)
        fl_notice("%s: part %zu is empty, as %g of %" PRId64 " rows is less than one", self->call,
                  part, self->shares[part], self->data->rows);
    return status;
}

static fl_status finish(splitting *self, fl_status status, fl_dataset **out, size_t count) {
    for (size_t i = 0; status != FL_OK && i < count; i++) {
        fl_dataset_release(out[i]);
        out[i] = NULL;
    }
    fl_free(self->part_of);
    fl_free(self->sizes);
    return status;
}

/* ---- The calls ------------------------------------------------------------------------------- */

/* The fractions add up to 1, or are whole numbers that add up to the rows. Rounding the running
 * total keeps each size within one row of its share. */
static fl_status find_sizes(const splitting *self, fl_error *err) {
    const double *fractions = self->shares;
    int64_t rows = self->data->rows;
    double total = 0, running = 0;
    bool are_whole = true;
    for (size_t i = 0; i < self->count; i++) {
        if (!(fractions[i] >= 0))
            return fl_fail(err, FL_ERR_ARGUMENT, "split: a fraction cannot be %g", fractions[i]);
        total += fractions[i];
        are_whole &= fractions[i] == floor(fractions[i]);
    }
    bool are_counts = fabs(total - 1) > 1e-6;
    if (are_counts && (self->options.key || self->options.groups || fl_has_flat_rows(self->data) ||
                       has_vectors(self->data, self->options.stratify)))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "split: the fractions add up to %g; they must add up to 1, as such a split "
                       "cannot meet exact counts",
                       total);
    if (are_counts && !(are_whole && total == (double)rows && rows > 0))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "split: the fractions add up to %g; they must add up to 1, or be counts "
                       "that add up to the %" PRId64 " rows",
                       total, rows);
    int64_t given = 0;
    for (size_t i = 0; i < self->count; i++) {
        running += fractions[i];
        self->sizes[i] = (int64_t)floor(running / total * (double)rows + 0.5) - given;
        given += self->sizes[i];
    }
    return FL_OK;
}

fl_status fl_dataset_split_with(const fl_dataset *data, const double *fractions, size_t count,
                                const fl_split_options *options, fl_dataset **out, fl_error *err) {
    for (size_t i = 0; i < count; i++)
        out[i] = NULL;
    splitting self = {data, "split", .shares = fractions, .count = count};
    fl_status status = start(&self, options, err);
    if (status == FL_OK)
        status = find_sizes(&self, err);
    if (status == FL_OK)
        status = assign(&self, err);
    for (size_t i = 0; status == FL_OK && i < count; i++)
        status = take_part(&self, i, false, &out[i], err);
    return finish(&self, status, out, count);
}

fl_status fl_dataset_split(const fl_dataset *data, const double *fractions, size_t count,
                           uint64_t seed, const char *stratify, fl_dataset **out, fl_error *err) {
    fl_split_options options = {sizeof options, seed, .stratify = stratify};
    return fl_dataset_split_with(data, fractions, count, &options, out, err);
}

fl_status fl_dataset_folds(const fl_dataset *data, size_t count, const fl_split_options *options,
                           fl_dataset **out, fl_error *err) {
    for (size_t i = 0; i < 2 * count; i++)
        out[i] = NULL;
    double *shares = fl_alloc(count, sizeof *shares);
    splitting self = {data, "folds", .shares = shares, .count = count};
    fl_status status = shares ? start(&self, options, err) : fl_fail_memory(err);
    if (status == FL_OK && (count < 2 || count > (size_t)FL_MIN(data->rows, MOST_FOLDS)))
        status = fl_fail(err, FL_ERR_ARGUMENT,
                         "folds: there can be from 2 to %d, and no more than the %" PRId64
                         " rows, so not %zu",
                         MOST_FOLDS, data->rows, count);
    for (size_t i = 0; status == FL_OK && i < count; i++) {
        shares[i] = 1 / (double)count;
        self.sizes[i] = 1;
    }
    if (status == FL_OK)
        status = assign(&self, err);
    for (size_t i = 0; status == FL_OK && i < 2 * count; i++)
        status = take_part(&self, i / 2, i % 2 == 0, &out[i], err);
    fl_free(shares);
    return finish(&self, status, out, 2 * count);
}
