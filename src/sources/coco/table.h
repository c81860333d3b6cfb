/* A folder of images and COCO's file about them. */
#ifndef FL_SOURCES_COCO_TABLE_H
#define FL_SOURCES_COCO_TABLE_H

#include "sources/table.h"

/* It takes what fl_dataset_coco() takes, with complete options. */
fl_status fl_table_coco(const char *images, const char *annotations, const fl_coco_options *options,
                        fl_table **out, fl_error *err);

#endif
