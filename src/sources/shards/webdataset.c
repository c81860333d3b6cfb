#include "sources/shards/webdataset.h"

#include "data/pointer.h"
#include "sources/arrays/npy.h"
#include "sources/errors.h"
#include "sources/json.h"
#include "sources/shards/tar.h"
#include "sources/slices.h"
#include "sources/unicode.h"

#include <string.h>

enum {
    HEAD_RECORDS = 64
};

typedef enum content {
    CONTENT_BYTES,
    CONTENT_INTEGER,
    CONTENT_TEXT,
    CONTENT_JSON,
    CONTENT_ARRAY
} content;

/* ---- Grouping -------------------------------------------------------------------------------- */

/* The length of the key, or 0 for a name that belongs to no sample. The field is left in lower
 * case. Indexes depend on these rules, so they can never change. */
static size_t split_name(fl_tar_member *member) {
    char *name = member->name, *slash = strrchr(name, '/'), *last = slash ? slash + 1 : name;
    char *dot = strchr(last, '.');
    size_t first = strcspn(name, "/");
    bool is_meta =
        first >= 4 && strncmp(name, "__", 2) == 0 && strncmp(name + first - 2, "__", 2) == 0;
    if (!dot || dot == last || !dot[1] || is_meta || strstr(name, "__MACOSX/") ||
        strcmp(last, "Thumbs.db") == 0 || strcmp(last, "desktop.ini") == 0)
        return 0;
    for (char *at = dot; *at; at++)
        *at = fl_lower(*at);
    return (size_t)(dot - name);
}

/* Reads on from member->end to the next member of a sample. At FL_END, *start is where it ended.
 * A record in memory has been framed already, perhaps for an index that passed over its links. */
static fl_status next_member(const fl_tar *tar, fl_tar_member *member, uint64_t *start,
                             size_t *key_length, fl_error *err) {
    do {
        *start = member->end;
        FL_TRY(fl_tar_read(tar, *start, member, err));
        *key_length = split_name(member);
        if (*key_length && member->is_symbolic_link && tar->input)
            return fl_fail(err, FL_ERR_CORRUPT,
                           "%.200s is a symbolic link, which holds no data; make the archive with "
                           "`tar -h`, which stores the file that it leads to",
                           member->name);
    } while (!*key_length || !(member->is_file || member->is_hard_link));
    return FL_OK;
}

/* Of the files' names and sizes, which is all that indexing reads. Stored digests have no links. */
static uint64_t digest_member(uint64_t digest, const fl_tar_member *member) {
    return member->is_file ? fl_digest_member(digest, member->name, member->size_bytes) : digest;
}

static uint32_t digest_record(fl_bytes record) {
    fl_tar_member member;
    uint64_t digest = 0, start;
    size_t key_length;
    member.end = 0;
    while (next_member(&(fl_tar){.memory = record}, &member, &start, &key_length, NULL) == FL_OK)
        digest = digest_member(digest, &member);
    return (uint32_t)digest;
}

static fl_status frame_record(fl_input *input, uint64_t from, fl_record_frame *out, fl_error *err) {
    const fl_tar tar = {.input = input};
    fl_tar_member member;
    char key[sizeof member.name];
    size_t key_length, length;
    uint64_t digest = 0, start;
    member.end = from;
    *out = (fl_record_frame){0};
    fl_status status = next_member(&tar, &member, &start, &key_length, err);
    if (status == FL_END)
        FL_TRY(fl_tar_check_end(input, start, err));
    FL_TRY(status);
    memcpy(key, member.name, key_length);
    out->start = start;
    out->name = fl_hash_bytes(0, key, key_length) | 1;
    do {
        digest = digest_member(digest, &member);
        out->parts += fl_hash_text(0, member.name + key_length);
        out->end = member.end;
        if (out->end - out->start > FL_MAX_RECORD_BYTES)
            return FL_OK; /* for the caller to refuse */
        status = next_member(&tar, &member, &start, &length, err);
    } while (status == FL_OK && length == key_length && memcmp(member.name, key, length) == 0);
    out->digest = (uint32_t)digest;
    /* A hole may have taken the rest of this sample. */
    return status == FL_END ? fl_tar_check_end(input, start, err) : status;
}

/* Most have one member. Files that were archived kind by kind, or in no order, look like that. */
static bool may_be_split(const fl_shard_head *head) {
    size_t lone_count = 0, key_length;
    for (size_t i = 0; i < head->count; i++) {
        fl_tar_member member;
        uint64_t start;
        member.end = 0;
        lone_count += next_member(&(fl_tar){.memory = head->records[i]}, &member, &start,
                                  &key_length, NULL) == FL_OK &&
                      member.end == head->records[i].size;
    }
    return 2 * lone_count > head->count;
}

/* ---- Members --------------------------------------------------------------------------------- */

/* Takes the last extension off a field's name. */
static fl_slice cut_extension(fl_slice *field) {
    size_t start = field->size;
    while (start && field->data[start - 1] != '.')
        start--;
    fl_slice extension = {field->data + start, field->size - start};
    field->size = start ? start - 1 : 0;
    return extension;
}

static content content_of(const char *name, bool *is_compressed) {
    fl_slice field = fl_slice_of(name), extension = cut_extension(&field);
    if ((*is_compressed = fl_slice_matches(extension, "gz")))
        extension = cut_extension(&field);
    static const char *const integers[] = {"cls", "cls2", "index", "inx", "id", NULL};
    static const char *const texts[] = {"txt", "text", "transcript", NULL};
    static const char *const jsons[] = {"json", "jsn", NULL};
    return fl_slice_matches_any(extension, integers) ? CONTENT_INTEGER
           : fl_slice_matches_any(extension, texts)  ? CONTENT_TEXT
           : fl_slice_matches_any(extension, jsons)  ? CONTENT_JSON
           : fl_slice_matches(extension, "npy")      ? CONTENT_ARRAY
                                                     : CONTENT_BYTES;
}

static fl_status gunzip(fl_bytes *data, size_t *room_bytes, fl_arena *arena, fl_error *err) {
    fl_input *input;
    FL_TRY(fl_input_over(*data, NULL, &input, err));
    fl_status status = data->size && fl_input_compression(input) != FL_COMPRESSION_GZIP
                           ? fl_fail(err, FL_ERR_CORRUPT, "it is not gzip data")
                           : fl_input_look(input, 0, *room_bytes + 1, data, err);
    if (status == FL_OK && data->size > *room_bytes)
        status =
            fl_fail(err, FL_ERR_LIMIT, "the sample unpacks to more than the limit of %zu bytes",
                    FL_MAX_GUNZIPPED_BYTES);
    if (status == FL_OK) {
        *room_bytes -= data->size;
        data->data = (const uint8_t *)fl_arena_copy(arena, data->data, data->size);
        status = data->data ? FL_OK : fl_fail_memory(err);
    }
    fl_input_close(input);
    return status;
}

static bool read_integer(fl_slice text, int64_t *out) {
    while (text.size && fl_is_space(text.data[0]))
        text = (fl_slice){text.data + 1, text.size - 1};
    while (text.size && fl_is_space(text.data[text.size - 1]))
        text.size--;
    int sign = !fl_take_prefix(&text, "+") && fl_take_prefix(&text, "-") ? -1 : 1;
    fl_slice digits = fl_take_digits(&text);
    *out = 0;
    return digits.size && !text.size && fl_append_digits(digits, sign, out);
}

static fl_status decode_member(content kind, fl_bytes data, fl_arena *arena, fl_value *out,
                               fl_error *err) {
    fl_slice text = fl_as_slice(data);
    fl_take_prefix(&text, FL_UTF8_BOM);
    int64_t *number;
    switch (kind) {
    case CONTENT_INTEGER:
        if (!(number = fl_arena_alloc(arena, 1, sizeof *number)))
            return fl_fail_memory(err);
        *out = fl_array_value(FL_INT64, 0, NULL, number);
        return read_integer(text, number) ? FL_OK
                                          : fl_fail(err, FL_ERR_CORRUPT, "it is not an integer");
    case CONTENT_TEXT:
        *out = fl_bytes_value(FL_KIND_TEXT, text.data, text.size);
        return fl_is_utf8(text) ? FL_OK : fl_fail(err, FL_ERR_CORRUPT, "it is not UTF-8");
    case CONTENT_JSON:
        *out = fl_bytes_value(FL_KIND_JSON, text.data, text.size);
        return fl_json_check(text, arena, err);
    case CONTENT_ARRAY:
        FL_TRY(fl_npy_parse(data, data.size, out, err));
        if ((uintptr_t)out->data % fl_dtype_bytes(out->dtype) &&
            !(out->data = fl_arena_copy(arena, out->data, out->size_bytes)))
            return fl_fail_memory(err);
        return FL_OK;
    default:
        *out = fl_bytes_value(FL_KIND_BYTES, data.data, data.size);
        return FL_OK;
    }
}

static fl_status append_member(const fl_webdataset_state *chosen, const char *field, fl_bytes data,
                               size_t *room_bytes, fl_sample *sample, fl_error *err) {
    if (fl_check_field_name(field, err) != FL_OK)
        return err->status = FL_ERR_CORRUPT;
    if (fl_sample_find(sample, field))
        return fl_fail(err, FL_ERR_CORRUPT, "the sample has this field twice");
    if (sample->count > FL_MAX_MEMBERS)
        return fl_fail(err, FL_ERR_LIMIT, "a sample may have at most %d members", FL_MAX_MEMBERS);
    FL_TRY(fl_refuse_pointer(data, err));
    bool is_compressed = false;
    content kind = chosen->decodes ? content_of(field, &is_compressed) : CONTENT_BYTES;
    fl_value value;
    fl_status status = is_compressed ? gunzip(&data, room_bytes, sample->arena, err) : FL_OK;
    if (status == FL_OK)
        status = decode_member(kind, data, sample->arena, &value, err);
    if (status != FL_OK) {
        fl_error cause = *err;
        if (status != FL_ERR_MEMORY)
            fl_error_set(err, status, 0, "%s; decode=False gives its bytes", cause.message);
        return status;
    }
    if (!(field = fl_arena_copy(sample->arena, field, strlen(field))))
        return fl_fail_memory(err);
    return fl_sample_append(sample, field, value, err);
}

static fl_status parse_record(void *state, const fl_shard *shard, uint64_t offset, fl_bytes record,
                              fl_sample *sample, fl_error *err) {
    fl_webdataset_state *chosen = state;
    const fl_tar tar = {.memory = record};
    fl_tar_member member;
    fl_error cause;
    uint64_t start;
    size_t key_length, room_bytes = FL_MAX_GUNZIPPED_BYTES;
    fl_status status;
    member.end = 0;
    while ((status = next_member(&tar, &member, &start, &key_length, err)) == FL_OK) {
        if (!sample->count) {
            if (!(sample->key = fl_arena_copy(sample->arena, member.name, key_length)))
                return fl_fail_memory(err);
            FL_TRY(fl_sample_append(sample, FL_KEY_FIELD,
                                    fl_bytes_value(FL_KIND_TEXT, sample->key, key_length), err));
        }
        fl_bytes data = {record.data + member.data_offset, member.size_bytes};
        if (member.is_hard_link)
            status = fl_tar_links_read(&chosen->links, shard, offset, member.target, sample->arena,
                                       &data, &cause);
        if (status == FL_OK)
            status = append_member(chosen, member.name + key_length + 1, data, &room_bytes, sample,
                                   &cause);
        if (status != FL_OK)
            return fl_fail(err, status, "%.200s: %s", member.name, cause.message);
    }
    if (status == FL_END && !sample->count)
        return fl_fail(err, FL_ERR_CORRUPT, "there is no sample here");
    return status == FL_END ? FL_OK : status;
}

/* ---- The schema ------------------------------------------------------------------------------ */

static fl_status add_classes(fl_classes *classes, fl_slice text, fl_error *err) {
    size_t length = 0;
    if (!fl_take_prefix(&text, FL_CLASSES_HEADING))
        return FL_OK; /* it is some other program's */
    char *name = fl_alloc(text.size, 1);
    fl_status status = name ? FL_OK : fl_fail_memory(err);
    for (size_t at = 0; status == FL_OK && at < text.size; at++) {
        if (text.data[at] == '\\' && at + 1 < text.size) {
            at++;
            name[length++] = (char)(text.data[at] == 'n' ? '\n' : text.data[at]);
        } else if (text.data[at] != '\n') {
            name[length++] = text.data[at];
        } else {
            int64_t expected = (int64_t)classes->set.strings.count;
            int64_t label = fl_string_set_add(&classes->set, (fl_slice){name, length});
            if (label != expected)
                status = label < 0 ? fl_fail_memory(err)
                                   : fl_fail(err, FL_ERR_CORRUPT, "a class is named twice");
            length = 0;
        }
    }
    fl_free(name);
    return status;
}

static fl_status read_classes(fl_classes *classes, fl_bytes prologue, fl_error *err) {
    fl_tar_member member;
    for (member.end = 0;
         fl_tar_read(&(fl_tar){.memory = prologue}, member.end, &member, NULL) == FL_OK;)
        if (strcmp(member.name, FL_CLASSES_MEMBER) == 0)
            return add_classes(
                classes,
                (fl_slice){(const char *)prologue.data + member.data_offset, member.size_bytes},
                err);
    return FL_OK;
}

static fl_status read_shard_classes(const fl_shard *shard, fl_classes *classes, fl_error *err) {
    fl_input *input;
    FL_TRY(fl_tar_open(shard->uri, shard->revision, &input, err));
    fl_tar_member member;
    fl_bytes prologue;
    fl_status status = fl_tar_read(&(fl_tar){.input = input}, 0, &member, err);
    if (status == FL_OK && strcmp(member.name, FL_CLASSES_MEMBER) == 0 &&
        (status = fl_input_look(input, 0, member.end, &prologue, err)) == FL_OK)
        status = read_classes(classes, prologue, err);
    fl_input_close(input);
    return status == FL_END ? FL_OK : status;
}

/* Each run of `feedline pack` writes a folder, and numbers the classes of its own source. */
static fl_status check_same_classes(const fl_classes *classes, const fl_shard_head *head,
                                    fl_error *err) {
    const fl_strings *own = &classes->set.strings;
    const fl_shard *shards = head->list->shards;
    fl_status status = FL_OK;
    for (size_t i = head->number + 1; status == FL_OK && own->count && i < head->list->count; i++) {
        if (fl_slice_equals(fl_folder_of(fl_shard_path(&shards[i - 1])),
                            fl_folder_of(fl_shard_path(&shards[i]))))
            continue;
        fl_classes found = {0};
        const fl_strings *other = &found.set.strings;
        status = fl_error_in(shards[i].name, read_shard_classes(&shards[i], &found, err), err);
        for (size_t label = 0; status == FL_OK && label < FL_MIN(own->count, other->count); label++)
            if (!fl_slice_equals(fl_strings_get(own, label), fl_strings_get(other, label)))
                status = fl_fail(err, FL_ERR_ARGUMENT,
                                 "label %zu is '%.200s' in %s, and '%.200s' in %s; read these "
                                 "folders apart, or pack their images in one run",
                                 label, fl_strings_get(own, label).data, head->shard,
                                 fl_strings_get(other, label).data, shards[i].name);
        fl_classes_free(&found);
    }
    return status;
}

static fl_status merge_field(fl_schema *schema, const fl_field *field, fl_error *err) {
    fl_value type = field->value;
    type.size_bytes = type.kind == FL_KIND_ARRAY ? type.size_bytes : 0;
    fl_field_spec *spec = fl_schema_find(schema, field->name);
    if (!spec)
        return fl_schema_add(schema, field->name, type, err);
    if (type.kind != FL_KIND_ARRAY || fl_value_same_type(&type, &spec->type))
        return FL_OK;
    spec->is_ragged = true;
    spec->is_loose |= type.dtype != spec->type.dtype || type.ndim != spec->type.ndim;
    for (int32_t i = 0; i < spec->type.ndim; i++)
        if (spec->is_loose || type.shape[i] != spec->type.shape[i])
            spec->type.shape[i] = FL_FREE_DIM;
    spec->type.size_bytes = 0;
    return FL_OK;
}

/* A README.md among the samples is itself one, with none of their fields. */
static bool is_stray(const fl_sample *samples, size_t count, size_t index) {
    const fl_sample *sample = &samples[index];
    for (size_t i = 0; i < count; i++)
        for (size_t field = 1; i != index && field < sample->count; field++)
            if (fl_sample_find(&samples[i], sample->fields[field].name))
                return false;
    return true;
}

/* The fields that the first samples have between them. Bad ones are left for on_error. */
static fl_status merge_samples(fl_webdataset_state *chosen, const fl_shard_head *head,
                               fl_arena *arena, fl_schema *schema, fl_error *err) {
    fl_sample samples[HEAD_RECORDS];
    size_t count = 0, stray_count = 0;
    fl_status status = FL_OK;
    for (size_t i = 0, bytes = 0; i < FL_MIN(head->count, HEAD_RECORDS) && bytes < 1 << 26; i++) {
        samples[count] = (fl_sample){.arena = arena};
        status = parse_record(chosen, &head->list->shards[head->number], 0, head->records[i],
                              &samples[count], err);
        if (status == FL_ERR_MEMORY)
            return status;
        for (size_t field = 0; field < samples[count].count; field++)
            bytes += samples[count].fields[field].value.size_bytes;
        count += status == FL_OK;
    }
    if (!count)
        return status;
    for (size_t i = 0; i < count; i++)
        stray_count += is_stray(samples, count, i);
    for (size_t i = 0; i < count; i++) {
        if (stray_count < count && is_stray(samples, count, i))
            continue;
        for (size_t field = 0; field < samples[i].count; field++)
            FL_TRY(merge_field(schema, &samples[i].fields[field], err));
    }
    return FL_OK;
}

static fl_status describe(void *state, const fl_shard_head *head, fl_table *table, fl_error *err) {
    fl_webdataset_state *chosen = state;
    fl_arena arena = {0};
    table->schema.is_irregular = true;
    table->unpack_hash = chosen->decodes;
    fl_status status = merge_samples(chosen, head, &arena, &table->schema, err);
    fl_arena_free(&arena);
    FL_TRY(fl_error_in(head->shard, status, err));
    FL_TRY(fl_error_in(head->shard, read_classes(&chosen->classes, head->prologue, err), err));
    FL_TRY(check_same_classes(&chosen->classes, head, err));
    return fl_classes_publish(&chosen->classes, table, err);
}

static void free_state(void *state) {
    fl_classes_free(&((fl_webdataset_state *)state)->classes);
    fl_tar_links_free(&((fl_webdataset_state *)state)->links);
    fl_free(state);
}

static const char *const suffixes[] = {".tar", ".tgz", ".tzst", NULL};

const fl_shard_format fl_webdataset_format = {
    .name = "webdataset",
    .suffixes = suffixes,
    .head_records = HEAD_RECORDS,
    .is_plain = fl_is_tar,
    .frame = frame_record,
    .digest = digest_record,
    .may_be_split = may_be_split,
    .describe = describe,
    .parse_in_shard = parse_record,
    .free_state = free_state,
};

static fl_status open_webdataset(void *given, fl_opening *opening, fl_table **out, fl_error *err) {
    (void)opening;
    const fl_webdataset_params *params = given;
    fl_webdataset_state *chosen = fl_alloc_zeroed(1, sizeof *chosen);
    if (!chosen)
        return fl_fail_memory(err);
    chosen->decodes = params->decode;
    return fl_table_shards(&fl_webdataset_format, chosen, &params->shards, out, err);
}

static const fl_source_type webdataset_source = {
    .name = "webdataset",
    .parameters =
        FL_PARAMS(FL_SHARD_PARAMS, {"decode", fl_param_flag, FL_AT(fl_webdataset_params, decode)}),
    FL_SHARD_DEFAULTS(fl_webdataset_params, .decode = true),
    .suffixes = suffixes,
    .open = open_webdataset,
};
FL_REGISTER_SOURCE(webdataset_source);
