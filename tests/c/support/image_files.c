#include "support/image_files.h"

#include "base/random.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>
#include <png.h>

uint8_t *make_noise(size_t size_bytes, fl_arena *arena) {
    uint8_t *noise = fl_arena_alloc(arena, size_bytes, 1);
    fl_rng rng = {size_bytes, 0};
    for (size_t i = 0; i < size_bytes; i++)
        noise[i] = (uint8_t)fl_rng_next(&rng);
    return noise;
}

fl_bytes splice_file(fl_bytes file, size_t offset, size_t removed_bytes, fl_bytes added,
                     fl_arena *arena) {
    size_t tail_bytes = file.size - offset - removed_bytes, size = offset + added.size + tail_bytes;
    uint8_t *copy = fl_arena_alloc(arena, size, 1);
    memcpy(copy, file.data, offset);
    if (added.size)
        memcpy(copy + offset, added.data, added.size);
    memcpy(copy + offset + added.size, file.data + offset + removed_bytes, tail_bytes);
    return (fl_bytes){copy, size};
}

static fl_bytes move_to_arena(void *data, size_t size, fl_arena *arena) {
    fl_bytes moved = splice_file((fl_bytes){data, size}, 0, 0, (fl_bytes){0}, arena);
    free(data);
    return moved;
}

fl_bytes make_jpeg_file(const jpeg_file_spec *spec, fl_arena *arena) {
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct info = {.err = jpeg_std_error(&errors)};
    unsigned char *data = NULL;
    unsigned long size = 0;
    jpeg_create_compress(&info);
    jpeg_mem_dest(&info, &data, &size);
    info.image_width = (JDIMENSION)spec->width;
    info.image_height = (JDIMENSION)spec->height;
    info.input_components = spec->channels;
    info.in_color_space =
        (J_COLOR_SPACE[]){[1] = JCS_GRAYSCALE, [3] = JCS_RGB, [4] = JCS_CMYK}[spec->channels];
    jpeg_set_defaults(&info);
    if (spec->channels == 4)
        jpeg_set_colorspace(&info, JCS_YCCK);
    for (int c = 0; c < spec->channels; c++) {
        info.comp_info[c].h_samp_factor = c == 0 && spec->h_samples ? spec->h_samples : 1;
        info.comp_info[c].v_samp_factor = c == 0 && spec->v_samples ? spec->v_samples : 1;
    }
    if (spec->is_progressive)
        jpeg_simple_progression(&info);
    info.arith_code = spec->is_arithmetic;
    info.restart_interval = (unsigned)spec->restart_mcus;

    jpeg_start_compress(&info, TRUE);
    if (spec->app1.size)
        jpeg_write_marker(&info, JPEG_APP0 + 1, spec->app1.data, (unsigned)spec->app1.size);
    size_t row_bytes = (size_t)spec->width * (size_t)spec->channels;
    uint8_t *pixels = make_noise(row_bytes * (size_t)spec->height, arena);
    for (size_t y = 0; y < (size_t)spec->height; y++)
        jpeg_write_scanlines(&info, &(JSAMPROW){pixels + y * row_bytes}, 1);
    jpeg_finish_compress(&info);
    jpeg_destroy_compress(&info);
    return move_to_arena(data, size, arena);
}

static void add_palette(png_structp png, png_infop info, int count) {
    png_color colors[256];
    for (int i = 0; i < count; i++)
        colors[i] = (png_color){(png_byte)i, (png_byte)(255 - i), (png_byte)(i ^ 85)};
    png_set_PLTE(png, info, colors, count);
    png_set_tRNS(png, info, (png_byte[]){0}, 1, NULL);
}

fl_bytes make_png_file(const png_file_spec *spec, fl_arena *arena) {
    char *data = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&data, &size);
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    png_init_io(png, stream);
    png_set_IHDR(png, info, (png_uint_32)spec->width, (png_uint_32)spec->height, spec->bits,
                 spec->color_type, spec->is_interlaced, 0, 0);
    if (spec->color_type == PNG_COLOR_TYPE_PALETTE)
        add_palette(png, info, 1 << spec->bits);
    png_write_info(png, info);
    png_set_packing(png);
    size_t row_bytes = (size_t)spec->width * png_get_channels(png, info) << (spec->bits == 16);
    for (int passes = png_set_interlace_handling(png); passes > 0; passes--)
        for (size_t y = 0; y < (size_t)spec->height; y++)
            png_write_row(png, spec->samples + y * row_bytes);
    if (spec->text)
        png_set_text(png, info,
                     &(png_text){.compression = PNG_TEXT_COMPRESSION_zTXt,
                                 .key = (png_charp)spec->text_key,
                                 .text = (png_charp)spec->text},
                     1);
    png_write_end(png, info);
    png_destroy_write_struct(&png, &info);
    fclose(stream);
    return move_to_arena(data, size, arena);
}
