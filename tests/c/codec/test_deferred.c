#include "base/random.h"
#include "codec/libjpeg.h"
#include "kernels/tensor.h"
#include "ops/image/deferred.h"
#include "support/check.h"
#include "support/guarded.h"
#include "support/image_files.h"

#include <string.h>

static int32_t between(fl_rng *rng, int32_t low, int32_t high) {
    return low + (int32_t)fl_rng_below(rng, (uint64_t)(high - low) + 1);
}

static void levels_are_mapped_at_every_length(void **state) {
    (void)state;
    guarded in = guarded_create(4096, 1), out = guarded_create(4096, 2);
    guarded items = guarded_create(sizeof(uint32_t[3][FL_LEVELS]), 3);
    for (int variant = 0; variant < 8; variant++) {
        size_t item_bytes = variant & 1 ? 4 : 2, channels = variant & 2 ? 3 : 1;
        size_t first = channels == 1 ? 2 : 0;
        const uint8_t *table = guarded_tail(items, item_bytes * 3 * FL_LEVELS);
        fl_level_tables tables = {table, item_bytes, variant & 4};
        for (size_t count = 0; count < 200; count += channels) {
            uint8_t *levels = guarded_tail(in, count), *got = guarded_tail(out, count * item_bytes);
            fl_map_levels(&tables, (int32_t)first, (int32_t)channels, levels, count, got);
            for (size_t i = 0; i < count; i++)
                assert_memory_equal(got + i * item_bytes,
                                    table + ((first + i % channels) * FL_LEVELS + levels[i]) *
                                                item_bytes,
                                    item_bytes);
        }
    }
    guarded_destroy(in);
    guarded_destroy(out);
    guarded_destroy(items);
}

static void standardizing_rounds_each_step(void **state) {
    (void)state;
    guarded in = guarded_create(4096, 1), out = guarded_create(4096, 2);
    for (size_t count = 0; count < 80; count++) {
        float *values = (float *)guarded_tail(in, count * sizeof *values);
        float *got = (float *)guarded_tail(out, count * sizeof *got);
        for (size_t i = 0; i < count; i++)
            values[i] = (float)(i * 3 + count) / 255;
        fl_standardize(values, count, 0.485F, 0.229F, got);
        for (size_t i = 0; i < count; i++) {
            float expected = (values[i] - 0.485F) / 0.229F;
            assert_memory_equal(got + i, &expected, sizeof expected);
        }
    }
    guarded_destroy(in);
    guarded_destroy(out);
}

/* The same pixels as a JPEG, as planes and as Pillow holds them. The last two end at a guard. */
static void make_sources(fl_deferred_source sources[3], jpeg_file_spec spec, guarded planar,
                         guarded packed, fl_arena *arena) {
    fl_bytes file = make_jpeg_file(&spec, arena);
    size_t channels = (size_t)spec.channels, area = (size_t)spec.width * (size_t)spec.height;
    fl_raster raster = {.width = spec.width,
                        .height = spec.height,
                        .kind = channels == 1 ? FL_RASTER_GRAY : FL_RASTER_RGB,
                        .pixels = fl_arena_alloc(arena, area, channels)};
    assert_int_equal(fl_libjpeg_read(file, &raster, (fl_rect){0, 0, spec.width, spec.height}, 1,
                                     fl_raster_sink(&raster), arena, NULL),
                     FL_OK);
    uint8_t *planes = guarded_tail(planar, area * channels),
            *pixels = guarded_tail(packed, area * 4);
    for (size_t i = 0; i < area * channels; i++)
        planes[i % channels * area + i / channels] = pixels[i / channels * 4 + i % channels] =
            ((const uint8_t *)raster.pixels)[i];

    for (int i = 0; i < 3; i++)
        sources[i] = (fl_deferred_source){
            .width = spec.width, .height = spec.height, .channels = spec.channels};
    fl_jpeg jpeg;
    assert_true(fl_jpeg_open(&jpeg, file, arena));
    assert_int_equal(fl_jpeg_check(&jpeg, NULL, arena, &sources[0].entries), FL_JPEG_FIRST_VISIT);
    sources[0].jpeg = file;
    sources[1].pixels = planes;
    sources[2].pixels = pixels;
    sources[2].pixel_bytes = 4;
}

static void every_kind_of_source_gives_the_same_pixels(void **state) {
    (void)state;
    guarded planar = guarded_create(1 << 15, 1), packed = guarded_create(1 << 15, 2);
    fl_rng rng = {5, 0};
    for (int trial = 0; trial < 300; trial++) {
        fl_arena arena = {0};
        jpeg_file_spec file = {.width = between(&rng, 1, 90),
                               .height = between(&rng, 1, 40),
                               .channels = trial % 3 ? 3 : 1,
                               .h_samples = between(&rng, 1, 2)};
        fl_deferred_source sources[3];
        make_sources(sources, file, planar, packed, &arena);
        fl_pixel_format format = {.dtype = FL_UINT8, .is_planar = trial & 1};
        fl_deferred_job job = {.crop_x = between(&rng, 0, file.width - 1),
                               .crop_y = between(&rng, 0, file.height - 1),
                               .is_bgr = trial & 2};
        int32_t width = file.width - job.crop_x, height = file.height - job.crop_y;
        job.render = (fl_render_spec){.channels = trial & 4 ? 3 : file.channels,
                                      .source_width = width,
                                      .source_height = height,
                                      .resized_width = trial & 8 ? width : between(&rng, 1, 50),
                                      .resized_height = trial & 8 ? height : between(&rng, 1, 50),
                                      .filter = FL_FILTER_BICUBIC,
                                      .flip_x = trial & 16,
                                      .format = &format};
        fl_rect all = {0, 0, job.render.resized_width, job.render.resized_height};
        job.render.window = all;
        size_t size_bytes = (size_t)all.width * (size_t)all.height * (size_t)job.render.channels;
        void *results[3];
        for (int i = 0; i < 3; i++) {
            job.source = sources[i];
            job.render.out = results[i] = fl_arena_alloc(&arena, size_bytes, 1);
            assert_true(fl_deferred_render(&job, &arena));
            assert_memory_equal(results[i], results[0], size_bytes);
        }
        fl_arena_free(&arena);
    }
    guarded_destroy(planar);
    guarded_destroy(packed);
}

static void a_file_that_is_cut_short_is_declined_before_any_crop(void **state) {
    (void)state;
    fl_arena arena = {0};
    fl_bytes file =
        make_jpeg_file(&(jpeg_file_spec){.width = 64, .height = 64, .channels = 3}, &arena);
    file.size -= 9;
    fl_jpeg jpeg;
    fl_jpeg_entries entries;
    assert_true(fl_jpeg_open(&jpeg, file, &arena));
    assert_int_equal(fl_jpeg_check(&jpeg, NULL, &arena, &entries), FL_JPEG_DECLINED);
    fl_arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(levels_are_mapped_at_every_length),
        cmocka_unit_test(standardizing_rounds_each_step),
        cmocka_unit_test(every_kind_of_source_gives_the_same_pixels),
        cmocka_unit_test(a_file_that_is_cut_short_is_declined_before_any_crop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
