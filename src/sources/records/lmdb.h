#ifndef FL_SOURCES_RECORDS_LMDB_H
#define FL_SOURCES_RECORDS_LMDB_H

#include "sources/table.h"

/* As fl_dataset_lmdb(), with complete options. */
fl_status fl_table_lmdb(const char *path, const fl_lmdb_options *options, fl_table **out,
                        fl_error *err);

#endif
