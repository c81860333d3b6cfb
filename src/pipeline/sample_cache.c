/* cache(): what may be kept, where, and under which key. */
#include "ops/core/sample_cache.h"
#include "base/cpu.h"
#include "local/stamp.h"
#include "pipeline/dataset.h"
#include "pipeline/derived_table.h"

#include <string.h>

/* Raise this when a released operation starts to give other results for the same arguments. */
#define RESULTS_VERSION 1

const fl_op *fl_plan_first_function(const fl_plan *plan) {
    if (plan->table->depth)
        return fl_as_derived(plan->table)->op;
    for (size_t i = 0; i < plan->op_count; i++)
        if (!plan->ops[i].op->fingerprint && !plan->ops[i].op->type->load_cached)
            return plan->ops[i].op;
    return NULL;
}

/* Whether the last operations decode with DCT scaling, whose pixels depend on a resize yet to come.
 */
static bool awaits_resize(const fl_plan *plan) {
    for (size_t i = plan->op_count; i-- > 0;) {
        const fl_op *op = plan->ops[i].op;
        if (op->awaits_resize)
            return true;
        if (op->geometry == FL_GEOMETRY_SCALES || !op->type->adjust || op->type->ends_view)
            return false;
    }
    return false;
}

static fl_status check_plan(const fl_plan *plan, fl_error *err) {
    if (plan->table->ops->stream)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "cache: a stream has no rows to keep. Read uncompressed shards as a table, "
                       "with index= if they are remote");
    FL_TRY(fl_refuse_random_source(plan, "cache", err));
    if (fl_plan_first_random(plan))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "cache: %s is random, and every epoch would repeat its first draws; put "
                       "cache() before it",
                       fl_plan_first_random(plan));
    if (awaits_resize(plan))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "cache: with dct_scaling, the pixels depend on the resize that follows; put "
                       "cache() after that, or leave dct_scaling out");
    return FL_OK;
}

/* Refuses a plan whose results another process could mistake. */
static fl_status check_shareable(const fl_plan *plan, const char *key, fl_error *err) {
    const fl_op *opaque = fl_plan_first_function(plan);
    if (opaque && !key)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "cache: a later run could not tell whether %s has changed. Give a key, and "
                       "change it whenever that transform does, or keep the results in memory",
                       opaque->name);
    for (size_t i = 0; i < plan->op_count; i++)
        if (plan->ops[i].op->type->reads_files)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "cache: a later run could not tell whether the files of %s have "
                           "changed. Put it after cache(), or keep the results in memory",
                           plan->ops[i].op->name);
    if (!fl_sample_cache_knows_revisions(plan->table))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "cache: this source does not know the revisions of its objects, so a later "
                       "run could not tell whether they have changed; keep the results in memory");
    return FL_OK;
}

static uint64_t hash_source(uint64_t hash, const fl_table *table) {
    hash = fl_hash_text(hash, table->ops->name);
    hash = fl_hash_add(hash, table->schema.is_irregular);
    for (size_t i = 0; i < table->schema.count; i++) {
        const fl_field_spec *spec = &table->schema.fields[i];
        hash = fl_hash_text(fl_hash_text(hash, spec->name), fl_type_name(&spec->type).text);
        hash = fl_hash_bytes(hash, spec->type.shape, sizeof spec->type.shape);
    }
    /* Otherwise a row is all in what `load` gives, and stays valid when others come or go. */
    return table->ops->unpack
               ? fl_hash_add(fl_hash_add(hash, table->fingerprint), table->unpack_hash)
               : hash;
}

uint64_t fl_plan_hash(const fl_plan *plan, const char *key) {
    uint64_t hash = hash_source(fl_hash_text(RESULTS_VERSION, fl_version()), plan->table);
    const fl_derived_table *derived = fl_as_derived(plan->table);
    if (derived)
        hash =
            fl_hash_text(fl_hash_add(hash, fl_plan_hash(&derived->inner, NULL)), derived->op->name);
    for (size_t i = 0; i < plan->op_count; i++) {
        const fl_op *op = plan->ops[i].op;
        /* An earlier cache() counts only by its key, which stands for all that comes before it. */
        if (!op->type->load_cached || op->fingerprint)
            hash = fl_hash_add(fl_hash_text(hash, op->name), op->fingerprint);
    }
    return key ? fl_hash_text(hash, key) : hash;
}

static fl_sample_store *open_store(const fl_dataset *data, const fl_step_cache_options *options) {
    bool has_limit = options->limit_bytes != FL_AUTO;
    if (options->store == FL_STEP_STORE_MEMORY)
        return fl_sample_store_in_memory(
            (uint64_t)(has_limit ? options->limit_bytes : fl_memory_share_bytes() / 4),
            (uint64_t)data->rows);
    uint64_t identity = 0;
    for (const fl_plan *plan = data->plans; plan < data->plans + data->plan_count; plan++) {
        identity = fl_hash_add(identity, fl_plan_hash(plan, options->key));
        identity = plan->table->location ? fl_hash_text(identity, plan->table->location)
                                         : fl_hash_add(identity, plan->table->fingerprint);
    }
    return fl_sample_store_on_disk(has_limit ? (uint64_t)options->limit_bytes : UINT64_MAX,
                                   identity);
}

static fl_status add_cache(fl_plan *plan, fl_sample_store *store,
                           const fl_step_cache_options *options, size_t part, fl_error *err) {
    fl_sample_cache_setup setup = {.table = plan->table,
                                   .store = store,
                                   .ops_hash = fl_plan_hash(plan, options->key),
                                   .is_on_disk = options->store == FL_STEP_STORE_DISK,
                                   .depends_on_id = fl_plan_first_function(plan) != NULL};
    /* The parts of a concat may have different functions of one name, or inputs that no key tells
     * apart. */
    if (setup.depends_on_id || plan->table->has_unknown_inputs)
        setup.ops_hash = fl_hash_add(setup.ops_hash, part);
    fl_op *op;
    FL_TRY(fl_op_of_sample_cache(&setup, &op, err));
    op->fingerprint = options->key ? fl_hash_text(0, options->key) : 0;
    fl_plan base = *plan;
    *plan = (fl_plan){0};
    fl_status status = fl_plan_extend(plan, &base, op, err);
    fl_plan_free(&base);
    fl_op_release(op);
    return status;
}

/* Also settles where the results go. */
static fl_status check_call(const fl_dataset *data, fl_step_cache_options *options, fl_error *err) {
    if ((unsigned)options->store > FL_STEP_STORE_MEMORY || options->limit_bytes < FL_AUTO)
        return fl_fail(err, FL_ERR_ARGUMENT, "cache: the store or the limit is out of range");
    if (data->batch_size)
        return fl_fail(err, FL_ERR_ARGUMENT, "cache works on one sample; put it before batch()");
    for (const fl_plan *plan = data->plans; plan < data->plans + data->plan_count; plan++) {
        FL_TRY(check_plan(plan, err));
        if (options->store == FL_STEP_STORE_DISK)
            FL_TRY(check_shareable(plan, options->key, err));
        else if (check_shareable(plan, options->key, NULL) != FL_OK)
            options->store = FL_STEP_STORE_MEMORY;
    }
    if (options->store == FL_STEP_STORE_AUTO)
        options->store = FL_STEP_STORE_DISK;
    return FL_OK;
}

fl_status fl_dataset_cache(const fl_dataset *data, const fl_step_cache_options *options,
                           fl_dataset **out, fl_error *err) {
    *out = NULL;
    fl_step_cache_options complete = FL_STEP_CACHE_OPTIONS_INIT;
    FL_TRY(fl_read_options(&complete, options, err));
    FL_TRY(check_call(data, &complete, err));
    FL_TRY(fl_dataset_derive(data, NULL, out, err));
    fl_sample_store *store = open_store(data, &complete);
    fl_status status = store ? FL_OK : fl_fail_memory(err);
    for (size_t i = 0; status == FL_OK && i < data->plan_count; i++)
        status = add_cache(&(*out)->plans[i], store, &complete, i, err);
    fl_sample_store_release(store);
    fl_stamps_settle(); /* or the results of files just written would not be stored */
    return fl_dataset_conclude(status, out, err);
}
