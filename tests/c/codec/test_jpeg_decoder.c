/* Our JPEG decoder against libjpeg-turbo, on first and later visits. */
#include "codec/jpeg/survey.h"
#include "support/cache_sandbox.h"
#include "support/check.h"
#include "support/jpeg_cases.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Files and references live in the first arena, and the decoder has the second. */
static fl_arena files, scratch;
static fl_keyed *store;

static int set_up(void **state) {
    int result = sandbox_enter(state);
    store = fl_jpeg_open_store();
    return result || !store;
}

static int tear_down(void **state) {
    fl_keyed_close(store);
    fl_arena_free(&files);
    fl_arena_free(&scratch);
    return sandbox_leave(state);
}

static uint32_t below(fl_rng *rng, size_t bound) {
    return (uint32_t)fl_rng_below(rng, bound);
}

static fl_rect whole(const jpeg_reference *reference) {
    return (fl_rect){0, 0, reference->width, reference->height};
}

/* Unless the decoder declines, it must give the reference's pixels. */
static fl_jpeg_visit visit(fl_bytes file, const jpeg_reference *reference, fl_rect rect,
                           fl_keyed *from) {
    fl_arena_reset(&scratch);
    fl_jpeg jpeg;
    if (!fl_jpeg_open(&jpeg, file, &scratch))
        return FL_JPEG_DECLINED;
    assert_non_null(reference->pixels);
    assert_int_equal((jpeg.width - 1) / reference->shrink + 1, reference->width);
    assert_int_equal((jpeg.height - 1) / reference->shrink + 1, reference->height);
    assert_int_equal(jpeg.channels, reference->channels);
    jpeg_comparison seen = {.reference = reference, .rect = rect};
    fl_jpeg_visit result =
        fl_jpeg_read(&jpeg, rect, reference->shrink, from, jpeg_comparing_sink(&seen), &scratch);
    if (result != FL_JPEG_DECLINED && (seen.rows != rect.height || seen.wrong_samples))
        fail_msg("%dx%d at %d,%d of %dx%d: %d rows, %ld wrong samples", rect.width, rect.height,
                 rect.x, rect.y, jpeg.width, jpeg.height, seen.rows, (long)seen.wrong_samples);
    assert_true(result == FL_JPEG_DECLINED || !reference->has_bad_scan);
    return result;
}

static fl_jpeg_visit index_file(fl_bytes file) {
    fl_arena_reset(&scratch);
    fl_jpeg jpeg;
    return fl_jpeg_open(&jpeg, file, &scratch) ? fl_jpeg_index(&jpeg, store, &scratch)
                                               : FL_JPEG_DECLINED;
}

static fl_hash128 key_of(fl_bytes file) {
    return fl_jpeg_entries_key(&(fl_jpeg_frame){.file = file});
}

static fl_bytes record_of(fl_bytes file) {
    fl_bytes record = {0};
    return fl_keyed_get(store, key_of(file), &files, &record) ? record : (fl_bytes){0};
}

/* Returns whether the file got entry points. */
static bool check_against(fl_bytes file, const jpeg_reference *reference, int crops, fl_rng *rng) {
    fl_rect rect = jpeg_random_rect(reference->width, reference->height, rng);
    assert_int_equal(visit(file, reference, rect, NULL), FL_JPEG_FIRST_VISIT);
    assert_int_not_equal(visit(file, reference, whole(reference), store), FL_JPEG_DECLINED);
    fl_bytes record = record_of(file);
    if (record.data)
        assert_in_range(20 * (record.size + FL_KEYED_OVERHEAD_BYTES), 0, file.size);
    for (int i = 0; i < crops; i++) {
        rect = jpeg_random_rect(reference->width, reference->height, rng);
        assert_int_equal(visit(file, reference, rect, store),
                         record.data ? FL_JPEG_LATER_VISIT : FL_JPEG_FIRST_VISIT);
    }
    return record.data != NULL;
}

static bool check_clean(fl_bytes file, int crops, fl_rng *rng) {
    jpeg_reference reference = jpeg_decode_reference(file, 1, &files);
    return check_against(file, &reference, crops, rng);
}

static jpeg_recipe random_recipe(uint32_t least_side, uint32_t most_side, fl_rng *rng) {
    static const int qualities[] = {1, 10, 50, 75, 90, 96, 100};
    jpeg_recipe recipe;
    recipe.width = (int32_t)(least_side + below(rng, most_side - least_side + 1));
    recipe.height = (int32_t)(least_side + below(rng, most_side - least_side + 1));
    recipe.sampling = below(rng, SAMPLINGS);
    recipe.tables = below(rng, TABLE_KINDS);
    recipe.quality = qualities[below(rng, FL_COUNT(qualities))];
    recipe.restart_mcus = below(rng, 2) ? 0 : 1 + below(rng, 1u << below(rng, 9));
    return recipe;
}

static void every_tiny_size_matches(void **state) {
    (void)state;
    fl_rng rng = {1, 0};
    for (int size = 0; size < 18 * 18; size++) {
        for (int sampling = 0; sampling < SAMPLINGS; sampling++) {
            fl_arena_reset(&files);
            jpeg_recipe recipe = random_recipe(1, 1, &rng);
            recipe.width = 1 + size % 18;
            recipe.height = 1 + size / 18;
            recipe.sampling = sampling;
            check_clean(jpeg_make_photo(recipe, &rng, &files), 1, &rng);
        }
    }
}

static void photos_match_on_every_visit(void **state) {
    (void)state;
    fl_rng rng = {2, 0};
    int stored = 0;
    for (int i = 0; i < 200; i++) {
        fl_arena_reset(&files);
        stored += check_clean(jpeg_make_photo(random_recipe(1, 330, &rng), &rng, &files), 4, &rng);
    }
    assert_in_range(stored, 100, 200);
}

static void check_shrunk(fl_bytes file, int32_t shrink, int crops, fl_rng *rng) {
    jpeg_reference reference = jpeg_decode_reference(file, shrink, &files);
    check_against(file, &reference, crops, rng);
}

static void photos_match_at_every_scale(void **state) {
    (void)state;
    fl_rng rng = {13, 0};
    for (int i = 0; i < 300; i++) {
        fl_arena_reset(&files);
        fl_bytes file = jpeg_make_photo(random_recipe(1, i % 4 ? 40 : 250, &rng), &rng, &files);
        for (int32_t shrink = 2; shrink <= 8; shrink *= 2)
            check_shrunk(file, shrink, 2, &rng);
    }
}

static void large_and_thin_photos_match(void **state) {
    (void)state;
    static const int32_t sizes[][2] = {
        {1500, 1100}, {65500, 3}, {3, 65500}, {9000, 40}, {40, 9000}};
    fl_rng rng = {3, 0};
    for (size_t i = 0; i < FL_COUNT(sizes); i++) {
        fl_arena_reset(&files);
        jpeg_recipe recipe = {sizes[i][0], sizes[i][1], SAMPLING_420, TABLES_OPTIMISED, 92, 0};
        check_clean(jpeg_make_photo(recipe, &rng, &files), 2, &rng);
    }
}

static void copy_strip(void *user, const fl_strip *strip) {
    const jpeg_reference *into = user;
    size_t channels = (size_t)into->channels, row_bytes = (size_t)into->width * channels;
    for (size_t y = 0; y < (size_t)strip->rows; y++) {
        uint8_t *row = (uint8_t *)into->pixels + ((size_t)strip->first_row + y) * row_bytes;
        for (size_t i = 0; i < row_bytes; i++)
            row[i] = strip->plane[i % channels][y * strip->stride_bytes + i / channels];
    }
}

static void crafted_files_match_on_every_visit(void **state) {
    (void)state;
    fl_rng rng = {4, 0};
    for (int i = 0; i < 300; i++) {
        fl_arena_reset(&files);
        fl_bytes file = jpeg_make_crafted(random_recipe(1, 130, &rng), &rng, &files);
        int32_t shrink = i % 4 ? 1 : 2 << below(&rng, 3);
        jpeg_reference reference = jpeg_decode_reference(file, shrink, &files);
        /* Where libjpeg-turbo overflows in another way, our whole image stands for it. */
        if (!jpeg_reference_overflows_alike(shrink)) {
            fl_jpeg jpeg;
            assert_true(fl_jpeg_open(&jpeg, file, &files));
            fl_jpeg_read(&jpeg, whole(&reference), shrink, NULL,
                         (fl_strip_sink){copy_strip, &reference}, &files);
        }
        check_against(file, &reference, 2, &rng);
    }
}

static fl_bytes splice(fl_bytes file, size_t at, size_t removed, const void *added, size_t count) {
    uint8_t *bytes = fl_arena_alloc(&files, file.size - removed + count, 1);
    assert_non_null(bytes);
    memcpy(bytes, file.data, at);
    memcpy(bytes + at, added, count);
    memcpy(bytes + at + count, file.data + at + removed, file.size - at - removed);
    return (fl_bytes){bytes, file.size - removed + count};
}

static size_t find_marker(fl_bytes file, uint8_t marker) {
    const uint8_t *found = memmem(file.data, file.size, (uint8_t[]){0xFF, marker}, 2);
    assert_non_null(found);
    return (size_t)(found - file.data);
}

static fl_bytes ordinary_photo(unsigned restart_mcus, fl_rng *rng) {
    jpeg_recipe recipe = {200, 150, SAMPLING_420, TABLES_STANDARD, 95, restart_mcus};
    return jpeg_make_photo(recipe, rng, &files);
}

static void ignore_strip(void *user, const fl_strip *strip) {
    (void)user;
    (void)strip;
}

static bool is_accepted(fl_bytes file) {
    fl_arena_reset(&scratch);
    fl_jpeg jpeg;
    return fl_jpeg_open(&jpeg, file, &scratch) &&
           fl_jpeg_read(&jpeg, (fl_rect){0, 0, 1, 1}, 1, store, (fl_strip_sink){ignore_strip, NULL},
                        &scratch) != FL_JPEG_DECLINED;
}

static void assert_declined(fl_bytes file) {
    assert_false(is_accepted(file));
    assert_int_equal(index_file(file), FL_JPEG_DECLINED);
    assert_null(record_of(file).data);
}

static void a_fault_far_below_the_crop_is_declined(void **state) {
    (void)state;
    fl_rng rng = {5, 0};
    fl_bytes file = ordinary_photo(0, &rng);
    for (size_t cut = 1; cut <= file.size; cut += 1 + cut / 16)
        assert_declined(splice(file, file.size - cut, cut, "", 0));
    assert_declined(splice(file, file.size - 40, 38, "", 0));
    assert_declined(splice(file, file.size - 2, 0, "\x00\x00", 2));
    assert_declined(splice(file, file.size - 2, 0, "\xFF\xD0", 2));
    assert_declined(splice(file, file.size - 2, 0, "\xFF\xFE\x00\x02", 4));
    static const char ones[] = "\x01\xFF\x00\xFF\x00\xFF\x00\xFF\x00\xFF\x00";
    assert_declined(splice(file, file.size - 200, 0, ones, sizeof ones - 1));

    file = ordinary_photo(20, &rng);
    size_t restart = find_marker(file, 0xD5);
    assert_declined(splice(file, restart, 2, "\xFF\xD6", 2));
    assert_declined(splice(file, restart, 2, "", 0));
    assert_declined(splice(file, restart, 0, "\x00", 1));
}

static void bytes_after_the_end_are_harmless(void **state) {
    (void)state;
    fl_rng rng = {6, 0};
    fl_bytes file = ordinary_photo(0, &rng);
    assert_true(check_clean(splice(file, file.size, 0, file.data, 999), 3, &rng));
}

static void a_damaged_scan_has_one_verdict_for_every_crop(void **state) {
    (void)state;
    fl_rng rng = {7, 0};
    int declined = 0, accepted = 0;
    for (int i = 0; i < 150; i++) {
        fl_arena_reset(&files);
        fl_bytes file = jpeg_make_photo(random_recipe(40, 120, &rng), &rng, &files);
        size_t scan = find_marker(file, 0xDA) + 14, at = scan + below(&rng, file.size - scan - 2);
        uint8_t flipped = file.data[at] ^ (uint8_t)(1 << below(&rng, 8));
        file = splice(file, at, 1, &flipped, 1);
        if (!is_accepted(file)) {
            assert_declined(file);
            declined++;
        } else {
            assert_false(jpeg_decode_reference(file, 1, &files).has_bad_scan);
            if (jpeg_reference_overflows_alike(1))
                check_clean(file, 2, &rng);
            accepted++;
        }
    }
    assert_true(declined >= 20 && accepted >= 20);
}

static void only_ycc_by_libjpegs_guess_is_accepted(void **state) {
    (void)state;
    fl_rng rng = {8, 0};
    fl_bytes jfif = ordinary_photo(0, &rng);
    for (int i = 0; i < 12; i++) {
        bool has_jfif = i & 1, has_rgb_ids = i & 2;
        int transform = i / 4 - 1;
        fl_bytes file = splice(jfif, 2, has_jfif ? 0 : 18, "", 0);
        for (size_t c = 0; has_rgb_ids && c < 3; c++) {
            file = splice(file, find_marker(file, 0xC0) + 10 + 3 * c, 1, &"RGB"[c], 1);
            file = splice(file, find_marker(file, 0xDA) + 5 + 2 * c, 1, &"RGB"[c], 1);
        }
        uint8_t adobe[16] = {0xFF, 0xEE, 0, 14, 'A', 'd', 'o', 'b', 'e', [15] = (uint8_t)transform};
        if (transform >= 0)
            file = splice(file, 2, 0, adobe, sizeof adobe);
        if (has_jfif || transform == 1 || (transform < 0 && !has_rgb_ids))
            check_clean(file, 1, &rng);
        else
            assert_declined(file);
    }
}

static void indexing_serves_later_visits(void **state) {
    (void)state;
    fl_rng rng = {9, 0};
    fl_bytes file = ordinary_photo(0, &rng);
    jpeg_reference reference = jpeg_decode_reference(file, 1, &files);
    assert_int_equal(index_file(file), FL_JPEG_FIRST_VISIT);
    assert_int_equal(index_file(file), FL_JPEG_LATER_VISIT);
    fl_keyed *other = fl_jpeg_open_store();
    assert_int_equal(visit(file, &reference, whole(&reference), other), FL_JPEG_LATER_VISIT);
    fl_keyed_close(other);

    jpeg_recipe thumbnail = {16, 16, SAMPLING_420, TABLES_OPTIMISED, 75, 0};
    assert_int_equal(index_file(jpeg_make_photo(thumbnail, &rng, &files)), FL_JPEG_DECLINED);
}

static fl_rng *vandal;

static int damage_file(const char *path, const struct stat *status, int kind, struct FTW *at) {
    (void)at;
    for (int i = 0; kind == FTW_F && status->st_size > 0 && i < 12; i++) {
        uint8_t noise = (uint8_t)fl_rng_next(vandal);
        sandbox_overwrite(path, below(vandal, (size_t)status->st_size), &noise, 1);
    }
    return 0;
}

static void a_damaged_store_costs_only_time(void **state) {
    (void)state;
    fl_rng rng = {12, 0};
    vandal = &rng;
    fl_bytes file = ordinary_photo(9, &rng);
    jpeg_reference reference = jpeg_decode_reference(file, 1, &files);
    int noticed = 0;
    for (int i = 0; i < 30; i++) {
        assert_int_equal(index_file(file), FL_JPEG_FIRST_VISIT);
        fl_keyed_close(store);
        assert_int_equal(nftw(sandbox_path("."), damage_file, 16, 0), 0);
        store = fl_jpeg_open_store();
        fl_jpeg_visit result = visit(file, &reference, whole(&reference), store);
        assert_int_not_equal(result, FL_JPEG_DECLINED);
        noticed += result == FL_JPEG_FIRST_VISIT;
        fl_keyed_close(store);
        sandbox_wipe();
        store = fl_jpeg_open_store();
    }
    assert_true(noticed >= 10);
}

/* These records are wrong under a good checksum, so only the check at the end of each row is left.
 * It cannot see a predictor that is never compared again (before a restart or the last MCU), or all
 * predictors moved together by the header's least values. Those rest on the checksum alone. */
static void a_row_that_misses_its_next_entry_is_decoded_again(void **state) {
    (void)state;
    fl_rng rng = {10, 0};
    fl_bytes original = ordinary_photo(0, &rng);
    jpeg_reference reference = jpeg_decode_reference(original, 1, &files);
    assert_int_equal(index_file(original), FL_JPEG_FIRST_VISIT);
    fl_bytes good;
    assert_true(fl_keyed_get(store, key_of(original), &files, &good));
    assert_in_range(good.size, 100, original.size);
    fl_rect above_last_rows = {0, 0, reference.width, reference.height - 32};
    int noticed = 0;
    for (uint32_t i = 0; i < 200; i++) {
        size_t at = i < 28 ? i / 4 : 13 + below(&rng, good.size - 13);
        uint8_t flipped = good.data[at] ^ (uint8_t)(1 << below(&rng, 8));
        fl_bytes record = i % 10 == 9 ? splice(good, at, good.size - at, "", 0)
                                      : splice(good, at, 1, &flipped, 1);
        fl_bytes file = splice(original, original.size, 0, &i, sizeof i);
        assert_true(fl_keyed_put(store, key_of(file), record));
        fl_jpeg_visit result = visit(file, &reference, above_last_rows, store);
        assert_int_not_equal(result, FL_JPEG_DECLINED);
        noticed += result == FL_JPEG_FIRST_VISIT;
    }
    assert_in_range(noticed, 80, 200);
}

static void a_failed_allocation_changes_no_pixel(void **state) {
    (void)state;
    fl_rng rng = {11, 0};
    fl_bytes file = ordinary_photo(0, &rng);
    jpeg_reference reference = jpeg_decode_reference(file, 1, &files);
    assert_int_equal(index_file(file), FL_JPEG_FIRST_VISIT);
    for (int is_later = 0; is_later < 2; is_later++) {
        int64_t count = 0;
        for (bool has_fired = true; has_fired; count++) {
            fl_arena_free(&scratch);
            fl_fault_after(count);
            fl_jpeg_visit result =
                visit(file, &reference, whole(&reference), is_later ? store : NULL);
            has_fired = fl_fault_after(-1) < 0;
            assert_true(has_fired || result != FL_JPEG_DECLINED);
        }
        assert_true(count > 2);
    }
}

static int real_accepted, real_declined;

static int check_real_file(const char *path, const struct stat *status, int kind, struct FTW *at) {
    (void)at;
    FILE *in = kind == FTW_F ? fopen(path, "rb") : NULL;
    if (!in)
        return 0;
    fl_arena_reset(&files);
    size_t size_bytes = (size_t)status->st_size;
    uint8_t *bytes = fl_arena_alloc(&files, size_bytes, 1);
    assert_non_null(bytes);
    bool is_jpeg = size_bytes > 2 && fread(bytes, 1, 2, in) == 2 && bytes[0] == 0xFF &&
                   bytes[1] == 0xD8 && fread(bytes + 2, 1, size_bytes - 2, in) == size_bytes - 2;
    fclose(in);
    if (!is_jpeg)
        return 0;
    fl_bytes file = {bytes, size_bytes};
    fl_rng rng = {key_of(file).low, 0};
    if (is_accepted(file)) {
        check_clean(file, 2, &rng);
        check_shrunk(file, 2 << below(&rng, 3), 1, &rng);
        real_accepted++;
    } else {
        jpeg_reference reference = jpeg_decode_reference(file, 8, &files);
        bool has_tables = memmem(file.data, file.size, "\xFF\xC4", 2) != NULL;
        if (reference.pixels && reference.is_our_kind && !reference.has_bad_scan && has_tables)
            fail_msg("%s was declined for no reason", path);
        real_declined++;
    }
    return 0;
}

static void real_files_match(void **state) {
    (void)state;
    const char *folder = getenv("FEEDLINE_TEST_DATA");
    if (!folder || !*folder) {
        print_message("FEEDLINE_TEST_DATA is not set\n");
        skip();
        return;
    }
    assert_int_equal(nftw(folder, check_real_file, 16, 0), 0);
    print_message("%d files matched, and %d were declined\n", real_accepted, real_declined);
    assert_true(real_accepted > 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_tiny_size_matches),
        TEST(photos_match_on_every_visit),
        TEST(photos_match_at_every_scale),
        TEST(large_and_thin_photos_match),
        TEST(crafted_files_match_on_every_visit),
        TEST(a_fault_far_below_the_crop_is_declined),
        TEST(bytes_after_the_end_are_harmless),
        TEST(a_damaged_scan_has_one_verdict_for_every_crop),
        TEST(only_ycc_by_libjpegs_guess_is_accepted),
        TEST(indexing_serves_later_visits),
        TEST(a_damaged_store_costs_only_time),
        TEST(a_row_that_misses_its_next_entry_is_decoded_again),
        TEST(a_failed_allocation_changes_no_pixel),
        TEST(real_files_match),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
