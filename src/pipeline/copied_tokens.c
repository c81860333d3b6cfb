/* A packed row takes documents from anywhere in a table. Where they lie in records or in columns,
 * they are copied into the cache, as if a tokenizer had made them. */
#include "pipeline/stored_tokens.h"

#include "ops/text/token_fields.h"

#include <inttypes.h>
#include <string.h>

/* The members after the carried ones are those that the row has of the fields to check. */
static fl_status copy_row(const fl_value *row, const fl_packing *packing, fl_arena *arena,
                          fl_token_sink *sink, fl_error *err) {
    const fl_member *fields = row->data;
    size_t width = packing->count, member_count = fl_member_count(row);
    fl_member tokens = fields[0];
    FL_TRY(fl_read_per_token(tokens.name, &tokens.value, arena, err));
    int64_t count = tokens.value.shape[0], *wide[FL_MAX_PACKED_FIELDS] = {0}, *mask = NULL;
    for (size_t i = 0; i < width; i++)
        FL_TRY(fl_widen_aligned(i ? &fields[i] : &tokens, count, arena, &wide[i], err));
    if (member_count > width && strcmp(fields[width].name, "attention_mask") == 0)
        FL_TRY(fl_widen_aligned(&fields[width], count, arena, &mask, err));
    for (size_t i = width; i < member_count; i++)
        FL_TRY(fl_packing_check_field(packing, &fields[i], count, mask, arena, err));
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
            kept += !mask || mask[i];
        }
        FL_TRY(fl_token_sink_add(sink, ids, kept, err));
    }
    return FL_OK;
}

static fl_status copy_rows(void *user, const fl_value *rows, size_t count, fl_token_sink *sink,
                           fl_error *err) {
    fl_arena arena = {0};
    fl_status status = FL_OK;
    for (size_t i = 0; status == FL_OK && i < count; i++) {
        fl_arena_reset(&arena);
        status = copy_row(&rows[i], user, &arena, sink, err);
    }
    fl_arena_free(&arena);
    return status;
}

/* Rows of one length are windows or padded, unless a mask tells which, or the length is only that
 * of the first records. A file of documents may be too large to copy unasked. */
static fl_status check_copy(const fl_plan *plan, const char *field, fl_error *err) {
    const fl_field_spec *spec = fl_schema_find(&plan->schema, field);
    const char *cause = NULL;
    if (!spec || fl_plan_first_function(plan))
        cause = "put map() after this call";
    else if (fl_spec_is_fixed(spec) && !plan->schema.is_irregular &&
             !fl_schema_find(&plan->schema, "attention_mask"))
        cause = "its rows have one length, so batch them as they are, or show their padding with "
                "an 'attention_mask'";
    else if (fl_as_documents(plan->table))
        cause = "put the operations that change it after this call";
    if (!cause)
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "'%s' must come straight from tokens() with no length, from tokenize() or a "
                   "tokenized source, or from a column of lists; %s",
                   field, cause);
}

static void add_input(fl_names *inputs, const char *name) {
    if (fl_names_find(inputs, name) < 0)
        inputs->at[inputs->count++] = name;
}

fl_status fl_plan_copy_tokens(const fl_dataset *data, const fl_plan *plan,
                              const fl_packing *packing, fl_table **out, fl_error *err) {
    FL_TRY(check_copy(plan, packing->fields[0].name, err));
    const char *names[FL_MAX_TOKENIZING_INPUTS];
    fl_names inputs = {packing->count, names};
    for (size_t i = 0; i < packing->count; i++)
        names[i] = packing->fields[i].name;
    if (strcmp(packing->fields[0].name, "input_ids") == 0) {
        add_input(&inputs, "attention_mask");
        add_input(&inputs, "segment_ids");
        add_input(&inputs, "position_ids");
    }
    for (size_t i = 0; packing->needs_loss_fields && i < FL_LOSS_FIELD_COUNT; i++)
        add_input(&inputs, fl_loss_fields[i]);
    fl_tokenizer copier = FL_TOKENIZER_INIT;
    fl_tokenizing how = {.name = "pack",
                         .inputs = inputs,
                         .optional_count = inputs.count - packing->count,
                         .outputs = {packing->count, names},
                         .tokenizer = &copier};
    copier.encode = copy_rows;
    copier.user = (void *)packing;
    copier.identity = "copied tokens, version 2";
    return fl_plan_store_tokens(data, plan, &how, out, err);
}
