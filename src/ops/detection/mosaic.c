/* YOLO's mosaic, with the scaling and the shift that follow it there. Those are drawn first, so
 * each image is resized once, and only the part of it that the result shows is decoded. */
#include "ops/augment/canvas.h"
#include "ops/augment/draws.h"

#include <math.h>
#include <string.h>

#define TILES 4

typedef struct mosaic_params {
    fl_size output; /* first, for fl_reshape_to_size() */
    int32_t size;
    fl_interval scale;
    double translate, chance, min_visibility;
    fl_filter filter;
    fl_fill fill;
} mosaic_params;

static fl_status parse_mosaic(fl_op *op, const fl_args *args, fl_error *err) {
    mosaic_params *params = op->params;
    if (args->field)
        return fl_fail(err, FL_ERR_ARGUMENT, "it works on a whole sample, and not on one view");
    if (!params->output.width)
        params->output = (fl_size){params->size, params->size};
    op->blends_pixels = params->filter != FL_FILTER_NEAREST;
    return FL_OK;
}

static fl_status check_mosaic(const fl_op *op, fl_schema *schema, fl_error *err) {
    const mosaic_params *params = op->params;
    const fl_roles *roles = &schema->roles;
    const fl_role_field *points = fl_roles_points(roles);
    FL_TRY(fl_check_image_op(op, schema, err));
    if (!roles->count || strcmp(roles->image, op->field) != 0)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "'%s' has no boxes or masks, so nothing would describe the images that it "
                       "is joined with; name their fields with ops.annotate()",
                       op->field);
    if (points && points->role == FL_ROLE_POINTS)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "'%s' holds the points of one image. Give it a first dimension for "
                       "objects, and mark it with ops.annotate(keypoints=)",
                       points->name);
    for (fl_field_spec *spec = schema->fields; spec < schema->fields + schema->count; spec++)
        if (fl_roles_find(roles, spec->name))
            spec->source_index = -1;
    return fl_check_fill(&params->fill, fl_channels_of(&fl_schema_find(schema, op->field)->type),
                         FL_ERR_ARGUMENT, err);
}

/* It is the first draw. */
static size_t count_partners(const fl_op *op, fl_rng *rng) {
    return fl_draw_chance(rng, ((const mosaic_params *)op->params)->chance) ? TILES - 1 : 0;
}

/* In the result's pixels. */
typedef struct layout {
    bool is_alone;
    double side;    /* the longer one of each image */
    int32_t x, y;   /* where the images' corners meet, or the centre of one that is alone */
    fl_rect bounds; /* what the result shows of YOLO's canvas, which is twice `side` each way */
} layout;

static fl_rect intersect(fl_rect a, fl_rect b) {
    int32_t x = FL_MAX(a.x, b.x), y = FL_MAX(a.y, b.y);
    int32_t width = FL_MIN(a.x + a.width, b.x + b.width) - x;
    int32_t height = FL_MIN(a.y + a.height, b.y + b.height) - y;
    return width > 0 && height > 0 ? (fl_rect){x, y, width, height} : (fl_rect){0};
}

static layout draw_layout(const fl_op *op, fl_rng *rng) {
    const mosaic_params *params = op->params;
    fl_rect all = {0, 0, params->output.width, params->output.height};
    bool is_alone = !count_partners(op, rng);
    double side = params->size * fl_draw_from(rng, params->scale), shift = params->translate;
    double x = all.width * fl_rng_uniform(rng, 0.5 - shift, 0.5 + shift);
    double y = all.height * fl_rng_uniform(rng, 0.5 - shift, 0.5 + shift);
    fl_rect canvas = {(int32_t)rint(x - side), (int32_t)rint(y - side), (int32_t)rint(2 * side),
                      (int32_t)rint(2 * side)};
    if (!is_alone) {
        x += side * fl_rng_uniform(rng, -0.5, 0.5);
        y += side * fl_rng_uniform(rng, -0.5, 0.5);
    }
    return (layout){is_alone, side, (int32_t)rint(x), (int32_t)rint(y), intersect(all, canvas)};
}

/* Where the whole of an image lies. The tiles are numbered in the order of reading. */
static fl_rect place_tile(const layout *plan, const fl_view *view, int number) {
    double scale = plan->side / FL_MAX(view->window.width, view->window.height);
    int32_t width = (int32_t)fmax(rint(view->window.width * scale), 1);
    int32_t height = (int32_t)fmax(rint(view->window.height * scale), 1);
    if (plan->is_alone)
        return (fl_rect){plan->x - width / 2, plan->y - height / 2, width, height};
    return (fl_rect){plan->x - (number % 2 ? 0 : width), plan->y - (number / 2 ? 0 : height), width,
                     height};
}

static float area_of(const float box[4]) {
    return fmaxf(box[2] - box[0], 0) * fmaxf(box[3] - box[1], 0);
}

/* Cuts an image's objects to `part` of it, drops those of which too little is left, and moves the
 * rest to `shown` in the result. */
static fl_status move_objects(const mosaic_params *params, const fl_view *tile,
                              fl_annotations *objects, fl_rect part, fl_rect shown, fl_error *err) {
    size_t count = (size_t)objects->box_count;
    float *areas = fl_arena_alloc(tile->arena, count, sizeof *areas);
    bool *keeps = fl_arena_alloc(tile->arena, count, sizeof *keeps);
    if (!areas || !keeps)
        return fl_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        areas[i] = area_of(objects->boxes[i]);
    FL_TRY(fl_annotations_crop(objects, part, FL_PAD_CONSTANT, err));
    for (size_t i = 0; i < count; i++) {
        float left = area_of(objects->boxes[i]);
        keeps[i] = left > 0 && left >= (float)params->min_visibility * areas[i];
    }
    if (objects->boxes)
        FL_TRY(fl_annotations_keep(objects, keeps, err));
    tile->env.meter->counters.dropped_boxes += (int64_t)count - objects->box_count;
    fl_rect all = {-shown.x, -shown.y, params->output.width, params->output.height};
    return fl_annotations_crop(objects, all, FL_PAD_CONSTANT, err);
}

static fl_status draw_tile(const mosaic_params *params, fl_view *tile, fl_rect place, fl_rect shown,
                           const fl_canvas *canvas, fl_error *err) {
    fl_annotations *objects = tile->annotations;
    if (tile->image.channels != canvas->channels)
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "the images have %d and %d channels; decode them with mode='rgb'",
                       canvas->channels, tile->image.channels);
    FL_TRY(fl_annotations_open(objects, tile->window.width, tile->window.height, err));
    FL_TRY(fl_view_resize(tile, place.width, place.height, params->filter, err));
    fl_rect part = {shown.x - place.x, shown.y - place.y, shown.width, shown.height};
    FL_TRY(move_objects(params, tile, objects, part, shown, err));
    if (!shown.width)
        return FL_OK;
    tile->annotations = NULL; /* they have moved */
    fl_status status = fl_view_crop(tile, part, err);
    tile->annotations = objects;
    FL_TRY(status);
    uint8_t *corner = canvas->planes + (size_t)shown.y * (size_t)canvas->width + (size_t)shown.x;
    return fl_view_paste(tile, corner, canvas->width, canvas->height, err);
}

static fl_status adjust_mosaic(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    const mosaic_params *params = op->params;
    layout plan = draw_layout(op, rng);
    fl_canvas canvas = {.arena = view->arena, .channels = view->image.channels};
    FL_TRY(fl_check_fill(&params->fill, canvas.channels, FL_ERR_UNSUPPORTED, err));
    FL_TRY(fl_canvas_allocate(&canvas, params->output.width, params->output.height, err));
    for (int32_t c = 0; c < canvas.channels; c++)
        memset(fl_canvas_plane(&canvas, c), params->fill.levels[c], canvas.area);

    fl_annotations *objects[TILES];
    fl_rect shown[TILES];
    size_t count = 0;
    for (fl_view *tile = view; tile; tile = tile->partner, count++) {
        fl_rect place = place_tile(&plan, tile, (int)count);
        shown[count] = intersect(place, plan.bounds);
        objects[count] = tile->annotations;
        fl_status status = draw_tile(params, tile, place, shown[count], &canvas, err);
        FL_TRY(count ? fl_name_partner(tile->sample, status, err) : status);
    }
    FL_TRY(fl_annotations_join(view->annotations, objects + 1, shown + 1, count - 1, err));
    return fl_canvas_give(&canvas, view, err);
}

static const fl_op_type fl_op_mosaic = {
    .name = "mosaic",
    .parameters = FL_PARAMS(
        FL_OP_FIELD,
        {"size", fl_param_integer, FL_AT(mosaic_params, size), 1, 1 << 13, .is_required = true},
        {"output_size", fl_param_size, FL_AT(mosaic_params, output)},
        {"scale", fl_param_range, FL_AT(mosaic_params, scale), 0.01, 100},
        {"translate", fl_param_number, FL_AT(mosaic_params, translate), 0, 1},
        {"p", fl_param_number, FL_AT(mosaic_params, chance), 0, 1},
        {"min_visibility", fl_param_number, FL_AT(mosaic_params, min_visibility), 0, 1},
        {"interpolation", fl_param_choice, FL_AT(mosaic_params, filter),
         FL_CHOICES(FL_FILTER_NAMES)},
        {"fill", fl_param_fill, FL_AT(mosaic_params, fill)}),
    FL_DEFAULTS(mosaic_params, .scale = {0.5, 1.5}, .translate = 0.1, .chance = 1,
                .min_visibility = 0.1, .filter = FL_FILTER_BILINEAR,
                .fill = {1, {114, 114, 114, 114}}),
    .is_random = true,
    .is_for_every_sample = true,
    .geometry = FL_GEOMETRY_CUTS,
    .parse = parse_mosaic,
    .check = check_mosaic,
    .reshape = fl_reshape_to_size,
    .count_partners = count_partners,
    .adjust = adjust_mosaic,
};
FL_REGISTER_OP(fl_op_mosaic);
