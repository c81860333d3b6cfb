/* A batch's documents end to end, for attention kernels that take sequences of varying length. */
#include "ops/text/token_fields.h"

#include "sources/text/tokens.h"

#include <inttypes.h>
#include <string.h>

static const char *const bounds_names[] = {"cu_seq_lens_q", "cu_seq_lens_k"};
static const char *const longest_names[] = {"max_length_q", "max_length_k"};

static fl_status fail_overwrite(fl_error *err) {
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "it would overwrite 'labels', which has one value a document, with labels of "
                   "the tokens; rename it first");
}

static fl_status check(const fl_op *op, fl_schema *schema, fl_error *err) {
    (void)op;
    FL_TRY(fl_check_token_fields(schema, &(fl_names){1, (const char *[]){"input_ids"}}, err));
    fl_packing packing = {.makes_labels = true};
    FL_TRY(fl_packing_carry(&packing, "input_ids", err));
    FL_TRY(fl_packing_carry_aligned(&packing, schema, err));
    const fl_field_spec *labels = fl_schema_find(schema, "labels");
    if (packing.makes_labels && labels && !labels->is_loose)
        return fail_overwrite(err);
    fl_schema_remove(schema, "attention_mask");
    const char *name;
    for (size_t i = 0; (name = fl_packing_name(&packing, i)); i++)
        FL_TRY(fl_schema_put(schema, name, fl_tokens_value(FL_FREE_DIM, NULL), false, err));
    fl_value number = fl_array_value(FL_INT64, 0, NULL, NULL);
    for (size_t i = 0; i < FL_COUNT(bounds_names); i++) { /* loose, as no sample has its own */
        FL_TRY(fl_schema_put(schema, bounds_names[i], number, true, err));
        FL_TRY(fl_schema_put(schema, longest_names[i], number, true, err));
    }
    return fl_schema_put(schema, "input_lengths", number, false, err);
}

typedef struct piece {
    int64_t sample, start, count;
} piece;

typedef struct flattening {
    fl_batch_call *call;
    fl_packing packing;
    const fl_value *items[FL_MAX_PACKED_FIELDS]; /* of each carried field */
    piece *pieces;
    size_t count, capacity;
} flattening;

/* Each sample's vector, which must be as long as its tokens. */
static fl_status read_aligned(const flattening *self, const fl_batch_field *field,
                              const fl_value **out, fl_error *err) {
    const fl_value *given;
    FL_TRY(fl_batch_items(field, self->call, &given, err));
    fl_value *items =
        fl_arena_alloc(self->call->arena, (size_t)self->call->batch->size, sizeof *items);
    if (!(*out = items))
        return fl_fail_memory(err);
    for (int64_t i = 0; i < self->call->batch->size; i++) {
        const fl_value *item = &items[i], *tokens = &self->items[0][i];
        items[i] = given[i];
        fl_status status = fl_read_per_token(field->name, &items[i], self->call->arena, err);
        if (status != FL_OK)
            return fl_blame_in_batch(self->call, i, status, err);
        if (item->shape[0] != tokens->shape[0])
            return fl_fail_mismatch(self->call, i, err,
                                    "'%s' has %" PRId64 " values for %" PRId64
                                    " tokens; drop it with keep()",
                                    field->name, item->shape[0], tokens->shape[0]);
    }
    return FL_OK;
}

static fl_status carry(flattening *self, const fl_batch_field *field, fl_error *err) {
    FL_TRY(fl_packing_carry(&self->packing, field->name, err));
    return read_aligned(self, field, &self->items[self->packing.count - 1], err);
}

static fl_status read_fields(flattening *self, fl_error *err) {
    const fl_batch *batch = self->call->batch;
    const fl_batch_field *tokens = fl_batch_find(batch, "input_ids");
    if (!tokens)
        return fl_fail(err, FL_ERR_ARGUMENT, "the batch has no field 'input_ids'");
    FL_TRY(carry(self, tokens, err));
    for (const fl_batch_field *each = batch->fields; each < batch->fields + batch->count; each++) {
        fl_value first = each->buffer ? fl_array_row(&each->array, 0) : each->items[0];
        if (each != tokens && fl_may_be_aligned(each->name, &first))
            FL_TRY(carry(self, each, err));
    }
    return self->packing.makes_labels && fl_batch_find(batch, "labels") ? fail_overwrite(err)
                                                                        : FL_OK;
}

static fl_status add_piece(flattening *self, piece added, fl_error *err) {
    if (!fl_reserve(&self->pieces, &self->capacity, self->count + 1, sizeof added))
        return fl_fail_memory(err);
    self->pieces[self->count] = added;
    self->count += added.count > 0;
    self->packing.length += added.count;
    return FL_OK;
}

/* Leaves *out NULL if there are no `items`. */
static fl_status widen(const flattening *self, const fl_value *items, int64_t sample, int64_t **out,
                       fl_error *err) {
    return items ? fl_widen_aligned(&(fl_member){"", items[sample]}, items[sample].shape[0],
                                    self->call->arena, out, err)
                 : FL_OK;
}

/* A document is a run of one number in `marks`, where 0 is padding, and of rising `positions`.
 * Either may be NULL. */
static fl_status split_sample(flattening *self, int64_t sample, const int64_t *marks,
                              const int64_t *positions, fl_error *err) {
    int64_t length = self->items[0][sample].shape[0];
    for (int64_t start = 0, end; start < length; start = end) {
        end = marks || positions ? start + 1 : length;
        while (end < length && (!marks || marks[end] == marks[start]) &&
               (!positions || positions[end] > positions[end - 1]))
            end++;
        if (!marks || marks[start])
            FL_TRY(add_piece(self, (piece){sample, start, end - start}, err));
    }
    return FL_OK;
}

static fl_status find_pieces(flattening *self, fl_error *err) {
    const fl_batch *batch = self->call->batch;
    const fl_batch_field *field = fl_batch_find(batch, "segment_ids");
    const fl_batch_field *places = field ? NULL : fl_batch_find(batch, "position_ids");
    const fl_value *marks = NULL, *positions = NULL;
    if (field || (field = fl_batch_find(batch, "attention_mask")))
        FL_TRY(read_aligned(self, field, &marks, err));
    if (places)
        FL_TRY(read_aligned(self, places, &positions, err));
    for (int64_t i = 0; i < batch->size; i++) {
        int64_t *own_marks = NULL, *own_positions = NULL;
        FL_TRY(widen(self, marks, i, &own_marks, err));
        FL_TRY(widen(self, positions, i, &own_positions, err));
        FL_TRY(split_sample(self, i, own_marks, own_positions, err));
    }
    if (self->packing.length > INT32_MAX)
        return fl_fail(err, FL_ERR_LIMIT, "the batch has more than %d tokens", INT32_MAX);
    return FL_OK;
}

static fl_status put(const flattening *self, const char *name, fl_dtype dtype, int32_t ndim,
                     const int64_t *shape, void *data, fl_error *err) {
    return fl_batch_put_array(self->call->batch, self->call->pool, name,
                              fl_array_value(dtype, ndim, shape, NULL), data, err);
}

static fl_status write_tokens(const flattening *self, fl_error *err) {
    const fl_packing *packing = &self->packing;
    fl_packed_row row = {.packing = packing};
    const char *name;
    for (size_t i = 0; (name = fl_packing_name(packing, i)); i++)
        FL_TRY(put(self, name, FL_INT64, 2, (int64_t[]){1, packing->length}, &row.fields[i], err));
    int64_t *lengths, size = self->call->batch->size;
    FL_TRY(put(self, "input_lengths", FL_INT64, 1, &size, &lengths, err));
    memset(lengths, 0, (size_t)size * sizeof *lengths);
    for (const piece *each = self->pieces; each < self->pieces + self->count; each++) {
        fl_value values[FL_MAX_PACKED_FIELDS];
        for (size_t i = 0; i < packing->count; i++)
            values[i] = self->items[i][each->sample];
        fl_packed_row_add(&row, values, each->start, each->count);
        lengths[each->sample] += each->count;
    }
    return FL_OK;
}

static fl_status write_bounds(const flattening *self, size_t side, fl_error *err) {
    int32_t *bounds;
    int64_t *longest, count = (int64_t)self->count + 1;
    FL_TRY(put(self, bounds_names[side], FL_INT32, 1, &count, &bounds, err));
    FL_TRY(put(self, longest_names[side], FL_INT64, 0, NULL, &longest, err));
    *longest = bounds[0] = 0;
    for (size_t i = 0; i < self->count; i++) {
        bounds[i + 1] = bounds[i] + (int32_t)self->pieces[i].count;
        *longest = FL_MAX(*longest, self->pieces[i].count);
    }
    return FL_OK;
}

static fl_status flatten(flattening *self, fl_error *err) {
    FL_TRY(read_fields(self, err));
    FL_TRY(find_pieces(self, err));
    FL_TRY(write_tokens(self, err));
    fl_batch_remove(self->call->batch, "attention_mask");
    FL_TRY(write_bounds(self, 0, err));
    return write_bounds(self, 1, err);
}

static fl_status apply_batch(const fl_op *op, fl_batch_call *call, fl_error *err) {
    (void)op;
    flattening self = {.call = call, .packing.makes_labels = true};
    fl_status status = flatten(&self, err);
    fl_free(self.pieces);
    return status;
}

static const fl_op_type fl_op_flatten_tokens = {
    .name = "flatten_tokens",
    .check = check,
    .apply_batch = apply_batch,
};
FL_REGISTER_OP(fl_op_flatten_tokens);
