#include "sources/files/template.h"

#include "io/http/url.h"
#include "sources/slices.h"

#include <string.h>

enum {
    MOST_DIGITS = 64
};

/* ---- Parsing --------------------------------------------------------------------------------- */

static bool read_width(fl_slice format, fl_placeholder *out) {
    int64_t width = 0;
    fl_slice digits = fl_take_digits(&format);
    bool has_letter = fl_take_prefix(&format, "d");
    out->is_number = true;
    if (format.size || (digits.size ? digits.data[0] != '0' : !has_letter) ||
        !fl_append_digits(digits, 1, &width) || width > MOST_DIGITS)
        return false;
    out->width = (size_t)width;
    return true;
}

static fl_path_part take_last_part(fl_slice *name) {
    static const char *const words[] = {[FL_PATH_PARENT] = ".parent",
                                        [FL_PATH_NAME] = ".name",
                                        [FL_PATH_STEM] = ".stem",
                                        [FL_PATH_SUFFIX] = ".suffix"};
    for (fl_path_part part = FL_PATH_PARENT; part <= FL_PATH_SUFFIX; part++) {
        if (fl_ends_with(*name, words[part])) {
            name->size -= strlen(words[part]);
            return part;
        }
    }
    return FL_PATH_WHOLE;
}

static fl_status read_placeholder(fl_slice inside, fl_arena *arena, fl_placeholder *out,
                                  fl_error *err) {
    const char *colon = memchr(inside.data, ':', inside.size);
    fl_slice name = colon ? fl_slice_between(inside.data, colon) : inside;
    if (colon && !read_width(fl_slice_after(inside, name.size + 1), out))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "{%.*s}: the only format is a width that zeros fill, as in {id:06d}",
                       FL_SHOWN(inside));
    for (size_t i = FL_MAX_PATH_PARTS; i-- > 0;)
        out->parts[i] = take_last_part(&name);
    out->name = fl_arena_copy(arena, name.data, name.size);
    return out->name ? FL_OK : fl_fail_memory(err);
}

fl_status fl_template_parse(const char *text, fl_arena *arena, fl_template *out, fl_error *err) {
    char *plain = fl_arena_alloc(arena, strlen(text) + 1, 1);
    if (!plain)
        return fl_fail_memory(err);
    *out = (fl_template){.after = {plain, 0}};
    for (const char *at = text; *at; at++) {
        bool is_brace = *at == '{' || *at == '}';
        if (!is_brace || at[1] == *at) {
            at += is_brace;
            *plain++ = *at;
            out->after.size++;
            continue;
        }
        const char *end = at + 1 + strcspn(at + 1, "{}");
        if (*at != '{' || *end != '}')
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "a brace of the template has no partner; write a plain one twice");
        if (out->count == FL_MAX_PLACEHOLDERS)
            return fl_fail(err, FL_ERR_ARGUMENT, "a template may have at most %d pairs of braces",
                           FL_MAX_PLACEHOLDERS);
        fl_placeholder *added = &out->at[out->count++];
        added->before = out->after;
        FL_TRY(read_placeholder(fl_slice_between(at + 1, end), arena, added, err));
        out->after = (fl_slice){plain, 0};
        at = end;
    }
    return FL_OK;
}

/* ---- Filling in ------------------------------------------------------------------------------ */

fl_slice fl_path_part_of(fl_slice path, fl_path_part part) {
    fl_slice folder = fl_folder_of(path), name = fl_slice_after(path, folder.size);
    size_t dot = name.size;
    while (dot && name.data[--dot] != '.')
        continue;
    size_t stem_size = dot && dot + 1 < name.size ? dot : name.size;
    switch (part) {
    case FL_PATH_PARENT:
        return folder.size ? (fl_slice){folder.data, FL_MAX(folder.size - 1, 1)} : fl_slice_of(".");
    case FL_PATH_NAME:
        return name;
    case FL_PATH_STEM:
        return (fl_slice){name.data, stem_size};
    case FL_PATH_SUFFIX:
        return fl_slice_after(name, stem_size);
    default:
        return path;
    }
}

static bool is_url(fl_slice text) {
    return fl_starts_with(text, "http://") || fl_starts_with(text, "https://");
}

/* What does not fit is counted, and not written. */
typedef struct filled_path {
    char *data;
    size_t size;
    fl_slice query;
} filled_path;

static void add(filled_path *path, fl_slice text) {
    if (text.size && path->size + text.size < FL_FILLED_PATH_BYTES)
        memcpy(path->data + path->size, text.data, text.size);
    path->size += text.size;
}

static int hex_value(char c) {
    const char *digits = "0123456789abcdef", *found = c ? strchr(digits, fl_lower(c)) : NULL;
    return found ? (int)(found - digits) : -1;
}

static void add_decoded(filled_path *path, fl_slice text) {
    for (size_t i = 0; i < text.size; i++) {
        char c = text.data[i];
        int high = c == '%' && i + 2 < text.size ? hex_value(text.data[i + 1]) : -1;
        int low = high < 0 ? -1 : hex_value(text.data[i + 2]);
        if (low >= 0 && high + low > 0) {
            c = (char)(high * 16 + low);
            i += 2;
        }
        add(path, (fl_slice){&c, 1});
    }
}

static void add_encoded(filled_path *path, fl_slice text) {
    for (size_t i = 0; i < text.size; i++) {
        char encoded[3];
        char *end = fl_uri_encode_at(encoded, (fl_slice){text.data + i, 1}, "/");
        add(path, fl_slice_between(encoded, end));
    }
}

static fl_status add_number(filled_path *path, const fl_placeholder *place, fl_slice value,
                            fl_error *err) {
    fl_slice rest = value;
    bool is_negative = fl_take_prefix(&rest, "-");
    fl_slice digits = fl_take_digits(&rest);
    if (!digits.size || rest.size)
        return fl_fail(err, FL_ERR_CORRUPT, "'%s' is '%.*s', but the template needs a whole number",
                       place->name, FL_SHOWN(value));
    while (digits.size > 1 && digits.data[0] == '0')
        digits = fl_slice_after(digits, 1);
    add(path, (fl_slice){"-", is_negative});
    for (size_t size = digits.size + is_negative; size < place->width; size++)
        add(path, fl_slice_of("0"));
    add(path, digits);
    return FL_OK;
}

static fl_status add_value(filled_path *path, const fl_placeholder *place, fl_slice value,
                           bool is_in_url, fl_error *err) {
    if (!value.size || memchr(value.data, 0, value.size))
        return fl_fail(err, FL_ERR_CORRUPT, "'%s' %s, so it names no file", place->name,
                       value.size ? "has a zero byte" : "is empty");
    bool is_from_url = is_url(value);
    fl_slice part = {value.data, is_from_url ? 0 : value.size};
    while (part.size < value.size && !strchr("?#", value.data[part.size]))
        part.size++;
    fl_slice query = fl_slice_after(value, part.size);
    for (size_t i = 0; i < FL_MAX_PATH_PARTS; i++)
        part = place->parts[i] ? fl_path_part_of(part, place->parts[i]) : part;

    if (place->is_number)
        return add_number(path, place, part, err);
    bool starts_url = !path->size && is_url(part);
    if (starts_url)
        path->query = query;
    if (starts_url || is_from_url == is_in_url)
        add(path, part);
    else if (is_in_url)
        add_encoded(path, part);
    else
        add_decoded(path, part);
    return FL_OK;
}

fl_status fl_template_fill(const fl_template *self, const fl_slice *values,
                           char out[FL_FILLED_PATH_BYTES], fl_error *err) {
    filled_path path = {.data = out};
    for (size_t i = 0; i < self->count; i++) {
        add(&path, self->at[i].before);
        bool is_in_url = path.size < FL_FILLED_PATH_BYTES && is_url((fl_slice){out, path.size});
        FL_TRY(add_value(&path, &self->at[i], values[i], is_in_url, err));
    }
    add(&path, self->after);
    add(&path, path.query);
    if (path.size >= FL_FILLED_PATH_BYTES)
        return fl_fail(err, FL_ERR_LIMIT, "the path is longer than the limit of %d bytes",
                       FL_FILLED_PATH_BYTES - 1);
    out[path.size] = '\0';
    return FL_OK;
}
