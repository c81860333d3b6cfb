/* A split takes its labels from the training set beside it. */
#include "sources/files/splits.h"
#include "support/cache_sandbox.h"
#include "support/check.h"
#include "support/tables.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static void write_text(const char *name, const char *text) {
    data_write(name, text, strlen(text));
}

static fl_status open_folder(fl_table **out, fl_error *err) {
    return fl_table_image_folder(data_path("val"), &(fl_folder_options)FL_FOLDER_OPTIONS_INIT, out,
                                 err);
}

static void a_folder_follows_the_training_folder(void **state) {
    (void)state;
    data_create("training/ant/|training/bee/|training/cat/|val/ant/1.jpg|val/cat/1.jpg");
    assert_survives_faults(open_folder, "val/ant/1.jpg 0|val/cat/1.jpg 2");
}

static fl_status open_manifest(fl_table **out, fl_error *err) {
    char file[1024];
    snprintf(file, sizeof file, "%s", data_path("val.txt"));
    return fl_table_manifest(file, &(fl_manifest_options)FL_MANIFEST_OPTIONS_INIT, out, err);
}

static void a_manifest_follows_the_training_manifest(void **state) {
    (void)state;
    write_text("train.txt", "1.jpg cat\n2.jpg bee\n3.jpg ant\n");
    write_text("val.txt", "4.jpg cat\n5.jpg ant\n");
    assert_survives_faults(open_manifest, "4.jpg 2|5.jpg 0");
}

static fl_status open_coco(fl_table **out, fl_error *err) {
    char root[1024];
    snprintf(root, sizeof root, "%s", data_path("."));
    return fl_table_coco(root, data_path("val.json"), &(fl_coco_options)FL_COCO_OPTIONS_INIT, out,
                         err);
}

#define IMAGES                                                                                     \
    "{\"images\": [{\"id\": \"a\", \"file_name\": \"a.jpg\", \"width\": 1, \"height\": 1}],"

static void a_coco_file_follows_the_training_file(void **state) {
    (void)state;
    write_text("train.json", IMAGES "\"categories\": [{\"id\": 7, \"name\": \"cat\"}]}");
    write_text("val.json", IMAGES "\"categories\": [{\"id\": \"c\", \"name\": \"cat\"}],"
                                  "\"annotations\": [{\"image_id\": \"a\", \"category_id\": \"c\","
                                  "\"bbox\": [0, 0, 1, 1]}]}");
    for (int64_t count = 0, left = -1; left < 0; count++) {
        fl_table *table;
        fl_error err;
        fl_fault_after(count);
        fl_status status = open_coco(&table, &err);
        left = fl_fault_after(-1);
        if (status == FL_ERR_UNSUPPORTED) /* a build without yajl */
            skip();
        if (left < 0 && status == FL_ERR_MEMORY)
            continue;
        assert_ok(status, &err);
        fl_sample *sample = fl_sample_create();
        assert_ok(table->ops->load(table, 0, sample, &err), &err);
        assert_int_equal(*(const int64_t *)fl_sample_get(sample, "labels")->data, 7);
        assert_string_equal(fl_sample_get(sample, "image_id")->data, "a");
        fl_sample_release(sample);
        fl_table_release(table);
    }
}

static fl_status fail_to_open(void *os_error, const char *uri, fl_error *err) {
    (void)uri;
    return fl_fail_os(err, *(const int *)os_error, "cannot open it");
}

static void a_failure_of_the_system_does_not_pass_for_a_missing_training_set(void **state) {
    (void)state;
    fl_arena arena = {0};
    fl_error err;
    const char *found;
    assert_ok(fl_find_training_set("/val", fail_to_open, &(int){ENOENT}, &arena, &found, &err),
              &err);
    assert_null(found);
    int failures[] = {EIO, EMFILE, ESTALE};
    for (size_t i = 0; i < FL_COUNT(failures); i++) {
        fl_status status =
            fl_find_training_set("/val", fail_to_open, &failures[i], &arena, &found, &err);
        assert_int_equal(status, FL_ERR_IO);
        char expected[200];
        snprintf(expected, sizeof expected, "looking for the classes of /train: cannot open it: %s",
                 strerror(failures[i]));
        assert_string_equal(err.message, expected);
    }
    fl_arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED(a_folder_follows_the_training_folder),
        SANDBOXED(a_manifest_follows_the_training_manifest),
        SANDBOXED(a_coco_file_follows_the_training_file),
        SANDBOXED(a_failure_of_the_system_does_not_pass_for_a_missing_training_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
