/* The input is a byte of options, and a file of text or JSON Lines. */
#include "sources/records/fields.h"
#include "sources/slices.h"
#include "support/fuzzed_rows.h"

#include <string.h>

static void parse_objects(fl_slice rest, const fl_lines_options *options) {
    fl_bytes lines[16];
    size_t count = 0;
    while (rest.size && count < FL_COUNT(lines)) {
        const char *feed = memchr(rest.data, '\n', rest.size);
        size_t size = feed ? (size_t)(feed + 1 - rest.data) : rest.size;
        /* An exact copy, so that a read past its end is seen. */
        lines[count++] = (fl_bytes){fl_clone(rest.data, size, 1), size};
        rest = (fl_slice){rest.data + size, rest.size - size};
    }
    fl_record_fields fields = {0};
    fl_status status = fl_json_fields_state(&fields, options->fields, options->field_count, NULL);
    if (count && !fields.is_stated)
        status = fl_json_fields_infer(&fields, lines, (count + 1) / 2, 1, NULL);
    for (size_t i = 0; i < count; i++) {
        if (status == FL_OK) {
            fl_sample *sample = fl_sample_create();
            check_fuzzed_sample(fl_json_fields_parse(&fields, fl_as_slice(lines[i]), sample, NULL),
                                sample, &fields);
        }
        fl_free((void *)lines[i].data);
    }
    fl_record_fields_free(&fields);
}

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
    parse_objects((fl_slice){(const char *)data + 1, size_bytes - 1}, &options);
    if (!is_fuzzed_as_file((fl_bytes){data, size_bytes}))
        return 0;

    const char *path = fuzzed_file("a.lines", (fl_bytes){data + 1, size_bytes - 1});
    fl_dataset *made;
    fl_error err;
    fl_status status = fl_dataset_lines(&path, 1, NULL, &options, &made, &err);
    check_fuzzed_rows(status, made, &err, "a.lines");
    return 0;
}
