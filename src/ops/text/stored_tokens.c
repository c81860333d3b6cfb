/* Giving each sample the tokens that were made of it before, in place of what they were made of. */
#include "ops/text/token_fields.h"

#include "kernels/widen.h"

#include <stdio.h>
#include <string.h>

static const fl_schema *added_fields(const fl_op *op) {
    return &((const fl_table *)op->user)->schema;
}

static fl_status check(const fl_op *op, fl_schema *schema, fl_error *err) {
    const fl_names *inputs = op->params;
    for (size_t i = 0; i < inputs->count; i++)
        fl_schema_remove(schema, inputs->at[i]);
    const fl_schema *added = added_fields(op);
    for (const fl_field_spec *spec = added->fields; spec < added->fields + added->count; spec++) {
        FL_TRY(fl_schema_put(schema, spec->name, spec->type, false, err));
        fl_schema_find(schema, spec->name)->is_ragged = true;
    }
    return FL_OK;
}

static fl_status apply(const fl_op *op, fl_sample *sample, const fl_op_call *call, fl_error *err) {
    fl_meter_enter(call->env->meter, FL_STAGE_READ);
    const fl_names *inputs = op->params;
    const fl_documents *store = op->user;
    for (size_t i = 0; i < inputs->count; i++)
        fl_sample_remove(sample, inputs->at[i]);
    for (size_t i = 0; i < added_fields(op)->count; i++) {
        fl_token_run run = store->locate(store, call->row, i);
        int64_t *ids = fl_arena_alloc(sample->arena, (size_t)run.count, sizeof *ids);
        if (!ids)
            return fl_fail_memory(err);
        const uint8_t *stored;
        FL_TRY(fl_token_run_data(&run, sample->arena, &stored, err));
        fl_widen(run.dtype, stored, (size_t)run.count, ids);
        FL_TRY(fl_sample_put(sample, added_fields(op)->fields[i].name,
                             fl_tokens_value(run.count, ids), err));
    }
    return FL_OK;
}

static const char *follow(const fl_op *op, const char *field) {
    return fl_names_find(op->params, field) >= 0 || fl_schema_find(added_fields(op), field) ? NULL
                                                                                            : field;
}

static const fl_op_type stored_tokens = {.name = "tokenize",
                                         .params_bytes = sizeof(fl_names),
                                         .check = check,
                                         .apply = apply,
                                         .follow = follow};

static void release_store(void *store) {
    fl_table_release(store);
}

fl_status fl_op_of_stored_tokens(const char *name, const fl_names *inputs, fl_table *store,
                                 fl_op **out, fl_error *err) {
    fl_op *op = *out = fl_op_allocate_named(&stored_tokens, name, release_store, store);
    if (!op)
        return fl_fail_memory(err);
    char label[FL_MAX_NAME_BYTES + 100];
    snprintf(label, sizeof label, "%s(field=%s), made once", name, inputs->at[0]);
    op->label = fl_arena_copy(&op->arena, label, strlen(label));
    fl_names *own = op->params;
    *own = (fl_names){inputs->count, fl_texts_copy(inputs->at, inputs->count, &op->arena)};
    op->fingerprint = fl_hash_text(store->fingerprint, label);
    for (size_t i = 0; i < store->schema.count; i++)
        op->fingerprint = fl_hash_text(op->fingerprint, store->schema.fields[i].name);
    if (op->label && own->at)
        return FL_OK;
    fl_op_release(op);
    *out = NULL;
    return fl_fail_memory(err);
}

const fl_documents *fl_op_stored_tokens(const fl_op *op) {
    return op->type == &stored_tokens ? op->user : NULL;
}
