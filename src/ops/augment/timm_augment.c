/* timm's RandAugment, AutoAugment and AugMix. Each change gives the bytes that timm's gives, so the
 * amounts are computed in its order of operations. */
#include "ops/augment/affine.h"
#include "ops/augment/canvas.h"
#include "ops/augment/draws.h"
#include "ops/augment/policy.h"
#include "ops/augment/timm_config.h"

#include <string.h>

typedef struct timm_params {
    fl_warp_options options;
    const char *text;
    fl_timm_transforms own;
    size_t weight_count;
    fl_timm_config config;
} timm_params;

/* One image. A view that no change touches stays fused, so the canvas is taken at the first. */
typedef struct job {
    const timm_params *params;
    fl_view *view;
    fl_rng *rng;
    fl_canvas canvas;
} job;

static fl_status need_canvas(job *self, fl_error *err) {
    return self->canvas.planes ? FL_OK : fl_canvas_take(&self->canvas, self->view, err);
}

/* ---- One change ---- */

/* As a share of the magnitude 10. */
static double draw_level(const fl_timm_config *config, double magnitude, fl_rng *rng) {
    if (isinf(config->deviation)) {
        magnitude = fl_rng_uniform(rng, 0, magnitude);
    } else if (config->deviation > 0) {
        double normals[2];
        fl_draw_normals(rng, normals);
        magnitude += normals[0] * config->deviation;
    }
    return FL_MAX(FL_MIN(magnitude, config->most_magnitude), 0) / 10;
}

static fl_status warp(job *self, fl_timm_choice choice, double level, fl_error *err) {
    const timm_params *params = self->params;
    double width = self->canvas.width, height = self->canvas.height, m[6] = {1, 0, 0, 0, 1, 0};
    level = fl_draw_chance(self->rng, 0.5) ? -level : level;
    if (choice.change == FL_CHANGE_ROTATE) {
        fl_turn_about(fl_pillow_direction_of(level * 30), width / 2, height / 2, m);
    } else if (choice.change <= FL_CHANGE_SHEAR_Y) {
        m[choice.change == FL_CHANGE_SHEAR_X ? 1 : 3] = level * 0.3;
    } else {
        bool is_across = choice.change == FL_CHANGE_TRANSLATE_X;
        double share = params->config.kind == FL_TIMM_AUGMIX ? 0.3 : 0.45;
        m[is_across ? 2 : 5] = choice.rule == FL_TIMM_ABSOLUTE
                                   ? level * floor(FL_MIN(width, height) * 0.45)
                                   : level * share * (is_across ? width : height);
    }
    fl_warp_options options = fl_draw_warp_options(&params->options, self->rng);
    fl_size size = {self->canvas.height, self->canvas.width};
    FL_TRY(fl_view_warp_annotations(self->view, m, size.width, size.height, err));
    return fl_warp_canvas(&self->canvas, m, size, &options, true, err);
}

static fl_status change_color(job *self, fl_timm_choice choice, double level, fl_error *err) {
    static const fl_color_change enhancements[] = {FL_BRIGHTNESS, FL_SATURATION, FL_CONTRAST,
                                                   FL_SHARPNESS};
    fl_canvas *canvas = &self->canvas;
    bool is_increasing = choice.rule == FL_TIMM_INCREASING;
    switch (choice.change) {
    case FL_CHANGE_POSTERIZE: {
        double bits = floor(level * 4);
        bits = is_increasing ? 4 - bits : choice.rule == FL_TIMM_ORIGINAL ? bits + 4 : bits;
        return fl_canvas_change(canvas, FL_POSTERIZE, FL_MAX(FL_MIN(bits, 8), 0), err);
    }
    case FL_CHANGE_SOLARIZE: {
        double threshold = FL_MIN(floor(level * 256), 256);
        return fl_canvas_change(canvas, FL_SOLARIZE, is_increasing ? 256 - threshold : threshold,
                                err);
    }
    case FL_CHANGE_SOLARIZE_ADD:
        return fl_canvas_change(canvas, FL_SOLARIZE_ADD, FL_MIN(floor(level * 110), 128), err);
    case FL_CHANGE_INVERT:
        return fl_canvas_change(canvas, FL_SOLARIZE, 0, err);
    case FL_CHANGE_AUTOCONTRAST:
        return fl_canvas_change(canvas, FL_AUTOCONTRAST, 0, err);
    case FL_CHANGE_EQUALIZE:
        return fl_canvas_change(canvas, FL_EQUALIZE, 0, err);
    case FL_CHANGE_DESATURATE:
        return fl_canvas_change(canvas, FL_SATURATION, 1 - FL_MIN(0.5 + 0.5 * level, 1), err);
    case FL_CHANGE_BLUR:
        return fl_canvas_change(canvas, FL_PILLOW_BLUR, FL_MIN(0.1 + (2 - 0.1) * level, 2), err);
    case FL_CHANGE_RANDOM_BLUR:
        return fl_canvas_change(canvas, FL_PILLOW_BLUR,
                                fl_rng_uniform(self->rng, 0.1, 2 * FL_MIN(level, 1)), err);
    default: {
        double away = fl_draw_chance(self->rng, 0.5) ? -level * 0.9 : level * 0.9;
        return fl_canvas_change(canvas, enhancements[choice.change - FL_CHANGE_BRIGHTNESS],
                                is_increasing ? FL_MAX(1 + away, 0.1) : level * 1.8 + 0.1, err);
    }
    }
}

static fl_status maybe_change(job *self, fl_timm_choice choice, double chance, double magnitude,
                              fl_error *err) {
    if (!fl_draw_chance(self->rng, chance))
        return FL_OK;
    double level = draw_level(&self->params->config, magnitude, self->rng);
    FL_TRY(need_canvas(self, err));
    return choice.change <= FL_CHANGE_ROTATE ? warp(self, choice, level, err)
                                             : change_color(self, choice, level, err);
}

/* ---- Policies ---- */

static fl_status run_sub_policy(job *self, fl_error *err) {
    const fl_timm_config *config = &self->params->config;
    const fl_policy_change *pair =
        config->sub_policies->at[fl_rng_below(self->rng, config->sub_policies->count)];
    for (const fl_policy_change *each = pair; each < pair + 2; each++) {
        fl_timm_rule rule =
            each->change == FL_CHANGE_POSTERIZE ? config->posterize_rule : FL_TIMM_PLAIN;
        FL_TRY(maybe_change(self, (fl_timm_choice){each->change, rule, 1}, each->tenths / 10.0,
                            each->magnitude, err));
    }
    return FL_OK;
}

/* By weight, among those whose bits are not in `taken`. One is left at least. */
static size_t draw_choice(const fl_timm_config *config, uint64_t taken, fl_rng *rng) {
    double total = 0;
    for (size_t i = 0; i < config->choice_count; i++)
        total += taken >> i & 1 ? 0 : config->choices[i].weight;
    double rest = fl_rng_uniform(rng, 0, total);
    size_t chosen = 0;
    for (size_t i = 0; i < config->choice_count && rest >= 0; i++)
        if (!(taken >> i & 1))
            rest -= config->choices[chosen = i].weight;
    return chosen;
}

static fl_status run_chain(job *self, uint64_t depth, fl_error *err) {
    const fl_timm_config *config = &self->params->config;
    for (uint64_t taken = 0; depth > 0; depth--) {
        size_t chosen = draw_choice(config, taken, self->rng);
        taken |= (uint64_t)config->is_weighted << chosen;
        FL_TRY(maybe_change(self, config->choices[chosen], config->chance, config->magnitude, err));
    }
    return FL_OK;
}

static fl_status copy_canvas(const fl_canvas *canvas, fl_canvas *out, fl_error *err) {
    *out = *canvas;
    FL_TRY(fl_canvas_allocate(out, canvas->width, canvas->height, err));
    memcpy(out->planes, canvas->planes, canvas->area * (size_t)canvas->channels);
    return FL_OK;
}

/* Turns each chain's share of the result into its share of a blend with all that came before. */
static void weigh_blends(double *weights, size_t count, double mixed_share) {
    double rest = 1;
    for (size_t i = count; i-- > 0;) {
        weights[i] = rest > 0 ? FL_MIN(weights[i] * mixed_share / rest, 1) : 0;
        rest *= 1 - weights[i];
    }
}

static fl_status run_augmix(job *self, fl_error *err) {
    const fl_timm_config *config = &self->params->config;
    double weights[FL_TIMM_MAX_CHAINS];
    size_t chains = (size_t)config->width;
    bool is_blended = config->is_blended != 0;
    fl_draw_dirichlet(self->rng, config->alpha, chains, weights);
    double mixed_share = fl_draw_beta(self->rng, config->alpha);
    if (is_blended)
        weigh_blends(weights, chains, mixed_share);

    FL_TRY(need_canvas(self, err));
    const fl_canvas original = self->canvas;
    size_t count = original.area * (size_t)original.channels;
    float *sums = fl_arena_alloc(original.arena, is_blended ? 0 : count, sizeof *sums);
    if (!sums)
        return fl_fail_memory(err);
    memset(sums, 0, is_blended ? 0 : count * sizeof *sums);
    const uint8_t *so_far = original.planes;
    for (size_t i = 0; i < chains; i++) {
        uint64_t depth =
            config->depth > 0 ? (uint64_t)config->depth : 1 + fl_rng_below(self->rng, 3);
        FL_TRY(copy_canvas(&original, &self->canvas, err));
        FL_TRY(run_chain(self, depth, err));
        /* Subnormal products would be very slow, and change no level. */
        float weight = weights[i] < 0x1p-40 ? 0 : (float)weights[i];
        if (is_blended)
            original.kernels->blend(self->canvas.planes, so_far, count, weight);
        else
            original.kernels->add_scaled(self->canvas.planes, weight, count, sums);
        so_far = self->canvas.planes;
    }
    if (!is_blended) {
        original.kernels->truncate(sums, count, self->canvas.planes);
        original.kernels->blend(self->canvas.planes, original.planes, count,
                                mixed_share < 0x1p-40 ? 0 : (float)mixed_share);
    }
    return FL_OK;
}

/* ---- The operation ---- */

static fl_status parse_timm(fl_op *op, const fl_args *args, fl_error *err) {
    (void)args;
    timm_params *params = op->params;
    if (params->own.weights && params->weight_count != params->own.count)
        return fl_fail(err, FL_ERR_ARGUMENT, "weights takes one number for each of transforms");
    return fl_timm_config_parse(params->text, params->own, &params->config, err);
}

static fl_status check_timm(const fl_op *op, fl_schema *schema, fl_error *err) {
    /* AugMix lays several warps of the image over each other. */
    if (((const timm_params *)op->params)->config.kind == FL_TIMM_AUGMIX)
        FL_TRY(fl_refuse_annotated(schema, op->field, err));
    return fl_check_image_op(op, schema, err);
}

static fl_status adjust_timm(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    const timm_params *params = op->params;
    const fl_timm_config *config = &params->config;
    FL_TRY(
        fl_check_policy_channels(&params->options, view->image.channels, FL_ERR_UNSUPPORTED, err));
    job self = {params, view, rng, {0}};
    FL_TRY(config->kind == FL_TIMM_RAND     ? run_chain(&self, (uint64_t)config->depth, err)
           : config->kind == FL_TIMM_AUGMIX ? run_augmix(&self, err)
                                            : run_sub_policy(&self, err));
    return self.canvas.planes ? fl_canvas_give(&self.canvas, view, err) : FL_OK;
}

static const fl_op_type fl_op_timm_augment = {
    .name = "timm_augment",
    .parameters = FL_PARAMS(
        FL_OP_FIELD, {"config", fl_param_text, FL_AT(timm_params, text), .is_required = true},
        {"transforms", fl_param_texts, FL_LIST_AT(timm_params, own.names, own.count)},
        {"weights", fl_param_list, FL_LIST_AT(timm_params, own.weights, weight_count), 0, 1e30,
         .most = FL_TIMM_MAX_CHOICES},
        FL_WARP_PARAMS),
    FL_DEFAULTS(timm_params, .options = {FL_FILTER_RANDOM, {3, {124, 116, 104}}}),
    .is_random = true,
    .geometry = FL_GEOMETRY_CUTS,
    .parse = parse_timm,
    .check = check_timm,
    .reshape = fl_reshape_policy,
    .adjust = adjust_timm,
};
FL_REGISTER_OP(fl_op_timm_augment);
