/* A manifest whose rows are those of a table in memory, for bindings that take DataFrames. */
#include "pipeline/dataset.h"
#include "sources/manifest/manifest.h"

#include <string.h>

static fl_status make_manifest(void *params, const fl_method_call *call, fl_dataset **out,
                               fl_error *err) {
    const fl_dataset *data = call->data;
    fl_table *frame = data->plans[0].table, *table;
    if (data->plan_count != 1 || data->plans[0].op_count || data->selection ||
        strcmp(frame->ops->name, "arrays") != 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "a manifest is made of arrays as they are");
    fl_status status = fl_manifest_open(params, frame, &table, err);
    return fl_dataset_adopt_table(status, table, out, err);
}

static const fl_method_type frame_manifest = {.name = "_manifest",
                                              .parameters = fl_manifest_parameters,
                                              .params_bytes = sizeof(fl_manifest_params),
                                              .defaults = &fl_manifest_defaults,
                                              .make = make_manifest};
FL_REGISTER_METHOD(frame_manifest);
