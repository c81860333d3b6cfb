/* Datasets of TFRecord, LMDB and line files. */
#include "engine/dataset.h"
#include "source/records/lmdb.h"

fl_status fl_dataset_lmdb(const char *path, const fl_lmdb_options *options, fl_dataset **out,
                          fl_error *err) {
    fl_lmdb_options complete = FL_LMDB_OPTIONS_INIT;
    fl_table *table = NULL;
    fl_status status = fl_read_options(&complete, options, err);
    if (status == FL_OK)
        status = fl_table_lmdb(path, &complete, &table, err);
    return fl_dataset_adopt_table(status, table, out, err);
}
