#include "engine/contract.h"

#include "engine/contract_range.h"
#include "pipeline/dataset.h"

#include <float.h>
#include <inttypes.h>
#include <string.h>

typedef struct rule {
    fl_field_rule given;
    fl_range range;
    /* For each named dimension, where that name is first used. */
    const struct rule *first_rules[FL_MAX_DIMS];
    int32_t first_dims[FL_MAX_DIMS];
} rule;

struct fl_contract {
    fl_refs refs;
    fl_arena arena; /* holds the rules and their texts */
    int64_t samples;
    fl_last_batch last_batch;
    rule *rules;
    size_t count;
};

static fl_status settle_rule(fl_field_rule *given, fl_error *err) {
    const char *name = given->name;
    if (!name)
        return fl_fail(err, FL_ERR_ARGUMENT, "a field of the contract has no name");
    FL_TRY(fl_check_field_name(name, err));
    if (given->kind < FL_ANY || given->kind > FL_KIND_JSON || given->dtype < FL_ANY ||
        given->dtype > FL_FLOAT64 || given->ndim < FL_ANY || given->ndim > FL_MAX_DIMS)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "field '%s' has an unknown type, or more than %d dimensions", name,
                       FL_MAX_DIMS);
    for (int32_t dim = 0; dim < given->ndim; dim++)
        if (given->shape[dim] < FL_ANY || (given->dim_names[dim] && given->shape[dim] != FL_ANY))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "dimension %d of field '%s' is negative, or has both a size and a name",
                           dim, name);
    if (given->has_range && !(given->low <= given->high))
        return fl_fail(err, FL_ERR_ARGUMENT, "the range of field '%s' is empty: from %g to %g",
                       name, given->low, given->high);
    if (given->dtype == FL_ANY && given->ndim == FL_ANY && !given->has_range)
        return FL_OK;
    if (given->kind > FL_KIND_ARRAY)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "field '%s' is no array, so it cannot have a shape or a range", name);
    given->kind = FL_KIND_ARRAY;
    return FL_OK;
}

static bool keep_text(fl_contract *contract, const char **text) {
    *text = fl_arena_copy(&contract->arena, *text, strlen(*text));
    return *text != NULL;
}

/* It ends at `added` itself, if not before. */
static void link_dim(const fl_contract *contract, rule *added, int32_t dim) {
    for (const rule *each = contract->rules;; each++) {
        for (int32_t first = 0; first < each->given.ndim; first++) {
            const char *name = each->given.dim_names[first];
            if (name && strcmp(name, added->given.dim_names[dim]) == 0) {
                added->first_rules[dim] = each;
                added->first_dims[dim] = first;
                return;
            }
        }
    }
}

static fl_status add_rule(fl_contract *contract, const void *source, fl_error *err) {
    rule *added = &contract->rules[contract->count];
    *added = (rule){.given = FL_FIELD_RULE_INIT};
    fl_field_rule *given = &added->given;
    FL_TRY(fl_read_options(given, source, err));
    FL_TRY(settle_rule(given, err));
    for (const rule *each = contract->rules; each < added; each++)
        if (strcmp(each->given.name, given->name) == 0)
            return fl_fail(err, FL_ERR_ARGUMENT, "field '%s' has two rules", given->name);
    if (!keep_text(contract, &given->name))
        return fl_fail_memory(err);
    for (int32_t dim = 0; dim < given->ndim; dim++) {
        if (!given->dim_names[dim])
            continue;
        if (!keep_text(contract, &given->dim_names[dim]))
            return fl_fail_memory(err);
        link_dim(contract, added, dim);
    }
    if (given->has_range)
        added->range = fl_range_of(given->low, given->high, given->allows_nan);
    contract->count++;
    return FL_OK;
}

static fl_status set_up(fl_contract *contract, const fl_contract_options *options, fl_error *err) {
    if (options->samples < FL_ANY || (unsigned)options->last_batch > FL_LAST_BATCH_KEEP ||
        (options->field_count && !options->fields))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "the contract's samples, last_batch or fields are out of range");
    contract->samples = options->samples;
    contract->last_batch = options->last_batch;
    contract->rules = fl_arena_alloc(&contract->arena, options->field_count + 1, sizeof(rule));
    if (!contract->rules)
        return fl_fail_memory(err);
    /* The rules lie as far apart as the caller's header made them. */
    for (size_t i = 0; i < options->field_count; i++)
        FL_TRY(add_rule(contract, (const char *)options->fields + i * options->fields->size, err));
    return FL_OK;
}

fl_status fl_contract_create(const fl_contract_options *options, fl_contract **out, fl_error *err) {
    *out = NULL;
    fl_contract_options complete = FL_CONTRACT_OPTIONS_INIT;
    FL_TRY(fl_read_options(&complete, options, err));
    fl_contract *contract = fl_alloc_zeroed(1, sizeof *contract);
    if (!contract)
        return fl_fail_memory(err);
    contract->refs = 1;
    fl_status status = set_up(contract, &complete, err);
    if (status == FL_OK)
        *out = contract;
    else
        fl_contract_release(contract);
    return status;
}

fl_contract *fl_contract_retain(const fl_contract *contract) {
    fl_contract *shared = (fl_contract *)contract;
    if (shared)
        fl_ref(&shared->refs);
    return shared;
}

void fl_contract_release(fl_contract *contract) {
    if (!contract || !fl_unref(&contract->refs))
        return;
    fl_arena_free(&contract->arena);
    fl_free(contract);
}

/* `type` may be a schema's, whose free dimensions fit anything. */
static bool fits(const fl_field_rule *given, const fl_value *type) {
    if ((given->kind != FL_ANY && given->kind != (int32_t)type->kind) ||
        (given->dtype != FL_ANY && given->dtype != (int32_t)type->dtype) ||
        (given->ndim != FL_ANY && given->ndim != type->ndim))
        return false;
    for (int32_t dim = 0; dim < given->ndim; dim++)
        if (given->shape[dim] != FL_ANY && type->shape[dim] != FL_FREE_DIM &&
            given->shape[dim] != type->shape[dim])
            return false;
    return true;
}

static fl_status fail_type(const fl_field_rule *given, const fl_value *found, fl_error *err) {
    char expected[400];
    fl_text text = fl_text_over(expected, sizeof expected);
    if (given->dtype != FL_ANY)
        fl_text_add(&text, "%s", fl_dtype_name((fl_dtype)given->dtype));
    else if (given->kind == FL_KIND_ARRAY)
        fl_text_add(&text, "%s", given->ndim ? "numbers" : "one number");
    else
        fl_value_describe(&(fl_value){.kind = (fl_kind)given->kind}, &text);
    for (int32_t dim = 0; dim < given->ndim; dim++) {
        fl_text_add(&text, dim ? ", " : "[");
        if (given->shape[dim] != FL_ANY)
            fl_text_add(&text, "%" PRId64, given->shape[dim]);
        else
            fl_text_add(&text, "%s", given->dim_names[dim] ? given->dim_names[dim] : "?");
    }
    return fl_fail(err, FL_ERR_CONTRACT, "field '%s' breaks the contract: expected %s%s, found %s",
                   given->name, expected, given->ndim > 0 ? "]" : "", fl_type_name(found).text);
}

static fl_status fail_missing(fl_error *err) {
    if (err)
        err->status = FL_ERR_CONTRACT;
    fl_error_prefix(err, "the contract is broken: ");
    return FL_ERR_CONTRACT;
}

/* Earlier rules have passed, so their fields are there. */
static fl_status check_named_dims(const rule *own, const fl_value *value, const fl_sample *sample,
                                  fl_error *err) {
    for (int32_t dim = 0; dim < own->given.ndim; dim++) {
        const rule *first = own->first_rules[dim];
        const fl_value *other = first ? fl_sample_get(sample, first->given.name) : NULL;
        if (other && other->shape[own->first_dims[dim]] != value->shape[dim])
            return fl_fail(err, FL_ERR_CONTRACT,
                           "field '%s' breaks the contract: expected %s to be %" PRId64
                           " in dimension %d, as it is in '%s', found %s",
                           own->given.name, own->given.dim_names[dim],
                           other->shape[own->first_dims[dim]], dim, first->given.name,
                           fl_type_name(value).text);
    }
    return FL_OK;
}

static fl_status check_range(const rule *own, const fl_value *value, fl_error *err) {
    fl_outlier outlier = fl_range_find_outlier(&own->range, value);
    if (!outlier.what)
        return FL_OK;
    char message[400];
    fl_text text = fl_text_over(message, sizeof message);
    double low = own->range.low, high = own->range.high;
    fl_text_add(&text, "%snumbers", low == -DBL_MAX || high == DBL_MAX ? "finite " : "");
    if (low != -DBL_MAX)
        fl_text_add(&text, " from %.15g", low);
    if (high != DBL_MAX)
        fl_text_add(&text, " up to %.15g", high);
    fl_text_add(&text, ", found %s", outlier.what);
    size_t stride = value->size_bytes / fl_dtype_bytes(value->dtype);
    for (int32_t dim = 0; dim < value->ndim; dim++) {
        stride /= (size_t)value->shape[dim];
        fl_text_add(&text, "%s%zu", dim ? ", " : " at [",
                    outlier.index / stride % (size_t)value->shape[dim]);
    }
    return fl_fail(err, FL_ERR_CONTRACT, "field '%s' breaks the contract: expected %s%s",
                   own->given.name, message, value->ndim ? "]" : "");
}

fl_status fl_contract_check(const fl_contract *contract, const fl_sample *sample, fl_error *err) {
    for (const rule *each = contract->rules; each < contract->rules + contract->count; each++) {
        const fl_value *value = fl_sample_get(sample, each->given.name);
        if (!value) {
            fl_sample_fail_missing(sample, each->given.name, err);
            return fail_missing(err);
        }
        if (!fits(&each->given, value))
            return fail_type(&each->given, value, err);
        FL_TRY(check_named_dims(each, value, sample, err));
        if (each->given.has_range)
            FL_TRY(check_range(each, value, err));
    }
    return FL_OK;
}

fl_status fl_contract_check_length(const fl_contract *contract, int64_t samples, fl_error *err) {
    if (!contract || contract->samples == FL_ANY || contract->samples == samples)
        return FL_OK;
    return fl_fail(err, FL_ERR_CONTRACT,
                   "the contract is broken: expected %" PRId64 " samples, found %" PRId64,
                   contract->samples, samples);
}

static fl_status admit_fields(const fl_contract *contract, const fl_schema *schema, fl_error *err) {
    for (size_t i = 0; !schema->is_open && i < contract->count; i++) {
        const fl_field_rule *given = &contract->rules[i].given;
        const fl_field_spec *spec = fl_schema_find(schema, given->name);
        if (!spec) {
            fl_schema_fail_missing(schema, given->name, err);
            return fail_missing(err);
        }
        if (!spec->is_loose && !fits(given, &spec->type))
            return fail_type(given, &spec->type, err);
    }
    return FL_OK;
}

static fl_status fail_last_batch(const char *expected, const char *found, int64_t samples,
                                 const char *remedy, fl_error *err) {
    if (samples < 0)
        return fl_fail(err, FL_ERR_CONTRACT,
                       "the contract is broken: expected %s, but some may be %s; %s", expected,
                       found, remedy);
    return fl_fail(err, FL_ERR_CONTRACT,
                   "the contract is broken: expected %s, but %" PRId64 " would be %s; %s", expected,
                   samples, found, remedy);
}

static fl_status admit_last_batch(fl_last_batch last_batch, const fl_epoch_facts *facts,
                                  fl_error *err) {
    const fl_loader_options *options = facts->options;
    if (last_batch == FL_LAST_BATCH_FULL && !facts->batch_size && !facts->drop_last)
        return fl_fail(err, FL_ERR_CONTRACT,
                       "the contract is broken: expected full batches, but their sizes vary; with "
                       "group_by, pass drop_last=True");
    if (last_batch == FL_LAST_BATCH_FULL && facts->batch_size != 1 &&
        options->on_error == FL_ON_ERROR_SKIP)
        return fl_fail(err, FL_ERR_CONTRACT,
                       "the contract is broken: expected full batches, but skipping a sample "
                       "shortens one; pass on_error=\"replace\"");
    if (options->steps_per_epoch)
        return FL_OK;

    /* The samples that do not fill a step, and those of them that are left out; -1 is unknown. */
    bool is_known = facts->samples >= 0 && facts->batch_size;
    int64_t step = facts->batch_size * options->world_size;
    int64_t tail = is_known ? facts->samples % step : step == 1 ? 0 : -1, dropped = 0;
    if (facts->drop_last)
        dropped = tail;
    else if (options->uneven == FL_UNEVEN_DROP && options->world_size > 1)
        dropped = is_known ? tail % options->world_size : -1;

    if (last_batch == FL_LAST_BATCH_KEEP && dropped)
        return fail_last_batch("all samples to be kept", "dropped", dropped,
                               facts->drop_last ? "pass drop_last=False" : "pass uneven=\"pad\"",
                               err);
    if (last_batch == FL_LAST_BATCH_FULL && facts->batch_size > 1 && tail != dropped)
        return fail_last_batch("all samples in full batches", "in a short last step",
                               is_known ? tail - dropped : -1, "pass drop_last=True", err);
    return FL_OK;
}

fl_status fl_contract_admit(const fl_contract *contract, const fl_schema *schema,
                            const fl_epoch_facts *facts, fl_error *err) {
    if (!contract)
        return FL_OK;
    if (facts->samples >= 0)
        FL_TRY(fl_contract_check_length(contract, facts->samples, err));
    else if (contract->samples != FL_ANY &&
             (facts->options->steps_per_epoch || facts->options->world_size > 1))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "a contract cannot count the samples of a stream that has steps_per_epoch "
                       "or several ranks, as no loader sees its end; leave the number out");
    FL_TRY(admit_last_batch(contract->last_batch, facts, err));
    return admit_fields(contract, schema, err);
}
