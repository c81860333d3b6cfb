/* The same operations on several images, with the same draws. Each image gets a run of ordinary
 * operations, so each is fused and written straight into the batch. */
#include "ops/image/decode.h"

#include <string.h>

#define MOST_SCALE 1024

typedef struct together_params {
    fl_names fields;
    const double *scales; /* one a field, or none */
    size_t scale_count;
} together_params;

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

/* Whether the pixels of its result are all pixels of its input, or those as floats. */
static bool keeps_values(const fl_op *op) {
    const fl_op_type *type = op->type;
    if (type == &fl_op_decode_image)
        return fl_decode_options_of(op).mode == FL_COLOR_UNCHANGED;
    return type->holds_ops || type->ends_view || type->geometry == FL_GEOMETRY_MIRRORS ||
           type->effect == FL_EFFECT_MEASURES ||
           (type->effect == FL_EFFECT_REFRAMES && !op->blends_pixels);
}

/* Checks an operation and those that it holds, and gives them their field's scale. */
static fl_status adopt_held(fl_op *held, const char *field, int32_t scale, fl_error *err) {
    if (held->type->needs_boxes)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "it cannot hold %s, which needs boxes, as only one image has those",
                       held->name);
    if (scale > 1 && held->type->geometry == FL_GEOMETRY_CUTS &&
        held->type->effect != FL_EFFECT_REFRAMES)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s would not keep images of different scales on one grid; use crops, "
                       "resizes, flips and random_rotate90",
                       held->name);
    if (!keeps_values(held) && strcasestr(field, "depth"))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "'%s' seems to hold distances, which %s would change as it does colours. "
                       "Leave it out of fields, and put ops.decode_depth() first, so that it moves "
                       "with its image. If it is a picture, rename it",
                       field, held->name);
    held->scale = scale;
    if (scale > 1)
        held->fingerprint = fl_hash_add(held->fingerprint, (uint64_t)scale);
    for (size_t i = 0; i < held->held_count; i++)
        FL_TRY(adopt_held(held->held[i], field, scale, err));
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
    const together_params *params = op->params;
    fl_names fields = params->fields;
    if (params->scale_count && params->scale_count != fields.count)
        return fl_fail(err, FL_ERR_ARGUMENT, "there are %zu scales for %zu fields",
                       params->scale_count, fields.count);
    if (args->field)
        return fl_fail(err, FL_ERR_ARGUMENT, "it cannot lie inside views() or together()");
    for (size_t image = 0; image < fields.count; image++) {
        const char *field = fields.at[image];
        if (fl_names_find(&fields, field) != (ptrdiff_t)image)
            return fl_fail(err, FL_ERR_ARGUMENT, "fields has '%s' twice", field);
        double scale = params->scale_count ? params->scales[image] : 0;
        if (scale != floor(scale))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "scales are whole numbers, not %g; for a ratio of 1.5, give 2 and 3",
                           scale);
        for (size_t i = 0; i < args->op_count; i++) {
            if (image && op->held[i]->type->reads_placement)
                continue; /* a sample has one, which is that of the first image */
            const fl_arguments *spec = &args->ops[i];
            bool decodes = spec->name && strcmp(spec->name, fl_op_decode_image.name) == 0;
            FL_TRY(decodes ? hold_decoding(op, args, spec, field, err)
                           : fl_op_hold(op, args, spec, field, err));
            fl_op *held = op->held[op->held_count - 1];
            FL_TRY(adopt_held(held, field, (int32_t)scale, err));
            FL_TRY(link_draws(held, op->held[i], fields, err));
        }
    }
    return FL_OK;
}

static const fl_op_type fl_op_together = {
    .name = "together",
    .parameters =
        FL_PARAMS({"fields", fl_param_fields, FL_AT(together_params, fields), .is_required = true},
                  {"scales", fl_param_list, FL_LIST_AT(together_params, scales, scale_count), 1,
                   MOST_SCALE, .most = 1 << 16}),
    .params_bytes = sizeof(together_params),
    .holds_ops = true,
    .is_sequence = true,
    .parse = parse_together,
};
FL_REGISTER_OP(fl_op_together);
