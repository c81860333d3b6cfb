/* A plug-in's type as a source or an operation. */
#include "pipeline/plugins/call.h"

#include "io/providers/uri.h"
#include "pipeline/clips.h"
#include "pipeline/plugins/ranges.h"

#include <string.h>

static fl_status open_instance(fl_instance *self, const fl_loaded_type *type, void *state,
                               const fl_arguments *given, fl_error *err) {
    const fl_plugin_type *declared = &type->declared;
    self->state = state;
    self->inputs_hash = type->build_hash;
    for (const fl_param *param = type->parameters; param->name; param++) {
        fl_arguments one = {declared->name, fl_argument_find(given, param->name), 1};
        bool is_path = param->read == fl_param_path || param->read == fl_param_paths;
        if (one.items)
            FL_TRY(fl_arguments_hash(&one, is_path ? &self->inputs_hash : &self->fingerprint, err));
    }
    self->type = type;
    self->rows = -1;
    self->is_random = declared->traits & FL_TRAIT_RANDOM;
    self->records = fl_keyed_open((fl_cache_kind){"plugins", 1});
    fl_arena reads = {0};
    fl_plugin_call call = {self, &self->arena, err, .opening = self, &reads};
    fl_status status = declared->open ? declared->open(self->state, &call) : FL_OK;
    fl_arena_free(&reads);
    return fl_plugin_call_end(&call, status);
}

static void close_instance(fl_instance *self) {
    if (self->type && self->type->declared.close)
        self->type->declared.close(self->state);
    fl_keyed_close(self->records);
    fl_arena_free(&self->arena);
}

static fl_status describe(const fl_instance *self, fl_schema *schema, fl_error *err) {
    fl_arena arena = {0};
    fl_plugin_call call = {self, &arena, err, .schema = schema};
    fl_status status = fl_plugin_call_end(&call, self->type->declared.describe(self->state, &call));
    fl_arena_free(&arena);
    return status;
}

static fl_plugin_call call_on(const fl_instance *self, fl_sample *sample, int64_t row,
                              uint64_t random_key, fl_error *err) {
    return (fl_plugin_call){self, sample->arena, err,  .sample = sample,
                            row,  true,          true, {random_key, 0}};
}

static fl_status plan(fl_plugin_call call) {
    return fl_plugin_call_end(&call,
                              call.instance->type->declared.plan(call.instance->state, &call));
}

/* Ends a callback that may have asked for another round. */
static fl_status end_round(fl_plugin_call *call, fl_status status) {
    call->arena->may_wait = false;
    if (status == FL_PENDING && !call->must_fail)
        return FL_PENDING;
    status = fl_plugin_call_end(call, status);
    if (status != FL_OK && call->other_file)
        fl_name_uri(call->err, call->other_file);
    FL_TRY(status);
    if (fl_sample_needs_reads(call->sample))
        return fl_fail(call->err, FL_ERR_ARGUMENT,
                       "the plug-in asks for a read, and does not return FL_PENDING");
    fl_drop_ranges(call->sample);
    return FL_OK;
}

static fl_status run(fl_plugin_call call) {
    call.arena->may_wait = true;
    return end_round(&call, call.instance->type->declared.run(call.instance->state, &call));
}

/* ---- Sources ---- */

typedef struct plugin_table {
    fl_table base;
    fl_instance instance;
} plugin_table;

static fl_plugin_call call_on_row(const fl_table *table, int64_t row, fl_sample *sample,
                                  fl_error *err) {
    uint64_t key = fl_hash_add(sample->random_key, fl_hash_text(0, table->ops->name));
    return call_on(&((const plugin_table *)table)->instance, sample, row, key, err);
}

/* All that follows a source trusts its schema. Fields that `plan` gives are found by their index.
 */
static fl_status check_fields(const fl_table *table, const fl_sample *sample, fl_error *err) {
    const fl_schema *schema = &table->schema;
    bool fits = sample->count == schema->count;
    for (size_t i = 0; fits && i < schema->count; i++) {
        const fl_field *field = fl_sample_find(sample, schema->fields[i].name);
        fits = field && fl_type_fits(&field->value, &schema->fields[i].type) &&
               (table->ops->unpack || field == &sample->fields[i]);
    }
    if (fits)
        return FL_OK;
    char declared[1024];
    fl_text text = fl_text_over(declared, sizeof declared);
    fl_schema_describe(schema, &text);
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "%s: the plug-in gives other fields than it declares, which are %s",
                   table->ops->name, declared);
}

static fl_status load(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err) {
    FL_TRY(plan(call_on_row(table, row, sample, err)));
    return table->ops->unpack ? FL_OK : check_fields(table, sample, err);
}

static fl_status unpack(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err) {
    FL_TRY(run(call_on_row(table, row, sample, err)));
    return check_fields(table, sample, err);
}

static void close_table(fl_table *table) {
    close_instance(&((plugin_table *)table)->instance);
}

static fl_status fill_table(fl_table *table, fl_instance *self, void *state,
                            const fl_opening *opening, fl_error *err) {
    self->arena = *opening->arena;
    *opening->arena = (fl_arena){0};
    FL_TRY(open_instance(self, (const fl_loaded_type *)opening->type, state, opening->given, err));
    if (self->rows < 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "the plug-in has not called set_rows()");
    table->rows = self->rows;
    table->location = self->location;
    table->is_random = self->is_random;
    table->has_unknown_inputs = !(self->type->declared.traits & FL_TRAIT_CACHEABLE);
    table->fingerprint =
        fl_hash_add(fl_hash_text(self->fingerprint, table->ops->name), (uint64_t)self->rows);
    table->unpack_hash = self->inputs_hash;
    FL_TRY(describe(self, &table->schema, err));
    for (size_t i = 0; !table->ops->unpack && !self->is_random && i < table->schema.count; i++)
        table->schema.fields[i].source_index = (int)i;
    return FL_OK;
}

static fl_status open_source(void *params, fl_opening *opening, fl_table **out, fl_error *err) {
    const fl_loaded_type *type = (const fl_loaded_type *)opening->type;
    plugin_table *table = fl_table_create(&type->table_ops, sizeof *table);
    fl_status status = table ? fill_table(&table->base, &table->instance, params, opening, err)
                             : fl_fail_memory(err);
    if (status != FL_OK)
        fl_error_prefix(err, "%s: ", type->declared.name);
    return fl_table_conclude(status, table, out);
}

/* ---- Operations ---- */

static fl_status parse_op(fl_op *op, const fl_args *args, fl_error *err) {
    fl_instance *self = op->instance = fl_alloc_zeroed(1, sizeof *self);
    if (!self)
        return fl_fail_memory(err);
    FL_TRY(open_instance(self, (const fl_loaded_type *)op->type, op->params, args->given, err));
    op->is_random = self->is_random;
    op->is_opaque = !(self->type->declared.traits & FL_TRAIT_CACHEABLE);
    op->fingerprint = fl_hash_add(self->fingerprint, self->inputs_hash);
    return FL_OK;
}

static fl_status check_op(const fl_op *op, fl_schema *schema, fl_error *err) {
    if (!(op->instance->type->declared.traits & FL_TRAIT_KEEPS_GEOMETRY))
        FL_TRY(fl_refuse_annotated(schema, schema->roles.image, err));
    for (size_t i = 0; i < schema->count; i++)
        schema->fields[i].is_declared = false;
    schema->taken_file[0] = '\0';
    FL_TRY(describe(op->instance, schema, err));
    /* Unless it takes a file, it may write to any field, and none is known to be the source's. */
    for (size_t i = 0; !schema->taken_file[0] && i < schema->count; i++)
        schema->fields[i].source_index = -1;
    return FL_OK;
}

static fl_status plan_op(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                         fl_error *err) {
    return plan(call_on(op->instance, sample, -1, call->context.random_key, err));
}

static fl_status apply_op(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                          fl_error *err) {
    fl_meter_enter(call->env->meter, op->type->measure ? FL_STAGE_DECODE : FL_STAGE_TRANSFORM);
    fl_plugin_call own = call_on(op->instance, sample, -1, call->context.random_key, err);
    own.clip = call->clip;
    own.results = call->clip->entry->results;
    return run(own);
}

static fl_status measure_op(const fl_op *op, fl_sample *sample, double *seconds, fl_error *err) {
    const fl_instance *self = op->instance;
    fl_plugin_call call = call_on(self, sample, -1, 0, err);
    call.may_draw = false;
    call.arena->may_wait = true;
    return end_round(&call, self->type->declared.measure(self->state, &call, seconds));
}

static fl_status apply_to_batch(const fl_op *op, fl_batch_call *batch, fl_error *err) {
    const fl_instance *self = op->instance;
    fl_plugin_call call = {self,           batch->arena,     err,
                           .batch = batch, .may_draw = true, .rng = batch->rng};
    fl_status status = fl_plugin_call_end(&call, self->type->declared.run(self->state, &call));
    while (fl_batch_find(batch->batch, FL_RETIRED_FIELD))
        fl_batch_remove(batch->batch, FL_RETIRED_FIELD);
    return status;
}

static void close_op(fl_op *op) {
    if (op->instance)
        close_instance(op->instance);
    fl_free(op->instance);
}

void fl_adapt_type(fl_loaded_type *type) {
    const fl_plugin_type *own = &type->declared;
    bool is_source = own->traits & FL_TRAIT_SOURCE, is_on_batches = own->traits & FL_TRAIT_BATCHES;
    type->entry = (fl_registered){is_source ? FL_REGISTRY_SOURCE : FL_REGISTRY_OP, own->name,
                                  type->parameters, .type = type};
    type->table_ops =
        (fl_table_ops){own->name, load, close_table, .unpack = own->run ? unpack : NULL};
    if (is_source)
        type->source = (fl_source_type){own->name, type->parameters, own->state_bytes,
                                        own->defaults, .open = open_source};
    else
        type->op = (fl_op_type){own->name,
                                type->parameters,
                                own->state_bytes,
                                own->defaults,
                                .is_random = own->traits & FL_TRAIT_RANDOM,
                                .parse = parse_op,
                                .check = check_op,
                                .apply = is_on_batches ? NULL : apply_op,
                                .apply_batch = is_on_batches ? apply_to_batch : NULL,
                                .plan_reads = own->plan && !is_on_batches ? plan_op : NULL,
                                .measure = own->measure && !is_on_batches ? measure_op : NULL,
                                .close = close_op};
}
