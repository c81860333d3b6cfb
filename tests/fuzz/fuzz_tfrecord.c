/* The input is a byte of options, and then a file, or else messages that each follow a byte with
 * their size. Those get their checksums here, or no change would reach the protobuf reader. */
#include "sources/records/crc32c.h"
#include "sources/records/fields.h"
#include "support/fuzzed_rows.h"

#include <string.h>

static uint8_t *add_with_crc(uint8_t *into, const void *data, size_t size_bytes) {
    uint32_t crc = fl_crc32c((fl_bytes){data, size_bytes});
    crc = (crc >> 15 | crc << 17) + 0xa282ead8;
    memcpy(into, data, size_bytes);
    memcpy(into + size_bytes, &crc, sizeof crc);
    return into + size_bytes + sizeof crc;
}

static void parse_messages(fl_bytes input, const fl_tfrecord_options *options) {
    fl_bytes messages[16];
    size_t count = 0;
    for (size_t at = 1; at < input.size && count < FL_COUNT(messages); at += 1 + input.data[at]) {
        size_t size = FL_MIN(input.data[at], input.size - at - 1);
        /* An exact copy, so that a read past its end is seen. */
        messages[count++] = (fl_bytes){fl_clone(input.data + at + 1, size, 1), size};
    }
    fl_record_fields fields = {0};
    fl_status status = fl_example_state(&fields, options->features, options->feature_count, NULL);
    if (count && !fields.is_stated)
        status = fl_example_infer(&fields, messages, (count + 1) / 2, NULL);
    for (size_t i = 0; i < count; i++) {
        if (status == FL_OK) {
            fl_sample *sample = fl_sample_create();
            check_fuzzed_sample(fl_example_parse(&fields, messages[i], sample, NULL), sample,
                                &fields);
        }
        fl_free((void *)messages[i].data);
    }
    fl_record_fields_free(&fields);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    static const fl_record_field stated[] = {
        {"b", "text[?]"}, {"f", "float32[?, 2]"}, {"i", "int64[?]"}, {"t", "text"}};
    if (!size_bytes)
        return 0;
    fl_tfrecord_options options = FL_TFRECORD_OPTIONS_INIT;
    if (data[0] & 1) {
        options.features = stated;
        options.feature_count = FL_COUNT(stated);
    }
    parse_messages((fl_bytes){data, size_bytes}, &options);
    if (!is_fuzzed_as_file((fl_bytes){data, size_bytes}))
        return 0;

    uint8_t *framed = fl_alloc(size_bytes, 16), *end = framed;
    for (size_t at = 1; at < size_bytes; at += 1 + data[at]) {
        uint64_t size = FL_MIN(data[at], size_bytes - at - 1);
        end = add_with_crc(add_with_crc(end, &size, sizeof size), data + at + 1, size);
    }
    const char *path =
        fuzzed_file("a.tfrecord", data[0] & 2 ? (fl_bytes){data + 1, size_bytes - 1}
                                              : (fl_bytes){framed, (size_t)(end - framed)});
    fl_free(framed);
    fl_dataset *made;
    fl_error err;
    fl_status status = fl_dataset_tfrecord(&path, 1, NULL, &options, &made, &err);
    check_fuzzed_rows(status, made, &err, "a.tfrecord");
    return 0;
}
