/* Datasets of image files. */
#include "pipeline/dataset.h"
#include "sources/files/images.h"

fl_status fl_dataset_image_folder(const char *root, const fl_folder_options *options,
                                  fl_dataset **out, fl_error *err) {
    fl_folder_options complete = FL_FOLDER_OPTIONS_INIT;
    fl_table *table = NULL;
    fl_status status = fl_read_options(&complete, options, err);
    if (status == FL_OK)
        status = fl_table_image_folder(root, &complete, &table, err);
    return fl_dataset_adopt_table(status, table, out, err);
}

fl_status fl_dataset_manifest(const char *file, const fl_manifest_options *options,
                              fl_dataset **out, fl_error *err) {
    fl_manifest_options complete = FL_MANIFEST_OPTIONS_INIT;
    fl_table *table = NULL;
    fl_status status = fl_read_options(&complete, options, err);
    if (status == FL_OK)
        status = fl_table_manifest(file, &complete, &table, err);
    return fl_dataset_adopt_table(status, table, out, err);
}
