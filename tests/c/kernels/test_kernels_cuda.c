/* The CUDA kernels and their launch plan, run on the host, against the CPU's decoder and resize.
 * Blocks and threads run in a shuffled order, on memory that starts as noise. */
#include "codec/jpeg/entries.h"
#include "kernels/cuda/batch.h"
#include "ops/image/device_job.h"
#include "support/cache_sandbox.h"
#include "support/check.h"
#include "support/image_files.h"
#include "support/jpeg_cases.h"

enum {
    MOST_IMAGES = 8
};

static fl_arena arena;
static fl_keyed *store;
static fl_meter meter;
static fl_error err;

static int set_up(void **state) {
    int result = sandbox_enter(state);
    store = fl_jpeg_open_store();
    meter.counters = (fl_counters){0};
    return result || !store;
}

static int tear_down(void **state) {
    fl_keyed_close(store);
    fl_arena_free(&arena);
    return sandbox_leave(state);
}

static int32_t below(fl_rng *rng, int64_t bound) {
    return (int32_t)fl_rng_below(rng, (uint64_t)bound);
}

static void *garbage(size_t size_bytes) {
    return memset(fl_arena_alloc(&arena, size_bytes, 1), 0x5A, size_bytes);
}

static fl_view view_of(fl_bytes file) {
    fl_view view = {.arena = &arena, .env.meter = &meter};
    fl_decode_options options = {.apply_exif_orientation = true, .entry_points = store};
    assert_ok(fl_view_of_encoded(&view, file, &options, &err), &err);
    return view;
}

static fl_bytes job_of(fl_view view, bool adds_digest) {
    fl_bytes job;
    assert_ok(fl_device_job_of(&view, adds_digest, NULL, &job, &err), &err);
    return job;
}

static fl_cuda_batch *pack(fl_bytes *jobs, size_t count, size_t scratch_bytes) {
    assert_int_equal(fl_cuda_count_alike(jobs, count), count);
    fl_cuda_batch *batch = garbage(fl_cuda_batch_bytes(jobs, count));
    fl_cuda_pack(jobs, count, scratch_bytes, batch);
    return batch;
}

static uint8_t *run(const fl_cuda_batch *batch) {
    static uint64_t seed;
    fl_cuda_launch memory = {(const uint8_t *)batch, garbage(batch->scratch_bytes),
                             garbage(batch->count * batch->image_bytes), 0};
    assert_ok(fl_cuda_launch_all(batch, memory, fl_cuda_launch_on_host, &seed, &err), &err);
    return memory.out;
}

static const fl_cuda_batch *check_views(fl_view *views, size_t count, size_t scratch_bytes) {
    fl_bytes jobs[MOST_IMAGES];
    for (size_t i = 0; i < count; i++)
        jobs[i] = job_of(views[i], false);
    const fl_cuda_batch *batch = pack(jobs, count, scratch_bytes);
    const uint8_t *result = run(batch);
    for (size_t i = 0; i < count; i++, result += batch->image_bytes) {
        fl_view view = views[i];
        fl_meter uncounted = {0};
        fl_value expected, type = fl_cuda_job_type(jobs[i]);
        view.env.meter = &uncounted;
        assert_ok(fl_view_finish(&view, NULL, false, &expected, &err), &err);
        assert_true(fl_value_same_type(&type, &expected));
        assert_true(memcmp(result, expected.data, expected.size_bytes) == 0);
    }
    return batch;
}

static void check_on_device(fl_view view) {
    assert_int_equal(check_views(&view, 1, 0)->jpeg_count, 1);
}

static void crop_at_random(fl_view *view, fl_rng *rng) {
    fl_rect rect = jpeg_random_rect(view->window.width, view->window.height, rng);
    assert_ok(fl_view_crop(view, rect, &err), &err);
}

static void resize(fl_view *view, int32_t width, int32_t height, fl_filter filter) {
    assert_ok(fl_view_resize(view, width, height, filter, &err), &err);
}

static void flip_at_random(fl_view *view, fl_rng *rng) {
    for (int is_vertical = 0; is_vertical < 2; is_vertical++)
        if (below(rng, 2))
            assert_ok(fl_view_flip(view, is_vertical, &err), &err);
}

static jpeg_recipe random_recipe(int32_t least_side, int32_t most_side, fl_rng *rng) {
    static const int qualities[] = {10, 75, 96, 100};
    jpeg_recipe recipe;
    recipe.width = least_side + below(rng, most_side - least_side + 1);
    recipe.height = least_side + below(rng, most_side - least_side + 1);
    recipe.sampling = below(rng, SAMPLINGS);
    recipe.tables = below(rng, TABLE_KINDS);
    recipe.quality = qualities[below(rng, FL_COUNT(qualities))];
    recipe.restart_mcus = below(rng, 2) ? 0 : 1 + below(rng, 1 << below(rng, 7));
    return recipe;
}

static fl_bytes random_photo(int32_t least_side, int32_t most_side, fl_rng *rng) {
    return jpeg_make_photo(random_recipe(least_side, most_side, rng), rng, &arena);
}

static void tiny_images_match_at_every_sampling(void **state) {
    (void)state;
    static const int32_t sides[] = {1, 2, 4, 5, 8, 9, 16, 17};
    fl_rng rng = {1, 0};
    for (size_t i = 0; i < FL_COUNT(sides) * FL_COUNT(sides) * SAMPLINGS; i++) {
        fl_arena_reset(&arena);
        jpeg_recipe recipe = random_recipe(1, 1, &rng);
        recipe.width = sides[i % FL_COUNT(sides)];
        recipe.height = sides[i / FL_COUNT(sides) % FL_COUNT(sides)];
        recipe.sampling = i / FL_COUNT(sides) / FL_COUNT(sides);
        check_on_device(view_of(jpeg_make_photo(recipe, &rng, &arena)));
    }
}

/* Crafted files have runs past the end of a block, and overflow the IDCT. */
static void crops_match_on_first_and_later_visits(void **state) {
    (void)state;
    fl_rng rng = {2, 0};
    for (int i = 0; i < 90; i++) {
        fl_arena_reset(&arena);
        fl_bytes file = i % 3 ? random_photo(20, 220, &rng)
                              : jpeg_make_crafted(random_recipe(20, 120, &rng), &rng, &arena);
        for (int visit = 0; visit < 3; visit++) {
            fl_view view = view_of(file);
            crop_at_random(&view, &rng);
            check_on_device(view);
        }
    }
    const int64_t *images = meter.counters.images;
    assert_in_range(images[FL_ROUTE_ENTRY_POINTS], 100, 180);
    assert_int_equal(images[FL_ROUTE_FIRST_VISIT] + images[FL_ROUTE_ENTRY_POINTS], 270);
}

/* Fill bytes move the stuffed bytes and the markers across the ends of chunks, and some fill whole
 * chunks. What follows the scan is no part of it. */
static void fill_bytes_and_trailers_are_dropped(void **state) {
    (void)state;
    fl_rng rng = {10, 0};
    uint8_t ones[3000];
    memset(ones, 0xFF, sizeof ones);
    for (int i = 0; i < 60; i++) {
        fl_arena_reset(&arena);
        jpeg_recipe recipe = {70, 60, i % SAMPLINGS, i % TABLE_KINDS, 100, i % 3};
        fl_bytes file = jpeg_make_photo(recipe, &rng, &arena);
        fl_jpeg jpeg;
        assert_true(fl_jpeg_open(&jpeg, file, &arena));
        size_t first_byte = file.size - jpeg.frame->scan.size;
        for (size_t at = file.size - 1; at > first_byte; at--) {
            size_t count = (size_t)below(&rng, below(&rng, 10) ? 40 : (int64_t)sizeof ones);
            if (file.data[at - 1] == 0xFF && file.data[at] != 0)
                file = splice_file(file, at, 0, (fl_bytes){ones, count}, &arena);
        }
        fl_bytes trailer = {i % 2 ? ones : make_noise(sizeof ones, &arena), sizeof ones};
        file = splice_file(file, file.size, 0, trailer, &arena);
        check_on_device(view_of(file));
        fl_view view = view_of(file);
        crop_at_random(&view, &rng);
        check_on_device(view);
    }
}

static fl_bytes with_orientation(fl_bytes file, int orientation) {
    uint8_t segment[] = "\xff\xe1\0\x22"
                        "Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0?\0\0\0\0\0";
    *(uint8_t *)memchr(segment, '?', sizeof segment) = (uint8_t)orientation;
    return splice_file(file, 2, 0, (fl_bytes){segment, sizeof segment}, &arena);
}

static void every_filter_orientation_and_format_matches(void **state) {
    (void)state;
    static const fl_dtype dtypes[] = {FL_UINT8, FL_FLOAT32, FL_FLOAT16, FL_BFLOAT16};
    fl_rng rng = {3, 0};
    for (int i = 0; i < 4 * 8 * (FL_FILTER_HAMMING + 1); i++) {
        fl_arena_reset(&arena);
        fl_view view = view_of(with_orientation(random_photo(8, 130, &rng), 1 + i % 8));
        assert_int_equal(view.image.orientation, 1 + i % 8);
        if (below(&rng, 2))
            crop_at_random(&view, &rng);
        int32_t width = below(&rng, 8) ? 1 + below(&rng, 100) : view.window.width;
        resize(&view, width, 1 + below(&rng, 100), i / 8 % (FL_FILTER_HAMMING + 1));
        flip_at_random(&view, &rng);
        if (below(&rng, 2))
            crop_at_random(&view, &rng);
        fl_pixel_format format = {.mean = {0.485, 0.456, 0.406}, .std = {0.229, 0.224, 0.225}};
        format.dtype = dtypes[below(&rng, 4)];
        format.is_planar = below(&rng, 2);
        view.format = &format;
        check_on_device(view);
    }
}

/* At this ratio one sum in 14 falls on a half, so the last bit of every weight shows. */
static void ties_round_as_on_the_cpu(void **state) {
    (void)state;
    fl_bytes file =
        make_jpeg_file(&(jpeg_file_spec){.width = 192, .height = 96, .channels = 3}, &arena);
    for (fl_filter filter = FL_FILTER_BILINEAR; filter <= FL_FILTER_BICUBIC; filter++) {
        fl_view view = view_of(file);
        resize(&view, 224, 112, filter);
        check_on_device(view);
    }
}

/* One image is far larger than the rest, and the last three are for the CPU. */
static void mixed_views(fl_view views[MOST_IMAGES], fl_rng *rng) {
    static const fl_pixel_format format = {FL_FLOAT16, true, {0.5, 0.4, 0.3}, {0.2, 0.3, 0.4}};
    jpeg_file_spec progressive = {.width = 50, .height = 40, .channels = 3, .is_progressive = true};
    png_file_spec png = {31, 20, 8, 2, .samples = make_noise(31 * 20 * 3, &arena)};
    for (int i = 0; i < MOST_IMAGES; i++) {
        views[i] = view_of(i == 2 || i == 5 ? random_photo(300, 340, rng)
                           : i == 6         ? make_jpeg_file(&progressive, &arena)
                           : i == 7         ? make_png_file(&png, &arena)
                                            : random_photo(30, 60, rng));
        views[i].may_shrink = i == 5;
        resize(&views[i], 37, 33, FL_FILTER_BILINEAR);
        flip_at_random(&views[i], rng);
        views[i].format = &format;
    }
}

static void a_batch_is_cut_into_groups_that_fit_the_scratch_memory(void **state) {
    (void)state;
    fl_view views[MOST_IMAGES];
    mixed_views(views, &(fl_rng){4, 0});
    const fl_cuda_batch *whole = check_views(views, MOST_IMAGES, FL_CUDA_SCRATCH_BYTES);
    assert_int_equal(whole->jpeg_count, 5);
    assert_int_equal(whole->group_count, 1);
    const fl_cuda_group *group = FL_CUDA_AT(fl_cuda_group, whole, whole->groups_at);
    assert_in_range(group->blocks[FL_CUDA_KERNEL_color], 1, 50); /* it has 100 tiles or more */

    const fl_cuda_batch *cut = check_views(views, MOST_IMAGES, 100000);
    assert_int_equal(cut->group_count, 3);
    assert_true(cut->scratch_bytes < whole->scratch_bytes);
}

static void the_comparison_finds_a_wrong_byte_in_any_image(void **state) {
    (void)state;
    fl_view views[MOST_IMAGES];
    fl_bytes jobs[MOST_IMAGES];
    mixed_views(views, &(fl_rng){5, 0});
    for (size_t i = 0; i < MOST_IMAGES; i++)
        jobs[i] = job_of(views[i], i % 2 == 0);
    const fl_cuda_batch *batch = pack(jobs, MOST_IMAGES, 100000);
    uint8_t *result = run(batch);
    for (int64_t wrong = MOST_IMAGES, found; wrong >= 0; wrong--) {
        if (wrong < MOST_IMAGES)
            result[(size_t)(wrong + 1) * batch->image_bytes - 1] ^= 1;
        assert_ok(fl_cuda_find_difference(batch, result, &found, &err), &err);
        assert_int_equal(found, wrong < MOST_IMAGES ? wrong : -1);
    }
}

/* With a digest, the comparison does not rest on the kernels or on the job. */
static void the_comparison_finds_a_wrong_job(void **state) {
    (void)state;
    fl_bytes job = job_of(view_of(random_photo(40, 40, &(fl_rng){6, 0})), true);
    ((fl_cuda_job *)job.data)->flip_y = true;
    const fl_cuda_batch *batch = pack(&job, 1, 0);
    int64_t found;
    assert_ok(fl_cuda_find_difference(batch, run(batch), &found, &err), &err);
    assert_int_equal(found, 0);
}

static void damage_gives_the_cpus_pixels_or_its_error(void **state) {
    (void)state;
    fl_rng rng = {7, 0};
    int outcomes[3] = {0};
    for (int i = 0; i < 90; i++) {
        fl_arena_reset(&arena);
        fl_bytes file =
            jpeg_make_photo((jpeg_recipe){64, 48, i % SAMPLINGS, .quality = 95}, &rng, &arena);
        size_t at = file.size - 3 - (size_t)below(&rng, 40);
        uint8_t byte = (uint8_t)below(&rng, 256);
        file = splice_file(file, at, i % 3 ? 1 : file.size - at, (fl_bytes){&byte, 1}, &arena);
        fl_view view = view_of(file), copy = view;
        fl_error expected;
        if (fl_view_finish(&copy, NULL, false, &(fl_value){0}, &expected) == FL_OK) {
            outcomes[check_views(&view, 1, 0)->jpeg_count]++;
            continue;
        }
        outcomes[2]++;
        assert_fails(fl_device_job_of(&view, false, NULL, &(fl_bytes){0}, &err), &err,
                     expected.status, expected.message);
    }
    assert_true(outcomes[0] && outcomes[1] && outcomes[2]);
}

/* Only the sanitizers can see this fail, but for a crash. */
static void forged_entry_points_stay_inside_the_buffers(void **state) {
    (void)state;
    fl_rng rng = {8, 0};
    int believed = 0;
    for (int i = 0; i < 40; i++) {
        fl_arena_reset(&arena);
        jpeg_recipe recipe = {120, 100, i % SAMPLINGS, i % TABLE_KINDS, 100, i % 3 * 5};
        fl_bytes file = jpeg_make_photo(recipe, &rng, &arena), record;
        job_of(view_of(file), false);
        fl_hash128 key = fl_jpeg_entries_key(&(fl_jpeg_frame){.file = file});
        if (!fl_keyed_get(store, key, &arena, &record))
            continue;
        ((uint8_t *)
             record.data)[record.size - 1 - (size_t)below(&rng, (int64_t)record.size - 13)] ^= 0xFF;
        file = splice_file(file, file.size, 0, (fl_bytes){(const uint8_t *)"", 1}, &arena);
        fl_keyed_put(store, fl_jpeg_entries_key(&(fl_jpeg_frame){.file = file}), record);
        int64_t before = meter.counters.images[FL_ROUTE_ENTRY_POINTS];
        fl_bytes job = job_of(view_of(file), false);
        run(pack(&job, 1, 0));
        believed += meter.counters.images[FL_ROUTE_ENTRY_POINTS] > before;
    }
    assert_in_range(believed, 10, 40);
}

static void a_failed_allocation_gives_the_same_pixels_or_an_error(void **state) {
    (void)state;
    fl_view view = view_of(random_photo(40, 40, &(fl_rng){9, 0}));
    view.entry_points = NULL;
    resize(&view, 20, 30, FL_FILTER_LANCZOS);
    const uint8_t *expected = run(check_views(&view, 1, 0));
    for (int64_t count = 0, left = -1; left < 0; count++) {
        fl_view copy = view;
        fl_bytes job;
        fl_fault_after(count);
        fl_status status = fl_device_job_of(&copy, true, NULL, &job, &err);
        left = fl_fault_after(-1);
        if (status == FL_OK)
            assert_memory_equal(run(pack(&job, 1, 0)), expected, 20 * 30 * 3);
        else
            assert_int_equal(status, FL_ERR_MEMORY);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(tiny_images_match_at_every_sampling),
        TEST(crops_match_on_first_and_later_visits),
        TEST(fill_bytes_and_trailers_are_dropped),
        TEST(every_filter_orientation_and_format_matches),
        TEST(ties_round_as_on_the_cpu),
        TEST(a_batch_is_cut_into_groups_that_fit_the_scratch_memory),
        TEST(the_comparison_finds_a_wrong_byte_in_any_image),
        TEST(the_comparison_finds_a_wrong_job),
        TEST(damage_gives_the_cpus_pixels_or_its_error),
        TEST(forged_entry_points_stay_inside_the_buffers),
        TEST(a_failed_allocation_gives_the_same_pixels_or_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
