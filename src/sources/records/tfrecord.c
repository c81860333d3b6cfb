/* A TFRecord file is records end to end, each, in little endian:
 *
 *   u64 size, u32 masked CRC-32C of those 8 bytes, the data, u32 masked CRC-32C of the data
 *
 * Nothing marks the end, so a plain file that is cut between two records cannot be told from a
 * shorter one. */
#include "sources/errors.h"
#include "sources/records/crc32c.h"
#include "sources/records/fields.h"
#include "sources/records/formats.h"
#include "sources/shards/format.h"

#include <inttypes.h>
#include <string.h>

enum {
    SIZE_BYTES = 8,
    CRC_BYTES = 4,
    HEADER_BYTES = SIZE_BYTES + CRC_BYTES,
    FRAMING_BYTES = HEADER_BYTES + CRC_BYTES
};

typedef struct tfrecord_state {
    bool is_raw;
    fl_record_fields fields;
} tfrecord_state;

static uint32_t load_crc(const uint8_t *bytes) {
    uint32_t crc;
    memcpy(&crc, bytes, sizeof crc);
    return crc;
}

/* Whether the bytes are followed by their checksum. */
static bool has_crc(fl_bytes bytes) {
    uint32_t crc = fl_crc32c(bytes);
    return (crc >> 15 | crc << 17) + UINT32_C(0xa282ead8) == load_crc(bytes.data + bytes.size);
}

/* A first record of 35,615 bytes makes a plain file start as gzip does. */
static bool starts_with_header(fl_bytes bytes) {
    return bytes.size >= HEADER_BYTES && has_crc((fl_bytes){bytes.data, SIZE_BYTES});
}

static bool starts_as_zlib(fl_bytes bytes) {
    return bytes.data[0] == 0x78 && (bytes.data[0] * 256 + bytes.data[1]) % 31 == 0;
}

static fl_status fail_cut(fl_error *err) {
    return fl_fail(err, FL_ERR_CORRUPT, "the file ends within the record; was the copy cut short?");
}

static fl_status frame_record(fl_input *input, uint64_t from, fl_record_frame *out, fl_error *err) {
    fl_bytes bytes;
    FL_TRY(fl_input_look(input, from, HEADER_BYTES, &bytes, err));
    if (!bytes.size)
        return FL_END;
    if (bytes.size < HEADER_BYTES)
        return fail_cut(err);
    if (!starts_with_header(bytes))
        return fl_fail(err, FL_ERR_CORRUPT, "the checksum of the record's size is wrong; %s",
                       from                    ? "the file is damaged"
                       : starts_as_zlib(bytes) ? "ZLIB compression cannot be read, but GZIP can"
                                               : "is this a TFRecord file?");
    uint64_t size_bytes;
    memcpy(&size_bytes, bytes.data, sizeof size_bytes);
    if (size_bytes > FL_MAX_RECORD_BYTES - FRAMING_BYTES)
        return fl_fail(err, FL_ERR_LIMIT, "the record has %" PRIu64 " bytes; the limit is %" PRIu64,
                       size_bytes, FL_MAX_RECORD_BYTES - FRAMING_BYTES);
    FL_TRY(fl_input_look(input, from + HEADER_BYTES + size_bytes, CRC_BYTES, &bytes, err));
    if (bytes.size < CRC_BYTES)
        return fail_cut(err);
    *out = (fl_record_frame){
        .start = from, .end = from + FRAMING_BYTES + size_bytes, .digest = load_crc(bytes.data)};
    return FL_OK;
}

static uint32_t digest_record(fl_bytes record) {
    return record.size < CRC_BYTES ? 0 : load_crc(record.data + record.size - CRC_BYTES);
}

static fl_status take_data(fl_bytes record, fl_bytes *data, fl_error *err) {
    if (record.size < FRAMING_BYTES)
        return fail_cut(err);
    *data = (fl_bytes){record.data + HEADER_BYTES, record.size - FRAMING_BYTES};
    if (starts_with_header(record) && has_crc(*data))
        return FL_OK;
    return fl_fail(err, FL_ERR_CORRUPT, "the record's checksum is wrong; the file is damaged");
}

static fl_status infer_fields(fl_record_fields *fields, const fl_shard_head *head, fl_error *err) {
    fl_bytes *messages = fl_alloc(head->count, sizeof *messages);
    if (!messages)
        return fl_fail_memory(err);
    size_t count = 0;
    for (size_t i = 0; i < head->count; i++)
        count += take_data(head->records[i], &messages[count], NULL) == FL_OK;
    fl_status status = count ? fl_example_infer(fields, messages, count, err)
                             : take_data(head->records[0], messages, err);
    fl_free(messages);
    if (status != FL_OK)
        fl_error_prefix(err, count ? "%s: " : "%s: record 0, at byte 0: ", head->shard);
    return status;
}

static fl_status describe(void *user, const fl_shard_head *head, fl_table *table, fl_error *err) {
    tfrecord_state *state = user;
    if (state->is_raw)
        return fl_schema_add(&table->schema, "record", fl_bytes_value(FL_KIND_BYTES, NULL, 0), err);
    if (!state->fields.is_stated)
        FL_TRY(infer_fields(&state->fields, head, err));
    return fl_record_fields_describe(&state->fields, &table->schema, err);
}

static fl_status parse(const void *user, fl_bytes record, fl_sample *sample, fl_error *err) {
    const tfrecord_state *state = user;
    fl_bytes data;
    FL_TRY(take_data(record, &data, err));
    if (!state->is_raw)
        return fl_example_parse(&state->fields, data, sample, err);
    return fl_sample_append(sample, "record", fl_bytes_value(FL_KIND_BYTES, data.data, data.size),
                            err);
}

static void free_state(void *user) {
    tfrecord_state *state = user;
    fl_record_fields_free(&state->fields);
    fl_free(state);
}

static const char *const suffixes[] = {".tfrecord", ".tfrecords", ".tfrec", ".record", NULL};

static const fl_shard_format tfrecord_format = {
    .name = "tfrecord",
    .suffixes = suffixes,
    .head_records = FL_HEAD_RECORDS,
    .is_plain = starts_with_header,
    .frame = frame_record,
    .digest = digest_record,
    .describe = describe,
    .parse = parse,
    .free_state = free_state,
};

static fl_status open_tfrecord(void *given, fl_opening *opening, fl_table **out, fl_error *err) {
    (void)opening;
    const fl_tfrecord_params *params = given;
    const fl_tfrecord_options *options = &params->options;
    if (options->raw && options->features)
        return fl_fail(err, FL_ERR_ARGUMENT, "tfrecord: raw records have no features to state");
    tfrecord_state *state = fl_alloc_zeroed(1, sizeof *state);
    if (!state)
        return fl_fail_memory(err);
    state->is_raw = options->raw;
    fl_status status =
        fl_example_state(&state->fields, options->features, options->feature_count, err);
    if (status == FL_OK)
        return fl_table_shards(&tfrecord_format, state, &params->shards, out, err);
    free_state(state);
    return fl_error_in("tfrecord", status, err);
}

static const fl_source_type tfrecord_source = {
    .name = "tfrecord",
    .parameters =
        FL_PARAMS(FL_SHARD_PARAMS,
                  {"features", fl_param_groups,
                   FL_LIST_AT(fl_tfrecord_params, options.features, options.feature_count),
                   .group = &fl_record_field_group},
                  {"raw", fl_param_flag, FL_AT(fl_tfrecord_params, options.raw)}),
    FL_SHARD_DEFAULTS(fl_tfrecord_params, .options = FL_TFRECORD_OPTIONS_INIT),
    .suffixes = suffixes,
    .open = open_tfrecord,
};
FL_REGISTER_SOURCE(tfrecord_source);
