/* What the fuzzers of record formats ask of a source. Both abort if they are not satisfied. */
#ifndef TESTS_SUPPORT_FUZZED_ROWS_H
#define TESTS_SUPPORT_FUZZED_ROWS_H

#include "base/memory.h"

#include <feedline/feedline.h>

/* Writes a file into a sandbox, which it enters the first time. */
const char *fuzzed_file(const char *name, fl_bytes content);
/* Takes over what a source made with `status`. An error must name the file, and a sample must have
 * sound values of the schema's types. */
void check_fuzzed_rows(fl_status status, fl_dataset *data, const fl_error *err, const char *name);

#endif
