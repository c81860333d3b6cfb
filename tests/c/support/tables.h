/* Files for a source to read, and its rows as text. They need a sandbox (cache_sandbox.h). */
#ifndef TESTS_SUPPORT_TABLES_H
#define TESTS_SUPPORT_TABLES_H

#include "sources/table.h"

#define SANDBOXED(test) cmocka_unit_test_setup_teardown(test, sandbox_enter, sandbox_leave)

/* Where `name` lies among the test's data. It lasts until the next call of any of these. */
const char *data_path(const char *name);
/* These make the folders on the way. */
const char *data_write(const char *name, const void *data, size_t size_bytes);
void data_link(const char *name, const char *target);
/* Empty files, or folders where a name ends with a slash. The names are parted by '|'. */
void data_create(const char *names);

/* Such as "cat/1.jpg 0|dog/2.jpg 1": each row's fields, with paths from the data folder, text in
 * quotes and floats with an f. It lasts until the next call. */
const char *table_rows(const fl_table *table);
/* Such as "cat|dog". */
const char *table_classes(const fl_table *table);
/* Releases the table. */
uint64_t take_fingerprint(fl_table *table);

/* Opens a table again and again, failing each allocation in turn. Every try must give
 * FL_ERR_MEMORY, or the right rows. */
void assert_survives_faults(fl_status (*open_table)(fl_table **out, fl_error *err),
                            const char *rows);

#endif
