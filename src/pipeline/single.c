/* Operations on one image at a time, which a language binding hands in. */
#include "pipeline/dataset.h"
#include "pipeline/reads.h"

static void close_table(fl_table *table) {
    (void)table;
}

static const fl_table_ops blank_ops = {.name = "caller", .close = close_table};

fl_status fl_dataset_blank(int64_t channels, fl_dataset **out, fl_error *err) {
    const int64_t shape[] = {FL_FREE_DIM, FL_FREE_DIM, channels};
    fl_value type = channels ? fl_array_value(FL_UINT8, 3, shape, NULL)
                             : fl_bytes_value(FL_KIND_BYTES, NULL, 0);
    fl_table *table = fl_table_create(&blank_ops, sizeof *table);
    fl_status status =
        table ? fl_schema_add(&table->schema, "image", type, err) : fl_fail_memory(err);
    if (status != FL_OK)
        fl_table_release(table);
    return fl_dataset_adopt_table(status, status == FL_OK ? table : NULL, out, err);
}

fl_status fl_dataset_apply(const fl_dataset *blank, const fl_value *image, const char *path,
                           uint64_t random_key, fl_keyed *entry_points, fl_sample *sample,
                           fl_error *err) {
    fl_meter meter = {.stage = FL_STAGE_READ, .since_ns = fl_now_ns()};
    fl_ticket ticket = {.random_key = random_key};
    fl_status status;
    if (image) {
        FL_TRY(fl_value_check(image, "image", err));
        status = fl_sample_append(sample, "image", *image, err);
    } else {
        status = fl_sample_append_extent(
            sample, "image", (fl_extent){.uri = path, .size_bytes = FL_WHOLE_OBJECT}, err);
    }
    if (status == FL_OK)
        status = fl_plan_compute(blank->plans, &ticket, sample,
                                 &(fl_op_env){&meter, entry_points, NULL}, err);
    if (status != FL_OK)
        fl_blame(err, &ticket, 0, path, fl_meter_stage(&meter));
    return status;
}
