/* Our progressive decoder against libjpeg-turbo, on first and later visits. */
#include "codec/jpeg/progressive/decoder.h"
#include "codec/jpeg/progressive/rows.h"
#include "support/cache_sandbox.h"
#include "support/check.h"
#include "support/image_files.h"
#include "support/progressive_cases.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Files and references live in the first arena, and the decoder has the second. */
static fl_arena files, scratch;
static fl_keyed *store;
static fl_rng rng;

static int set_up(void **state) {
    int result = sandbox_enter(state);
    store = fl_jpeg_open_store();
    rng = (fl_rng){1, 0};
    return result || !store;
}

static int tear_down(void **state) {
    fl_keyed_close(store);
    fl_arena_free(&files);
    fl_arena_free(&scratch);
    return sandbox_leave(state);
}

static int32_t below(size_t bound) {
    return (int32_t)fl_rng_below(&rng, bound);
}

static fl_rect whole(const jpeg_reference *reference) {
    return (fl_rect){0, 0, reference->width, reference->height};
}

static fl_rect any_rect(const jpeg_reference *reference) {
    return jpeg_random_rect(reference->width, reference->height, &rng);
}

static const fl_progressive *open_file(fl_bytes file) {
    fl_arena_reset(&scratch);
    return fl_progressive_open(file, &scratch);
}

static void assert_exact(const jpeg_comparison *seen) {
    fl_rect rect = seen->rect;
    if (seen->rows != rect.height || seen->wrong_samples)
        fail_msg("%dx%d at %d,%d of %dx%d: %d rows, %ld wrong samples", rect.width, rect.height,
                 rect.x, rect.y, seen->reference->width, seen->reference->height, seen->rows,
                 (long)seen->wrong_samples);
}

/* Unless the decoder declines, it must give the reference's pixels. */
static fl_jpeg_visit visit(fl_bytes file, const jpeg_reference *reference, fl_rect rect,
                           fl_keyed *from) {
    const fl_progressive *opened = open_file(file);
    jpeg_comparison seen = {.reference = reference, .rect = rect};
    fl_jpeg_visit result = opened ? fl_progressive_read(opened, rect, reference->shrink, from,
                                                        jpeg_comparing_sink(&seen), &scratch)
                                  : FL_JPEG_DECLINED;
    if (result != FL_JPEG_DECLINED)
        assert_exact(&seen);
    return result;
}

static fl_jpeg_visit index_file(fl_bytes file) {
    const fl_progressive *opened = open_file(file);
    return opened ? fl_progressive_index(opened, store, &scratch) : FL_JPEG_DECLINED;
}

static void check_scalar_kernels(fl_bytes file, const jpeg_reference *reference) {
    jpeg_comparison seen = {.reference = reference, .rect = any_rect(reference)};
    fl_scan_request request = {
        {seen.rect, reference->shrink}, jpeg_comparing_sink(&seen), &fl_scan_scalar_kernels};
    assert_true(fl_scan_first_visit(open_file(file), NULL, &request, &scratch));
    assert_exact(&seen);
}

/* Returns the plan of the record that the file got, or zeros. */
static fl_scan_record check_clean(fl_bytes file, int32_t shrink, int crops) {
    jpeg_reference reference = jpeg_decode_reference(file, shrink, &files);
    assert_true(reference.pixels && !reference.has_bad_scan);
    assert_int_equal(visit(file, &reference, whole(&reference), NULL), FL_JPEG_FIRST_VISIT);
    check_scalar_kernels(file, &reference);
    assert_int_not_equal(visit(file, &reference, any_rect(&reference), store), FL_JPEG_DECLINED);
    const fl_progressive *opened = open_file(file);
    fl_scan_record plan;
    fl_bytes record;
    if (!fl_keyed_get(store, fl_scan_record_key(opened), &files, &record))
        return (fl_scan_record){0};
    assert_in_range(20 * (record.size + FL_KEYED_OVERHEAD_BYTES), 0, file.size);
    assert_true(fl_scan_record_plan(&plan, opened));
    for (int i = 0; i < crops; i++)
        assert_int_equal(visit(file, &reference, any_rect(&reference), store), FL_JPEG_LATER_VISIT);
    return plan;
}

static fl_bytes new_photo(int32_t width, int32_t height) {
    fl_arena_reset(&files);
    return progressive_make_photo(width, height, &rng, &files);
}

static void every_tiny_size_matches(void **state) {
    (void)state;
    for (int i = 0; i < 2 * 18 * 18; i++)
        check_clean(new_photo(1 + i % 18, 1 + i / 18 % 18), i % 5 ? 1 : 2 << below(3), 0);
}

static void photos_match_with_every_kind_of_record(void **state) {
    (void)state;
    int without = 0, by_rows = 0, by_columns = 0;
    for (int i = 0; i < 160; i++) {
        int32_t width = 1 + below(500);
        fl_bytes file = new_photo(width, 1 + below(150));
        fl_scan_record plan = check_clean(file, i % 3 ? 1 : 2 << below(3), 5);
        without += !plan.columns;
        by_rows += plan.row_step > 1;
        by_columns += plan.columns > 1;
    }
    assert_true(without >= 10 && by_rows >= 10 && by_columns >= 10);
}

static void long_and_thin_photos_match(void **state) {
    (void)state;
    check_clean(new_photo(65500, 3), 1, 3);
    check_clean(new_photo(3, 65500), 1, 3);
}

static fl_bytes ordinary_photo(void) {
    jpeg_recipe recipe = {.width = 200, .height = 90, .sampling = SAMPLING_420, .quality = 98};
    return progressive_transcode(jpeg_make_photo(recipe, &rng, &files), SCRIPT_LIBJPEG, &rng,
                                 &files);
}

static fl_bytes replace(fl_bytes file, size_t at, size_t removed, const void *added, size_t count) {
    return splice_file(file, at, removed, (fl_bytes){added, count}, &files);
}

/* Where a scan's marker is. The end marker comes after the last. */
static size_t find_scan(fl_bytes file, int index) {
    const uint8_t *at = file.data, *end = at + file.size;
    for (int i = 0; at && i <= index; i++)
        at = memmem(at + 1, (size_t)(end - at - 1), "\xFF\xDA", 2);
    return at ? (size_t)(at - file.data) : file.size - 2;
}

static void ignore_strip(void *user, const fl_strip *strip) {
    (void)user, (void)strip;
}

static bool is_accepted(fl_bytes file, fl_rect rect) {
    const fl_progressive *opened = open_file(file);
    return opened &&
           fl_progressive_read(opened, rect, 1, store, (fl_strip_sink){ignore_strip, NULL},
                               &scratch) != FL_JPEG_DECLINED;
}

static void assert_declined(fl_bytes file) {
    assert_false(is_accepted(file, (fl_rect){0, 0, 1, 1}));
    assert_false(is_accepted(file, (fl_rect){7, 9, 30, 30}));
    assert_int_equal(index_file(file), FL_JPEG_DECLINED);
}

static void irregular_files_are_declined(void **state) {
    (void)state;
    fl_bytes file = ordinary_photo();
    for (size_t cut = 1; cut <= file.size; cut += 1 + cut / 16)
        assert_declined(replace(file, file.size - cut, cut, "", 0));
    assert_declined(replace(file, file.size - 2, 0, "\x00", 1));
    assert_declined(replace(file, file.size - 2, 0, "\xFF\xD0", 2));
    for (int scan = 0; scan < 10; scan++) {
        size_t at = find_scan(file, scan), size_bytes = find_scan(file, scan + 1) - at;
        assert_declined(replace(file, at, file.size - 2 - at, "", 0));
        assert_declined(replace(file, at, size_bytes, "", 0));
        assert_declined(replace(file, at, 0, file.data + at, size_bytes));
        /* Another band, or other bits of it. */
        size_t tail = at + file.data[at + 3] - 1;
        for (size_t i = tail; i < tail + 3; i++)
            assert_declined(replace(file, i, 1, &(uint8_t){file.data[i] ^ 0x40}, 1));
    }
}

static void what_lies_between_scans_counts_as_in_libjpeg(void **state) {
    (void)state;
    fl_bytes file = ordinary_photo();
    check_clean(replace(file, file.size, 0, file.data, 999), 1, 2);
    check_clean(replace(file, find_scan(file, 3), 0, "\xFF\xFF\xFE\x00\x04\xFF\xD9", 7), 1, 2);

    /* A new table reaches only the components whose first scan is still to come. */
    jpeg_recipe recipe = {.width = 50, .height = 40, .sampling = SAMPLING_444, .quality = 80};
    file =
        progressive_transcode(jpeg_make_photo(recipe, &rng, &files), SCRIPT_MOZJPEG, &rng, &files);
    uint8_t table[69] = {0xFF, 0xDB, 0, 67};
    memset(table + 5, 2, 64);
    for (int i = 0; i < 8; i++) {
        table[4] = (uint8_t)(i % 2);
        check_clean(replace(file, find_scan(file, i / 2), 0, table, sizeof table), 1, 0);
    }
}

static void a_damaged_file_has_one_verdict_for_every_crop(void **state) {
    (void)state;
    int declined = 0, accepted = 0;
    for (int i = 0; i < 250; i++) {
        fl_bytes file = new_photo(40 + i % 50, 40 + i % 37);
        size_t first = find_scan(file, 0), at = first + (size_t)below(file.size - first);
        file = replace(file, at, 1, &(uint8_t){file.data[at] ^ (uint8_t)(1 << below(8))}, 1);
        if (!is_accepted(file, (fl_rect){39, 39, 1, 1})) {
            assert_declined(file);
            declined++;
            continue;
        }
        jpeg_reference reference = jpeg_decode_reference(file, 1, &files);
        assert_true(reference.pixels && !reference.has_bad_scan);
        if (jpeg_reference_overflows_alike(1))
            check_clean(file, 1, 2);
        accepted++;
    }
    assert_true(declined >= 20 && accepted >= 20);
}

static void indexing_serves_later_visits(void **state) {
    (void)state;
    fl_bytes file = ordinary_photo();
    jpeg_reference reference = jpeg_decode_reference(file, 1, &files);
    assert_int_equal(index_file(file), FL_JPEG_FIRST_VISIT);
    assert_int_equal(index_file(file), FL_JPEG_LATER_VISIT);
    for (int i = 0; i < 10; i++)
        assert_int_equal(visit(file, &reference, any_rect(&reference), store), FL_JPEG_LATER_VISIT);
    assert_int_equal(index_file(new_photo(8, 8)), FL_JPEG_DECLINED);
}

/* The store's checksum is good, so only the decoder stands between these and its buffers. */
static void a_record_of_noise_or_of_another_size_is_replaced_by_a_first_visit(void **state) {
    (void)state;
    fl_bytes original = ordinary_photo();
    jpeg_reference reference = jpeg_decode_reference(original, 1, &files);
    for (uint32_t i = 0; i < 60; i++) {
        fl_bytes file = replace(original, original.size, 0, &i, sizeof i);
        const fl_progressive *opened = open_file(file);
        fl_scan_record plan;
        assert_true(fl_scan_record_plan(&plan, opened));
        size_t size_bytes = plan.size_bytes + (i % 4 ? 0 : (size_t)below(9) - 4);
        uint8_t *noise = fl_arena_alloc(&files, size_bytes, 1);
        assert_non_null(noise);
        for (size_t at = 0; at < size_bytes; at++)
            noise[at] = (uint8_t)(i == 1 ? 0xFF : below(256));
        assert_true(fl_keyed_put(store, fl_scan_record_key(opened), (fl_bytes){noise, size_bytes}));
        assert_int_equal(visit(file, &reference, whole(&reference), store), FL_JPEG_FIRST_VISIT);
    }
}

static void a_failed_allocation_changes_no_pixel(void **state) {
    (void)state;
    fl_bytes file = ordinary_photo();
    jpeg_reference reference = jpeg_decode_reference(file, 1, &files);
    for (int pass = 0; pass < 2; pass++) {
        int64_t count = 0;
        for (bool has_fired = true; has_fired; count++) {
            fl_fault_after(count);
            fl_jpeg_visit result = visit(file, &reference, whole(&reference), store);
            has_fired = fl_fault_after(-1) < 0;
            assert_true(has_fired || result != FL_JPEG_DECLINED);
        }
        assert_true(count > 20);
    }
}

static int real_count;

static int check_real_file(const char *path, const struct stat *status, int kind, struct FTW *at) {
    (void)at;
    FILE *in = kind == FTW_F && strcasestr(path, ".jp") ? fopen(path, "rb") : NULL;
    if (!in)
        return 0;
    fl_arena_reset(&files);
    uint8_t *bytes = fl_arena_alloc(&files, (size_t)status->st_size, 1);
    assert_non_null(bytes);
    fl_bytes file = {bytes, fread(bytes, 1, (size_t)status->st_size, in)};
    fclose(in);
    fl_jpeg baseline;
    if (below(16) == 0 && fl_jpeg_open(&baseline, file, &files) &&
        fl_jpeg_index(&baseline, store, &files) != FL_JPEG_DECLINED)
        file = progressive_transcode(file, below(SCRIPT_KINDS), &rng, &files);
    else if (!is_accepted(file, (fl_rect){0, 0, 1, 1}))
        return 0;
    check_clean(file, below(4) ? 1 : 2 << below(3), 3);
    real_count++;
    return 0;
}

/* Those that are progressive, and some of the others once they have been made so. */
static void real_files_match(void **state) {
    (void)state;
    const char *folder = getenv("FEEDLINE_TEST_DATA");
    if (!folder || !*folder) {
        print_message("FEEDLINE_TEST_DATA is not set\n");
        skip();
        return;
    }
    assert_int_equal(nftw(folder, check_real_file, 16, 0), 0);
    print_message("%d files matched\n", real_count);
    assert_true(real_count > 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_tiny_size_matches),
        TEST(photos_match_with_every_kind_of_record),
        TEST(long_and_thin_photos_match),
        TEST(irregular_files_are_declined),
        TEST(what_lies_between_scans_counts_as_in_libjpeg),
        TEST(a_damaged_file_has_one_verdict_for_every_crop),
        TEST(indexing_serves_later_visits),
        TEST(a_record_of_noise_or_of_another_size_is_replaced_by_a_first_visit),
        TEST(a_failed_allocation_changes_no_pixel),
        TEST(real_files_match),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
