/* PNG through libpng, which is told to pass over every chunk that does not hold pixels. Gamma,
 * profiles and tRNS change nothing, as in Pillow. All of libpng's memory is the arena's. */
#include "codec/format.h"
#include "codec/png_chunks.h"
#include "codec/raster.h"

#include <png.h>

typedef struct decoder {
    fl_bytes rest;
    fl_arena *arena;
    bool is_out_of_memory;
    fl_status status;
    fl_error *err;
    uint8_t palette[256 * 3]; /* an index past the file's palette is black */
} decoder;

static png_voidp allocate(png_structp png, png_alloc_size_t size_bytes) {
    decoder *self = png_get_mem_ptr(png);
    void *block = fl_arena_alloc(self->arena, size_bytes, 1);
    self->is_out_of_memory |= !block;
    return block;
}

static void leave_to_arena(png_structp png, png_voidp block) {
    (void)png, (void)block;
}

static void on_error(png_structp png, png_const_charp cause) {
    decoder *self = png_get_error_ptr(png);
    self->status = self->is_out_of_memory
                       ? fl_fail_memory(self->err)
                       : fl_fail(self->err, FL_ERR_CORRUPT, "the PNG file is corrupt: %s", cause);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp cause) {
    (void)png, (void)cause;
}

static void read_bytes(png_structp png, png_bytep into, size_t size_bytes) {
    decoder *self = png_get_io_ptr(png);
    if (size_bytes > self->rest.size) {
        self->status = fl_fail_truncated(self->err, "PNG");
        png_longjmp(png, 1);
    }
    memcpy(into, self->rest.data, size_bytes);
    self->rest = (fl_bytes){self->rest.data + size_bytes, self->rest.size - size_bytes};
}

/* Asks for the samples that Pillow has: 16 bits are cut to their high byte, but for grey. */
static fl_raster_kind choose_kind(decoder *self, png_structp png, png_infop info,
                                  fl_color_mode mode) {
    int color_type = png_get_color_type(png, info);
    bool is_wide_and_unchanged = png_get_bit_depth(png, info) == 16 && mode == FL_COLOR_UNCHANGED;
    if (color_type == PNG_COLOR_TYPE_GRAY && is_wide_and_unchanged) {
        if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
            png_set_swap(png);
        return FL_RASTER_GRAY16;
    }
    png_set_strip_16(png);
    switch (color_type) {
    case PNG_COLOR_TYPE_GRAY:
        png_set_expand_gray_1_2_4_to_8(png);
        return FL_RASTER_GRAY;
    case PNG_COLOR_TYPE_GRAY_ALPHA:
        if (!is_wide_and_unchanged)
            return FL_RASTER_GRAY_ALPHA;
        png_set_gray_to_rgb(png); /* Pillow opens it as RGBA */
        return FL_RASTER_RGBA;
    case PNG_COLOR_TYPE_PALETTE: {
        png_colorp colors = NULL;
        int count = 0;
        png_get_PLTE(png, info, &colors, &count);
        for (size_t i = 0; i < (size_t)count; i++)
            memcpy(self->palette + 3 * i,
                   (uint8_t[]){colors[i].red, colors[i].green, colors[i].blue}, 3);
        png_set_packing(png);
        return FL_RASTER_PALETTE;
    }
    case PNG_COLOR_TYPE_RGB:
        return FL_RASTER_RGB;
    default:
        return FL_RASTER_RGBA;
    }
}

static fl_status decode(decoder *self, png_structp png, png_infop info, fl_color_mode mode,
                        fl_raster *raster) {
    png_set_read_fn(png, self, read_bytes);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    /* As in Pillow, a chunk may have any size, and the zlib header may name too small a window. */
    png_set_chunk_malloc_max(png, PNG_UINT_31_MAX);
    png_set_option(png, PNG_MAXIMUM_INFLATE_WINDOW, PNG_OPTION_ON);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, (png_const_bytep) "tRNS", 1);
    png_set_check_for_invalid_index(png, 0);
    png_set_crc_action(png, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
    png_read_info(png, info);
    /* Pillow leaves the pixel data to zlib's own checksum. */
    png_set_crc_action(png, PNG_CRC_QUIET_USE, PNG_CRC_QUIET_USE);

    raster->width = (int32_t)png_get_image_width(png, info);
    raster->height = (int32_t)png_get_image_height(png, info);
    FL_TRY(fl_check_image_size(raster->width, raster->height, self->err));
    raster->kind = choose_kind(self, png, info, mode);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    size_t row_bytes = png_get_rowbytes(png, info);
    raster->pixels = fl_arena_alloc(self->arena, (size_t)raster->height, row_bytes);
    if (!raster->pixels)
        return fl_fail_memory(self->err);
    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < (size_t)raster->height; y++)
            png_read_row(png, raster->pixels + y * row_bytes, NULL);
    return FL_OK;
}

/* `self` lives in the caller's frame, so that longjmp() leaves it defined. */
__attribute__((noinline)) static fl_status decode_guarded(decoder *self, png_structp png,
                                                          png_infop info, fl_color_mode mode,
                                                          fl_raster *raster) {
    if (setjmp(png_jmpbuf(png)))
        return self->status;
    return decode(self, png, info, mode, raster);
}

fl_status fl_open_png(fl_image *image, fl_bytes encoded, const fl_decode_options *options,
                      fl_arena *arena, fl_error *err) {
    decoder self = {.rest = encoded, .arena = arena, .err = err};
    fl_raster raster = {.orientation = FL_UPRIGHT, .palette = self.palette};
    png_structp png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &self, on_error, on_warning,
                                               &self, allocate, leave_to_arena);
    png_infop info = png_create_info_struct(png);
    fl_status status =
        info ? decode_guarded(&self, png, info, options->mode, &raster) : fl_fail_memory(err);
    png_destroy_read_struct(&png, &info, NULL);
    FL_TRY(status);
    if (fl_png_ends_inside_chunk(encoded))
        return fl_fail_truncated(err, "PNG");
    fl_orientation stated;
    FL_TRY(fl_png_orientation(encoded, &stated, arena, err));
    fl_raster_orient(&raster, stated, options, image);
    return fl_raster_finish(&raster, options->mode, image, arena, err);
}

/* The first chunk starts with the size. EXIF data may lie before or after the pixels. */
bool fl_measure_png(fl_image *image, fl_bytes start, bool is_whole,
                    const fl_decode_options *options, fl_arena *arena) {
    if (start.size < 24 || !fl_bytes_hold(start, 12, FL_LITERAL("IHDR")))
        return false;
    fl_raster raster = {.width = (int32_t)fl_read_big_endian(start.data + 16, 4),
                        .height = (int32_t)fl_read_big_endian(start.data + 20, 4),
                        .orientation = FL_UPRIGHT};
    if (options->apply_exif_orientation &&
        (!is_whole || fl_png_orientation(start, &raster.orientation, arena, NULL) != FL_OK))
        return false;
    fl_raster_describe(&raster, options->mode, image);
    return fl_check_image_size(raster.width, raster.height, NULL) == FL_OK;
}
