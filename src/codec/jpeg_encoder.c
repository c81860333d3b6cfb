#include "codec/jpeg_encoder.h"

#include <setjmp.h>
#include <stdio.h> /* jpeglib.h needs FILE */
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

enum {
    FIRST_CAPACITY_BYTES = 1 << 16,
    MARKER_APP1 = 0xe1
};

typedef struct encoder {
    struct jpeg_compress_struct info;
    struct jpeg_error_mgr errors;
    struct jpeg_destination_mgr destination;
    fl_arena *arena;
    uint8_t *data;
    size_t capacity_bytes;
    jmp_buf on_failure;
} encoder;

static _Noreturn void on_error(j_common_ptr info) {
    longjmp(((encoder *)info)->on_failure, 1);
}

static void ignore_message(j_common_ptr info) {
    (void)info;
}

static boolean grow(j_compress_ptr info) {
    encoder *self = (encoder *)info;
    size_t used = self->capacity_bytes, capacity = FL_MAX(2 * used, FIRST_CAPACITY_BYTES);
    uint8_t *data = fl_arena_alloc(self->arena, capacity, 1);
    if (!data) {
        self->errors.msg_code = JERR_OUT_OF_MEMORY;
        on_error((j_common_ptr)info);
    }
    if (used)
        memcpy(data, self->data, used);
    self->data = data;
    self->capacity_bytes = capacity;
    self->destination.next_output_byte = data + used;
    self->destination.free_in_buffer = capacity - used;
    return TRUE;
}

static void start_output(j_compress_ptr info) {
    grow(info);
}

static void end_output(j_compress_ptr info) {
    (void)info;
}

static void write_orientation(j_compress_ptr info, fl_orientation orientation) {
    /* A big-endian TIFF structure with one entry: tag 0x112, which is one 16-bit number. */
    uint8_t exif[32] = "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01";
    exif[25] = orientation;
    jpeg_write_marker(info, MARKER_APP1, exif, sizeof exif);
}

static bool compress(encoder *self, const fl_value *pixels, int quality,
                     fl_orientation orientation) {
    j_compress_ptr info = &self->info;
    if (setjmp(self->on_failure))
        return false;
    jpeg_create_compress(info);
    info->dest = &self->destination;
    info->image_height = (JDIMENSION)pixels->shape[0];
    info->image_width = (JDIMENSION)pixels->shape[1];
    info->input_components = 3;
    info->in_color_space = JCS_RGB;
    jpeg_set_defaults(info);
    jpeg_set_quality(info, quality, TRUE);
    info->optimize_coding = TRUE;
    jpeg_start_compress(info, TRUE);
    if (orientation > FL_UPRIGHT)
        write_orientation(info, orientation);
    while (info->next_scanline < info->image_height) {
        JSAMPROW row = (JSAMPROW)pixels->data + (size_t)info->next_scanline * info->image_width * 3;
        jpeg_write_scanlines(info, &row, 1);
    }
    jpeg_finish_compress(info);
    return true;
}

fl_status fl_encode_jpeg(const fl_value *pixels, int quality, fl_orientation orientation,
                         fl_arena *arena, fl_bytes *out, fl_error *err) {
    encoder self = {.destination = {.init_destination = start_output,
                                    .empty_output_buffer = grow,
                                    .term_destination = end_output},
                    .arena = arena};
    self.info.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = on_error;
    self.errors.output_message = ignore_message;
    fl_status status = FL_OK;
    if (compress(&self, pixels, quality, orientation)) {
        *out = (fl_bytes){self.data, self.capacity_bytes - self.destination.free_in_buffer};
    } else if (self.errors.msg_code == JERR_OUT_OF_MEMORY) {
        status = fl_fail_memory(err);
    } else {
        char cause[JMSG_LENGTH_MAX];
        self.errors.format_message((j_common_ptr)&self.info, cause);
        status = fl_fail(err, FL_ERR_LIMIT, "cannot write it as JPEG: %s", cause);
    }
    jpeg_destroy_compress(&self.info);
    return status;
}
