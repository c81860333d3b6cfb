#include "pipeline/stored_tokens.h"

#include "base/search.h"
#include "cache/index.h"
#include "ops/text/token_fields.h"
#include "pipeline/scan.h"
#include "sources/json.h"
#include "sources/text/token_store.h"
#include "sources/unicode.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const fl_documents *fl_plan_find_tokens(const fl_plan *plan, const char *field, size_t *index) {
    const fl_field_spec *spec = fl_schema_find(&plan->schema, field);
    if (spec && spec->source_index >= 0) {
        *index = (size_t)spec->source_index;
        return fl_as_documents(plan->table);
    }
    for (size_t i = plan->op_count; i-- > 0;) {
        const fl_documents *store = fl_op_stored_tokens(plan->ops[i].op);
        for (*index = 0; store && *index < store->table.schema.count; ++*index) {
            const char *name = store->table.schema.fields[*index].name;
            for (size_t later = i + 1; name && later < plan->op_count; later++)
                name = fl_op_follow(plan->ops[later].op, name);
            if (name && strcmp(name, field) == 0)
                return store;
        }
    }
    return NULL;
}

void fl_dataset_blame_row(const fl_dataset *data, int64_t row, fl_error *err) {
    int64_t id = fl_dataset_id(data, row);
    const fl_plan *plan = fl_dataset_plan(data, id);
    const fl_table *table = plan->table;
    if (table->shard_starts) {
        int64_t own = id - plan->first_id;
        own -= table->shard_starts[fl_last_at_most(table->shard_starts, (int64_t)table->shard_count,
                                                   own)];
        fl_error_prefix(err, "row %" PRId64 " of its file: ", own);
    }
    fl_arena arena = {0};
    fl_sample sample = {.arena = &arena};
    bool is_loaded = fl_dataset_load_source(data, row, &sample, NULL) == FL_OK;
    fl_blame(err, &(fl_ticket){.position = row}, id,
             is_loaded && sample.key ? sample.key : table->location, FL_STAGE_READ);
    fl_arena_free(&arena);
}

/* ---- The pass over one plan's rows ---- */

typedef struct storing {
    const fl_dataset *rows; /* in the order of their ids, and each once */
    const fl_tokenizing *how;
    fl_token_store *store;
    fl_progress *progress;
    fl_status status; /* of a chunk, whose failure is not that of the row in hand */
    fl_error error;
} storing;

static fl_status take_string(void *user, const fl_json_event *event, fl_error *err) {
    fl_sample *found = user;
    char *text = fl_arena_copy(found->arena, event->text.data, event->text.size);
    found->fields->value = fl_bytes_value(FL_KIND_TEXT, text, event->text.size);
    return text ? FL_OK : fl_fail_memory(err);
}

fl_status fl_read_text_field(const char *name, fl_field field, fl_arena *arena, fl_value *out,
                             fl_error *err) {
    fl_slice text = {field.value.data, field.value.size_bytes};
    bool is_json = field.value.kind == FL_KIND_JSON;
    if (is_json && text.size && text.data[0] == '"' && !fl_json_has_lone_surrogate(text))
        FL_TRY(fl_json_parse(text, arena, take_string,
                             &(fl_sample){.arena = arena, .fields = &field}, err));
    if (field.value.kind != FL_KIND_TEXT && field.value.kind != FL_KIND_BYTES)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "'%s' is %s, and not text; filter() can drop such rows first", name,
                       is_json && fl_slice_matches(text, "null") ? "null"
                                                                 : fl_type_name(&field.value).text);
    *out = fl_bytes_value(FL_KIND_TEXT, field.value.data, field.value.size_bytes);
    return fl_is_utf8((fl_slice){out->data, out->size_bytes})
               ? FL_OK
               : fl_fail(err, FL_ERR_CORRUPT, "field '%s' is not valid UTF-8", name);
}

static fl_status flush(storing *self) {
    int64_t failed = 0;
    self->status = fl_token_store_flush(self->store, self->how->tokenizer, self->progress, &failed,
                                        &self->error);
    if (self->status == FL_ERR_CORRUPT)
        fl_dataset_blame_row(self->rows, failed, &self->error);
    return self->status;
}

static fl_status visit(void *user, const fl_visited *visited, fl_error *err) {
    storing *self = user;
    const fl_names *inputs = &self->how->inputs;
    fl_member members[FL_MAX_TOKENIZING_INPUTS];
    size_t count = 0;
    for (size_t i = 0; i < inputs->count; i++) {
        const fl_field *field = !visited->field ? fl_sample_find(visited->sample, inputs->at[i])
                                : i             ? NULL
                                                : visited->field;
        if (field)
            members[count++] = (fl_member){inputs->at[i], field->value};
        else if (i + self->how->optional_count < inputs->count)
            return fl_sample_fail_missing(visited->sample, inputs->at[i], err);
    }
    fl_value value = fl_nested_value(FL_KIND_STRUCT, members, count);
    if (self->how->takes_text && visited->field) /* which one input always comes as */
        FL_TRY(fl_read_text_field(inputs->at[0], *visited->field, visited->sample->arena, &value,
                                  err));
    FL_TRY(fl_token_store_add(self->store, value, err));
    return fl_token_store_is_due(self->store) && flush(self) != FL_OK ? FL_END : FL_OK;
}

static fl_status fill_store(storing *self, const char *only_field, fl_error *err) {
    const fl_tokenizing *how = self->how;
    fl_hash128 key;
    FL_TRY(fl_dataset_key(self->rows, only_field, &key, err));
    uint64_t variant = fl_hash_add(fl_tokenizer_key(how->tokenizer), how->outputs.count);
    for (size_t i = 0; i < how->inputs.count; i++)
        variant = fl_hash_text(variant, how->inputs.at[i]);
    key = fl_index_key_add(key, (fl_hash128){variant, 0}, (fl_revision){0, 1});
    if (!fl_token_store_recall(self->store, key)) {
        fl_scan scan = {.field = only_field, .is_serial = true, .visit = visit, .user = self};
        fl_status status = fl_dataset_scan(self->rows, &scan, err);
        if (status == FL_OK)
            status = flush(self);
        if (self->status != FL_OK && err)
            *err = self->error;
        FL_TRY(self->status != FL_OK ? self->status : status);
    }
    fl_token_store_finish(self->store);
    return FL_OK;
}

/* Reads no more fields than it needs, where the schema tells which of the inputs there are. */
static fl_status read_inputs(storing *self, fl_error *err) {
    const fl_schema *schema = &self->rows->plans->schema;
    const fl_names *inputs = &self->how->inputs;
    const char *present[FL_MAX_TOKENIZING_INPUTS];
    size_t count = 0;
    for (size_t i = 0; i < inputs->count; i++) {
        if (i + self->how->optional_count < inputs->count)
            FL_TRY(fl_schema_require(schema, inputs->at[i], err));
        if (fl_schema_find(schema, inputs->at[i]))
            present[count++] = inputs->at[i];
    }
    bool is_known = !schema->is_open && !schema->is_irregular;
    if (inputs->count == 1 || (is_known && count == 1))
        return fill_store(self, inputs->at[0], err);
    if (!is_known)
        return fill_store(self, NULL, err);
    fl_dataset *narrow;
    FL_TRY(fl_dataset_map(self->rows, "keep", &(fl_arg){"fields", count, NULL, present}, 1, &narrow,
                          err));
    self->rows = narrow;
    fl_status status = fill_store(self, NULL, err);
    fl_dataset_release(narrow);
    return status;
}

static int compare_ids(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

/* The ids that `data` has of the one plan of `own`. */
static fl_status select_ids(const fl_dataset *data, fl_dataset *own, fl_error *err) {
    int64_t first = own->plans->first_id, end = first + own->rows, count = 0;
    if (!data->selection && !first)
        return FL_OK;
    FL_TRY(fl_dataset_start_selection(own, data->selection ? data->rows : own->rows, err));
    int64_t *ids = own->selection->ids;
    for (int64_t row = 0; row < own->rows; row++) {
        ids[count] = data->selection ? data->selection->ids[row] : first + row;
        count += ids[count] >= first && ids[count] < end;
    }
    qsort(ids, (size_t)count, sizeof *ids, compare_ids);
    own->rows = 0;
    for (int64_t i = 0; i < count; i++)
        if (!own->rows || ids[i] != ids[own->rows - 1])
            ids[own->rows++] = ids[i];
    return FL_OK;
}

static fl_status isolate_plan(const fl_dataset *data, const fl_plan *plan, fl_dataset **out,
                              fl_error *err) {
    if (!(*out = fl_dataset_allocate(1)))
        return fl_fail_memory(err);
    (*out)->rows = plan->table->rows;
    fl_status status = fl_plan_extend((*out)->plans, plan, NULL, err);
    return fl_dataset_conclude(status == FL_OK ? select_ids(data, *out, err) : status, out, err);
}

static fl_status note_rows(fl_token_store *store, const fl_dataset *rows, fl_error *err) {
    store->count = rows->rows;
    if (rows->rows == rows->plans->table->rows)
        return FL_OK;
    if (!(store->rows = fl_alloc((size_t)rows->rows, sizeof *store->rows)))
        return fl_fail_memory(err);
    for (int64_t row = 0; row < rows->rows; row++)
        store->rows[row] = fl_dataset_id(rows, row) - rows->plans->first_id;
    return FL_OK;
}

fl_status fl_plan_store_tokens(const fl_dataset *data, const fl_plan *plan,
                               const fl_tokenizing *how, fl_table **out, fl_error *err) {
    fl_dataset *rows;
    *out = NULL;
    FL_TRY(isolate_plan(data, plan, &rows, err));
    storing self = {rows, how, .progress = how->progress ? how->progress : &(fl_progress){0}};
    fl_status status = fl_token_store_create(&how->outputs, &self.store, err);
    if (status == FL_OK) {
        self.store->is_signed = !how->takes_text;
        status = note_rows(self.store, rows, err);
    }
    if (status == FL_OK)
        status = read_inputs(&self, err);
    fl_dataset_release(rows);
    return fl_table_conclude(status, self.store, out);
}

/* ---- Datasets ---- */

static fl_status extend_plan(const fl_dataset *data, const fl_plan *base, const fl_tokenizing *how,
                             fl_plan *plan, fl_error *err) {
    fl_table *store;
    fl_op *op;
    FL_TRY(fl_plan_store_tokens(data, base, how, &store, err));
    FL_TRY(fl_op_of_stored_tokens(how->name, &how->inputs, store, &op, err));
    fl_plan_free(plan);
    *plan = (fl_plan){0};
    fl_status status = fl_plan_extend(plan, base, op, err);
    fl_op_release(op);
    return status;
}

fl_status fl_dataset_store_tokens(const fl_dataset *data, const fl_tokenizing *how,
                                  fl_dataset **out, fl_error *err) {
    *out = NULL;
    if (data->is_stream || data->batch_size)
        FL_TRY(fl_dataset_check_rows(data, how->name, err));
    FL_TRY(fl_dataset_derive(data, NULL, out, err));
    fl_status status = FL_OK;
    for (size_t i = 0; status == FL_OK && i < data->plan_count; i++)
        status = extend_plan(data, &data->plans[i], how, &(*out)->plans[i], err);
    if (status != FL_OK)
        fl_error_prefix(err, "%s: ", how->name);
    return fl_dataset_conclude(status, out, err);
}

static fl_status keep_filled(const fl_dataset *data, const int64_t *lengths, bool *keeps,
                             fl_dataset **out, fl_error *err) {
    int64_t count = 0;
    for (int64_t row = 0; row < data->rows; row++)
        count += !(keeps[row] = lengths[row] > 0);
    if (!count) {
        *out = fl_dataset_retain(data);
        return FL_OK;
    }
    if (count == data->rows)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "apply_chat_template: max_length cuts off all the assistant's tokens of "
                       "every conversation; raise it");
    FL_TRY(fl_dataset_check_shuffled_rows(data, "apply_chat_template drops rows", err));
    fl_notice("apply_chat_template: dropped %" PRId64 " of %" PRId64
              " conversations, as max_length cuts off all their assistant's tokens",
              count, data->rows);
    return fl_dataset_keep_rows(data, keeps, out, err);
}

fl_status fl_dataset_apply_chat_template(const fl_dataset *data, const char *field,
                                         const fl_tokenizer *tokenizer, fl_progress *progress,
                                         fl_dataset **out, fl_error *err) {
    fl_tokenizing how = {.name = "apply_chat_template",
                         .inputs = {3, (const char *[]){field, "tools", "chat_template_kwargs"}},
                         .optional_count = 2,
                         .outputs = {2, (const char *[]){"input_ids", "labels"}},
                         .tokenizer = tokenizer,
                         .progress = progress};
    fl_dataset *all;
    *out = NULL;
    FL_TRY(fl_dataset_store_tokens(data, &how, &all, err));
    int64_t *lengths = fl_alloc((size_t)all->rows, sizeof *lengths);
    bool *keeps = fl_alloc((size_t)all->rows, sizeof *keeps);
    fl_status status =
        lengths && keeps ? fl_dataset_measure(all, "input_ids", lengths, err) : fl_fail_memory(err);
    if (status == FL_OK)
        status = keep_filled(all, lengths, keeps, out, err);
    fl_free(keeps);
    fl_free(lengths);
    fl_dataset_release(all);
    return status;
}
