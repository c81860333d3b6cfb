/* timm's Mixup, in place in the batch. The first real sample and the last take from each other, and
 * so on inwards. Fillers and replacements take no part. */
#include "kernels/color.h"
#include "ops/augment/draws.h"
#include "ops/augment/mixing.h"

#include <math.h>
#include <string.h>

/* A pair is taken through in pieces that stay in the first-level cache. */
#define PIECE_BYTES ((size_t)2 << 10)

/* What one draw serves. */
enum {
    MODE_BATCH,
    MODE_PAIR,
    MODE_ELEM
};

typedef struct mixup_params {
    fl_mix_options options;
    double mixup_alpha, cutmix_alpha, chance, switch_chance;
    fl_interval sides; /* of a box, as shares of the image's; zeros if it follows from the alpha */
    int mode;
    bool corrects_share;
} mixup_params;

static fl_status parse_mixup(fl_op *op, const fl_args *args, fl_error *err) {
    mixup_params *params = op->params;
    if (fl_argument_find(args->given, "cutmix_minmax")) {
        if (params->sides.low == params->sides.high)
            return fl_fail(err, FL_ERR_ARGUMENT, "cutmix_minmax takes two different numbers");
        params->cutmix_alpha = 1;
    }
    params->options.blends = params->mixup_alpha > 0;
    params->options.pastes = params->cutmix_alpha > 0;
    if (!params->options.blends && !params->options.pastes)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "mixup_alpha or cutmix_alpha must be above 0; to smooth the labels and mix "
                       "nothing, pass prob=0");
    return fl_mix_parse(op, args, err);
}

/* ---- Draws ---- */

typedef struct span {
    size_t start, end;
} span;

/* What a sample takes from its partner. A zeroed one takes nothing. */
typedef struct portion {
    span down, across;
    float own_share;   /* inside those; 0 copies */
    float other_share; /* likewise */
} portion;

typedef struct draw {
    portion images, labels;
} draw;

static portion blend_all(const fl_mix_field *field, double own_share) {
    if (own_share == 1)
        return (portion){0};
    return (portion){
        {0, field->height}, {0, field->width}, (float)own_share, (float)(1 - own_share)};
}

/* About a random centre, and cut to the side. */
static span draw_centered(fl_rng *rng, size_t side, double share) {
    size_t size = (size_t)((double)side * share), center = fl_rng_below(rng, side);
    return (span){center - FL_MIN(size / 2, center), FL_MIN(center + (size + 1) / 2, side)};
}

static span draw_inside(fl_rng *rng, size_t side, fl_interval shares) {
    size_t least = (size_t)((double)side * shares.low), end = (size_t)((double)side * shares.high);
    size_t size = least + fl_rng_below(rng, end - least);
    size_t start = fl_rng_below(rng, side - size + 1);
    return (span){start, start + size};
}

static draw draw_mix(const mixup_params *params, const fl_mix_field *images,
                     const fl_mix_field *labels, fl_rng *rng) {
    if (!fl_draw_chance(rng, params->chance) || !images->type.size_bytes)
        return (draw){0};
    bool pastes = params->options.pastes &&
                  (!params->options.blends || fl_draw_chance(rng, params->switch_chance));
    double alpha = pastes ? params->cutmix_alpha : params->mixup_alpha;
    double share = (float)fl_mix_draw_share(rng, FL_MAX(alpha, 1e-9));
    if (!pastes)
        return (draw){blend_all(images, share), blend_all(labels, share)};
    bool is_inside = params->sides.high > 0;
    portion box = {.other_share = 1};
    box.down = is_inside ? draw_inside(rng, images->height, params->sides)
                         : draw_centered(rng, images->height, sqrt(1 - share));
    box.across = is_inside ? draw_inside(rng, images->width, params->sides)
                           : draw_centered(rng, images->width, sqrt(1 - share));
    size_t area = (box.down.end - box.down.start) * (box.across.end - box.across.start);
    if (params->corrects_share || is_inside)
        share = 1 - (double)area / (double)(images->height * images->width);
    return (draw){box, blend_all(labels, share)};
}

/* ---- Mixing ---- */

/* The bytes of a piece of a row that lie in the portion, from the start of that piece. */
static span bytes_within(const portion *part, size_t row, span piece, size_t pixel_bytes) {
    size_t start = FL_MAX(part->across.start * pixel_bytes, piece.start);
    size_t end = FL_MIN(part->across.end * pixel_bytes, piece.end);
    bool is_in = row >= part->down.start && row < part->down.end && start < end;
    return is_in ? (span){start - piece.start, end - piece.start} : (span){0, 0};
}

static void take(fl_dtype dtype, const portion *part, span bytes, uint8_t *own,
                 const uint8_t *other) {
    size_t size_bytes = bytes.end - bytes.start;
    if (part->own_share == 0)
        memcpy(own + bytes.start, other + bytes.start, size_bytes);
    else
        fl_color_kernels_for(fl_isa_active())
            ->mix(dtype, own + bytes.start, other + bytes.start, size_bytes / fl_dtype_bytes(dtype),
                  part->own_share, part->other_share);
}

static void exchange(const fl_mix_field *field, int64_t first, const portion *for_first,
                     int64_t second, const portion *for_second) {
    _Alignas(FL_CACHE_LINE) uint8_t saved[PIECE_BYTES];
    size_t row_bytes = field->width * field->pixel_bytes;
    uint8_t *one = field->data + (size_t)first * field->type.size_bytes;
    uint8_t *two = field->data + (size_t)second * field->type.size_bytes;
    for (size_t row = 0; row < field->planes * field->height; row++) {
        for (size_t start = 0; start < row_bytes; start += PIECE_BYTES) {
            span piece = {start, FL_MIN(start + PIECE_BYTES, row_bytes)};
            span in_one = bytes_within(for_first, row % field->height, piece, field->pixel_bytes);
            span in_two = bytes_within(for_second, row % field->height, piece, field->pixel_bytes);
            size_t at = row * row_bytes + start;
            memcpy(saved + in_two.start, one + at + in_two.start, in_two.end - in_two.start);
            take(field->type.dtype, for_first, in_one, one + at, two + at);
            take(field->type.dtype, for_second, in_two, two + at, saved);
        }
    }
}

static fl_status apply_mixup(const fl_op *op, fl_batch_call *call, fl_error *err) {
    const mixup_params *params = op->params;
    fl_mix_field images, labels;
    FL_TRY(fl_mix_open(op, call, &images, &labels, err));
    draw one = draw_mix(params, &images, &labels, &call->rng);
    for (int64_t first = 0, last = call->batch->size - 1; first < last;) {
        if (!call->is_valid[first]) {
            first++;
        } else if (!call->is_valid[last]) {
            last--;
        } else {
            draw two =
                params->mode == MODE_ELEM ? draw_mix(params, &images, &labels, &call->rng) : one;
            exchange(&images, first, &one.images, last, &two.images);
            exchange(&labels, first++, &one.labels, last--, &two.labels);
            if (params->mode != MODE_BATCH)
                one = draw_mix(params, &images, &labels, &call->rng);
        }
    }
    return FL_OK;
}

static const fl_op_type fl_op_timm_mixup = {
    .name = "timm_mixup",
    .parameters = FL_PARAMS(
        FL_MIX_PARAMS, FL_MIX_LAYOUT_PARAM,
        {"mixup_alpha", fl_param_number, FL_AT(mixup_params, mixup_alpha), 0, 1e9},
        {"cutmix_alpha", fl_param_number, FL_AT(mixup_params, cutmix_alpha), 0, 1e9},
        {"cutmix_minmax", fl_param_range, FL_AT(mixup_params, sides), 0, 1},
        {"prob", fl_param_number, FL_AT(mixup_params, chance), 0, 1},
        {"switch_prob", fl_param_number, FL_AT(mixup_params, switch_chance), 0, 1},
        {"mode", fl_param_choice, FL_AT(mixup_params, mode), FL_CHOICES("batch", "pair", "elem")},
        {"correct_lam", fl_param_flag, FL_AT(mixup_params, corrects_share)},
        {"multi_label", fl_param_flag, FL_AT(fl_mix_options, is_multi_label)}),
    FL_DEFAULTS(mixup_params, {FL_MIX_DEFAULTS, .smoothing = 0.1, .blends_levels = true},
                .mixup_alpha = 1, .chance = 1, .switch_chance = 0.5, .corrects_share = true),
    .is_random = true,
    .mixes_samples = true,
    .parse = parse_mixup,
    .check = fl_mix_check,
    .apply_batch = apply_mixup,
};
FL_REGISTER_OP(fl_op_timm_mixup);
