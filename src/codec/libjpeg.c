/* A file fails here when it fails in Pillow, whatever the rectangle:
 * - Damage inside entropy-coded data is only a warning, and the decoder makes up what is missing.
 * - Running out of bytes before the last row is truncation. After the last row it is harmless.
 * - A bad marker between the scan and the end marker is an error.
 * So the rows below the rectangle may be left out only when the scan is seen to run up to the end
 * marker. A file with several scans is read to its end before the first row comes out. */
#include "codec/libjpeg.h"

#include "codec/format.h"
#include "codec/jpeg/progressive/scans.h"
#include "codec/libjpeg_memory.h"

#include <jerror.h>
#include <setjmp.h>

#ifndef LIBJPEG_TURBO_VERSION
#error "Feedline needs libjpeg-turbo (libjpeg-dev on Debian and Ubuntu), not another libjpeg"
#endif

#define STRIP_ROWS 16
/* Upsampling takes the edge of a crop for the edge of the image. */
#define MARGIN_PIXELS 2
/* Under three samples of any component, libjpeg-turbo changes its way of upsampling. */
#define LEAST_CROP_PIXELS 16
/* Whether a scan with no marker after it runs out of bytes turns on how far the decoder has read
 * ahead, and that on how the bytes arrive. Pillow hands over this many at a time. */
#define FEED_BYTES ((size_t)65536)

typedef struct decoder {
    struct jpeg_decompress_struct info;
    struct jpeg_error_mgr errors;
    struct jpeg_source_mgr source;
    struct jpeg_progress_mgr progress;
    fl_libjpeg_memory memory;
    fl_bytes file;
    size_t fed_bytes;
    jmp_buf on_failure;
    fl_status status;
    fl_error *err;
} decoder;

bool fl_libjpeg_reads_arithmetic(void) {
#ifdef D_ARITH_CODING_SUPPORTED
    return true;
#else
    return false;
#endif
}

bool fl_libjpeg_smooths_like_pillow(void) {
    return LIBJPEG_TURBO_VERSION_NUMBER >= 3000001;
}

/* ---- Failures -------------------------------------------------------------------------------- */

static _Noreturn void give_up(decoder *self, fl_status status) {
    self->status = status;
    longjmp(self->on_failure, 1);
}

static void on_error(j_common_ptr info) {
    decoder *self = info->client_data;
    if (info->err->msg_code == JERR_OUT_OF_MEMORY)
        give_up(self, fl_fail_memory(self->err));
    /* The arithmetic decoder cannot wait for more bytes. */
    if (info->err->msg_code == JERR_CANT_SUSPEND)
        give_up(self, fl_fail_truncated(self->err, "JPEG"));
    char cause[JMSG_LENGTH_MAX];
    info->err->format_message(info, cause);
    give_up(self, fl_fail(self->err, FL_ERR_CORRUPT, "the JPEG file is corrupt: %s", cause));
}

static void on_message(j_common_ptr info, int level) {
    (void)info, (void)level;
}

static void on_progress(j_common_ptr info) {
    decoder *self = info->client_data;
    if (self->info.input_scan_number > FL_MAX_JPEG_SCANS)
        give_up(self, fl_fail_jpeg_scans(self->err));
}

/* ---- Input ----------------------------------------------------------------------------------- */

static void do_nothing(j_decompress_ptr info) {
    (void)info;
}

/* The call that needed the bytes returns, and may be made again after feed(). */
static boolean suspend(j_decompress_ptr info) {
    (void)info;
    return FALSE;
}

static void feed_up_to(decoder *self, size_t end_offset) {
    size_t offset = (size_t)(self->source.next_input_byte - self->file.data);
    self->fed_bytes = FL_MIN(end_offset, self->file.size);
    self->source.bytes_in_buffer = self->fed_bytes > offset ? self->fed_bytes - offset : 0;
}

static void feed(decoder *self) {
    if (self->fed_bytes == self->file.size)
        give_up(self, fl_fail_truncated(self->err, "JPEG"));
    feed_up_to(self, self->fed_bytes + FEED_BYTES);
}

static void skip_input(j_decompress_ptr info, long count) {
    decoder *self = info->client_data;
    size_t left_bytes = self->file.size - (size_t)(self->source.next_input_byte - self->file.data);
    self->source.next_input_byte += count > 0 ? FL_MIN((size_t)count, left_bytes) : 0;
    feed_up_to(self, self->fed_bytes);
}

/* Whether only stuffed bytes and restart markers lie between here and an end marker. */
static bool runs_to_end_marker(const decoder *self) {
    const uint8_t *next = self->source.next_input_byte, *end = self->file.data + self->file.size;
    while (end - next >= 2 && (next = memchr(next, 0xFF, (size_t)(end - next - 1)))) {
        if (next[1] != 0 && (next[1] & ~7) != JPEG_RST0)
            return next[1] == JPEG_EOI;
        next += 2;
    }
    return false;
}

/* ---- Decoding -------------------------------------------------------------------------------- */

static void read_header(decoder *self, const fl_raster *stored) {
    int found;
    while ((found = jpeg_read_header(&self->info, FALSE)) != JPEG_HEADER_OK)
        if (found == JPEG_SUSPENDED)
            feed(self);
    if (self->info.image_width != (JDIMENSION)stored->width ||
        self->info.image_height != (JDIMENSION)stored->height || self->info.data_precision != 8 ||
        (size_t)self->info.num_components != fl_raster_pixel_bytes(stored->kind))
        give_up(self, fl_fail(self->err, FL_ERR_CORRUPT, "the JPEG file's frame headers disagree"));
}

static bool crops_exactly(const struct jpeg_decompress_struct *info) {
    /* With DCT scaling, libjpeg-turbo gets crops of 4x2 and 2x4 sampling wrong. */
    if (info->scale_denom > 1 && (info->max_h_samp_factor > 2 || info->max_v_samp_factor > 2))
        return false;
    /* Block smoothing looks at neighbours too, and differs at the edge of a crop. */
    for (int c = 0; info->progressive_mode && c < info->num_components; c++)
        for (int i = 0; i < FL_JPEG_SMOOTHED_COEFFICIENTS; i++)
            if (info->coef_bits[c][i] != 0)
                return false;
    return true;
}

/* Returns the first column that will be decoded. */
static int32_t crop_columns(decoder *self, fl_rect rect) {
    int32_t right = FL_MAX(rect.x + rect.width + MARGIN_PIXELS, LEAST_CROP_PIXELS);
    right = FL_MIN(right, (int32_t)self->info.output_width);
    int32_t left = FL_MAX(FL_MIN(rect.x - MARGIN_PIXELS, right - LEAST_CROP_PIXELS), 0);
    JDIMENSION first = (JDIMENSION)left, count = (JDIMENSION)(right - left);
    jpeg_crop_scanline(&self->info, &first, &count);
    return (int32_t)first;
}

/* Decodes the next strip, which ends at `end_row` or before. Returns its number of rows. */
static int32_t read_strip(decoder *self, JSAMPARRAY rows, int32_t end_row) {
    JDIMENSION count = FL_MIN(STRIP_ROWS, (JDIMENSION)end_row - self->info.output_scanline);
    for (JDIMENSION done = 0; done < count;) {
        JDIMENSION added = jpeg_read_scanlines(&self->info, rows + done, count - done);
        if (!added)
            feed(self);
        done += added;
    }
    return (int32_t)count;
}

static void discard_rows(decoder *self, JSAMPARRAY rows, int32_t end_row) {
    while (self->info.output_scanline < (JDIMENSION)end_row)
        read_strip(self, rows, end_row);
}

static void decode(decoder *self, const fl_raster *stored, fl_rect rect, int32_t shrink,
                   fl_strip_sink sink) {
    struct jpeg_decompress_struct *info = &self->info;
    read_header(self, stored);
    bool may_leave_rows = jpeg_has_multiple_scans(info) || runs_to_end_marker(self);
    if (may_leave_rows || info->arith_code)
        feed_up_to(self, self->file.size);
    info->dct_method = JDCT_ISLOW;
    info->scale_num = 1;
    info->scale_denom = (unsigned)shrink;
    while (!jpeg_start_decompress(info))
        feed(self);

    bool may_crop = may_leave_rows && crops_exactly(info);
    size_t channels = (size_t)info->output_components;
    size_t offset_bytes = (size_t)(rect.x - (may_crop ? crop_columns(self, rect) : 0)) * channels;
    JSAMPARRAY rows = info->mem->alloc_sarray(
        (j_common_ptr)info, JPOOL_IMAGE,
        (JDIMENSION)(info->output_width * channels + FL_STRIP_SLACK_BYTES), STRIP_ROWS);
    if (may_crop && rect.y)
        jpeg_skip_scanlines(info, (JDIMENSION)rect.y);
    discard_rows(self, rows, rect.y);

    fl_strip strip = {.plane = {rows[0] + offset_bytes},
                      .is_interleaved = channels > 1,
                      .stride_bytes = (size_t)(rows[1] - rows[0])};
    for (; strip.first_row < rect.height; strip.first_row += strip.rows) {
        strip.rows = read_strip(self, rows, rect.y + rect.height);
        sink.write(sink.user, &strip);
    }
    if (!may_leave_rows) {
        discard_rows(self, rows, (int32_t)info->output_height);
        jpeg_finish_decompress(info);
    }
}

/* `self` lives in the caller's frame, so that longjmp() leaves it defined. */
__attribute__((noinline)) static void decode_guarded(decoder *self, const fl_raster *stored,
                                                     const fl_rect *rect, int32_t shrink,
                                                     const fl_strip_sink *sink, fl_arena *arena) {
    if (setjmp(self->on_failure))
        return;
    jpeg_create_decompress(&self->info);
    fl_libjpeg_use_arena(&self->info, &self->memory, arena);
    self->info.src = &self->source;
    self->info.progress = &self->progress;
    decode(self, stored, *rect, shrink, *sink);
}

fl_status fl_libjpeg_read(fl_bytes encoded, const fl_raster *stored, fl_rect rect, int32_t shrink,
                          fl_strip_sink sink, fl_arena *arena, fl_error *err) {
    decoder self = {
        .source = {.next_input_byte = encoded.data,
                   .init_source = do_nothing,
                   .fill_input_buffer = suspend,
                   .skip_input_data = skip_input,
                   .resync_to_restart = jpeg_resync_to_restart,
                   .term_source = do_nothing},
        .progress = {.progress_monitor = on_progress},
        .file = encoded,
        .err = err,
    };
    self.info.client_data = &self;
    self.info.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = on_error;
    self.errors.emit_message = on_message;
    decode_guarded(&self, stored, &rect, shrink, &sink, arena);
    jpeg_destroy_decompress(&self.info);
    return self.status;
}
