/* Operations that hold others: a sequence, and random choices among sequences. A choice among image
 * operations passes its view on to them, so it fuses as they do. */
#include "ops/augment/draws.h"
#include "ops/op.h"

#include <string.h>

static fl_status hold_all(fl_op *op, const fl_args *args, fl_error *err) {
    for (size_t i = 0; i < args->op_count; i++)
        FL_TRY(fl_op_hold(op, args, &args->ops[i], args->field, err));
    return FL_OK;
}

static const char *follow_held(const fl_op *op, const char *field) {
    for (size_t i = 0; field && i < op->held_count; i++)
        field = fl_op_follow(op->held[i], field);
    return field;
}

static const fl_op_type fl_op_compose = {
    .name = "compose",
    .holds_ops = true,
    .is_sequence = true,
    .parse = hold_all,
    .follow = follow_held,
};
FL_REGISTER_OP(fl_op_compose);

/* Branch i is taken if a uniform draw is below bounds[i] and no earlier bound. With none, it is the
 * only branch: all of the held operations, one after another. */
typedef struct choice_params {
    double chance;
    double *bounds;
} choice_params;

/* What the held operations have in common. */
typedef struct common_traits {
    const fl_op *first;
    bool follow_format;
} common_traits;

static fl_status check_compatible(const fl_op *op, common_traits *common, fl_error *err) {
    const fl_op_type *type = op->type;
    if (type->is_sequence && type != &fl_op_compose)
        return fl_fail(err, FL_ERR_ARGUMENT, "it cannot hold %s; put it inside that", op->name);
    if (type->is_sequence) {
        for (size_t i = 0; i < op->held_count; i++)
            FL_TRY(check_compatible(op->held[i], common, err));
        return FL_OK;
    }
    if (type->ends_view || type->reads_placement || type->is_for_every_sample ||
        (!type->adjust && (!type->apply_batch || type->apply)))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "it cannot hold %s, which every sample needs; put that before or after it",
                       op->name);
    const fl_op *first = common->first = common->first ? common->first : op;
    common->follow_format &= op->follows_format;
    if (!type->adjust != !first->type->adjust)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "it cannot hold both %s and %s, as only one of them works on batches",
                       first->name, op->name);
    if (type->adjust && strcmp(op->field, first->field) != 0)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "its operations must work on one field, and not on '%s' and '%s'",
                       first->field, op->field);
    return FL_OK;
}

static const fl_op_type choice_on_batches;

static fl_status hold_branches(fl_op *op, const fl_args *args, fl_error *err) {
    common_traits common = {NULL, true};
    FL_TRY(hold_all(op, args, err));
    for (size_t i = 0; i < op->held_count; i++)
        FL_TRY(check_compatible(op->held[i], &common, err));
    if (!common.first)
        return fl_fail(err, FL_ERR_ARGUMENT, "it takes at least one operation");
    op->field = common.first->field;
    op->follows_format = common.follow_format;
    if (!common.first->type->adjust)
        op->type = &choice_on_batches;
    return FL_OK;
}

static fl_status parse_choice(fl_op *op, const fl_args *args, fl_error *err) {
    choice_params *params = op->params;
    const fl_argument *weights = fl_argument_find(args->given, "p");
    FL_TRY(hold_branches(op, args, err));
    if (weights && (!fl_argument_is_numeric(weights) || weights->count != op->held_count))
        return fl_fail(err, FL_ERR_ARGUMENT, "p takes one number for each of the %zu operations",
                       op->held_count);
    params->bounds = fl_arena_alloc(&op->arena, op->held_count, sizeof *params->bounds);
    if (!params->bounds)
        return fl_fail_memory(err);
    double total = 0;
    for (size_t i = 0; i < op->held_count; i++) {
        double weight = weights ? fl_argument_number(weights, i) : 1;
        if (!(weight >= 0 && weight <= 1e30))
            return fl_fail(err, FL_ERR_ARGUMENT, "p must be from 0 to 1e30, not %g", weight);
        params->bounds[i] = total += weight;
    }
    if (total == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "p must not be all zeros");
    for (size_t i = 0; i < op->held_count; i++)
        params->bounds[i] /= total;
    return FL_OK;
}

/* ---- Types ---- */

/* Leaves in `merged` what is true of both. */
static fl_status merge_schema(fl_schema *merged, const fl_schema *other, fl_error *err) {
    for (size_t i = 0; i < other->count; i++) {
        const fl_field_spec *twin = &other->fields[i];
        fl_field_spec *spec = fl_schema_find(merged, twin->name);
        if (!spec) {
            FL_TRY(fl_schema_put(merged, twin->name, twin->type, true, err));
            continue;
        }
        fl_value *type = &spec->type;
        spec->source_index = spec->source_index == twin->source_index ? spec->source_index : -1;
        spec->is_loose |=
            twin->is_loose || type->dtype != twin->type.dtype || type->ndim != twin->type.ndim;
        if (fl_value_same_type(type, &twin->type))
            continue;
        for (int32_t dim = 0; dim < type->ndim; dim++)
            if (dim >= twin->type.ndim || type->shape[dim] != twin->type.shape[dim])
                type->shape[dim] = FL_FREE_DIM;
        *type = fl_array_value(type->dtype, type->ndim, type->shape, NULL);
    }
    return FL_OK;
}

static fl_status check_in_turn(fl_op *const *ops, size_t count, fl_schema *schema, fl_error *err) {
    for (size_t i = 0; i < count; i++)
        FL_TRY(ops[i]->type->is_sequence
                   ? check_in_turn(ops[i]->held, ops[i]->held_count, schema, err)
                   : fl_op_check(ops[i], schema, err));
    return FL_OK;
}

static fl_status check_choice(const fl_op *op, fl_schema *schema, fl_error *err) {
    bool is_choice = ((const choice_params *)op->params)->bounds;
    fl_schema before = {0};
    fl_status status = fl_schema_copy(&before, schema, err);
    if (status == FL_OK)
        status = check_in_turn(op->held, is_choice ? 1 : op->held_count, schema, err);
    if (status == FL_OK && !is_choice)
        status = merge_schema(schema, &before, err);
    for (size_t i = 1; status == FL_OK && is_choice && i < op->held_count; i++) {
        fl_schema branch = {0};
        status = fl_schema_copy(&branch, &before, err);
        if (status == FL_OK)
            status = check_in_turn(op->held + i, 1, &branch, err);
        if (status == FL_OK)
            status = merge_schema(schema, &branch, err);
        fl_schema_free(&branch);
    }
    fl_schema_free(&before);
    return status;
}

/* ---- Running ---- */

/* Runs op->held[first] to op->held[end - 1], on a view or else on a batch. Each draws from a key of
 * its own, so that what one takes does not shift the next. */
static fl_status run_in_turn(const fl_op *op, size_t first, size_t end, uint64_t key, fl_view *view,
                             fl_batch_call *call, fl_error *err) {
    for (size_t i = first; i < end; i++) {
        const fl_op *held = op->held[i];
        fl_rng rng = {fl_hash_add(key, i), 0};
        if (held->type->is_sequence) {
            FL_TRY(run_in_turn(held, 0, held->held_count, rng.key, view, call, err));
            continue;
        }
        if (call)
            call->rng = rng;
        fl_status status =
            call ? held->type->apply_batch(held, call, err) : fl_op_adjust(held, view, &rng, err);
        /* It may have had to decode the image, which is then not its own failure. */
        if (status != FL_OK && (call || fl_meter_stage(view->env.meter) != FL_STAGE_DECODE))
            fl_error_prefix(err, "%s: ", held->name);
        FL_TRY(status);
    }
    return FL_OK;
}

static fl_status run_choice(const fl_op *op, fl_rng rng, fl_view *view, fl_batch_call *call,
                            fl_error *err) {
    const choice_params *params = op->params;
    double draw = fl_rng_uniform(&rng, 0, 1);
    if (!params->bounds)
        return run_in_turn(op, 0, draw < params->chance ? op->held_count : 0, rng.key, view, call,
                           err);
    size_t chosen = 0;
    while (draw >= params->bounds[chosen]) /* the last is 1 */
        chosen++;
    return run_in_turn(op, chosen, chosen + 1, rng.key, view, call, err);
}

static fl_status adjust_choice(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    return run_choice(op, *rng, view, NULL, err);
}

static fl_status apply_choice(const fl_op *op, fl_batch_call *call, fl_error *err) {
    return run_choice(op, call->rng, NULL, call, err);
}

static const fl_op_type fl_op_random_apply = {
    .name = "random_apply",
    .parameters = FL_PARAMS({"p", fl_param_number, FL_AT(choice_params, chance), 0, 1}),
    FL_DEFAULTS(choice_params, .chance = 0.5),
    .is_random = true,
    .holds_ops = true,
    .parse = hold_branches,
    .check = check_choice,
    .adjust = adjust_choice,
    .follow = follow_held,
};
FL_REGISTER_OP(fl_op_random_apply);

static const fl_op_type fl_op_random_choice = {
    .name = "random_choice",
    .parameters = FL_PARAMS({.name = "p"}),
    .params_bytes = sizeof(choice_params),
    .is_random = true,
    .holds_ops = true,
    .parse = parse_choice,
    .check = check_choice,
    .adjust = adjust_choice,
    .follow = follow_held,
};
FL_REGISTER_OP(fl_op_random_choice);

/* What either becomes if its operations work on batches. The operation keeps its name. */
static const fl_op_type choice_on_batches = {
    .name = "random_choice",
    .is_random = true,
    .holds_ops = true,
    .check = check_choice,
    .apply_batch = apply_choice,
};
