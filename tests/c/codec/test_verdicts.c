/* PNG and WebP on first and later visits: the same pixels and the same failures for every crop. */
#include "codec/format.h"
#include "codec/jpeg/decoder.h"
#include "support/cache_sandbox.h"
#include "support/check.h"
#include "support/decode_rect.h"
#include "support/image_files.h"

#include <png.h>
#include <zlib.h>
#ifdef FL_HAVE_WEBP
#include <webp/encode.h>
#endif

enum {
    WIDTH = 171,
    HEIGHT = 75,
    PIXELS = WIDTH * HEIGHT,
    STRIDE = 1 + 3 * WIDTH,
    HEADER_BYTES = 33, /* of a PNG, to the end of IHDR */
};

static fl_arena arena;
static fl_error err;
static fl_keyed *store;

static int set_up(void **state) {
    int result = sandbox_enter(state);
    store = fl_jpeg_open_store();
    return result;
}

static int tear_down(void **state) {
    fl_keyed_close(store);
    fl_arena_free(&arena);
    return sandbox_leave(state);
}

typedef struct visit {
    fl_status status;
    fl_decode_route route;
    packed_image image;
} visit;

static visit decode(fl_bytes file, fl_color_mode mode, fl_keyed *records, const fl_rect *rect) {
    fl_image image;
    fl_decode_options options = {.mode = mode, .entry_points = records};
    visit result = {.status = fl_image_open(&image, file, &options, &arena, &err)};
    if (result.status == FL_OK)
        result.status = decode_rect(&image, rect ? *rect : whole_rect(&image, 1), 1, &result.image,
                                    &arena, &err);
    result.route = image.route;
    return result;
}

/* `whole` is what the file must give. Returns the route of the last visit. */
static fl_decode_route assert_visits_give(fl_bytes file, fl_color_mode mode, visit whole,
                                          int count) {
    fl_rng rng = {fl_hash_bytes(mode, file.data, file.size), 0};
    visit part = {0};
    for (int i = 0; i < count; i++) {
        fl_rect rect = random_part(&rng, (fl_rect){0, 0, WIDTH, HEIGHT});
        part = decode(file, mode, store, &rect);
        assert_int_equal(part.status, whole.status);
        assert_true(part.status != FL_OK || is_part_of(&part.image, &whole.image, rect));
    }
    return part.route;
}

static fl_decode_route assert_visits_agree(fl_bytes file, fl_color_mode mode, int count) {
    return assert_visits_give(file, mode, decode(file, mode, NULL, NULL), count);
}

/* ---- PNG ------------------------------------------------------------------------------------- */

static void every_kind_of_png_equals_libpng_s_reading_of_its_interlaced_twin(void **state) {
    (void)state;
    static const int KINDS[][2] = {{0, 1}, {0, 2}, {0, 4}, {0, 8}, {0, 16}, {2, 8}, {2, 16}, {3, 1},
                                   {3, 2}, {3, 4}, {3, 8}, {4, 8}, {4, 16}, {6, 8}, {6, 16}};
    for (size_t k = 0; k < FL_COUNT(KINDS); k++) {
        uint8_t *samples = make_noise(8 * PIXELS, &arena);
        for (size_t i = 0; KINDS[k][1] < 8 && i < PIXELS; i++)
            samples[i] &= (1 << KINDS[k][1]) - 1;
        png_file_spec spec = {WIDTH, HEIGHT, KINDS[k][1], KINDS[k][0], .samples = samples};
        fl_bytes file = make_png_file(&spec, &arena);
        spec.is_interlaced = true;
        fl_bytes twin = make_png_file(&spec, &arena);
        assert_int_equal(fl_image_index(twin, store, &arena), FL_ROUTE_LIBRARY);
        for (fl_color_mode mode = 0; mode <= FL_COLOR_UNCHANGED; mode++) {
            visit whole = decode(twin, mode, store, NULL);
            assert_ok(whole.status, &err);
            assert_int_equal(assert_visits_give(file, mode, whole, 6), FL_ROUTE_ENTRY_POINTS);
        }
        fl_arena_reset(&arena);
    }
}

/* Small differences, which deflate into both literals and matches. */
static uint8_t *filtered_rows(void) {
    uint8_t *rows = make_noise(STRIDE * (HEIGHT + 1), &arena);
    for (size_t i = 0; i < STRIDE * (HEIGHT + 1); i++)
        rows[i] = i % STRIDE ? rows[i] % 8 : rows[i] < 8 ? rows[i] % 2 : 2 + rows[i] % 3;
    return rows;
}

static fl_bytes deflated(const uint8_t *rows, size_t size_bytes, int level) {
    uLongf size = compressBound(size_bytes);
    uint8_t *stream = fl_arena_alloc(&arena, size, 1);
    assert_int_equal(compress2(stream, &size, rows, size_bytes, level), Z_OK);
    return (fl_bytes){stream, size};
}

/* An RGB file with the stream in chunks of that size, whose CRCs are not checked. */
static fl_bytes png_of(fl_bytes stream, size_t chunk_bytes) {
    fl_bytes plain = make_png_file(
        &(png_file_spec){WIDTH, HEIGHT, 8, PNG_COLOR_TYPE_RGB,
                         .samples = memset(fl_arena_alloc(&arena, PIXELS, 3), 0, 3 * PIXELS)},
        &arena);
    size_t size = HEADER_BYTES + stream.size + ((stream.size - 1) / chunk_bytes + 2) * 12;
    uint8_t *file = memset(fl_arena_alloc(&arena, size, 1), 0, size), *next = file + HEADER_BYTES;
    memcpy(file, plain.data, HEADER_BYTES);
    for (size_t at = 0, count; at < stream.size; at += count, next += 12 + count) {
        count = FL_MIN(chunk_bytes, stream.size - at);
        png_save_uint_32(next, (png_uint_32)count);
        memcpy(next + 4, (const char[]){'I', 'D', 'A', 'T'}, 4);
        memcpy(next + 8, stream.data + at, count);
    }
    memcpy(next, plain.data + plain.size - 12, 12);
    return (fl_bytes){file, size};
}

static void chunks_of_any_size_give_the_same_pixels(void **state) {
    (void)state;
    static const size_t SIZES[] = {2, 3, 7, 100, 8192, 1 << 20};
    const uint8_t *rows = filtered_rows();
    /* libpng gets a file whose zlib header is split. */
    visit whole = decode(png_of(deflated(rows, STRIDE * HEIGHT, 1), 1), FL_COLOR_RGB, store, NULL);
    assert_ok(whole.status, &err);
    assert_int_equal(whole.route, FL_ROUTE_LIBRARY);
    for (int level = 0; level <= 6; level += 6) {
        fl_bytes stream = deflated(rows, STRIDE * HEIGHT, level);
        for (size_t i = 0; i < FL_COUNT(SIZES); i++)
            assert_int_equal(assert_visits_give(png_of(stream, SIZES[i]), FL_COLOR_RGB, whole, 4),
                             FL_ROUTE_ENTRY_POINTS);
    }
}

static void assert_never_whole(fl_bytes stream, fl_status expected) {
    fl_bytes file = png_of(stream, 5000);
    assert_int_equal(fl_image_index(file, store, &arena), FL_ROUTE_LIBRARY);
    assert_int_equal(decode(file, FL_COLOR_RGB, store, &(fl_rect){0, 0, 1, 1}).status, expected);
    assert_visits_agree(file, FL_COLOR_RGB, 2);
    assert_int_equal(fl_keyed_size(store), 0);
}

static void a_fault_in_a_png_s_last_row_fails_its_first_pixel(void **state) {
    (void)state;
    uint8_t *rows = filtered_rows();
    fl_bytes stream = deflated(rows, STRIDE * HEIGHT, 6);
    uint8_t wrong = stream.data[stream.size - 1] ^ 1;
    assert_never_whole(splice_file(stream, stream.size - 1, 1, (fl_bytes){&wrong, 1}, &arena),
                       FL_ERR_CORRUPT);
    assert_never_whole((fl_bytes){stream.data, stream.size - 20}, FL_ERR_CORRUPT);
    assert_never_whole(deflated(rows, STRIDE * HEIGHT - 1, 6), FL_ERR_CORRUPT);
    assert_never_whole(deflated(rows, STRIDE * HEIGHT + 1, 6), FL_OK);
    assert_never_whole(deflated(rows, STRIDE * (HEIGHT + 1), 6), FL_OK);
    rows[STRIDE * (HEIGHT - 1)] = 5;
    assert_never_whole(deflated(rows, STRIDE * HEIGHT, 6), FL_ERR_CORRUPT);
}

static void assert_indexed_once(fl_bytes file) {
    assert_int_equal(decode(file, FL_COLOR_RGB, NULL, NULL).route, FL_ROUTE_LIBRARY);
    assert_int_equal(fl_image_index(file, store, &arena), FL_ROUTE_FIRST_VISIT);
    assert_int_equal(fl_image_index(file, store, &arena), FL_ROUTE_ENTRY_POINTS);
    assert_int_equal(decode(file, FL_COLOR_RGB, store, NULL).route, FL_ROUTE_ENTRY_POINTS);
    assert_int_equal(decode(file, FL_COLOR_RGB, NULL, NULL).route, FL_ROUTE_LIBRARY);
}

/* The record of the clean file is there, and must not vouch for its damaged copies.
 * Returns how many of those are refused. */
static int assert_damage_is_never_missed(fl_bytes file) {
    assert_indexed_once(file);
    int refused = 0;
    for (uint64_t seed = 0; seed < 40; seed++) {
        fl_rng rng = {seed, 0};
        size_t count = 1 + fl_rng_below(&rng, 200);
        size_t offset = HEADER_BYTES + fl_rng_below(&rng, file.size - count - HEADER_BYTES);
        fl_bytes damaged =
            splice_file(file, offset, count, (fl_bytes){make_noise(count, &arena), count}, &arena);
        visit whole = decode(damaged, FL_COLOR_UNCHANGED, NULL, NULL);
        assert_visits_give(damaged, FL_COLOR_UNCHANGED, whole, 3);
        refused += whole.status != FL_OK;
    }
    return refused;
}

static void a_damaged_png_has_one_result_on_every_visit(void **state) {
    (void)state;
    fl_bytes file = png_of(deflated(filtered_rows(), STRIDE * HEIGHT, 6), 5000);
    assert_true(assert_damage_is_never_missed(file) > 0);
}

static void a_small_file_gets_no_record(void **state) {
    (void)state;
    uint8_t *rows = memset(filtered_rows(), 0, STRIDE * HEIGHT);
    fl_bytes file = png_of(deflated(rows, STRIDE * HEIGHT, 6), 5000);
    assert_int_equal(fl_image_index(file, store, &arena), FL_ROUTE_LIBRARY);
    assert_int_equal(assert_visits_agree(file, FL_COLOR_RGB, 2), FL_ROUTE_LIBRARY);
    assert_int_equal(fl_keyed_size(store), 0);
}

/* ---- WebP ------------------------------------------------------------------------------------ */

#ifdef FL_HAVE_WEBP
enum {
    STRONG_FILTER,
    SIMPLE_FILTER,
    WITH_ALPHA,
    LOSSLESS,
    FEW_COLORS,
    WEBP_KINDS
};

/* Smooth enough for the loop filter to work on, with noise so that a wrong neighbour shows. */
static uint8_t *webp_pixels(int kind) {
    uint8_t *rgba = make_noise(4 * PIXELS, &arena);
    for (size_t i = 0; i < 4 * PIXELS; i++) {
        size_t x = i / 4 % WIDTH, y = i / 4 / WIDTH, channel = i % 4;
        size_t wave = (x * (channel + 2) + y * (5 - channel)) % 400;
        rgba[i] = (uint8_t)((wave < 200 ? wave : 400 - wave) + rgba[i] % 48);
        rgba[i] = channel == 3 && kind != WITH_ALPHA ? 255
                  : kind == FEW_COLORS               ? rgba[i] & 1
                                                     : rgba[i];
    }
    return rgba;
}

static fl_bytes webp_of(int kind) {
    WebPConfig config;
    WebPPicture picture;
    WebPMemoryWriter writer;
    assert_true(WebPConfigInit(&config) && WebPPictureInit(&picture));
    WebPMemoryWriterInit(&writer);
    config.filter_type = kind != SIMPLE_FILTER;
    config.filter_strength = 100;
    config.method = 2;
    config.lossless = picture.use_argb = kind >= LOSSLESS;
    picture.width = WIDTH;
    picture.height = HEIGHT;
    picture.writer = WebPMemoryWrite;
    picture.custom_ptr = &writer;
    assert_true(WebPPictureImportRGBA(&picture, webp_pixels(kind), 4 * WIDTH));
    assert_true(WebPEncode(&config, &picture));
    fl_bytes file = splice_file((fl_bytes){writer.mem, writer.size}, 0, 0, (fl_bytes){0}, &arena);
    WebPPictureFree(&picture);
    WebPMemoryWriterClear(&writer);
    return file;
}

static void every_webp_crop_is_part_of_the_whole_image(void **state) {
    (void)state;
    for (int kind = 0; kind < WEBP_KINDS; kind++) {
        fl_bytes file = webp_of(kind);
        for (fl_color_mode mode = 0; mode <= FL_COLOR_UNCHANGED; mode++)
            assert_int_equal(assert_visits_agree(file, mode, 50), FL_ROUTE_ENTRY_POINTS);
    }
}

static void a_damaged_webp_has_one_result_on_every_visit(void **state) {
    (void)state;
    assert_damage_is_never_missed(webp_of(STRONG_FILTER));
    assert_damage_is_never_missed(webp_of(WITH_ALPHA));
    assert_true(assert_damage_is_never_missed(webp_of(LOSSLESS)) > 0);
}

/* The sizes of the file and of its one chunk are made to fit, so only decoding shows the cut. */
static void a_webp_that_lacks_its_last_rows_fails_its_first_pixel(void **state) {
    (void)state;
    for (int kind = STRONG_FILTER; kind <= LOSSLESS; kind += LOSSLESS) {
        fl_bytes file = webp_of(kind);
        uint32_t size = (uint32_t)file.size - 100;
        file = splice_file(file, size, 100, (fl_bytes){0}, &arena);
        file = splice_file(file, 4, 4, (fl_bytes){(uint8_t *)&(uint32_t){size - 8}, 4}, &arena);
        file = splice_file(file, 16, 4, (fl_bytes){(uint8_t *)&(uint32_t){size - 20}, 4}, &arena);
        for (int i = 0; i < 2; i++)
            assert_int_equal(decode(file, FL_COLOR_RGB, store, &(fl_rect){0, 0, 1, 1}).status,
                             FL_ERR_CORRUPT);
        assert_int_equal(fl_image_index(file, store, &arena), FL_ROUTE_LIBRARY);
    }
}
#endif

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_kind_of_png_equals_libpng_s_reading_of_its_interlaced_twin),
        TEST(chunks_of_any_size_give_the_same_pixels),
        TEST(a_fault_in_a_png_s_last_row_fails_its_first_pixel),
        TEST(a_damaged_png_has_one_result_on_every_visit),
        TEST(a_small_file_gets_no_record),
#ifdef FL_HAVE_WEBP
        TEST(every_webp_crop_is_part_of_the_whole_image),
        TEST(a_damaged_webp_has_one_result_on_every_visit),
        TEST(a_webp_that_lacks_its_last_rows_fails_its_first_pixel),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
