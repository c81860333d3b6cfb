/* What the fuzzers of record formats ask of a source. The checks abort if they are not satisfied.
 */
#ifndef TESTS_SUPPORT_FUZZED_ROWS_H
#define TESTS_SUPPORT_FUZZED_ROWS_H

#include "sources/records/fields.h"

/* Writes a file into a sandbox, which it enters the first time. */
const char *fuzzed_file(const char *name, fl_bytes content);
/* Takes over what a source made with `status`. An error must name the file, and a sample must have
 * sound values of the schema's types. */
void check_fuzzed_rows(fl_status status, fl_dataset *data, const fl_error *err, const char *name);
/* The same for a sample that a parser made with `status`, which it releases. */
void check_fuzzed_sample(fl_status status, fl_sample *sample, const fl_record_fields *fields);
/* Shards are indexed on a thread of their own, which is slow, so only some inputs become files. */
bool is_fuzzed_as_file(fl_bytes input);

#endif
