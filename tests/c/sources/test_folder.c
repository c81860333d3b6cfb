#include "io/store.h"
#include "sources/files/images.h"
#include "sources/files/listing.h"
#include "sources/unicode.h"
#include "support/cache_sandbox.h"
#include "support/check.h"
#include "support/tables.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int64_t reported_rows;

static bool note_progress(void *user, int64_t rows) {
    (void)user;
    reported_rows = rows;
    return true;
}

static fl_status try_open(const char *const *classes, size_t count, fl_table **out, fl_error *err) {
    fl_folder_options options = {sizeof options, classes, count, note_progress, NULL, false};
    reported_rows = 0;
    return fl_table_image_folder(data_path(""), &options, out, err);
}

/* Only a walk reports rows. */
static bool has_walked(void) {
    return reported_rows > 0;
}

static fl_table *open_at(const char *root) {
    fl_table *table;
    fl_error err;
    assert_ok(fl_table_image_folder(root, &(fl_folder_options)FL_FOLDER_OPTIONS_INIT, &table, &err),
              &err);
    return table;
}

static void assert_rows(const char *rows, const char *classes) {
    fl_table *table;
    fl_error err;
    assert_ok(try_open(NULL, 0, &table, &err), &err);
    assert_string_equal(table_rows(table), rows);
    assert_string_equal(table_classes(table), classes);
    fl_table_release(table);
}

static void assert_refused(fl_status expected, const char *words) {
    fl_table *table;
    fl_error err;
    assert_fails(try_open(NULL, 0, &table, &err), &err, expected, words);
    assert_null(table);
}

/* Where the file system's times cannot show changes, nothing is cached. */
static void require_caching(void) {
    fl_directory directory;
    assert_int_equal(fl_directory_open(&directory, data_path(""), NULL), FL_OK);
    fl_directory_close(&directory);
    if (!directory.is_settled)
        skip();
}

static void rows_go_by_class_then_folder_then_name(void **state) {
    (void)state;
    data_create("a-b/1.jpg|a/z.PNG|a/B.Jpeg|a/c/d/2.gif|a/c-e/3.jpg|a/c/4.jpg|Z/f.jpg/5.webp");
    assert_rows("Z/f.jpg/5.webp 0|a/B.Jpeg 1|a/z.PNG 1|a/c/4.jpg 1|a/c-e/3.jpg 1|a/c/d/2.gif 1|"
                "a-b/1.jpg 2",
                "Z|a|a-b");
    assert_int_equal(sandbox_notices(""), 0);
}

static void bytes_that_are_not_utf8_sort_as_python_escapes_them(void **state) {
    (void)state;
    static const char *const sorted[] = {"",
                                         "z",
                                         "\xc3\xa9",
                                         "\xed\x9f\xbf",
                                         "\x80",
                                         "\xc3",
                                         "\xc3z",
                                         "\xed\xa0\x80",
                                         "\xff",
                                         "\xee\x80\x80",
                                         "\xf0\x9f\x98\x80"};
    for (size_t i = 0; i < FL_COUNT(sorted); i++)
        for (size_t j = 0; j < FL_COUNT(sorted); j++) {
            int order = fl_compare_names(sorted[i], sorted[j]);
            assert_int_equal((order > 0) - (order < 0), (i > j) - (i < j));
        }
}

static void litter_is_passed_over_quietly(void **state) {
    (void)state;
    data_create(".ipynb_checkpoints/1.jpg|__MACOSX/a/._1.jpg|.DS_Store|a/._1.jpg|a/Thumbs.db|"
                "a/.git/2.jpg|a/@eaDir/1.jpg/thumb.jpg|a/1.jpg");
    assert_rows("a/1.jpg 0", "a");
    assert_int_equal(sandbox_notices(""), 0);
}

static void all_else_that_is_passed_over_gets_one_notice_on_every_open(void **state) {
    (void)state;
    data_create("a/1.jpg|a/y.txt|a/x.cr2|loose.jpg|b/|c/d/2.jpg");
    data_link("c/d/up", "..");
    data_link("gone.txt", "nowhere");
    for (int pass = 0; pass < 2; pass++) {
        assert_rows("a/1.jpg 0|c/d/2.jpg 2", "a|b|c");
        assert_int_equal(
            sandbox_notices("2 files without an image extension (such as 'a/x.cr2'), 1 image "
                            "outside the class folders ('loose.jpg'), 1 empty class folder ('b'), "
                            "1 link that leads nowhere ('gone.txt'), 1 link back to a folder that "
                            "holds it ('c/d/up')"),
            1);
    }
}

static void links_are_followed_but_not_in_circles(void **state) {
    (void)state;
    data_create("a/1.jpg|.store/2.jpg");
    data_link("b", ".store");
    data_link("a/3.jpg", "../.store/2.jpg");
    data_link("a/folder.jpg", "../.store");
    data_link("a/root", "..");
    data_link("self", ".");
    assert_rows("a/1.jpg 0|a/3.jpg 0|a/folder.jpg/2.jpg 0|b/2.jpg 1", "a|b");
}

static void a_dangling_image_is_a_row_that_fails_when_read(void **state) {
    (void)state;
    data_link("a/1.jpg", "nowhere");
    data_link("a/2.jpg", "2.jpg");
    assert_rows("a/1.jpg 0|a/2.jpg 0", "a");
    fl_table *table = open_at(data_path(""));
    fl_sample *sample = fl_sample_create();
    fl_error err;
    fl_bytes bytes;
    assert_ok(table->ops->load(table, 0, sample, &err), &err);
    assert_int_equal(
        fl_store_read(&sample->fields[0].extent, true, sample->arena, &bytes, NULL, &err),
        FL_ERR_IO);
    assert_int_equal(err.os_error, ENOENT);
    fl_sample_release(sample);
    fl_table_release(table);
}

static void given_classes_fix_the_labels(void **state) {
    (void)state;
    data_create("cat/1.jpg|dog/2.jpg");
    fl_table *table;
    fl_error err;
    assert_ok(try_open((const char *[]){"dog", "ant", "cat"}, 3, &table, &err), &err);
    assert_string_equal(table_rows(table), "cat/1.jpg 2|dog/2.jpg 0");
    assert_string_equal(table_classes(table), "dog|ant|cat");
    assert_int_not_equal(take_fingerprint(table), take_fingerprint(open_at(data_path(""))));
    assert_fails(try_open((const char *[]){"cat"}, 1, &table, &err), &err, FL_ERR_ARGUMENT,
                 "the folder 'dog' is not among");
    assert_fails(try_open((const char *[]){"cat", "cat"}, 2, &table, &err), &err, FL_ERR_ARGUMENT,
                 "'cat' twice");
}

static void a_root_without_images_gets_a_remedy(void **state) {
    (void)state;
    assert_refused(FL_ERR_IO, "data: cannot open the folder: No such file");
    data_create("1.jpg");
    assert_refused(FL_ERR_ARGUMENT, "no class folders; it has 1 image outside");
    data_create("a/scan.dcm");
    assert_refused(FL_ERR_ARGUMENT, "no images in its class folders");
    assert_refused(FL_ERR_ARGUMENT, "'a/scan.dcm'");
    assert_refused(FL_ERR_ARGUMENT, "manifest");
    fl_table *table;
    fl_error err;
    assert_fails(fl_table_image_folder("unknown://bucket/train",
                                       &(fl_folder_options)FL_FOLDER_OPTIONS_INIT, &table, &err),
                 &err, FL_ERR_UNSUPPORTED, "unknown://");
}

static bool is_denied(void *unused) {
    (void)unused;
    enum {
        NOBODY = 65534
    };
    /* Permissions do not hold for root. */
    if (chdir(data_path("")) != 0 || (geteuid() == 0 && setuid(NOBODY) != 0))
        return false;
    fl_listing listing = {0};
    fl_error err;
    return fl_listing_walk(&fl_image_files, ".", &(fl_progress){0}, &listing, &err) == FL_ERR_IO &&
           err.os_error == EACCES && strstr(err.message, "./b: ");
}

static void an_unreadable_folder_is_an_error(void **state) {
    (void)state;
    data_create("b/2.jpg");
    assert_int_equal(chmod(data_path(""), 0755) | chmod(data_path("b"), 0), 0);
    bool was_denied = sandbox_child_succeeded(sandbox_fork(is_denied, NULL));
    chmod(data_path("b"), 0755);
    assert_true(was_denied);
}

static void a_relative_root_outlasts_a_change_of_folder(void **state) {
    (void)state;
    data_create("train/a/1.jpg");
    int before = open(".", O_RDONLY);
    assert_int_equal(chdir(data_path("")), 0);
    fl_table *table = open_at("./train//");
    assert_int_equal(fchdir(before) | close(before), 0);
    assert_string_equal(table_rows(table), "train/a/1.jpg 0");
    assert_int_equal(table->location[0], '/');
    fl_table_release(table);
}

static void the_fingerprint_follows_the_rows_and_not_the_root(void **state) {
    (void)state;
    data_create(
        "one/a/1.jpg|one/a/2.jpg|same/a/1.jpg|same/a/2.jpg|same/a/note.txt|same/a/empty/|"
        "name/a/1.jpg|name/a/3.jpg|class/b/1.jpg|class/b/2.jpg|nest/a/1.jpg|nest/a/b/2.jpg");
    uint64_t one = take_fingerprint(open_at(data_path("one")));
    assert_int_equal(one, UINT64_C(0x010176a2976c76fe)); /* saved states hold it */
    assert_int_equal(one, take_fingerprint(open_at(data_path("one"))));
    assert_int_equal(one, take_fingerprint(open_at(data_path("same"))));
    assert_int_not_equal(one, take_fingerprint(open_at(data_path("name"))));
    assert_int_not_equal(one, take_fingerprint(open_at(data_path("class"))));
    assert_int_not_equal(one, take_fingerprint(open_at(data_path("nest"))));
}

static void assert_walks_once(const char *rows, const char *classes) {
    assert_rows(rows, classes);
    assert_true(has_walked());
    assert_rows(rows, classes);
    assert_false(has_walked());
}

static void move(const char *from, const char *to) {
    char path[2048];
    snprintf(path, sizeof path, "%s", data_path(from));
    assert_int_equal(rename(path, data_path(to)), 0);
}

static void the_cache_sees_every_change_at_once(void **state) {
    (void)state;
    data_create("a/deep/1.jpg|.disks/one/4.jpg|.disks/two/5.jpg|.disks/mounted");
    data_link("c", ".disks/mounted");
    require_caching();
    assert_walks_once("a/deep/1.jpg 0", "a");

    struct stat before;
    assert_int_equal(stat(data_path("a/deep"), &before), 0);
    move("a/deep/1.jpg", "a/deep/2.jpg");
    /* As rsync and tar do. */
    const struct timespec times[] = {before.st_atim, before.st_mtim};
    assert_int_equal(utimensat(AT_FDCWD, data_path("a/deep"), times, 0), 0);
    assert_walks_once("a/deep/2.jpg 0", "a");

    data_create("b/3.jpg");
    assert_walks_once("a/deep/2.jpg 0|b/3.jpg 1", "a|b");
    assert_int_equal(unlink(data_path("a/deep/2.jpg")), 0);
    assert_walks_once("b/3.jpg 1", "a|b");
    assert_int_equal(unlink(data_path(".disks/mounted")), 0);
    move(".disks/one", ".disks/mounted");
    assert_walks_once("b/3.jpg 1|c/4.jpg 2", "a|b|c");
    move(".disks/mounted", ".disks/one");
    move(".disks/two", ".disks/mounted");
    assert_walks_once("b/3.jpg 1|c/5.jpg 2", "a|b|c");
    assert_int_equal(sandbox_measure("listings-v3/").file_count, 1);
}

static void a_damaged_cache_costs_only_a_walk(void **state) {
    (void)state;
    data_create("a/1.jpg|b/2.jpg");
    require_caching();
    assert_walks_once("a/1.jpg 0|b/2.jpg 1", "a|b");
    glob_t found;
    assert_int_equal(glob(sandbox_path("listings-v3/*"), 0, NULL, &found), 0);
    uint64_t size_bytes = sandbox_measure("listings-v3/").size_bytes;
    for (uint64_t back = 1; back < size_bytes; back += 29) {
        sandbox_overwrite(found.gl_pathv[0], size_bytes - back, "damaged", FL_MIN(back, 7));
        assert_walks_once("a/1.jpg 0|b/2.jpg 1", "a|b");
    }
    fl_table *table = open_at(data_path(""));
    assert_int_equal(truncate(found.gl_pathv[0], 0), 0);
    assert_string_equal(table_rows(table), "a/1.jpg 0|b/2.jpg 1");
    fl_table_release(table);
    assert_walks_once("a/1.jpg 0|b/2.jpg 1", "a|b");
    globfree(&found);
}

static void a_listing_that_breaks_its_format_is_refused(void **state) {
    (void)state;
    struct stored {
        uint64_t version, folder_count, file_count;
        fl_listing_summary summary;
        fl_listed_folder folder;
        uint64_t path_offsets[2], name_offsets[2];
        char text[8];
    } good = {FL_LISTING_VERSION,        1,      1,      {0},
              {{0}, 1, FL_FOLDER_CLASS}, {0, 2}, {0, 6}, "a\0001.jpg"},
      bad;
    fl_bytes bytes = {(const uint8_t *)&bad, sizeof bad};
    bad = good;
    assert_true(fl_listing_parse(bytes, &(fl_listing){0}));
    for (size_t size = 0; size < sizeof bad; size++)
        assert_false(fl_listing_parse((fl_bytes){bytes.data, size}, &(fl_listing){0}));
    uint64_t *const words[] = {&bad.version,         &bad.folder_count,    &bad.file_count,
                               &bad.folder.end_file, &bad.folder.role,     &bad.path_offsets[0],
                               &bad.path_offsets[1], &bad.name_offsets[0], &bad.name_offsets[1]};
    const uint64_t steps[] = {1, UINT64_MAX, UINT64_MAX - 1, UINT64_C(1) << 61};
    for (size_t i = 0; i < FL_COUNT(words) * FL_COUNT(steps); i++) {
        bad = good;
        *words[i / FL_COUNT(steps)] += steps[i % FL_COUNT(steps)];
        assert_false(fl_listing_parse(bytes, &(fl_listing){0}));
    }
}

static void create_many(int folders, int files) {
    for (int i = 0; i < folders * files; i++) {
        char name[64];
        snprintf(name, sizeof name, "n%08d/n%08d_%05d.JPEG", i / files, i / files, i);
        data_create(name);
    }
}

static void many_folders_come_in_order_in_a_small_index(void **state) {
    (void)state;
    create_many(40, 25);
    static char rows[1 << 16];
    fl_text text = fl_text_over(rows, sizeof rows);
    for (int i = 0; i < 1000; i++)
        fl_text_add(&text, "%sn%08d/n%08d_%05d.JPEG %d", i ? "|" : "", i / 25, i / 25, i, i / 25);
    for (int pass = 0; pass < 2; pass++) {
        fl_table *table;
        fl_error err;
        assert_ok(try_open(NULL, 0, &table, &err), &err);
        assert_true(pass || reported_rows == 1000);
        assert_string_equal(table_rows(table), rows);
        assert_in_range(table->index_bytes, 20 * 1000, 40 * 1000);
        fl_table_release(table);
    }
}

/* Enough that the check takes long, and is shared among threads. */
static void one_change_among_thousands_of_folders_is_seen(void **state) {
    (void)state;
    data_create(".shared/1.jpg|last/1.jpg");
    for (int i = 1; i < 4000; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        data_link(name, ".shared");
    }
    require_caching();
    for (int pass = 0; pass < 3; pass++) {
        if (pass == 2)
            data_create("last/2.jpg");
        fl_table *table;
        fl_error err;
        assert_ok(try_open(NULL, 0, &table, &err), &err);
        assert_int_equal(table->rows, 4000 + (pass == 2));
        assert_int_equal(has_walked(), pass != 1);
        fl_table_release(table);
    }
}

static bool refuse_progress(void *calls, int64_t rows) {
    (void)rows;
    ++*(int *)calls;
    return false;
}

static void progress_can_stop_a_walk(void **state) {
    (void)state;
    create_many(20, 1);
    int calls = 0;
    fl_folder_options options = {sizeof options, NULL, 0, refuse_progress, &calls, false};
    fl_table *table;
    fl_error err;
    assert_fails(fl_table_image_folder(data_path(""), &options, &table, &err), &err,
                 FL_ERR_INTERRUPTED, "interrupted");
    assert_int_equal(calls, 1);
    assert_int_equal(sandbox_measure("listings-v3/").file_count, 0);
}

static fl_status open_cached(fl_table **out, fl_error *err) {
    return try_open(NULL, 0, out, err);
}

static fl_status open_uncached(fl_table **out, fl_error *err) {
    glob_t found;
    if (glob(sandbox_path("listings-v3/*"), 0, NULL, &found) == 0)
        unlink(found.gl_pathv[0]);
    globfree(&found);
    return try_open((const char *[]){"a", "b", "c"}, 3, out, err);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    data_create("a/1.jpg|a/x.txt|b/|c/d/2.jpg");
    data_link("gone.txt", "nowhere");
    assert_survives_faults(open_uncached, "a/1.jpg 0|c/d/2.jpg 2");
    assert_survives_faults(open_cached, "a/1.jpg 0|c/d/2.jpg 2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED(rows_go_by_class_then_folder_then_name),
        SANDBOXED(bytes_that_are_not_utf8_sort_as_python_escapes_them),
        SANDBOXED(litter_is_passed_over_quietly),
        SANDBOXED(all_else_that_is_passed_over_gets_one_notice_on_every_open),
        SANDBOXED(links_are_followed_but_not_in_circles),
        SANDBOXED(a_dangling_image_is_a_row_that_fails_when_read),
        SANDBOXED(given_classes_fix_the_labels),
        SANDBOXED(a_root_without_images_gets_a_remedy),
        SANDBOXED(an_unreadable_folder_is_an_error),
        SANDBOXED(a_relative_root_outlasts_a_change_of_folder),
        SANDBOXED(the_fingerprint_follows_the_rows_and_not_the_root),
        SANDBOXED(the_cache_sees_every_change_at_once),
        SANDBOXED(a_damaged_cache_costs_only_a_walk),
        SANDBOXED(a_listing_that_breaks_its_format_is_refused),
        SANDBOXED(many_folders_come_in_order_in_a_small_index),
        SANDBOXED(one_change_among_thousands_of_folders_is_seen),
        SANDBOXED(progress_can_stop_a_walk),
        SANDBOXED(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
