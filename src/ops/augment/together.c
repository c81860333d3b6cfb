/* The same operations on several images, with the same draws. Each image gets a run of ordinary
 * operations, so each is fused and written straight into the batch. */
#include "ops/op.h"

#include <string.h>

/* Each image is decoded into its own field. */
static fl_status hold_decoding(fl_op *op, const fl_args *args, const fl_arguments *spec,
                               const char *field, fl_error *err) {
    fl_argument *items = fl_arena_alloc(&op->arena, spec->count + 2, sizeof *items);
    if (!items)
        return fl_fail_memory(err);
    size_t count = 0;
    for (const fl_argument *arg = spec->items; arg < spec->items + spec->count; arg++) {
        if (!arg->name || (strcmp(arg->name, "field") != 0 && strcmp(arg->name, "into") != 0))
            items[count++] = *arg;
        else if (arg->count != 1 || arg->type != FL_ARGUMENT_TEXTS ||
                 strcmp(*(const char *const *)arg->values, "image") != 0)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "it decodes each of its fields in place, so leave out %s=", arg->name);
    }
    items[count++] = (fl_argument){"field", FL_ARGUMENT_TEXTS, 1, &field};
    items[count++] = (fl_argument){"into", FL_ARGUMENT_TEXTS, 1, &field};
    return fl_op_hold(op, args, &(fl_arguments){spec->name, items, count}, NULL, err);
}

static fl_status check_held(const fl_op *held, fl_error *err) {
    if (held->type->needs_boxes)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "it cannot hold %s, which needs boxes, as only one image has those",
                       held->name);
    for (size_t i = 0; i < held->held_count; i++)
        FL_TRY(check_held(held->held[i], err));
    return FL_OK;
}

/* The two are made from one description, so they hold the same operations. */
static fl_status link_draws(fl_op *held, const fl_op *leader, fl_names fields, fl_error *err) {
    if (held->type->is_sequence) {
        for (size_t i = 0; i < held->held_count; i++)
            FL_TRY(link_draws(held->held[i], leader->held[i], fields, err));
        return FL_OK;
    }
    held->leader = held == leader ? NULL : leader;
    /* It outlasts the operation that holds it, so it needs its own copy of the names. */
    held->together = (fl_names){fields.count, fl_texts_copy(fields.at, fields.count, &held->arena)};
    return held->together.at ? FL_OK : fl_fail_memory(err);
}

static fl_status parse_together(fl_op *op, const fl_args *args, fl_error *err) {
    fl_names fields = *(fl_names *)op->params;
    if (args->field)
        return fl_fail(err, FL_ERR_ARGUMENT, "it cannot lie inside views() or together()");
    for (size_t image = 0; image < fields.count; image++) {
        const char *field = fields.at[image];
        if (fl_names_find(&fields, field) != (ptrdiff_t)image)
            return fl_fail(err, FL_ERR_ARGUMENT, "fields has '%s' twice", field);
        for (size_t i = 0; i < args->op_count; i++) {
            const fl_arguments *spec = &args->ops[i];
            bool decodes = spec->name && strcmp(spec->name, fl_op_decode_image.name) == 0;
            FL_TRY(decodes ? hold_decoding(op, args, spec, field, err)
                           : fl_op_hold(op, args, spec, field, err));
            fl_op *held = op->held[op->held_count - 1];
            FL_TRY(check_held(held, err));
            FL_TRY(link_draws(held, op->held[i], fields, err));
        }
    }
    return FL_OK;
}

static const fl_op_type fl_op_together = {
    .name = "together",
    .parameters = FL_PARAMS({"fields", fl_param_fields, .is_required = true}),
    .params_bytes = sizeof(fl_names),
    .holds_ops = true,
    .is_sequence = true,
    .parse = parse_together,
};
FL_REGISTER_OP(fl_op_together);
