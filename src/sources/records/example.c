/* The messages, by field number:
 *
 *   Example    1: Features; a SequenceExample also has 2: FeatureLists
 *   Features   1: entries, each with 1: a name and 2: a Feature
 *   Feature    one of 1: bytes, 2: floats, 3: int64, each a message whose field 1 is the list
 *
 * Numbers may be packed or not. Of two entries with one name, the later counts. */
#include "sources/records/fields.h"

#include "sources/errors.h"
#include "sources/records/protobuf.h"
#include "sources/slices.h"
#include "sources/unicode.h"

#include <string.h>

typedef enum list_kind {
    NO_LIST,
    BYTES_LIST,
    FLOAT_LIST,
    INT64_LIST
} list_kind;

static const char *const kind_names[] = {"no", "bytes", "float32", "int64"};

typedef struct feature {
    fl_slice name;
    list_kind kind;
    fl_bytes lists; /* the end of the Feature, from the first list that counts */
    size_t count;
} feature;

typedef fl_status (*feature_visitor)(void *user, const feature *found, fl_error *err);

/* ---- The wire -------------------------------------------------------------------------------- */

/* Goes through the fields with one number in the messages that another number holds. */
typedef struct nested_cursor {
    fl_bytes outer, inner;
    uint64_t outer_number;
    bool is_malformed;
} nested_cursor;

static bool next_nested(nested_cursor *at, fl_wire_field *out) {
    while (at->inner.size || at->outer.size) {
        bool is_inner = at->inner.size > 0;
        at->is_malformed =
            !fl_wire_take_field(is_inner ? &at->inner : &at->outer, out) ||
            (!is_inner && out->number == at->outer_number && out->type != FL_WIRE_BYTES);
        if (at->is_malformed)
            return false;
        if (is_inner && out->number == 1)
            return true;
        if (!is_inner && out->number == at->outer_number)
            at->inner = out->bytes;
    }
    return false;
}

static nested_cursor items_of(const feature *found) {
    return (nested_cursor){.outer = found->lists, .outer_number = found->kind};
}

static bool count_items(feature *found) {
    nested_cursor at = items_of(found);
    for (fl_wire_field item; next_nested(&at, &item);) {
        bool is_packed = item.type == FL_WIRE_BYTES;
        if (found->kind == BYTES_LIST && is_packed) {
            found->count++;
        } else if (found->kind == FLOAT_LIST && (is_packed || item.type == FL_WIRE_FIXED32) &&
                   item.bytes.size % sizeof(float) == 0) {
            found->count += item.bytes.size / sizeof(float);
        } else if (found->kind == INT64_LIST && (is_packed || item.type == FL_WIRE_VARINT)) {
            for (uint64_t number; item.bytes.size; found->count++)
                if (!fl_take_varint(&item.bytes, FL_MAX_VARINT_BYTES, &number))
                    return false;
        } else {
            return false;
        }
    }
    return !at.is_malformed;
}

/* Does not count the items, which most features of a record may never need. */
static bool read_entry(fl_bytes entry, feature *out) {
    fl_bytes rest = {0};
    fl_wire_field field;
    *out = (feature){.name = {"", 0}};
    while (entry.size) {
        if (!fl_wire_take_field(&entry, &field) ||
            (field.number <= 2 && field.type != FL_WIRE_BYTES))
            return false;
        if (field.number == 1)
            out->name = fl_as_slice(field.bytes);
        else if (field.number == 2)
            rest = field.bytes;
    }
    while (rest.size) {
        fl_bytes from_here = rest;
        if (!fl_wire_take_field(&rest, &field))
            return false;
        if (field.number <= INT64_LIST && field.number != out->kind) {
            out->kind = (list_kind)field.number;
            out->lists = from_here;
        }
    }
    return true;
}

static fl_status fail_malformed(fl_error *err) {
    return fl_fail(err, FL_ERR_CORRUPT,
                   "it is not a tf.Example; raw=True gives the bytes of other records");
}

static fl_status visit_features(fl_bytes message, feature_visitor visit, void *user,
                                fl_error *err) {
    fl_wire_field field;
    for (fl_bytes rest = message; fl_wire_take_field(&rest, &field);)
        if (field.number == 2 && field.type == FL_WIRE_BYTES && field.bytes.size)
            return fl_fail(err, FL_ERR_UNSUPPORTED,
                           "it is a tf.SequenceExample, whose feature lists cannot be read; take "
                           "the records with raw=True, and parse them in a map()");
    nested_cursor at = {.outer = message, .outer_number = 1};
    while (next_nested(&at, &field)) {
        feature found;
        if (field.type != FL_WIRE_BYTES || !read_entry(field.bytes, &found))
            return fail_malformed(err);
        FL_TRY(visit(user, &found, err));
    }
    return at.is_malformed ? fail_malformed(err) : FL_OK;
}

/* ---- Types ----------------------------------------------------------------------------------- */

static list_kind kind_of(const fl_value *type) {
    return type->kind != FL_KIND_ARRAY ? BYTES_LIST
           : type->dtype == FL_INT64   ? INT64_LIST
                                       : FLOAT_LIST;
}

/* `size` is 1 for a single item. */
static fl_value type_of(list_kind kind, int64_t size) {
    fl_value type = kind == BYTES_LIST
                        ? fl_bytes_value(FL_KIND_BYTES, NULL, 0)
                        : fl_array_value(kind == FLOAT_LIST ? FL_FLOAT32 : FL_INT64, 0, NULL, NULL);
    type.ndim = size != 1;
    type.shape[0] = kind == BYTES_LIST ? FL_FREE_DIM : size;
    return type;
}

fl_status fl_example_state(fl_record_fields *fields, const fl_record_field *stated, size_t count,
                           fl_error *err) {
    static const char *const kinds[] = {"int64", "float32", "bytes", "text", NULL};
    FL_TRY(fl_record_fields_state(fields, stated, count, kinds, err));
    for (size_t i = 0; i < fields->names.strings.count; i++)
        if (fields->columns[i].type.kind != FL_KIND_ARRAY && fields->columns[i].type.ndim > 1)
            return fl_fail(err, FL_ERR_ARGUMENT, "'%s' is a list, which has one dimension",
                           stated[i].name);
    return FL_OK;
}

/* With no `fields`, it only checks the feature. */
static fl_status see_feature(void *fields, const feature *found, fl_error *err) {
    feature counted = *found;
    if (!count_items(&counted))
        return fail_malformed(err);
    if (!fields || found->kind == NO_LIST)
        return FL_OK;
    /* Some writers give an empty list any kind, so that counts only if there is nothing else. */
    unsigned form = 1U << (found->kind + (counted.count ? 0 : INT64_LIST));
    return fl_record_fields_see(fields, found->name, form, counted.count, err);
}

static fl_status choose_type(fl_record_column *column, const char *name, size_t record_count,
                             fl_error *err) {
    const fl_field_stats *seen = &column->seen;
    unsigned filled_forms = seen->forms & ((2U << INT64_LIST) - 1);
    if (__builtin_popcount(filled_forms) > 1)
        return fl_fail(
            err, FL_ERR_CORRUPT,
            "the feature '%s' has different types in different records; state those that "
            "you need with features=",
            name);
    list_kind kind =
        (list_kind)__builtin_ctz(filled_forms ? filled_forms : seen->forms >> INT64_LIST);
    bool is_fixed = seen->records >= record_count && seen->fewest_items == seen->most_items &&
                    seen->most_items > 0;
    column->type = type_of(kind, is_fixed ? (int64_t)seen->most_items : FL_FREE_DIM);
    return FL_OK;
}

fl_status fl_example_infer(fl_record_fields *fields, const fl_bytes *messages, size_t count,
                           fl_error *err) {
    size_t sound_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (visit_features(messages[i], see_feature, NULL, NULL) != FL_OK)
            continue;
        FL_TRY(visit_features(messages[i], see_feature, fields, err));
        sound_count++;
    }
    if (!sound_count)
        return fl_error_in("the first record", visit_features(messages[0], see_feature, NULL, err),
                           err);
    if (!fields->names.strings.count)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "the first records have no features; raw=True gives the bytes of records "
                       "that are no tf.Example");
    FL_TRY(fl_record_fields_sort(fields, err));
    for (size_t i = 0; i < fields->names.strings.count; i++)
        FL_TRY(choose_type(&fields->columns[i], fl_strings_get(&fields->names.strings, i).data,
                           sound_count, err));
    return FL_OK;
}

/* ---- Values ---------------------------------------------------------------------------------- */

static fl_status read_numbers(const feature *found, fl_arena *arena, fl_value *value,
                              fl_error *err) {
    uint8_t *end = fl_arena_alloc(arena, value->size_bytes, 1);
    if (!end)
        return fl_fail_memory(err);
    value->data = end;
    nested_cursor at = items_of(found);
    for (fl_wire_field item; next_nested(&at, &item);) {
        if (found->kind == FLOAT_LIST) {
            memcpy(end, item.bytes.data, item.bytes.size);
            end += item.bytes.size;
            continue;
        }
        for (uint64_t number; fl_take_varint(&item.bytes, FL_MAX_VARINT_BYTES, &number);
             end += sizeof number)
            memcpy(end, &number, sizeof number);
    }
    return FL_OK;
}

/* A list of bytes or texts is given as a pickle, as feedline/records.h documents it. */
static fl_status read_list(const feature *found, fl_arena *arena, fl_value *value, fl_error *err) {
    static const uint8_t opening[] = {0x80, 3, ']', '('}, closing[] = {'e', '.'};
    size_t most_bytes =
        sizeof opening + found->count * (1 + sizeof(uint32_t)) + found->lists.size + sizeof closing;
    uint8_t *start = fl_arena_alloc(arena, most_bytes, 1);
    if (!start)
        return fl_fail_memory(err);
    memcpy(start, opening, sizeof opening);
    uint8_t *end = start + sizeof opening;
    nested_cursor at = items_of(found);
    for (fl_wire_field item; next_nested(&at, &item);) {
        uint32_t size_bytes = (uint32_t)item.bytes.size;
        *end++ = value->kind == FL_KIND_TEXT ? 'X' : 'B';
        memcpy(end, &size_bytes, sizeof size_bytes);
        memcpy(end + sizeof size_bytes, item.bytes.data, size_bytes);
        end += sizeof size_bytes + size_bytes;
    }
    memcpy(end, closing, sizeof closing);
    *value = fl_bytes_value(FL_KIND_OPAQUE, start, (size_t)(end - start) + sizeof closing);
    return FL_OK;
}

/* *value has a type that fits the feature. */
static fl_status read_value(const feature *found, fl_arena *arena, fl_value *value, fl_error *err) {
    if (value->kind == FL_KIND_ARRAY)
        return read_numbers(found, arena, value, err);
    fl_bytes last = {0};
    nested_cursor at = items_of(found);
    for (fl_wire_field item; next_nested(&at, &item); last = item.bytes)
        if (value->kind == FL_KIND_TEXT && !fl_is_utf8(fl_as_slice(item.bytes)))
            return fl_fail(err, FL_ERR_CORRUPT,
                           "the feature '%.*s' is not UTF-8; state it as bytes",
                           FL_SHOWN(found->name));
    if (value->ndim)
        return read_list(found, arena, value, err);
    *value = fl_bytes_value(value->kind, last.data, last.size);
    return FL_OK;
}

static fl_status append_feature(const fl_record_fields *fields, size_t index, feature *found,
                                fl_sample *sample, fl_error *err) {
    const char *name = fl_strings_get(&fields->names.strings, index).data;
    const fl_value *type = &fields->columns[index].type;
    fl_value value = *type;
    if (!count_items(found))
        return fail_malformed(err);
    if ((!found->count || found->kind == kind_of(type)) && fl_fit_items(&value, found->count)) {
        FL_TRY(read_value(found, sample->arena, &value, err));
        return fl_sample_append(sample, name, value, err);
    }
    /* The engine refuses the sample, unless the pipeline drops the field. */
    if (!found->count && !fields->is_stated)
        return FL_OK;
    if (!found->count)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "it has no value for the feature '%s', which is stated as %s; only one with "
                       "a free size, [?], may be missing",
                       name, fl_record_type_name(type).text);
    return fl_fail(err, FL_ERR_CORRUPT, "the feature '%s' has %zu of %s, %s %s%s", name,
                   found->count, kind_names[found->kind],
                   fields->is_stated ? "but is stated as" : "where the first records have",
                   fl_record_type_name(type).text,
                   fields->is_stated ? "" : "; state the types with features=, as in \"int64[?]\"");
}

typedef struct parser {
    const fl_record_fields *fields;
    feature *features; /* one a field */
    size_t unknown_count;
    fl_sample *sample;
} parser;

static fl_status note_feature(void *user, const feature *found, fl_error *err) {
    (void)err;
    parser *parse = user;
    int64_t index = fl_string_set_find(&parse->fields->names, found->name);
    if (index >= 0)
        parse->features[index] = *found;
    parse->unknown_count += index < 0;
    return FL_OK;
}

static fl_status append_if_unknown(void *user, const feature *found, fl_error *err) {
    const parser *parse = user;
    feature counted = *found;
    if (fl_string_set_find(&parse->fields->names, found->name) >= 0)
        return FL_OK;
    if (!count_items(&counted))
        return fail_malformed(err);
    if (!counted.count)
        return FL_OK;
    fl_value value = type_of(found->kind, FL_FREE_DIM);
    fl_fit_items(&value, counted.count);
    FL_TRY(read_value(&counted, parse->sample->arena, &value, err));
    return fl_sample_put_extra(parse->sample, found->name, value, err);
}

fl_status fl_example_parse(const fl_record_fields *fields, fl_bytes message, fl_sample *sample,
                           fl_error *err) {
    size_t count = fields->names.strings.count;
    parser parse = {fields, fl_arena_alloc(sample->arena, count, sizeof(feature)), 0, sample};
    if (!parse.features)
        return fl_fail_memory(err);
    memset(parse.features, 0, count * sizeof(feature));
    FL_TRY(visit_features(message, note_feature, &parse, err));
    for (size_t i = 0; i < count; i++)
        FL_TRY(append_feature(fields, i, &parse.features[i], sample, err));
    if (fields->is_stated || !parse.unknown_count)
        return FL_OK;
    return visit_features(message, append_if_unknown, &parse, err);
}
