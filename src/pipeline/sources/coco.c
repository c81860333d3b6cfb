/* Datasets of images with boxes and masks. */
#include "pipeline/dataset.h"
#include "sources/coco/table.h"

fl_status fl_dataset_coco(const char *images, const char *annotations,
                          const fl_coco_options *options, fl_dataset **out, fl_error *err) {
    fl_coco_options complete = FL_COCO_OPTIONS_INIT;
    fl_table *table = NULL;
    fl_status status = fl_read_options(&complete, options, err);
    if (status == FL_OK)
        status = fl_table_coco(images, annotations, &complete, &table, err);
    return fl_dataset_adopt_table(status, table, out, err);
}
