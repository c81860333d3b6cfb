/* Private operations that leave the decoding of a JPEG to a device. Those before them make the
 * draws that they always make, and "image" becomes a job for the work that is left:
 *
 *   int32 is_jpeg, is_bicubic, flip_x, channels
 *   int32 x, y, width, height   the crop of the source
 *   int32 width, height         what that is resized to
 *   int32 x, y, width, height   the window of the result
 *   the JPEG file; or if is_jpeg is 0, the finished pixels, of the window's size and interleaved
 *
 * A job is never stored. python/feedline/_device/decoding.py reads it. */
#include "codec/jpeg/decoder.h"
#include "ops/op.h"

#include <string.h>

typedef struct job_header {
    int32_t is_jpeg, is_bicubic, flip_x, channels;
    fl_rect crop;
    int32_t resized_width, resized_height;
    fl_rect window;
} job_header;

static void discard_strip(void *user, const fl_strip *strip) {
    (void)user, (void)strip;
}

/* Our decoder declines a file with damage anywhere in its scan, so one pixel tells. */
static bool has_clean_scan(fl_view *view) {
    fl_image *image = &view->image;
    fl_error ignored; /* decoding on the CPU reports it */
    fl_meter_enter(view->env.meter, FL_STAGE_DECODE);
    return fl_image_read(image, (fl_rect){0, 0, 1, 1}, 1, (fl_strip_sink){discard_strip, NULL},
                         view->arena, &ignored) == FL_OK &&
           (image->route == FL_ROUTE_FIRST_VISIT || image->route == FL_ROUTE_ENTRY_POINTS);
}

/* Only a whole baseline JPEG that no operation has had to decode yet. Devices match only the
 * bilinear and bicubic filters, and would fill in a file that is damaged or cut short. A job has no
 * vertical flip.
 */
static bool suits_device(fl_view *view) {
    fl_bytes file = view->encoded;
    fl_jpeg jpeg;
    bool is_resized =
        view->resized_width != view->crop.width || view->resized_height != view->crop.height;
    return file.size && !view->image.pixels && view->image.channels == 3 && !view->flip_y &&
           (!is_resized || view->filter == FL_FILTER_BILINEAR ||
            view->filter == FL_FILTER_BICUBIC) &&
           fl_jpeg_open(&jpeg, file, view->arena) &&
           memcmp(file.data + file.size - 2, "\xff\xd9", 2) == 0 && has_clean_scan(view);
}

static fl_status reshape_defer(const fl_op *op, fl_value *type, fl_error *err) {
    (void)op, (void)err;
    *type = fl_array_value(FL_UINT8, 2, (const int64_t[]){1, FL_FREE_DIM}, NULL);
    return FL_OK;
}

/* A view can only give pixels, so the job leaves it as one row of them. */
static fl_status adjust_defer(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    (void)rng;
    bool is_jpeg = suits_device(view);
    job_header header = {is_jpeg,
                         view->filter == FL_FILTER_BICUBIC,
                         view->flip_x,
                         view->image.channels,
                         view->crop,
                         view->resized_width,
                         view->resized_height,
                         view->window};
    size_t size_bytes =
        sizeof header + (header.is_jpeg ? view->encoded.size : fl_view_type(view).size_bytes);
    uint8_t *job = fl_arena_alloc(view->arena, size_bytes, 1);
    if (!job)
        return fl_fail_memory(err);
    memcpy(job, &header, sizeof header);
    if (header.is_jpeg)
        memcpy(job + sizeof header, view->encoded.data, view->encoded.size);
    else
        FL_TRY(fl_view_finish(view, job + sizeof header, false, &(fl_value){0}, err));
    fl_value row = fl_array_value(FL_UINT8, 2, (const int64_t[]){1, (int64_t)size_bytes}, job);
    return fl_view_of_pixels(view, &row, op->field, err);
}

static const fl_op_type fl_op_defer_decoding = {
    .name = "_defer_decoding",
    .ends_view = true,
    .reshape = reshape_defer,
    .adjust = adjust_defer,
};
FL_REGISTER_OP(fl_op_defer_decoding);

static fl_status check_as_bytes(const fl_op *op, fl_schema *schema, fl_error *err) {
    if (!fl_schema_find(schema, op->field))
        return fl_schema_fail_missing(schema, op->field, err);
    return fl_schema_put(schema, op->field, fl_bytes_value(FL_KIND_BYTES, NULL, 0), false, err);
}

static fl_status apply_as_bytes(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                                fl_error *err) {
    (void)call;
    const fl_value *row = fl_sample_get(sample, op->field);
    return fl_sample_put(sample, op->field,
                         fl_bytes_value(FL_KIND_BYTES, row->data, row->size_bytes), err);
}

/* Jobs differ in size, so a batch must list them, not stack them. */
static const fl_op_type fl_op_as_bytes = {
    .name = "_as_bytes",
    .check = check_as_bytes,
    .apply = apply_as_bytes,
};
FL_REGISTER_OP(fl_op_as_bytes);
