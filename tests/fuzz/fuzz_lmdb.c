/* The input is a byte of options and an LMDB file, whose values may be Caffe's Datum. */
#include "support/fuzzed_rows.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    if (!size_bytes)
        return 0;
    fl_lmdb_options options = FL_LMDB_OPTIONS_INIT;
    options.bgr_to_rgb = data[0] & 1;
    options.database = data[0] & 2 ? "named" : NULL;
    const char *path = fuzzed_file("data.mdb", (fl_bytes){data + 1, size_bytes - 1});
    fl_dataset *made;
    fl_error err;
    fl_status status = fl_dataset_lmdb(path, &options, &made, &err);
    check_fuzzed_rows(status, made, &err, "data.mdb");
    return 0;
}
