/* The input is a byte of options, and a file of tokens with no index: .npy, llm.c's, or raw. */
#include "support/fuzzed_rows.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    static const fl_dtype dtypes[] = {FL_UINT16, FL_INT16, FL_UINT32, FL_INT64};
    if (!size_bytes)
        return 0;
    fl_tokens_options options = FL_TOKENS_OPTIONS_INIT;
    options.has_dtype = data[0] & 1;
    options.dtype = dtypes[data[0] >> 1 & 3];
    if (data[0] & 8) {
        options.length = 5;
        options.stride = data[0] >> 4 & 7;
        options.targets = data[0] & 128;
    } else {
        options.max_length = data[0] >> 4;
    }
    const char *path = fuzzed_file("a.npy", (fl_bytes){data + 1, size_bytes - 1});
    fl_dataset *made;
    fl_error err;
    fl_status status = fl_dataset_tokens(&path, 1, &options, &made, &err);
    check_fuzzed_rows(status, made, &err, "a.npy");
    return 0;
}
