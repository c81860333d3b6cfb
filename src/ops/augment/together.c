/* The same operations on several images, with the same draws. Each image gets a run of ordinary
 * steps, so each is fused and written straight into the batch. */
#include "ops/augment/family.h"

#include <string.h>

/* Each image is decoded into its own field. */
static fl_status hold_decoding(fl_op *op, const fl_args *args, const fl_op_spec *spec,
                               const char *field, fl_error *err) {
    fl_arg *items = fl_arena_alloc(&op->arena, spec->arg_count + 2, sizeof *items);
    if (!items)
        return fl_fail_memory(err);
    size_t count = 0;
    for (const fl_arg *arg = spec->args; arg < spec->args + spec->arg_count; arg++) {
        if (!arg->name || (strcmp(arg->name, "field") != 0 && strcmp(arg->name, "into") != 0))
            items[count++] = *arg;
        else if (arg->count != 1 || !arg->texts || strcmp(arg->texts[0], "image") != 0)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "it decodes each of its fields in place, so leave out %s=", arg->name);
    }
    items[count++] = (fl_arg){"field", 1, NULL, &field};
    items[count++] = (fl_arg){"into", 1, NULL, &field};
    return fl_op_hold(op, args, &(fl_op_spec){spec->name, items, count, spec->ops, spec->op_count},
                      NULL, err);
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
    const fl_arg names = {"fields", fields.count, NULL, fields.at};
    return fl_args_names(&(fl_args){.items = &names, .count = 1, .arena = &held->arena}, "fields",
                         &held->together, err);
}

static fl_status parse_together(fl_op *op, const fl_args *args, fl_error *err) {
    fl_names fields = {0};
    if (args->field)
        return fl_fail(err, FL_ERR_ARGUMENT, "it cannot lie inside views() or together()");
    FL_TRY(fl_args_require(args, "fields", err));
    FL_TRY(fl_args_names(args, "fields", &fields, err));
    for (size_t image = 0; image < fields.count; image++) {
        const char *field = fields.at[image];
        if (fl_names_find(&fields, field) != (ptrdiff_t)image)
            return fl_fail(err, FL_ERR_ARGUMENT, "fields has '%s' twice", field);
        for (size_t i = 0; i < args->op_count; i++) {
            const fl_op_spec *spec = &args->ops[i];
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

const fl_op_type fl_op_together = {
    .name = "together",
    .arg_names = (const char *const[]){"fields", NULL},
    .holds_ops = true,
    .is_sequence = true,
    .parse = parse_together,
};
