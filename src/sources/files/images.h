/* What the tables of image files have in common: class names, and the "image" field. */
#ifndef FL_SOURCES_FILES_IMAGES_H
#define FL_SOURCES_FILES_IMAGES_H

#include "data/strings.h"
#include "sources/table.h"

/* A name's number in the set is its label. A zeroed struct has no classes. */
typedef struct fl_classes {
    fl_string_set set;
    const char **names;
} fl_classes;

/* FL_LIST_AT of the options' `classes`: their names, or a flag for FL_OWN_CLASSES. */
fl_param_reader fl_param_classes;
/* Takes the caller's `classes` option, which may be NULL. A name given twice is an error. */
fl_status fl_classes_take(fl_classes *classes, const char *const *names, size_t count,
                          fl_error *err);
/* Takes distinct names, in the order of Python's sorted(). */
fl_status fl_classes_take_sorted(fl_classes *classes, const fl_strings *names, fl_error *err);
/* Gives the names to the table, which counts their memory. No name may be added afterwards. */
fl_status fl_classes_publish(fl_classes *classes, fl_table *table, fl_error *err);
void fl_classes_free(fl_classes *classes);

/* Makes a whole file the sample's own, and its key. `uri` must outlive the sample. */
fl_status fl_sample_set_file(fl_sample *sample, const char *uri, fl_error *err);
/* Sets a field of text to a path, or to a URI as the user wrote it. It may keep the pointers. */
fl_status fl_sample_put_path(fl_sample *sample, const char *name, const char *uri, fl_error *err);
/* Appends the file whose path or URI is the parts joined by slashes. */
fl_status fl_sample_append_file(fl_sample *sample, const char *name, const fl_slice *parts,
                                size_t count, fl_error *err);
/* The same for "image", which it makes the key. */
fl_status fl_sample_append_image(fl_sample *sample, const fl_slice *parts, size_t count,
                                 fl_error *err);

/* These take what the public function of the same name takes, with complete options. */
fl_status fl_table_image_folder(const char *root, const fl_folder_options *options, fl_table **out,
                                fl_error *err);
fl_status fl_table_manifest(const char *file, const fl_manifest_options *options, fl_table **out,
                            fl_error *err);
fl_status fl_table_coco(const char *images, const char *annotations, const fl_coco_options *options,
                        fl_table **out, fl_error *err);

#endif
