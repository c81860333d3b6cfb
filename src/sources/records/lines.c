/* Text files, a record a line. A record includes the line's end, so that an empty line has bytes
 * too. JSON is another format, as its blank lines are no records, and it may be one array. */
#include "base/hash.h"
#include "sources/errors.h"
#include "sources/records/fields.h"
#include "sources/records/formats.h"
#include "sources/records/line.h"
#include "sources/shards/format.h"
#include "sources/shards/patterns.h"
#include "sources/unicode.h"

#include <string.h>

/* Indexes hold this, so it can never change. */
static uint32_t digest_line(fl_bytes record) {
    if (record.size && record.data[record.size - 1] == '\n')
        record.size -= record.size > 1 && record.data[record.size - 2] == '\r' ? 2 : 1;
    return (uint32_t)fl_hash_bytes(0, record.data, record.size);
}

/* ---- Framing --------------------------------------------------------------------------------- */

static fl_status skip_byte_order_mark(fl_input *input, uint64_t *from, fl_error *err) {
    fl_bytes head;
    FL_TRY(fl_input_look(input, 0, 4, &head, err));
    if (fl_starts_as_wide_text(head))
        return fl_fail(err, FL_ERR_UNSUPPORTED, "the file is UTF-16 or UTF-32; save it as UTF-8");
    *from = fl_starts_with_bom(head) ? 3 : 0;
    return FL_OK;
}

static fl_status frame_line(fl_input *input, uint64_t from, bool is_json, fl_record_frame *out,
                            fl_error *err) {
    fl_bytes record = {0};
    int64_t count = 0;
    if (!from)
        FL_TRY(skip_byte_order_mark(input, &from, err));
    do {
        from += record.size;
        count++;
        FL_TRY(fl_input_line(input, from, FL_MAX_RECORD_BYTES, &record, err));
    } while (is_json && fl_is_blank(fl_line_text(record)));
    *out = (fl_record_frame){.start = from,
                             .end = from + record.size,
                             .digest = digest_line(record),
                             .blanks = count - 1};
    return FL_OK;
}

/* ---- Plain text ------------------------------------------------------------------------------ */

static fl_status frame_text(fl_input *input, uint64_t from, fl_record_frame *out, fl_error *err) {
    return frame_line(input, from, false, out, err);
}

static fl_status describe_text(void *state, const fl_shard_head *head, fl_table *table,
                               fl_error *err) {
    (void)state, (void)head;
    return fl_schema_add(&table->schema, "text", fl_bytes_value(FL_KIND_TEXT, NULL, 0), err);
}

static fl_status parse_text(const void *state, fl_bytes record, fl_sample *sample, fl_error *err) {
    (void)state;
    fl_slice line = fl_line_text(record);
    if (!fl_is_utf8(line))
        return fl_fail(err, FL_ERR_CORRUPT, "it is not valid UTF-8; save the file as UTF-8");
    return fl_sample_append(sample, "text", fl_bytes_value(FL_KIND_TEXT, line.data, line.size),
                            err);
}

static const fl_shard_format text_format = {
    .name = "lines",
    .suffixes = fl_text_suffixes,
    .unit = "line",
    .is_text = true,
    .head_records = 1,
    .frame = frame_text,
    .digest = digest_line,
    .describe = describe_text,
    .parse = parse_text,
};

/* ---- JSON Lines ------------------------------------------------------------------------------ */

typedef struct json_state {
    fl_record_fields fields; /* first, so that the state is its fields */
    fl_shard_format format;  /* with the unit that suits the first file */
} json_state;

static fl_status frame_json(fl_input *input, uint64_t from, fl_record_frame *out, fl_error *err) {
    if (!fl_input_is_json_array(input))
        return frame_line(input, from, true, out, err);
    fl_bytes item;
    FL_TRY(fl_frame_array_item(input, from, out, &item, err));
    out->digest = digest_line(item);
    return FL_OK;
}

static fl_status describe_json(void *state, const fl_shard_head *head, fl_table *table,
                               fl_error *err) {
    fl_record_fields *fields = state;
    if (memchr(head->prologue.data, '[', head->prologue.size))
        ((json_state *)state)->format.unit = "item";
    if (!fields->is_stated)
        FL_TRY(fl_error_in(
            head->shard,
            fl_json_fields_infer(fields, head->records, head->count, head->blanks + 1, err), err));
    return fl_record_fields_describe(fields, &table->schema, err);
}

static fl_status parse_json(const void *state, fl_bytes record, fl_sample *sample, fl_error *err) {
    return fl_json_fields_parse(state, fl_line_text(record), sample, err);
}

static void free_fields(void *state) {
    fl_record_fields_free(state);
    fl_free(state);
}

static const fl_shard_format json_format = {
    .name = "json-lines",
    .suffixes = fl_json_suffixes,
    .unit = "line",
    .is_text = true,
    .head_records = FL_HEAD_RECORDS,
    .frame = frame_json,
    .digest = digest_line,
    .describe = describe_json,
    .parse = parse_json,
    .free_state = free_fields,
};

/* ---- Choosing -------------------------------------------------------------------------------- */

static bool is_json_name(fl_slice name) {
    return fl_has_shard_suffix(name, fl_json_suffixes);
}

fl_status fl_lines_guess_format(const char *const *patterns, size_t count, fl_lines_format *out,
                                fl_error *err) {
    static const char *const suffixes[] = {".txt", ".text", ".jsonl", ".ndjson", ".json", NULL};
    fl_shard_list list = {0};
    fl_status status = fl_find_shards(patterns, count, suffixes, NULL, &list, err);
    bool is_json = status == FL_OK && list.count && is_json_name(fl_shard_path(list.shards));
    for (size_t i = 1; status == FL_OK && i < list.count; i++)
        if (is_json_name(fl_shard_path(&list.shards[i])) != is_json)
            status = fl_fail(err, FL_ERR_ARGUMENT,
                             "lines: by their names, only one of %s and %s holds JSON; narrow the "
                             "pattern, or choose with format=",
                             list.shards[0].name, list.shards[i].name);
    fl_shard_list_free(&list);
    *out = is_json ? FL_LINES_JSON : FL_LINES_TEXT;
    return status;
}

static fl_status open_lines(void *given, fl_opening *opening, fl_table **out, fl_error *err) {
    (void)opening;
    const fl_lines_params *params = given;
    const fl_lines_options *options = &params->options;
    fl_lines_format format = options->format;
    if ((unsigned)format > FL_LINES_JSON)
        return fl_fail(err, FL_ERR_ARGUMENT, "lines: there is no format %d", (int)format);
    if (format == FL_LINES_TEXT && options->fields)
        return fl_fail(err, FL_ERR_ARGUMENT, "lines: only JSON Lines have fields to state");
    if (format == FL_LINES_AUTO && !options->fields)
        FL_TRY(fl_lines_guess_format(params->shards.patterns, params->shards.count, &format, err));
    if (format == FL_LINES_TEXT)
        return fl_table_shards(&text_format, NULL, &params->shards, out, err);

    json_state *state = fl_alloc_zeroed(1, sizeof *state);
    if (!state)
        return fl_fail_memory(err);
    state->format = json_format;
    fl_status status =
        fl_json_fields_state(&state->fields, options->fields, options->field_count, err);
    if (status == FL_OK)
        return fl_table_shards(&state->format, state, &params->shards, out, err);
    free_fields(state);
    return fl_error_in("lines", status, err);
}

const fl_param_group fl_record_field_group = {
    FL_PARAMS({"name", fl_param_text, FL_AT(fl_record_field, name), .is_required = true},
              {"type", fl_param_text, FL_AT(fl_record_field, type), .is_required = true}),
    .params_bytes = sizeof(fl_record_field)};

static const fl_source_type lines_source = {
    .name = "lines",
    .parameters = FL_PARAMS(FL_SHARD_PARAMS,
                            {"format", fl_param_choice, FL_AT(fl_lines_params, options.format),
                             FL_CHOICES("auto", "text", "json")},
                            {"fields", fl_param_groups,
                             FL_LIST_AT(fl_lines_params, options.fields, options.field_count),
                             .group = &fl_record_field_group}),
    FL_SHARD_DEFAULTS(fl_lines_params, .options = FL_LINES_OPTIONS_INIT),
    .suffixes = (const char *const[]){".jsonl", ".ndjson", NULL},
    .open = open_lines,
};
FL_REGISTER_SOURCE(lines_source);
