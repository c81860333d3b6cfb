/* Files as samples, the files beside them, and splits by their names, when memory runs out. */
#include "base/memory.h"
#include "pipeline/dataset.h"
#include "support/cache_sandbox.h"
#include "support/check.h"
#include "support/tables.h"

#include <string.h>

static fl_error err;

static fl_status add_op(fl_dataset **data, const char *name, const char *argument,
                        const char *text) {
    fl_dataset *before = *data;
    const fl_argument items[] = {{argument, FL_ARGUMENT_TEXTS, 1, &text}};
    fl_status status = fl_dataset_map_typed(before, &(fl_arguments){name, items, 1}, data, &err);
    fl_dataset_release(before);
    return status;
}

static fl_status open_named(fl_dataset **data) {
    const char *pattern = data_path("*.jpg");
    const fl_argument paths = {"paths", FL_ARGUMENT_TEXTS, 1, &pattern};
    FL_TRY(fl_dataset_open(&(fl_arguments){"files", &paths, 1}, NULL, NULL, data, &err));
    FL_TRY(add_op(data, "file_name", "part", "stem"));
    return add_op(data, "read_file", "path", "{.parent}/{name}.txt");
}

/* Joins what the two folds validate on. */
static fl_status read_folds(const fl_dataset *data, const fl_split_options *options, char *out) {
    fl_dataset *parts[4];
    fl_status status = fl_dataset_folds(data, 2, options, parts, &err);
    for (size_t i = 0; i < FL_COUNT(parts); i++) {
        for (int64_t row = 0; status == FL_OK && i % 2 && row < parts[i]->rows; row++) {
            fl_sample *sample = NULL;
            status = fl_dataset_get(parts[i], row, &sample, &err);
            if (status == FL_OK)
                out[sample->id] = *(const char *)fl_sample_get(sample, "data")->data;
            fl_sample_release(sample);
        }
        fl_dataset_release(parts[i]);
    }
    return status;
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    data_create("a.jpg|b.jpg|c.jpg");
    data_write("a.txt", "A", 1);
    data_write("b.txt", "B", 1);
    data_write("c.txt", "C", 1);
    const fl_split_options choices[] = {{sizeof choices[0], .key = "name"},
                                        {sizeof choices[0], .stratify = "path", .groups = "name"}};
    for (size_t i = 0; i < FL_COUNT(choices); i++) {
        for (int64_t count = 0, has_fired = true; has_fired; count++) {
            fl_dataset *data = NULL;
            char read[4] = "";
            fl_fault_after(count);
            fl_status status = open_named(&data);
            if (status == FL_OK)
                status = read_folds(data, &choices[i], read);
            fl_dataset_release(data);
            has_fired = fl_fault_after(-1) < 0;
            if (status == FL_OK)
                assert_string_equal(read, "ABC");
            else
                assert_true(has_fired && status == FL_ERR_MEMORY);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {SANDBOXED(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
