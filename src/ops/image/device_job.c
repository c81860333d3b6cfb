#include "ops/image/device_job.h"

#include "codec/jpeg/planes.h"
#include "codec/raster.h"
#include "kernels/cuda/batch.h"
#include "kernels/rows.h"
#include "ops/image/device_scan.h"

/* So that a bit's position fits in 32 bits. */
#define MOST_JOB_BYTES ((size_t)1 << 28)

/* A job in the making. */
typedef struct draft {
    fl_cuda_job job;
    size_t size_bytes;
    fl_view *view;
    fl_stacks *stacks;
    const fl_jpeg_frame *frame;
    fl_jpeg_visit visit;
    fl_device_scan scan;
    fl_axis across, down;
} draft;

static uint8_t *allocate_job(const draft *work) {
    fl_stacks *stacks = work->stacks;
    uint8_t *job = stacks ? fl_stacks_append(stacks, fl_cuda_head_bytes((size_t)stacks->rows),
                                             work->size_bytes)
                          : NULL;
    return job ? job : fl_arena_alloc(work->view->arena, work->size_bytes, 1);
}

static void start_draft(draft *work, fl_view *view, fl_stacks *stacks) {
    static const fl_pixel_format plain = {.dtype = FL_UINT8};
    const fl_pixel_format *format = view->format ? view->format : &plain;
    fl_levels levels = fl_levels_of(format, 3, false);
    *work = (draft){.view = view, .stacks = stacks, .size_bytes = sizeof work->job};
    fl_cuda_job *job = &work->job;
    job->width = (uint32_t)view->window.width;
    job->height = (uint32_t)view->window.height;
    job->format.dtype = (int32_t)format->dtype;
    job->format.is_planar = format->is_planar;
    memcpy(job->format.high, levels.high, sizeof job->format.high);
    memcpy(job->format.low, levels.low, sizeof job->format.low);
    memcpy(job->format.bias, levels.bias, sizeof job->format.bias);
}

/* ---- The resize ---- */

static bool plan_axis(draft *work, fl_axis *axis, fl_cuda_axis *out) {
    if (!fl_axis_place(axis, work->view->arena))
        return false;
    *out = (fl_cuda_axis){
        .scale = axis->scale,
        .filter = (int32_t)axis->filter,
        .start = axis->start,
        .count = axis->count,
        .is_reversed = axis->is_reversed,
        .input_start = axis->input_start,
        .input_size = axis->input_size,
        .taps = axis->taps,
        .first_at = fl_cuda_add_part(&work->size_bytes, (size_t)axis->count * sizeof(int32_t))};
    if (axis->filter > FL_FILTER_BICUBIC)
        out->given_at = fl_cuda_add_part(
            &work->size_bytes, (size_t)axis->count * (size_t)axis->taps * sizeof(int32_t));
    return true;
}

static bool plan_resize(draft *work) {
    fl_render_spec spec = {0};
    if (fl_view_geometry(work->view, &spec) > 1)
        return false; /* the device has no reduced IDCT */
    work->job.flip_y = spec.flip_y;
    work->job.is_down_first = fl_plan_axes(&spec, &work->across, &work->down);
    return plan_axis(work, &work->across, &work->job.across) &&
           plan_axis(work, &work->down, &work->job.down);
}

static void write_axis(fl_axis *axis, const fl_cuda_axis *planned, uint8_t *job) {
    memcpy(job + planned->first_at, axis->first, (size_t)axis->count * sizeof *axis->first);
    if (!planned->given_at)
        return;
    fl_row_kernels_for(fl_isa_active()).weigh(axis);
    int32_t *given = (void *)(job + planned->given_at);
    for (size_t t = 0; t < (size_t)axis->taps; t++)
        for (int32_t i = 0; i < axis->count; i++)
            *given++ = fl_axis_weights(axis, i)[t * FL_AXIS_BLOCK];
}

/* ---- The JPEG ---- */

/* The view was sized from another reading of the header. */
static bool open_jpeg(draft *work, fl_jpeg *jpeg) {
    const fl_view *view = work->view;
    const fl_image *image = &view->image;
    if (image->pixels || !fl_jpeg_open(jpeg, view->encoded, view->arena))
        return false;
    work->frame = jpeg->frame;
    fl_rect stored = fl_stored_rect((fl_rect){0, 0, image->width, image->height},
                                    image->orientation, jpeg->width, jpeg->height);
    return stored.width == jpeg->width && stored.height == jpeg->height;
}

/* Where a part of the resize's input lies in the image as it is stored. */
static fl_rect stored_rect(const draft *work, fl_rect rect) {
    rect.x += work->view->crop.x + work->across.input_start;
    rect.y += work->view->crop.y + work->down.input_start;
    return fl_stored_rect(rect, work->view->image.orientation, work->frame->width,
                          work->frame->height);
}

static void plan_window(draft *work, fl_jpeg_window mcus) {
    const fl_jpeg_frame *frame = work->frame;
    uint32_t columns = mcus.right - mcus.left, spacing = work->scan.entries.spacing_mcus;
    uint32_t is_halved_across = frame->luma_across - 1, is_halved_down = frame->luma_down - 1;
    int32_t last_chroma_x = (frame->width - 1) >> is_halved_across;
    fl_rect origin = stored_rect(work, (fl_rect){0, 0, 1, 1});
    fl_rect right = stored_rect(work, (fl_rect){1, 0, 1, 1});
    fl_rect down = stored_rect(work, (fl_rect){0, 1, 1, 1});
    work->job.window = (fl_cuda_window){
        .first_mcu = mcus.top * frame->mcus_across + mcus.left,
        .columns = columns,
        .rows = mcus.bottom - mcus.top,
        .mcus_across = frame->mcus_across,
        .interval_mcus = frame->interval_mcus,
        .spacing_mcus = spacing,
        .row_spans = (columns + spacing - 2) / spacing + 1,
        .components = (uint32_t)frame->component_count,
        .phases = frame->phases,
        .is_halved_across = is_halved_across,
        .is_halved_down = is_halved_down,
        /* libjpeg smooths no row of under three samples. */
        .is_smoothed = is_halved_across ? last_chroma_x >= 2 : is_halved_down,
        .last_chroma_x = last_chroma_x - (int32_t)(8 * mcus.left),
        .last_chroma_y = ((frame->height - 1) >> is_halved_down) - (int32_t)(8 * mcus.top),
        .origin_x = origin.x - (int32_t)(8 * frame->luma_across * mcus.left),
        .origin_y = origin.y - (int32_t)(8 * frame->luma_down * mcus.top),
        .right_x = right.x - origin.x,
        .right_y = right.y - origin.y,
        .down_x = down.x - origin.x,
        .down_y = down.y - origin.y};
}

static bool plan_scan(draft *work, const fl_jpeg *jpeg) {
    fl_view *view = work->view;
    work->visit = fl_device_scan_open(&work->scan, jpeg, view->entry_points, view->arena);
    if (work->visit == FL_JPEG_DECLINED)
        return false;
    fl_rect input = {0, 0, work->across.input_size, work->down.input_size};
    plan_window(work, fl_jpeg_window_of(work->frame, (fl_jpeg_cut){stored_rect(work, input), 1}));
    work->job.tables_at = fl_cuda_add_part(&work->size_bytes, sizeof(fl_cuda_tables));
    return fl_device_scan_plan(&work->scan, &work->job, &work->size_bytes, view->arena);
}

static void write_code(const fl_jpeg_code *code, fl_cuda_code *out) {
    size_t count = 0;
    for (size_t i = 0; i < sizeof out->counts; i++)
        count += out->counts[i] = code->counts[i];
    memcpy(out->symbols, code->symbols, count);
}

static void write_tables(const fl_jpeg_frame *frame, fl_cuda_tables *out) {
    for (int c = 0; c < frame->component_count; c++) {
        const fl_jpeg_component *component = &frame->components[c];
        write_code(&component->dc, &out->codes[2 * c]);
        write_code(&component->ac, &out->codes[2 * c + 1]);
#pragma GCC unroll 64
        for (int i = 0; i < 64; i++)
            out->quant[c][i] = component->quant[fl_jpeg_slot(i / 8, i % 8)];
    }
}

/* NULL leaves the image to the CPU, whatever the cause. */
static uint8_t *make_jpeg_job(draft *work) {
    fl_jpeg jpeg;
    if (!open_jpeg(work, &jpeg) || !plan_resize(work) || !plan_scan(work, &jpeg) ||
        work->size_bytes > MOST_JOB_BYTES || !fl_cuda_plan_job(&work->job))
        return NULL;
    uint8_t *job = allocate_job(work);
    if (!job)
        return NULL;
    memset(job, 0, work->job.scan.bytes_at);
    write_axis(&work->across, &work->job.across, job);
    write_axis(&work->down, &work->job.down, job);
    write_tables(work->frame, (void *)(job + work->job.tables_at));
    fl_device_scan_write(&work->scan, &work->job, job);
    return job;
}

/* ---- Jobs ---- */

static fl_status make_pixel_job(draft *work, uint8_t **job, fl_error *err) {
    fl_view plain = *work->view;
    plain.format = NULL;
    work->job.pixels_at = fl_cuda_add_part(&work->size_bytes, fl_view_type(&plain).size_bytes);
    fl_cuda_plan_job(&work->job);
    if (!(*job = allocate_job(work)))
        return fl_fail_memory(err);
    memset(*job + work->size_bytes - FL_CUDA_ALIGNMENT, 0, FL_CUDA_ALIGNMENT);
    return fl_view_finish(&plain, *job + work->job.pixels_at, false, &(fl_value){0}, err);
}

/* The image is counted once, by the route on which its file was first met. */
static fl_status add_digest(draft *work, fl_error *err) {
    fl_value result;
    FL_TRY(fl_view_finish(work->view, NULL, false, &result, err));
    work->view->env.meter->counters.images[work->view->image.route]--;
    work->job.has_digest = true;
    work->job.digest = fl_cuda_digest(result.data, result.size_bytes);
    return FL_OK;
}

fl_status fl_device_job_of(fl_view *view, bool adds_digest, fl_stacks *stacks, fl_bytes *job,
                           fl_error *err) {
    draft work;
    start_draft(&work, view, stacks);
    fl_meter_enter(view->env.meter, FL_STAGE_DECODE);
    uint8_t *made = make_jpeg_job(&work);
    if (made) {
        if (adds_digest)
            FL_TRY(add_digest(&work, err));
        bool is_first = work.visit == FL_JPEG_FIRST_VISIT;
        view->env.meter->counters.images[is_first ? FL_ROUTE_FIRST_VISIT : FL_ROUTE_ENTRY_POINTS]++;
    } else {
        start_draft(&work, view, stacks);
        FL_TRY(make_pixel_job(&work, &made, err));
    }
    *job = (fl_bytes){memcpy(made, &work.job, sizeof work.job), work.size_bytes};
    return FL_OK;
}
