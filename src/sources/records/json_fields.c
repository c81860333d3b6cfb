#include "sources/records/fields.h"

#include "sources/json.h"
#include "sources/records/line.h"

#include <inttypes.h>
#include <string.h>

#define LARGEST_EXACT_INTEGER (INT64_C(1) << 53)
/* A member may take sixteen times its text. */
#define MOST_MEMBERS (1 << 20)

/* What a value is, or the items of a list are. */
enum {
    FORM_TEXT = 1 << 0,
    FORM_BOOL = 1 << 1,
    FORM_INTEGER = 1 << 2,
    FORM_LONG_INTEGER = 1 << 3, /* that float64 would round */
    FORM_REAL = 1 << 4,
    FORM_OTHER = 1 << 5,
    FORM_SINGLE = 1 << 6,
    FORM_LIST = 1 << 7
};

typedef struct member {
    struct member *next;
    fl_slice name;
    fl_slice source; /* the value as it is written */
    fl_slice text;   /* of a string */
    fl_json_type type;
    size_t item_count;
    bool has_odd_item; /* that is no number and no bool */
} member;

/* ---- Members --------------------------------------------------------------------------------- */

typedef struct splitter {
    fl_slice whole;
    fl_arena *arena;
    member *first, *last;
    size_t member_count, key_end;
} splitter;

static bool is_between_values(char character) {
    return character == ' ' || character == ',' || character == ':' || character == '[' ||
           character == ']' || character == '\t' || character == '\r' || character == '\n';
}

/* Only a string that had escapes lies outside the text. */
static fl_status keep_string(const splitter *split, fl_slice string, fl_slice *out, fl_error *err) {
    *out = string;
    if ((uintptr_t)string.data - (uintptr_t)split->whole.data > split->whole.size)
        out->data = fl_arena_copy(split->arena, string.data, string.size);
    return out->data ? FL_OK : fl_fail_memory(err);
}

static fl_status begin_member(splitter *split, const fl_json_event *key, fl_error *err) {
    if (++split->member_count > MOST_MEMBERS)
        return fl_fail(err, FL_ERR_LIMIT, "its object is past the limit of %d keys", MOST_MEMBERS);
    member *added = fl_arena_alloc(split->arena, 1, sizeof *added);
    if (!added)
        return fl_fail_memory(err);
    *added = (member){0};
    *(split->last ? &split->last->next : &split->first) = added;
    split->last = added;
    split->key_end = key->end_offset;
    return keep_string(split, key->text, &added->name, err);
}

static fl_status on_event(void *user, const fl_json_event *event, fl_error *err) {
    splitter *split = user;
    member *current = split->last;
    fl_json_type type = event->type;
    if (event->depth == 0 && type != FL_JSON_OBJECT && type != FL_JSON_OBJECT_END)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "it is not a JSON object. JSON Lines have one object a line, and "
                       "format=\"text\" reads any lines");
    if (event->depth == 1 && type == FL_JSON_KEY)
        return begin_member(split, event, err);
    if (event->depth == 0)
        return FL_OK;
    if (event->depth > 1) {
        current->item_count++;
        current->has_odd_item |=
            type != FL_JSON_NUMBER && type != FL_JSON_TRUE && type != FL_JSON_FALSE;
        return FL_OK;
    }
    const char *start = split->whole.data + split->key_end;
    while (*start != '[' && is_between_values(*start))
        start++;
    current->source = (fl_slice){start, (size_t)(split->whole.data + event->end_offset - start)};
    current->type = type;
    return type == FL_JSON_STRING ? keep_string(split, event->text, &current->text, err) : FL_OK;
}

static fl_status split_object(fl_slice text, fl_arena *arena, member **first, fl_error *err) {
    splitter split = {.whole = text, .arena = arena};
    FL_TRY(fl_json_parse(text, arena, on_event, &split, err));
    *first = split.first;
    return FL_OK;
}

/* Takes the next number or bool from a value that has nothing else. */
static fl_slice take_item(fl_slice *rest) {
    size_t start = 0;
    while (start < rest->size && is_between_values(rest->data[start]))
        start++;
    size_t end = start;
    while (end < rest->size && !is_between_values(rest->data[end]))
        end++;
    fl_slice item = {rest->data + start, end - start};
    *rest = (fl_slice){rest->data + end, rest->size - end};
    return item;
}

static bool is_list(const member *each) {
    return each->type == FL_JSON_ARRAY_END;
}

static bool has_plain_items(const member *each) {
    return is_list(each) ? !each->has_odd_item
                         : each->type == FL_JSON_NUMBER || each->type == FL_JSON_TRUE ||
                               each->type == FL_JSON_FALSE;
}

static unsigned form_of_item(fl_slice item) {
    int64_t integer;
    if (item.data[0] == 't' || item.data[0] == 'f')
        return FORM_BOOL;
    if (fl_json_integer(item, &integer))
        return integer >= -LARGEST_EXACT_INTEGER && integer <= LARGEST_EXACT_INTEGER
                   ? FORM_INTEGER
                   : FORM_LONG_INTEGER;
    for (size_t i = 0; i < item.size; i++)
        if (item.data[i] > '9' || item.data[i] == '.')
            return FORM_REAL;
    return FORM_OTHER;
}

static unsigned form_of(const member *each) {
    if (!has_plain_items(each))
        return each->type == FL_JSON_STRING ? FORM_TEXT | FORM_SINGLE : FORM_OTHER;
    unsigned form = is_list(each) ? FORM_LIST : FORM_SINGLE;
    fl_slice rest = each->source;
    for (fl_slice item = take_item(&rest); item.size; item = take_item(&rest))
        form |= form_of_item(item);
    return form;
}

/* ---- Types ----------------------------------------------------------------------------------- */

fl_status fl_json_fields_state(fl_record_fields *fields, const fl_record_field *stated,
                               size_t count, fl_error *err) {
    static const char *const kinds[] = {"text",    "json",    "bool", "int64",
                                        "float32", "float64", NULL};
    FL_TRY(fl_record_fields_state(fields, stated, count, kinds, err));
    for (size_t i = 0; i < fields->names.strings.count; i++)
        if (fields->columns[i].type.ndim > (fields->columns[i].type.kind == FL_KIND_ARRAY))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "'%s' cannot be '%s'; only a flat list of numbers or bools is an array, "
                           "so state it as json",
                           stated[i].name, stated[i].type);
    return FL_OK;
}

/* The narrowest type that loses nothing. */
static fl_value choose_type(const fl_field_stats *seen, size_t record_count) {
    unsigned items = seen->forms & ~(unsigned)(FORM_SINGLE | FORM_LIST);
    bool has_lists = seen->forms & FORM_LIST, is_always_there = seen->records >= record_count;
    int64_t size = seen->fewest_items == seen->most_items ? (int64_t)seen->most_items : FL_FREE_DIM;
    if (is_always_there && items && !(has_lists && seen->forms & FORM_SINGLE)) {
        if (items == FORM_TEXT)
            return fl_bytes_value(FL_KIND_TEXT, NULL, 0);
        if (items == FORM_BOOL)
            return fl_array_value(FL_BOOL, has_lists, &size, NULL);
        if (!(items & ~(unsigned)(FORM_INTEGER | FORM_LONG_INTEGER)))
            return fl_array_value(FL_INT64, has_lists, &size, NULL);
        if (!(items & ~(unsigned)(FORM_INTEGER | FORM_REAL)))
            return fl_array_value(FL_FLOAT64, has_lists, &size, NULL);
    }
    return fl_bytes_value(FL_KIND_JSON, NULL, 0);
}

static fl_status see_objects(fl_record_fields *fields, const fl_bytes *lines, size_t count,
                             int64_t first_line, fl_arena *arena, fl_error *err) {
    size_t sound_count = 0;
    member *first = NULL;
    for (size_t i = 0; i < count; i++) {
        fl_arena_reset(arena);
        fl_status found = split_object(fl_line_text(lines[i]), arena, &first, err);
        if (found == FL_ERR_CORRUPT || found == FL_ERR_LIMIT)
            continue;
        FL_TRY(found);
        for (const member *each = first; each; each = each->next)
            FL_TRY(fl_record_fields_see(fields, each->name, form_of(each), each->item_count, err));
        sound_count++;
    }
    /* A few sound lines among many others are parts of a JSON text that runs over them all. */
    fl_status status =
        sound_count * 2 < count ? split_object(fl_line_text(lines[0]), arena, &first, err) : FL_OK;
    if (status != FL_OK) {
        fl_error_prefix(err, "line %" PRId64 ": ", first_line);
        return status;
    }
    if (!fields->names.strings.count)
        return fl_fail(err, FL_ERR_CORRUPT, "the first objects have no keys; state the fields");
    for (size_t i = 0; i < fields->names.strings.count; i++)
        fields->columns[i].type = choose_type(&fields->columns[i].seen, sound_count);
    return FL_OK;
}

fl_status fl_json_fields_infer(fl_record_fields *fields, const fl_bytes *lines, size_t count,
                               int64_t first_line, fl_error *err) {
    fl_arena arena = {0};
    fl_status status = see_objects(fields, lines, count, first_line, &arena, err);
    fl_arena_free(&arena);
    return status;
}

/* ---- Values ---------------------------------------------------------------------------------- */

static bool store_item(fl_slice item, fl_dtype dtype, bool may_round, void *items, size_t index) {
    bool is_bool = item.data[0] == 't' || item.data[0] == 'f';
    if (is_bool != (dtype == FL_BOOL))
        return false;
    if (dtype == FL_INT64)
        return fl_json_integer(item, (int64_t *)items + index);
    if (dtype == FL_BOOL) {
        ((uint8_t *)items)[index] = item.data[0] == 't';
        return true;
    }
    double real = fl_json_real(item);
    if (dtype == FL_FLOAT32)
        ((float *)items)[index] = (float)real;
    else
        ((double *)items)[index] = real;
    return may_round ||
           (real < (double)LARGEST_EXACT_INTEGER && real > -(double)LARGEST_EXACT_INTEGER) ||
           form_of_item(item) & (FORM_INTEGER | FORM_REAL);
}

/* *value has the field's type. FL_ERR_MISMATCH, with no message, if the member has another. */
static fl_status read_value(const member *found, bool may_round, fl_arena *arena, fl_value *value,
                            fl_error *err) {
    if (value->kind == FL_KIND_JSON) {
        *value = fl_bytes_value(FL_KIND_JSON, found->source.data, found->source.size);
        return FL_OK;
    }
    if (value->kind == FL_KIND_TEXT) {
        *value = fl_bytes_value(FL_KIND_TEXT, found->text.data, found->text.size);
        if (found->type != FL_JSON_STRING)
            return FL_ERR_MISMATCH;
        if (fl_json_has_lone_surrogate(found->source))
            return fl_fail(
                err, FL_ERR_CORRUPT,
                "'%.*s' has half of a surrogate pair, which is no character; state it as "
                "json to read it all the same",
                FL_SHOWN(found->name));
        return FL_OK;
    }
    size_t count = is_list(found) ? found->item_count : 1;
    if (!has_plain_items(found) || is_list(found) != (value->ndim == 1) ||
        !fl_fit_items(value, count))
        return FL_ERR_MISMATCH;
    void *items = fl_arena_alloc(arena, value->size_bytes, 1);
    if (!items)
        return fl_fail_memory(err);
    value->data = items;
    fl_slice rest = found->source;
    for (size_t i = 0; i < count; i++)
        if (!store_item(take_item(&rest), value->dtype, may_round, items, i))
            return FL_ERR_MISMATCH;
    return FL_OK;
}

static fl_type_text name_type(const member *found) {
    fl_type_text name = {"null"};
    fl_field_stats seen = {form_of(found), 1, found->item_count, found->item_count};
    fl_value type = choose_type(&seen, 1);
    if (type.kind != FL_KIND_JSON)
        return fl_type_name(&type);
    if (found->type != FL_JSON_NULL)
        name = is_list(found)                  ? (fl_type_text){"another list"}
               : found->type == FL_JSON_NUMBER ? (fl_type_text){"past the range of int64"}
                                               : (fl_type_text){"an object"};
    return name;
}

static fl_status append_member(const fl_record_fields *fields, size_t index, const member *found,
                               fl_sample *sample, fl_error *err) {
    static const member null = {.source = {"null", 4}, .type = FL_JSON_NULL};
    const char *name = fl_strings_get(&fields->names.strings, index).data;
    const fl_value *type = &fields->columns[index].type;
    fl_value value = *type;
    /* With inferred fields, the engine refuses the sample unless the pipeline drops this one. */
    if (!found && type->kind != FL_KIND_JSON)
        return !fields->is_stated
                   ? FL_OK
                   : fl_fail(err, FL_ERR_CORRUPT,
                             "it has no key '%s'; only a json field may be missing", name);
    found = found ? found : &null;
    fl_status status = read_value(found, fields->is_stated, sample->arena, &value, err);
    if (status == FL_ERR_MISMATCH)
        return fl_fail(
            err, FL_ERR_CORRUPT, "'%s' is %s, %s %s%s", name, name_type(found).text,
            fields->is_stated ? "but is stated as" : "where the first lines have",
            fl_type_name(type).text,
            fields->is_stated ? "" : "; state the types with fields=, where \"json\" takes any");
    FL_TRY(status);
    return fl_sample_append(sample, name, value, err);
}

fl_status fl_json_fields_parse(const fl_record_fields *fields, fl_slice text, fl_sample *sample,
                               fl_error *err) {
    size_t count = fields->names.strings.count, unknown_count = 0;
    member *first;
    FL_TRY(split_object(text, sample->arena, &first, err));
    const member **found = (const member **)fl_arena_alloc(sample->arena, count, sizeof(member *));
    if (!found)
        return fl_fail_memory(err);
    memset((void *)found, 0, count * sizeof(member *));
    for (const member *each = first; each; each = each->next) {
        int64_t index = fl_string_set_find(&fields->names, each->name);
        if (index >= 0)
            found[index] = each;
        unknown_count += index < 0;
    }
    for (size_t i = 0; i < count; i++)
        FL_TRY(append_member(fields, i, found[i], sample, err));
    for (const member *each = first; each && unknown_count && !fields->is_stated; each = each->next)
        if (fl_string_set_find(&fields->names, each->name) < 0)
            FL_TRY(fl_sample_put_extra(
                sample, each->name,
                fl_bytes_value(FL_KIND_JSON, each->source.data, each->source.size), err));
    return FL_OK;
}
