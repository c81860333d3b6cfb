/* Tokenizing a stream as it is read, many texts a call. */
#include "kernels/widen.h"
#include "pipeline/derived.h"
#include "pipeline/sample_record.h"
#include "pipeline/stored_tokens.h"
#include "sources/text/tokenizer.h"
#include "sources/text/tokens.h"

#include <stdio.h>
#include <string.h>

typedef struct tokenize_params {
    fl_tokenizer tokenizer;
    char field[FL_MAX_NAME_BYTES + 1], into[FL_MAX_NAME_BYTES + 1];
    char label[2 * FL_MAX_NAME_BYTES + 16];
} tokenize_params;

static fl_status check(const fl_op *op, fl_schema *schema, fl_error *err) {
    const tokenize_params *params = op->params;
    const fl_field_spec *spec = fl_schema_find(schema, params->field);
    FL_TRY(fl_schema_require(schema, params->field, err));
    if (spec && !spec->is_loose && (spec->type.kind == FL_KIND_ARRAY || fl_is_nested(&spec->type)))
        return fl_fail(err, FL_ERR_ARGUMENT, "field '%s' is %s, and not text", spec->name,
                       fl_type_name(&spec->type).text);
    fl_schema_remove(schema, params->field);
    FL_TRY(fl_schema_put(schema, params->into, fl_tokens_value(FL_FREE_DIM, NULL), false, err));
    fl_schema_find(schema, params->into)->is_ragged = true;
    return FL_OK;
}

static fl_status find_text(const char *field, const fl_sample *sample, fl_value *out,
                           fl_error *err) {
    const fl_field *found = fl_sample_find(sample, field);
    return found ? fl_read_text_field(field, *found, sample->arena, out, err)
                 : fl_sample_fail_missing(sample, field, err);
}

static fl_status put_tokens(const tokenize_params *params, const fl_token_sink *sink,
                            fl_draft *const *drafts, fl_error *err) {
    int64_t *ids = fl_arena_alloc(drafts[0]->sample.arena, sink->id_count, sizeof *ids);
    if (!ids)
        return fl_fail_memory(err);
    fl_widen(FL_UINT32, (const uint8_t *)sink->ids, sink->id_count, ids);
    for (size_t i = 0, start = 0; i < sink->count; start = sink->ends[i++]) {
        fl_sample_remove(&drafts[i]->sample, params->field);
        FL_TRY(fl_sample_put(&drafts[i]->sample, params->into,
                             fl_tokens_value((int64_t)(sink->ends[i] - start), ids + start), err));
    }
    return FL_OK;
}

/* A call that fails is halved, until only the texts that are to blame fail. */
static fl_status tokenize(const fl_op *op, const fl_value *texts, fl_draft *const *drafts,
                          size_t count, fl_error *err) {
    const tokenize_params *params = op->params;
    fl_token_sink sink = {0};
    fl_error error;
    fl_status status = fl_tokenizer_run(&params->tokenizer, texts, count, &sink, &error);
    if (status == FL_OK)
        status = put_tokens(params, &sink, drafts, &error);
    fl_token_sink_free(&sink);
    if (status == FL_OK || fl_ends_reading(status) || count == 1)
        return fl_draft_conclude(drafts[0], fl_name_failure(op, status, &error), &error, err);
    size_t half = count / 2;
    FL_TRY(tokenize(op, texts, drafts, half, err));
    return tokenize(op, texts + half, drafts + half, count - half, err);
}

static fl_status derive(const fl_op *op, fl_drafts *drafts, fl_error *err) {
    const tokenize_params *params = op->params;
    fl_value *texts = fl_arena_alloc(&drafts->arena, drafts->count, sizeof *texts);
    fl_draft **owners = fl_arena_alloc(&drafts->arena, drafts->count, sizeof(fl_draft *));
    if (!texts || !owners)
        return fl_fail_memory(err);
    fl_meter_enter(drafts->meter, FL_STAGE_TRANSFORM);
    size_t count = 0;
    for (fl_draft *draft = drafts->items; draft < drafts->items + drafts->count; draft++) {
        if (!fl_draft_is_live(draft))
            continue;
        fl_error error;
        fl_status status = find_text(params->field, &draft->sample, &texts[count], &error);
        FL_TRY(fl_draft_conclude(draft, fl_name_failure(op, status, &error), &error, err));
        if (status == FL_OK)
            owners[count++] = draft;
    }
    return count ? tokenize(op, texts, owners, count, err) : FL_OK;
}

static fl_status set_up(fl_op *op, const char *field, const char *into,
                        const fl_tokenizer *tokenizer, fl_error *err) {
    tokenize_params *params = op->params;
    FL_TRY(fl_tokenizer_check(tokenizer, err));
    FL_TRY(fl_check_field_name(field, err));
    FL_TRY(fl_check_field_name(into, err));
    params->tokenizer = *tokenizer;
    params->tokenizer.identity = NULL;
    memcpy(params->field, field, strlen(field) + 1);
    memcpy(params->into, into, strlen(into) + 1);
    snprintf(params->label, sizeof params->label, "%s into %s", field, into);
    op->label = params->label;
    const int64_t options[] = {tokenizer->bos, tokenizer->eos, tokenizer->max_length};
    op->fingerprint = fl_hash_bytes(fl_hash_text(fl_hash_text(0, tokenizer->identity), field),
                                    options, sizeof options);
    return FL_OK;
}

fl_status fl_dataset_tokenize_stream(const fl_dataset *data, const char *field, const char *into,
                                     const fl_tokenizer *tokenizer, void (*release)(void *user),
                                     fl_dataset **out, fl_error *err) {
    static const fl_op_type type = {
        .name = "tokenize", .params_bytes = sizeof(tokenize_params), .check = check};
    static const fl_derivation tokenizes = {derive, NULL};
    *out = NULL;
    fl_op *op = fl_op_allocate_named(&type, type.name, release, tokenizer->user);
    fl_status status = op ? set_up(op, field, into, tokenizer, err) : fl_fail_memory(err);
    if (status == FL_OK)
        status = fl_dataset_derive_stream(data, op, &tokenizes, out, err);
    fl_op_release(op);
    return status;
}
