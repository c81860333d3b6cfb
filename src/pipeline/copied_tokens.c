/* A packed row takes documents from anywhere in a table. Where they lie in records or in columns,
 * they are copied into the cache, as if a tokenizer had made them. */
#include "pipeline/stored_tokens.h"

#include "kernels/widen.h"
#include "ops/text/token_fields.h"

#include <inttypes.h>

fl_status fl_widen_aligned(const fl_member *field, int64_t count, fl_arena *arena, int64_t **out,
                           fl_error *err) {
    const fl_value *value = &field->value;
    if (!fl_is_per_token(value))
        return fl_fail(err, FL_ERR_CORRUPT,
                       "'%s' is %s, and not a vector of integers with no nulls%s", field->name,
                       fl_type_name(value).text,
                       value->kind == FL_KIND_JSON ? "; state it as int64[?] with fields=" : "");
    if (value->shape[0] != count)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "'%s' has %" PRId64 " values for %" PRId64
                       " tokens; name the fields to pack with field=",
                       field->name, value->shape[0], count);
    if (!(*out = fl_arena_alloc(arena, (size_t)count, sizeof **out)))
        return fl_fail_memory(err);
    fl_widen(value->dtype == FL_BOOL ? FL_UINT8 : value->dtype, value->data, (size_t)count, *out);
    return FL_OK;
}

/* A member after the first `width` is the attention mask. */
static fl_status copy_row(const fl_value *row, size_t width, fl_arena *arena, fl_token_sink *sink,
                          fl_error *err) {
    const fl_member *fields = row->data;
    int64_t count = fields->value.shape[0], *wide[FL_MAX_PACKED_FIELDS + 1] = {0};
    for (size_t i = 0; i < FL_MAX(width, fl_member_count(row)); i++)
        FL_TRY(fl_widen_aligned(&fields[i], count, arena, &wide[i], err));
    uint32_t *ids = fl_arena_alloc(arena, (size_t)count, sizeof *ids);
    if (!ids)
        return fl_fail_memory(err);
    for (size_t field = 0; field < width; field++) {
        size_t kept = 0;
        for (int64_t i = 0; i < count; i++) {
            if (wide[field][i] != (int32_t)wide[field][i])
                return fl_fail(err, FL_ERR_CORRUPT, "'%s' has %" PRId64 ", which is past int32",
                               fields[field].name, wide[field][i]);
            ids[kept] = (uint32_t)wide[field][i];
            kept += !wide[width] || wide[width][i];
        }
        FL_TRY(fl_token_sink_add(sink, ids, kept, err));
    }
    return FL_OK;
}

static fl_status copy_rows(void *user, const fl_value *rows, size_t count, fl_token_sink *sink,
                           fl_error *err) {
    const fl_names *outputs = user;
    fl_arena arena = {0};
    fl_status status = FL_OK;
    for (size_t i = 0; status == FL_OK && i < count; i++) {
        fl_arena_reset(&arena);
        status = copy_row(&rows[i], outputs->count, &arena, sink, err);
    }
    fl_arena_free(&arena);
    return status;
}

/* Rows of one length are windows or padded, unless a mask tells which, or the length is only that
 * of the first records. A file of documents may be too large to copy unasked. */
static bool can_copy(const fl_plan *plan, const char *field) {
    const fl_field_spec *spec = fl_schema_find(&plan->schema, field);
    return spec && !fl_plan_first_function(plan) && !fl_as_documents(plan->table) &&
           (!fl_spec_is_fixed(spec) || plan->schema.is_irregular ||
            fl_schema_find(&plan->schema, "attention_mask"));
}

fl_status fl_plan_copy_tokens(const fl_dataset *data, const fl_plan *plan,
                              const fl_packing *packing, fl_table **out, fl_error *err) {
    const char *names[FL_MAX_PACKED_FIELDS + 1];
    for (size_t i = 0; i < packing->count; i++)
        names[i] = packing->fields[i].name;
    names[packing->count] = "attention_mask";
    if (!can_copy(plan, packing->fields[0].name))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "'%s' must come straight from tokens() with no length, from tokenize() or a "
                       "tokenized source, or from a column of lists; put map() after this call",
                       packing->fields[0].name);
    fl_tokenizer copier = FL_TOKENIZER_INIT;
    bool has_mask = fl_names_find(&(fl_names){packing->count, names}, "attention_mask") < 0 &&
                    fl_names_find(&(fl_names){1, names}, "input_ids") == 0;
    fl_tokenizing how = {.name = "pack",
                         .inputs = {packing->count + has_mask, names},
                         .optional_count = has_mask,
                         .outputs = {packing->count, names},
                         .tokenizer = &copier};
    copier.encode = copy_rows;
    copier.user = &how.outputs;
    copier.identity = "copied tokens, version 1";
    return fl_plan_store_tokens(data, plan, &how, out, err);
}
