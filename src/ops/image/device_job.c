#include "ops/image/device_job.h"

#include "codec/jpeg/crop.h"
#include "codec/jpeg/decoder.h"
#include "codec/raster.h"
#include "kernels/cuda/batch.h"
#include "kernels/rows.h"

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
    fl_jpeg_entries entries;
    fl_jpeg_stream stream;
    fl_axis across, down;
} draft;

static uint32_t add_part(draft *work, size_t size_bytes) {
    size_t start = work->size_bytes;
    work->size_bytes += fl_round_up(size_bytes, FL_CUDA_ALIGNMENT);
    return (uint32_t)start;
}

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
    *out = (fl_cuda_axis){.scale = axis->scale,
                          .filter = (int32_t)axis->filter,
                          .start = axis->start,
                          .count = axis->count,
                          .is_reversed = axis->is_reversed,
                          .input_start = axis->input_start,
                          .input_size = axis->input_size,
                          .taps = axis->taps,
                          .first_at = add_part(work, (size_t)axis->count * sizeof(int32_t))};
    if (axis->filter > FL_FILTER_BICUBIC)
        out->given_at = add_part(work, (size_t)axis->count * (size_t)axis->taps * sizeof(int32_t));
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

/* fl_jpeg_check() would build Huffman tables, which a later visit has no use for here. */
static bool find_entries(draft *work, const fl_jpeg *jpeg) {
    fl_keyed *store = work->view->entry_points;
    fl_arena *arena = work->view->arena;
    fl_bytes record;
    bool is_known = store &&
                    fl_keyed_get(store, fl_jpeg_entries_key(work->frame), arena, &record) &&
                    fl_jpeg_unpack_entries(work->frame, record, arena, &work->entries);
    work->visit =
        is_known ? FL_JPEG_LATER_VISIT : fl_jpeg_check(jpeg, store, arena, &work->entries);
    return work->visit != FL_JPEG_DECLINED;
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
    uint32_t columns = mcus.right - mcus.left, spacing = work->entries.spacing_mcus;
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

/* The entries that a row of the window starts spans at, and the bytes of the stream under those. */
typedef struct scan_row {
    uint32_t first_entry, end_entry;
    size_t first_byte, end_byte;
} scan_row;

static scan_row scan_row_of(const draft *work, uint32_t row) {
    const fl_cuda_window *window = &work->job.window;
    const fl_jpeg_entry *items = work->entries.items;
    uint32_t mcu = window->first_mcu + row * window->mcus_across, spacing = window->spacing_mcus;
    uint32_t first = mcu / spacing, end = (mcu + window->columns - 1) / spacing + 1;
    size_t end_bit =
        end * spacing < work->frame->mcu_count ? items[end].bit : work->stream.size_bits;
    return (scan_row){first, end, items[first].bit / 8, (end_bit + 7) / 8};
}

static bool plan_scan(draft *work) {
    fl_jpeg_cut cut = {
        stored_rect(work, (fl_rect){0, 0, work->across.input_size, work->down.input_size}), 1};
    plan_window(work, fl_jpeg_window_of(work->frame, cut));
    if (!fl_jpeg_read_stream(&work->stream, work->frame,
                             fl_jpeg_crop_end_bit(work->frame, work->entries, cut),
                             fl_jpeg_kernels_for(fl_isa_active()), work->view->arena))
        return false;
    fl_cuda_job *job = &work->job;
    size_t size_bytes = 0;
    for (uint32_t row = 0; row < job->window.rows; row++) {
        scan_row bytes = scan_row_of(work, row);
        /* Only a record that belongs to no such file fails this. */
        if (bytes.first_byte > bytes.end_byte || bytes.end_byte > work->stream.size_bits / 8)
            return false;
        size_bytes += bytes.end_byte - bytes.first_byte;
    }
    job->tables_at = add_part(work, sizeof(fl_cuda_tables));
    job->spans_at =
        add_part(work, (size_t)job->window.rows * job->window.row_spans * sizeof(fl_cuda_span));
    job->word_count = (uint32_t)(size_bytes / sizeof(uint32_t) + 1);
    job->words_at = add_part(work, job->word_count * sizeof(uint32_t));
    return true;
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

/* Rows are moved by whole bytes, so a restart still comes at the end of one. */
static void write_scan(const draft *work, uint8_t *job) {
    const fl_cuda_window *window = &work->job.window;
    fl_cuda_span *spans = (void *)(job + work->job.spans_at);
    uint8_t *out = job + work->job.words_at;
    size_t used_bytes = 0;
    for (uint32_t row = 0; row < window->rows; row++, spans += window->row_spans) {
        scan_row from = scan_row_of(work, row);
        const fl_jpeg_entry *entries = work->entries.items + from.first_entry;
        uint32_t moved_bits = (uint32_t)(8 * (used_bytes - from.first_byte));
        for (uint32_t i = 0; i < from.end_entry - from.first_entry; i++) {
            spans[i].bit = entries[i].bit + moved_bits;
            memcpy(spans[i].dc, entries[i].dc, sizeof spans[i].dc);
        }
        memcpy(out + used_bytes, work->stream.data + from.first_byte,
               from.end_byte - from.first_byte);
        used_bytes += from.end_byte - from.first_byte;
    }
    memset(out + used_bytes, 0, work->size_bytes - work->job.words_at - used_bytes);
}

/* NULL leaves the image to the CPU, whatever the cause. */
static uint8_t *make_jpeg_job(draft *work) {
    fl_jpeg jpeg;
    if (!open_jpeg(work, &jpeg) || !plan_resize(work) || !find_entries(work, &jpeg) ||
        !plan_scan(work) || work->size_bytes > MOST_JOB_BYTES || !fl_cuda_plan_job(&work->job))
        return NULL;
    uint8_t *job = allocate_job(work);
    if (!job)
        return NULL;
    memset(job, 0, work->job.words_at);
    write_axis(&work->across, &work->job.across, job);
    write_axis(&work->down, &work->job.down, job);
    write_tables(work->frame, (void *)(job + work->job.tables_at));
    write_scan(work, job);
    return job;
}

/* ---- Jobs ---- */

static fl_status make_pixel_job(draft *work, uint8_t **job, fl_error *err) {
    fl_view plain = *work->view;
    plain.format = NULL;
    work->job.pixels_at = add_part(work, fl_view_type(&plain).size_bytes);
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
