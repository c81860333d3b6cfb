/* torchvision's MixUp and CutMix, in place in the batch. Each real sample is mixed with the real
 * one before it, and the first with the last. Fillers and replacements take no part. */
#include "kernels/color.h"
#include "ops/augment/draws.h"
#include "ops/augment/mixing.h"

#include <math.h>
#include <string.h>

/* All samples are taken through in pieces of this size, so that each byte leaves memory once. */
#define PIECE_BYTES ((size_t)32 << 10)

typedef struct mix_params {
    fl_mix_options options;
    double alpha;
} mix_params;

#define MIX_PARAMS                                                                                 \
    FL_MIX_PARAMS, {                                                                               \
        "alpha", fl_param_number, FL_AT(mix_params, alpha), 1e-9, 1e9                              \
    }

/* Runs of bytes at the same place in each sample. */
typedef struct region {
    size_t offset, run_bytes, runs, stride_bytes;
} region;

/* Mixes the piece of each real sample into that of the next. It goes from the last down, so that
 * each is read before it is changed. With no share of their own, they are copies. */
static void mix_piece(const fl_batch_call *call, const fl_mix_field *field, region piece,
                      double own_share) {
    _Alignas(FL_CACHE_LINE) uint8_t last[PIECE_BYTES];
    const fl_color_kernels *kernels = fl_color_kernels_for(fl_isa_active());
    fl_dtype dtype = field->type.dtype;
    size_t items = piece.run_bytes / fl_dtype_bytes(dtype);
    uint8_t *later = NULL;
    for (int64_t i = call->batch->size - 1; i >= -1; i--) {
        if (i >= 0 && !call->is_valid[i])
            continue;
        uint8_t *own =
            i < 0 ? last : field->data + (size_t)i * field->type.size_bytes + piece.offset;
        for (size_t at = 0; at < piece.runs * piece.stride_bytes; at += piece.stride_bytes) {
            if (later && own_share == 0)
                memcpy(later + at, own + at, piece.run_bytes);
            else if (later)
                kernels->mix(dtype, later + at, own + at, items, (float)own_share,
                             (float)(1 - own_share));
            else if (i >= 0)
                memcpy(last + at, own + at, piece.run_bytes);
        }
        later = own;
    }
}

static void mix_region(const fl_batch_call *call, const fl_mix_field *field, region whole,
                       double own_share) {
    if (whole.run_bytes == 0)
        return;
    size_t most_runs = FL_MAX(PIECE_BYTES / whole.stride_bytes, 1);
    for (size_t run = 0; run < whole.runs; run += most_runs)
        for (size_t done = 0; done < whole.run_bytes; done += PIECE_BYTES)
            mix_piece(call, field,
                      (region){whole.offset + run * whole.stride_bytes + done,
                               FL_MIN(PIECE_BYTES, whole.run_bytes - done),
                               FL_MIN(most_runs, whole.runs - run), whole.stride_bytes},
                      own_share);
}

static void mix_whole(const fl_batch_call *call, const fl_mix_field *field, double own_share) {
    size_t size_bytes = field->type.size_bytes;
    mix_region(call, field, (region){0, size_bytes, 1, size_bytes}, own_share);
}

static fl_status apply_mixup(const fl_op *op, fl_batch_call *call, fl_error *err) {
    fl_mix_field images, labels;
    FL_TRY(fl_mix_open(op, call, &images, &labels, err));
    double own_share = fl_mix_draw_share(&call->rng, ((const mix_params *)op->params)->alpha);
    mix_whole(call, &images, own_share);
    mix_whole(call, &labels, own_share);
    return FL_OK;
}

static const fl_op_type fl_op_mixup = {
    .name = "mixup",
    .parameters = FL_PARAMS(MIX_PARAMS),
    FL_DEFAULTS(mix_params, {FL_MIX_DEFAULTS, .blends = true, .takes_shares = true}, .alpha = 1),
    .is_random = true,
    .mixes_samples = true,
    .parse = fl_mix_parse,
    .check = fl_mix_check,
    .apply_batch = apply_mixup,
};
FL_REGISTER_OP(fl_op_mixup);

typedef struct span {
    size_t start, size;
} span;

/* About a random centre, and cut to the side. */
static span draw_span(fl_rng *rng, int64_t side, double share) {
    int64_t center = (int64_t)fl_rng_below(rng, (uint64_t)side);
    int64_t half = (int64_t)(share / 2 * (double)side), start = FL_MAX(center - half, 0);
    return (span){(size_t)start, (size_t)(FL_MIN(center + half, side) - start)};
}

static fl_status apply_cutmix(const fl_op *op, fl_batch_call *call, fl_error *err) {
    fl_mix_field images, labels;
    FL_TRY(fl_mix_open(op, call, &images, &labels, err));
    if (images.type.size_bytes == 0)
        return FL_OK;
    size_t height = images.height, width = images.width, pixel_bytes = images.pixel_bytes;
    double share = sqrt(1 - fl_draw_beta(&call->rng, ((const mix_params *)op->params)->alpha));
    span across = draw_span(&call->rng, (int64_t)width, share);
    span down = draw_span(&call->rng, (int64_t)height, share);
    for (size_t plane = 0; plane < images.planes; plane++) {
        size_t corner = (plane * height + down.start) * width + across.start;
        region box = {corner * pixel_bytes, across.size * pixel_bytes, down.size,
                      width * pixel_bytes};
        mix_region(call, &images, box, 0);
    }
    mix_whole(call, &labels, 1 - (double)(across.size * down.size) / (double)(width * height));
    return FL_OK;
}

static const fl_op_type fl_op_cutmix = {
    .name = "cutmix",
    .parameters = FL_PARAMS(MIX_PARAMS, FL_MIX_LAYOUT_PARAM),
    FL_DEFAULTS(mix_params, {FL_MIX_DEFAULTS, .pastes = true, .takes_shares = true}, .alpha = 1),
    .is_random = true,
    .mixes_samples = true,
    .parse = fl_mix_parse,
    .check = fl_mix_check,
    .apply_batch = apply_cutmix,
};
FL_REGISTER_OP(fl_op_cutmix);
