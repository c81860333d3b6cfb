/* PNG. libpng reads the header, and is told to pass over every chunk that does not hold pixels:
 * gamma, profiles and tRNS change nothing, as in Pillow. png_rows.c then decodes on demand. An
 * interlaced file stays with libpng, and so does one with an unusual stream, so that libpng says
 * what is wrong. All of libpng's memory is the arena's. */
#include "codec/format.h"
#include "codec/png_chunks.h"
#include "codec/png_inflate.h"
#include "codec/png_rows.h"
#include "codec/verdict.h"

#include <png.h>

typedef struct decoder {
    fl_bytes encoded, rest;
    fl_decode_options options;
    fl_png_rows rows; /* `stored` has pixels if libpng decoded them */
    fl_decode_route route;
    uint8_t palette[256 * 3]; /* an index past the file's palette is black */
    /* While the file is being opened. */
    fl_arena *arena;
    bool is_out_of_memory;
    fl_status status;
    fl_error *err;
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

static fl_status read_header(decoder *self, png_structp png, png_infop info) {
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

    fl_raster *stored = &self->rows.stored;
    stored->width = (int32_t)png_get_image_width(png, info);
    stored->height = (int32_t)png_get_image_height(png, info);
    stored->kind = choose_kind(self, png, info, self->options.mode);
    self->rows.samples = png_get_channels(png, info);
    self->rows.bits = png_get_bit_depth(png, info);
    /* libpng has stopped after the first IDAT chunk's length and type. */
    self->rows.chunks = (fl_bytes){self->rest.data - 8, self->rest.size + 8};
    return fl_check_image_size(stored->width, stored->height, self->err);
}

static fl_status decode_with_libpng(decoder *self, png_structp png, png_infop info) {
    fl_raster *raster = &self->rows.stored;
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

/* Finds out whether the rows are whole, by their record or by inflating them all. */
static fl_status check_rows(decoder *self) {
    fl_verdict verdict =
        fl_verdict_find(self->options.entry_points, self->encoded, fl_png_inflater_name,
                        fl_png_inflater_version, self->arena);
    if (!verdict.is_whole) {
        FL_TRY(fl_png_check_rows(&self->rows, self->arena));
        fl_verdict_record(&verdict);
    }
    self->route = fl_verdict_route(&verdict);
    return FL_OK;
}

static fl_status begin(decoder *self, png_structp png, png_infop info) {
    FL_TRY(read_header(self, png, info));
    if (fl_png_ends_inside_chunk(self->encoded))
        return fl_fail_truncated(self->err, "PNG");
    bool is_interlaced = png_get_interlace_type(png, info) != PNG_INTERLACE_NONE;
    fl_status status = is_interlaced ? FL_ERR_UNSUPPORTED : check_rows(self);
    if (status == FL_ERR_MEMORY)
        return fl_fail_memory(self->err);
    return status == FL_OK ? FL_OK : decode_with_libpng(self, png, info);
}

/* `self` is not in this frame, so longjmp() leaves it defined. */
__attribute__((noinline)) static fl_status begin_guarded(decoder *self, png_structp png,
                                                         png_infop info) {
    if (setjmp(png_jmpbuf(png)))
        return self->status;
    return begin(self, png, info);
}

static fl_status read_stored(fl_image *image, fl_rect rect, int32_t shrink, fl_strip_sink sink,
                             fl_arena *arena, fl_error *err) {
    (void)shrink;
    decoder *self = image->decoder;
    fl_status status = fl_png_read_rows(&self->rows, rect, sink, arena);
    if (status == FL_ERR_CORRUPT)
        return fl_fail(err, status, "the PNG file is corrupt, though the cache has it as whole");
    return status == FL_OK ? FL_OK : fl_fail_memory(err);
}

static fl_status read_png(fl_image *image, fl_rect rect, int32_t shrink, fl_strip_sink sink,
                          fl_arena *arena, fl_error *err) {
    const decoder *self = image->decoder;
    return fl_raster_read(&self->rows.stored, self->options.mode, read_stored, image, rect, shrink,
                          sink, arena, err);
}

/* Strips hold bytes, so 16-bit grey is decoded at once. */
static fl_status read_wide_gray(fl_image *image, fl_raster *stored, fl_arena *arena,
                                fl_error *err) {
    stored->pixels = fl_arena_alloc(arena, (size_t)stored->width * (size_t)stored->height, 2);
    if (!stored->pixels)
        return fl_fail_memory(err);
    fl_rect all = {0, 0, stored->width, stored->height};
    return read_stored(image, all, 1, fl_raster_sink(stored), arena, err);
}

fl_status fl_open_png(fl_image *image, fl_bytes encoded, const fl_decode_options *options,
                      fl_arena *arena, fl_error *err) {
    decoder *self = fl_arena_alloc(arena, 1, sizeof *self);
    if (!self)
        return fl_fail_memory(err);
    *self = (decoder){encoded,
                      encoded,
                      *options,
                      .rows.stored.palette = self->palette,
                      .route = FL_ROUTE_LIBRARY,
                      .arena = arena,
                      .err = err};
    png_structp png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, self, on_error, on_warning,
                                               self, allocate, leave_to_arena);
    png_infop info = png_create_info_struct(png);
    fl_status status = info ? begin_guarded(self, png, info) : fl_fail_memory(err);
    png_destroy_read_struct(&png, &info, NULL);
    FL_TRY(status);

    fl_raster *stored = &self->rows.stored;
    fl_orientation stated;
    FL_TRY(fl_png_orientation(encoded, &stated, arena, err));
    fl_raster_orient(stored, stated, options, image);
    fl_raster_describe(stored, options->mode, image);
    image->decoder = self;
    image->read = read_png;
    image->route = self->route;
    if (!stored->pixels && stored->kind == FL_RASTER_GRAY16)
        FL_TRY(read_wide_gray(image, stored, arena, err));
    return stored->pixels ? fl_raster_finish(stored, options->mode, image, arena, err) : FL_OK;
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
