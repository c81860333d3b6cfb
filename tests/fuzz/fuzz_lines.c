/* The input is a byte of options, and a file of text or JSON Lines. */
#include "support/fuzzed_rows.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    static const fl_record_field stated[] = {{"t", "text"}, {"j", "json"}, {"v", "float32[?]"}};
    if (!size_bytes)
        return 0;
    fl_lines_options options = FL_LINES_OPTIONS_INIT;
    options.format = data[0] % 3 ? FL_LINES_JSON : FL_LINES_TEXT;
    if (data[0] % 3 == 2) {
        options.fields = stated;
        options.field_count = FL_COUNT(stated);
    }
    const char *path = fuzzed_file("a.lines", (fl_bytes){data + 1, size_bytes - 1});
    fl_dataset *made;
    fl_error err;
    fl_status status = fl_dataset_lines(&path, 1, NULL, &options, &made, &err);
    check_fuzzed_rows(status, made, &err, "a.lines");
    return 0;
}
