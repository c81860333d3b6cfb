/* The decoders' own promises. tests/python/ops/test_decode.py compares the pixels with Pillow's. */
#include "codec/format.h"
#include "codec/libjpeg.h"
#include "support/check.h"
#include "support/decode_rect.h"
#include "support/image_files.h"

#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>
#include <png.h>
#include <zlib.h>
#ifdef FL_HAVE_WEBP
#include <webp/encode.h>
#endif

#define NONE ((fl_bytes){0})

static fl_arena arena;
static fl_error err;
static const fl_decode_options RGB = {.mode = FL_COLOR_RGB};
static const fl_decode_options UNCHANGED = {.mode = FL_COLOR_UNCHANGED};
static const fl_decode_options UPRIGHT_GRAY = {.mode = FL_COLOR_GRAY,
                                               .apply_exif_orientation = true};

static int clean_up(void **state) {
    (void)state;
    fl_set_fallback_decoder(NULL);
    fl_arena_free(&arena);
    return 0;
}

static fl_status decode_in(fl_arena *scratch, fl_bytes file, const fl_decode_options *options,
                           int32_t shrink, const fl_rect *rect, packed_image *out) {
    fl_image image;
    *out = (packed_image){0};
    FL_TRY(fl_image_open(&image, file, options, scratch, &err));
    return decode_rect(&image, rect ? *rect : whole_rect(&image, shrink), shrink, out, scratch,
                       &err);
}

static packed_image decode(fl_bytes file, const fl_decode_options *options, int32_t shrink) {
    packed_image out;
    assert_ok(decode_in(&arena, file, options, shrink, NULL, &out), &err);
    if (!out.pixels)
        abort(); /* analysers do not know that a failed check leaves the test */
    return out;
}

static void assert_same(packed_image a, packed_image b) {
    assert_true(is_part_of(&a, &b, (fl_rect){0, 0, b.width, b.height}));
}

static void assert_refused(fl_bytes file, fl_status expected, const char *words) {
    packed_image out;
    assert_fails(decode_in(&arena, file, &RGB, 1, &(fl_rect){0, 0, 1, 1}, &out), &err, expected,
                 words);
}

/* Whether the file decodes, and to what, must be the same for every rectangle. */
static fl_status assert_crops_agree(fl_bytes file, const fl_decode_options *options, int32_t shrink,
                                    int crop_count) {
    fl_image image;
    FL_TRY(fl_image_open(&image, file, options, &arena, &err));
    fl_rect all = whole_rect(&image, shrink);
    packed_image whole, part;
    fl_status status = decode_rect(&image, all, shrink, &whole, &arena, &err);
    fl_rng rng = {fl_hash_bytes(0, file.data, file.size), 0};
    for (int i = 0; i < crop_count; i++) {
        fl_rect rect = random_part(&rng, all);
        assert_int_equal(decode_rect(&image, rect, shrink, &part, &arena, &err), status);
        assert_true(status != FL_OK || is_part_of(&part, &whole, rect));
    }
    return status;
}

static fl_bytes cut(fl_bytes file, size_t size) {
    return splice_file(file, size, file.size - size, NONE, &arena);
}

/* ---- JPEG ------------------------------------------------------------------------------------ */

static fl_bytes jpeg(jpeg_file_spec spec) {
    spec.width = spec.width ? spec.width : 75;
    spec.height = spec.height ? spec.height : 67;
    spec.channels = spec.channels ? spec.channels : 3;
    return make_jpeg_file(&spec, &arena);
}

static size_t find_marker(fl_bytes file, uint8_t marker, bool is_last) {
    size_t found = 0;
    for (size_t i = 0; i + 1 < file.size && (is_last || !found); i++)
        if (file.data[i] == 0xFF && file.data[i + 1] == marker)
            found = i;
    assert_true(found);
    return found;
}

static fl_bytes exif_with(int orientation) {
    fl_bytes exif = FL_LITERAL("Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0?\0\0\0");
    return splice_file(exif, exif.size - 4, 1, (fl_bytes){&(uint8_t){orientation}, 1}, &arena);
}

/* The library's plainest use: no crop, its own memory and its own source. */
static packed_image decode_with_stock_libjpeg(fl_bytes file, int32_t shrink) {
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct info = {.err = jpeg_std_error(&errors)};
    jpeg_create_decompress(&info);
    jpeg_mem_src(&info, file.data, file.size);
    jpeg_read_header(&info, TRUE);
    info.scale_num = 1;
    info.scale_denom = (unsigned)shrink;
    info.out_color_space = JCS_RGB;
    jpeg_start_decompress(&info);
    size_t row_bytes = (size_t)info.output_width * 3;
    uint8_t *pixels = fl_arena_alloc(&arena, info.output_height, row_bytes);
    for (size_t y = 0; y < info.output_height; y++)
        jpeg_read_scanlines(&info, &(JSAMPROW){pixels + y * row_bytes}, 1);
    packed_image out = {pixels, (int32_t)info.output_width, (int32_t)info.output_height, 3};
    jpeg_destroy_decompress(&info);
    return out;
}

static void every_jpeg_crop_is_part_of_the_library_s_whole_image(void **state) {
    static const int SAMPLES[][2] = {{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1},
                                     {4, 2}, {1, 4}, {2, 4}, {3, 2}};
    static const jpeg_file_spec KINDS[] = {
        {.channels = 3},          {.channels = 1},         {.restart_mcus = 3},
        {.is_progressive = true}, {.is_arithmetic = true}, {.width = 3, .height = 2},
    };
    for (size_t s = 0; s < FL_COUNT(SAMPLES); s++) {
        for (size_t k = 0; k < FL_COUNT(KINDS); k++) {
            jpeg_file_spec spec = KINDS[k];
            spec.h_samples = SAMPLES[s][0];
            spec.v_samples = SAMPLES[s][1];
            fl_bytes file = jpeg(spec);
            for (int32_t shrink = 1; shrink <= 8; shrink *= 2) {
                assert_same(decode(file, &RGB, shrink), decode_with_stock_libjpeg(file, shrink));
                assert_ok(assert_crops_agree(file, &RGB, shrink, 6), &err);
            }
            clean_up(state);
        }
    }
}

static void jpeg_crops_hold_in_every_mode_and_orientation(void **state) {
    for (int orientation = 1; orientation <= 8; orientation++) {
        for (int channels = 1; channels <= 4; channels += channels == 1 ? 2 : 1) {
            fl_bytes file = jpeg((jpeg_file_spec){
                .channels = channels, .h_samples = 2, .app1 = exif_with(orientation)});
            for (fl_color_mode mode = 0; mode <= FL_COLOR_UNCHANGED; mode++) {
                fl_decode_options options = {.mode = mode, .apply_exif_orientation = true};
                assert_ok(assert_crops_agree(file, &options, 1, 3), &err);
                assert_ok(assert_crops_agree(file, &options, 4, 3), &err);
            }
            clean_up(state);
        }
    }
}

static void each_orientation_moves_the_pixels_as_exif_defines(void **state) {
    (void)state;
    /* The stored pixels are numbered 0 1 2 above 3 4 5. */
    static const char *const UPRIGHT[] = {"012345", "210543", "543210", "345012",
                                          "031425", "304152", "524130", "251403"};
    for (int orientation = 1; orientation <= 8; orientation++) {
        fl_bytes file = jpeg((jpeg_file_spec){3, 2, 1, .app1 = exif_with(orientation)});
        packed_image stored = decode(file, &UNCHANGED, 1), turned = decode(file, &UPRIGHT_GRAY, 1);
        assert_int_equal(stored.width, 3);
        assert_int_equal(turned.width, orientation < 5 ? 3 : 2);
        for (int i = 0; i < 6; i++)
            assert_int_equal(turned.pixels[i], stored.pixels[UPRIGHT[orientation - 1][i] - '0']);
    }
}

static void a_truncated_jpeg_fails_even_for_its_first_pixel(void **state) {
    (void)state;
    for (int kind = 0; kind < 3; kind++) {
        fl_bytes file =
            jpeg((jpeg_file_spec){.is_progressive = kind == 1, .is_arithmetic = kind == 2});
        for (size_t size = 3; size < file.size - 2; size += size < 200 ? 1 : 97)
            assert_refused(cut(file, size), FL_ERR_CORRUPT, "truncated");
    }
}

static void what_follows_the_scan_counts_only_up_to_the_end_marker(void **state) {
    (void)state;
    fl_bytes file = jpeg((jpeg_file_spec){0});
    packed_image whole = decode(file, &RGB, 1);
    fl_bytes bad_table = FL_LITERAL("\xff\xc4\0\x03\0"), zeros = FL_LITERAL("\0\0\0\0\0\0\0\0\0");
    assert_same(decode(splice_file(file, file.size, 0, bad_table, &arena), &RGB, 1), whole);
    assert_same(decode(splice_file(file, file.size - 2, 2, zeros, &arena), &RGB, 1), whole);
    assert_refused(splice_file(file, file.size - 2, 0, bad_table, &arena), FL_ERR_CORRUPT,
                   "corrupt");
}

static void a_damaged_jpeg_has_one_result_for_every_crop(void **state) {
    int decoded = 0, refused = 0;
    for (uint64_t seed = 0; seed < 400; seed++) {
        fl_rng rng = {seed, 0};
        fl_bytes file = jpeg((jpeg_file_spec){40, 40, 3, 2, 2, .is_progressive = seed % 3 == 1,
                                              .restart_mcus = seed % 3 == 2});
        size_t scan = find_marker(file, 0xDA, false);
        size_t offset = scan + fl_rng_below(&rng, file.size - scan - 1);
        uint8_t damage[] = {seed % 2 ? 0xFF : 0x55, 0xC0 + fl_rng_below(&rng, 64)};
        file = splice_file(file, offset, 2, (fl_bytes){damage, 2}, &arena);
        ++*(assert_crops_agree(file, &RGB, 1, 3) == FL_OK ? &decoded : &refused);
        clean_up(state);
    }
    assert_true(decoded > 50 && refused > 50);
}

static fl_bytes repeat_last_scan(fl_bytes file, int count) {
    size_t start = find_marker(file, 0xDA, true);
    fl_bytes scan = {file.data + start, file.size - 2 - start};
    for (int i = 0; i < count; i++)
        file = splice_file(file, start, 0, scan, &arena);
    return file;
}

static void the_number_of_scans_is_bounded(void **state) {
    (void)state;
    fl_bytes six_scans = jpeg((jpeg_file_spec){8, 8, 1, .is_progressive = true});
    decode(repeat_last_scan(six_scans, FL_MAX_JPEG_SCANS - 6), &RGB, 1);
    assert_refused(repeat_last_scan(six_scans, FL_MAX_JPEG_SCANS - 5), FL_ERR_LIMIT, "scans");
}

/* ---- PNG and WebP ---------------------------------------------------------------------------- */

enum {
    WIDTH = 13,
    HEIGHT = 11,
    PIXELS = WIDTH * HEIGHT
};

static fl_bytes png(png_file_spec spec) {
    spec.width = WIDTH;
    spec.height = HEIGHT;
    spec.bits = spec.bits ? spec.bits : 8;
    spec.samples = spec.samples ? spec.samples : make_noise(PIXELS * 8, &arena);
    return make_png_file(&spec, &arena);
}

static void narrow_png_samples_give_colours_levels_or_indices(void **state) {
    (void)state;
    for (int bits = 1; bits <= 8; bits *= 2) {
        uint8_t *samples = make_noise(PIXELS, &arena), top = (uint8_t)((1 << bits) - 1);
        for (int i = 0; i < PIXELS; i++)
            samples[i] &= top;
        png_file_spec spec = {.bits = bits, .is_interlaced = bits < 4, .samples = samples};
        packed_image levels = decode(png(spec), &UNCHANGED, 1);
        spec.color_type = PNG_COLOR_TYPE_PALETTE;
        packed_image colors = decode(png(spec), &RGB, 1);
        assert_same(decode(png(spec), &UNCHANGED, 1), (packed_image){samples, WIDTH, HEIGHT, 1});
        for (size_t i = 0; i < PIXELS; i++) {
            uint8_t color[] = {samples[i], 255 - samples[i], samples[i] ^ 85};
            assert_memory_equal(colors.pixels + 3 * i, color, 3);
            assert_int_equal(levels.pixels[i], samples[i] * 255 / top);
        }
    }
}

static void wide_grey_is_kept_or_scaled(void **state) {
    (void)state;
    uint8_t *samples = make_noise(2 * PIXELS, &arena);
    fl_bytes file = png((png_file_spec){.bits = 16, .samples = samples});
    packed_image wide = decode(file, &UNCHANGED, 1), rgb = decode(file, &RGB, 1);
    assert_int_equal(wide.pixel_bytes, 2);
    for (size_t i = 0; i < PIXELS; i++) {
        assert_int_equal(((const uint16_t *)wide.pixels)[i],
                         fl_read_big_endian(samples + 2 * i, 2));
        assert_int_equal(rgb.pixels[3 * i + 2], samples[2 * i]);
    }
}

static fl_bytes png_turned_by_text(void) {
    return png(
        (png_file_spec){.color_type = PNG_COLOR_TYPE_RGBA,
                        .text_key = "Raw profile type exif",
                        .text = "\nexif\n22\n49492a00080000000100\n120103000100000006000000"});
}

static void a_png_is_truncated_unless_only_its_end_chunk_is_missing(void **state) {
    (void)state;
    fl_bytes file = png_turned_by_text();
    assert_int_equal(decode(file, &UPRIGHT_GRAY, 1).width, HEIGHT);
    assert_same(decode(cut(file, file.size - 12), &RGB, 1), decode(file, &RGB, 1));
    assert_refused(cut(file, file.size - 20), FL_ERR_CORRUPT, "truncated");
    file = png((png_file_spec){0});
    for (size_t size = 1; size < file.size - 12; size++)
        assert_refused(cut(file, size), FL_ERR_CORRUPT, "truncated");
}

static void deflated_text_is_not_inflated_without_bound(void **state) {
    (void)state;
    size_t size = (size_t)8 << 20;
    char *text = memset(fl_arena_alloc(&arena, size + 1, 1), ' ', size);
    text[size] = '\0';
    fl_bytes file = png((png_file_spec){.text_key = "XML:com.adobe.xmp", .text = text});
    fl_arena scratch = {0};
    packed_image out;
    assert_ok(decode_in(&scratch, file, &UPRIGHT_GRAY, 1, NULL, &out), &err);
    assert_true(scratch.wanted_bytes < size / 2);
    fl_arena_free(&scratch);
}

#ifdef FL_HAVE_WEBP
static fl_bytes lossless_webp(const uint8_t *rgba) {
    uint8_t *data;
    size_t size = WebPEncodeLosslessRGBA(rgba, WIDTH, HEIGHT, WIDTH * 4, &data);
    fl_bytes file = cut((fl_bytes){data, size}, size);
    WebPFree(data);
    return file;
}

static void webp_keeps_or_drops_alpha_and_refuses_a_cut(void **state) {
    (void)state;
    uint8_t *rgba = make_noise(4 * PIXELS, &arena);
    for (size_t i = 0; i < PIXELS; i++)
        rgba[4 * i + 3] |= 1; /* the encoder does not keep the colour of what is invisible */
    fl_bytes file = lossless_webp(rgba);
    assert_same(decode(file, &UNCHANGED, 1), (packed_image){rgba, WIDTH, HEIGHT, 4});
    packed_image rgb = decode(file, &RGB, 1);
    for (size_t i = 0; i < PIXELS; i++)
        assert_memory_equal(rgb.pixels + 3 * i, rgba + 4 * i, 3);
    for (size_t size = 15; size < file.size; size++)
        assert_refused(cut(file, size), FL_ERR_CORRUPT, "truncated");
}
#else
static void webp_names_its_package(void **state) {
    (void)state;
    assert_refused(FL_LITERAL("RIFF\0\0\0\0WEBPVP8 "), FL_ERR_UNSUPPORTED, "libwebp-dev");
}
#endif

/* ---- Every format ---------------------------------------------------------------------------- */

static void assert_refused_before_allocating(fl_bytes file) {
    fl_arena scratch = {0};
    fl_image image;
    assert_fails(fl_image_open(&image, file, &RGB, &scratch, &err), &err, FL_ERR_LIMIT,
                 "13378 x 13378");
    assert_true(scratch.wanted_bytes < 100000);
    fl_arena_free(&scratch);
}

static void the_pixel_limit_comes_before_allocation(void **state) {
    (void)state;
    fl_bytes file = jpeg((jpeg_file_spec){0});
    size_t size_offset = find_marker(file, 0xC0, false) + 5;
    assert_refused_before_allocating(
        splice_file(file, size_offset, 4, FL_LITERAL("\x34\x42\x34\x42"), &arena));

    file =
        splice_file(png((png_file_spec){0}), 16, 8, FL_LITERAL("\0\0\x34\x42\0\0\x34\x42"), &arena);
    uLong crc = crc32(0, file.data + 12, 17);
    uint8_t crc_bytes[] = {crc >> 24, crc >> 16, crc >> 8, crc};
    assert_refused_before_allocating(splice_file(file, 29, 4, (fl_bytes){crc_bytes, 4}, &arena));
#ifdef FL_HAVE_WEBP
    assert_refused_before_allocating(splice_file(lossless_webp(make_noise(4 * PIXELS, &arena)), 21,
                                                 4, FL_LITERAL("\x41\x74\x10\x0d"), &arena));
#endif
}

static void a_file_that_is_no_image_is_called_what_it_is(void **state) {
    (void)state;
    assert_refused(NONE, FL_ERR_CORRUPT, "empty");
    assert_refused(FL_LITERAL("\0\0\0\0\0\0\0\0\0"), FL_ERR_CORRUPT, "zero bytes");
    assert_refused(FL_LITERAL("\xef\xbb\xbf\r\n <!DOCTYPE HTML>"), FL_ERR_CORRUPT, "HTML page");
    assert_refused(FL_LITERAL("version https://git-lfs"), FL_ERR_CORRUPT, "git lfs pull");
    assert_refused(FL_LITERAL("GIF89a\1\0\1\0"), FL_ERR_UNSUPPORTED, "GIF images");
    assert_refused(FL_LITERAL("some other words"), FL_ERR_UNSUPPORTED, "not a JPEG, PNG or WebP");
}

static fl_status fallback_status;

static fl_status one_pixel_fallback(fl_image *image, fl_bytes encoded,
                                    const fl_decode_options *options, fl_arena *scratch,
                                    fl_error *cause) {
    (void)encoded, (void)options, (void)scratch;
    if (fallback_status != FL_OK)
        return fl_fail(cause, fallback_status, "the fallback says no");
    *image = (fl_image){.width = 1, .height = 1, .channels = 3, .dtype = FL_UINT8, .pixels = "rgb"};
    return FL_OK;
}

static fl_decode_route route_of(fl_bytes file) {
    fl_image image;
    packed_image out;
    assert_ok(fl_image_open(&image, file, &RGB, &arena, &err), &err);
    assert_ok(decode_rect(&image, whole_rect(&image, 1), 1, &out, &arena, &err), &err);
    return image.route;
}

static void the_fallback_gets_what_the_libraries_cannot_do(void **state) {
    (void)state;
    fl_bytes progressive = jpeg((jpeg_file_spec){.is_progressive = true});
    fl_bytes lossless = splice_file(progressive, find_marker(progressive, 0xC2, false) + 1, 1,
                                    FL_LITERAL("\xc3"), &arena);
    size_t last_scan = find_marker(progressive, 0xDA, true);
    fl_bytes lacks_a_scan =
        splice_file(progressive, last_scan, progressive.size - 2 - last_scan, NONE, &arena);
    fl_bytes gif = FL_LITERAL("GIF89a\1\0\1\0"), cut_png = cut(png((png_file_spec){0}), 60);

    fl_set_fallback_decoder(one_pixel_fallback);
    fallback_status = FL_OK;
    assert_int_equal(route_of(progressive), FL_ROUTE_FIRST_VISIT);
    assert_int_equal(route_of(gif), FL_ROUTE_FALLBACK);
    assert_int_equal(route_of(lossless), FL_ROUTE_FALLBACK);
    assert_int_equal(route_of(cut_png), FL_ROUTE_FALLBACK);
    assert_int_equal(route_of(lacks_a_scan),
                     fl_libjpeg_smooths_like_pillow() ? FL_ROUTE_LIBRARY : FL_ROUTE_FALLBACK);

    fallback_status = FL_ERR_CORRUPT;
    assert_refused(gif, FL_ERR_CORRUPT, "GIF file: the fallback says no");
    assert_refused(lossless, FL_ERR_UNSUPPORTED, "hierarchical JPEG; the fallback says no");
    assert_refused(cut_png, FL_ERR_CORRUPT, "PNG file is truncated");
    assert_int_equal(route_of(lacks_a_scan), FL_ROUTE_LIBRARY);
    assert_ok(assert_crops_agree(lacks_a_scan, &RGB, 1, 20), &err);

    fallback_status = FL_ERR_INTERRUPTED;
    assert_refused(cut_png, FL_ERR_INTERRUPTED, "the fallback says no");
}

static void only_our_own_decoders_files_can_be_indexed(void **state) {
    (void)state;
    fl_bytes files[] = {NONE, png((png_file_spec){0}),
                        jpeg((jpeg_file_spec){.is_arithmetic = true})};
    for (size_t i = 0; i < FL_COUNT(files); i++)
        assert_int_equal(fl_image_index(files[i], NULL, &arena), FL_ROUTE_LIBRARY);
}

/* An arena asks for memory only when its chunk is full. Filling the first chunk by steps makes each
 * early request in turn the one that asks, and the later ones are too large to fit. */
static void assert_survives_each_failure(fl_bytes file) {
    packed_image expected = decode(file, &UPRIGHT_GRAY, 1), out;
    int failures = 0;
    for (size_t filled_bytes = 0; filled_bytes < 4096; filled_bytes += 64) {
        bool has_fired = true;
        for (int64_t count = 0; has_fired; count++) {
            fl_arena scratch = {0};
            assert_non_null(fl_arena_alloc(&scratch, filled_bytes, 1));
            fl_fault_after(count);
            fl_status status = decode_in(&scratch, file, &UPRIGHT_GRAY, 1, NULL, &out);
            has_fired = fl_fault_after(-1) < 0;
            if (status == FL_OK)
                assert_same(out, expected);
            else
                assert_fails(status, &err, FL_ERR_MEMORY, "out of memory");
            failures += status != FL_OK;
            fl_arena_free(&scratch);
        }
    }
    assert_true(failures > 0);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    assert_survives_each_failure(jpeg((jpeg_file_spec){.h_samples = 2, .app1 = exif_with(6)}));
    assert_survives_each_failure(jpeg((jpeg_file_spec){.channels = 4, .is_progressive = true}));
    assert_survives_each_failure(png_turned_by_text());
#ifdef FL_HAVE_WEBP
    assert_survives_each_failure(lossless_webp(make_noise(4 * PIXELS, &arena)));
#endif
}

#define TEST(name) cmocka_unit_test_teardown(name, clean_up)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_jpeg_crop_is_part_of_the_library_s_whole_image),
        TEST(jpeg_crops_hold_in_every_mode_and_orientation),
        TEST(each_orientation_moves_the_pixels_as_exif_defines),
        TEST(a_truncated_jpeg_fails_even_for_its_first_pixel),
        TEST(what_follows_the_scan_counts_only_up_to_the_end_marker),
        TEST(a_damaged_jpeg_has_one_result_for_every_crop),
        TEST(the_number_of_scans_is_bounded),
        TEST(narrow_png_samples_give_colours_levels_or_indices),
        TEST(wide_grey_is_kept_or_scaled),
        TEST(a_png_is_truncated_unless_only_its_end_chunk_is_missing),
        TEST(deflated_text_is_not_inflated_without_bound),
#ifdef FL_HAVE_WEBP
        TEST(webp_keeps_or_drops_alpha_and_refuses_a_cut),
#else
        TEST(webp_names_its_package),
#endif
        TEST(the_pixel_limit_comes_before_allocation),
        TEST(a_file_that_is_no_image_is_called_what_it_is),
        TEST(the_fallback_gets_what_the_libraries_cannot_do),
        TEST(only_our_own_decoders_files_can_be_indexed),
        TEST(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
