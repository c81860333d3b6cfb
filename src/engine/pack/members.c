/* What one packed sample holds. */
#include "engine/pack/pack.h"

#include "codec/jpeg_encoder.h"
#include "ops/role_guess.h"
#include "ops/view.h"
#include "sources/files/names.h"
#include "sources/unicode.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static bool is_jpeg(fl_bytes file) {
    return file.size >= 3 && memcmp(file.data, "\xff\xd8\xff", 3) == 0;
}

/* By name before content, so that one PNG named .JPEG does not make a field of its own. */
static const char *field_for(const char *path, fl_bytes file, fl_arena *arena) {
    static const char *const jpegs[] = {"jpeg", "jpe", "jfif", NULL};
    if (!fl_is_image_name(fl_slice_of(path)))
        return is_jpeg(file)                                            ? "jpg"
               : file.size >= 4 && memcmp(file.data, "\x89PNG", 4) == 0 ? "png"
                                                                        : "img";
    fl_slice extension = fl_slice_of(strrchr(path, '.') + 1);
    if (fl_slice_matches_any(extension, jpegs))
        return "jpg";
    char *field = fl_arena_copy(arena, extension.data, extension.size);
    for (char *at = field; at && *at; at++)
        *at = fl_lower(*at);
    return field;
}

/* A JPEG that is small enough stays as it is, but it is decoded like the rest, to find damage. */
static fl_status shrink(const fl_pack_options *options, fl_bytes *file, fl_arena *arena,
                        fl_error *err) {
    fl_meter meter = {0};
    fl_view view = {.arena = arena, .env = {.meter = &meter}};
    FL_TRY(fl_view_of_encoded(&view, *file, &(fl_decode_options){.mode = FL_COLOR_RGB}, err));
    int64_t width = view.image.width, height = view.image.height, shorter = FL_MIN(width, height);
    bool is_large = shorter > options->resize;
    if (is_large)
        FL_TRY(fl_view_resize(&view, width * options->resize / shorter,
                              height * options->resize / shorter, FL_FILTER_BICUBIC, err));
    fl_value pixels;
    FL_TRY(fl_view_finish(&view, NULL, false, &pixels, err));
    if (!is_large && is_jpeg(*file))
        return FL_OK;
    return fl_encode_jpeg(&pixels, options->quality, view.image.ignored_orientation, arena, file,
                          err);
}

/* Bytes of a text that is not UTF-8 are escaped as Python's file names have them. */
static void add_string(fl_text *json, fl_slice text) {
    bool is_utf8 = fl_is_utf8(text);
    fl_text_add(json, "\"");
    for (size_t i = 0; i < text.size; i++) {
        unsigned byte = (uint8_t)text.data[i];
        if (byte < ' ' || byte == '"' || byte == '\\' || (byte > 127 && !is_utf8))
            fl_text_add(json, "\\u%04x", byte > 127 ? 0xdc00 + byte : byte);
        else
            fl_text_add(json, "%c", byte);
    }
    fl_text_add(json, "\"");
}

static void add_real(fl_text *json, double number) {
    char digits[40];
    if (!isfinite(number)) {
        fl_text_add(json, isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity");
        return;
    }
    snprintf(digits, sizeof digits, "%.17g", number);
    /* The locale chooses the decimal mark. */
    int whole = (int)strspn(digits, "-0123456789");
    const char *rest = digits + whole + strcspn(digits + whole, "0123456789e");
    fl_text_add(json, "%.*s.%s%s", whole, digits, *rest >= '0' && *rest <= '9' ? "" : "0", rest);
}

static bool is_scalar(const fl_value *value, fl_dtype dtype) {
    return value->kind == FL_KIND_ARRAY && !value->ndim && value->dtype == dtype;
}

static fl_status add_value(fl_text *json, const fl_field *field, fl_error *err) {
    const fl_value *value = &field->value;
    union {
        int64_t integer;
        double real;
        float single;
        uint8_t flag;
    } number = {0};
    if (value->kind == FL_KIND_ARRAY && !value->ndim)
        memcpy(&number, value->data, value->size_bytes);
    if (value->kind == FL_KIND_TEXT)
        add_string(json, (fl_slice){value->data, value->size_bytes});
    else if (is_scalar(value, FL_INT64))
        fl_text_add(json, "%" PRId64, number.integer);
    else if (is_scalar(value, FL_FLOAT64) || is_scalar(value, FL_FLOAT32))
        add_real(json, value->dtype == FL_FLOAT64 ? number.real : (double)number.single);
    else if (is_scalar(value, FL_BOOL))
        fl_text_add(json, number.flag ? "true" : "false");
    else
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "'%s' is %s, and only texts and single numbers can be packed beside images",
                       field->name, fl_type_name(value).text);
    return FL_OK;
}

static fl_status add_object(fl_text *json, const fl_sample *sample, fl_error *err) {
    for (size_t i = 0; i < sample->count; i++) {
        fl_text_add(json, i ? ", " : "{");
        add_string(json, fl_slice_of(sample->fields[i].name));
        fl_text_add(json, ": ");
        FL_TRY(add_value(json, &sample->fields[i], err));
    }
    if (sample->count)
        fl_text_add(json, "}");
    return FL_OK;
}

static fl_status append_text(fl_sample *sample, const char *name, const char *text, fl_error *err) {
    if (!text)
        return fl_fail_memory(err);
    return fl_sample_append(sample, name, fl_bytes_value(FL_KIND_BYTES, text, strlen(text)), err);
}

/* Replaces all the fields. */
static fl_status fold_into_json(fl_sample *sample, fl_error *err) {
    fl_text json = fl_text_over(NULL, 0);
    FL_TRY(add_object(&json, sample, err));
    char *buffer = fl_arena_alloc(sample->arena, json.length + 1, 1);
    if (!buffer)
        return fl_fail_memory(err);
    json = fl_text_over(buffer, json.length + 1);
    FL_TRY(add_object(&json, sample, err));
    sample->count = 0;
    return append_text(sample, "json", buffer, err);
}

/* A .txt member must be UTF-8, so another path has its bytes past ASCII written as \xNN. */
static const char *stored_path(const char *path, const char *root, fl_arena *arena) {
    size_t length = root ? strlen(root) : 0;
    length -= length && root[length - 1] == '/';
    if (root && strncmp(path, root, length) == 0 && path[length] == '/')
        path += length + 1;
    if (fl_is_utf8(fl_slice_of(path)))
        return path;
    size_t capacity = 4 * strlen(path) + 1;
    char *escaped = fl_arena_alloc(arena, capacity, 1);
    fl_text text = fl_text_over(escaped, escaped ? capacity : 0);
    for (const uint8_t *at = (const uint8_t *)path; *at; at++)
        fl_text_add(&text, *at > 127 ? "\\x%02x" : "%c", *at);
    return escaped;
}

static fl_status check_no_places(const fl_sample *sample, fl_error *err) {
    for (const fl_field *field = sample->fields; field < sample->fields + sample->count; field++)
        if (fl_guess_by_field(field->name, &field->value) > FL_GUESS_TARGET ||
            (field->value.kind == FL_KIND_TEXT && fl_guess_by_name(field->name) == FL_GUESS_BOXES))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "'%s' seems to hold places in the image, which a resize would move; "
                           "pack without one, or rename that column",
                           field->name);
    return FL_OK;
}

fl_status fl_pack_members(const fl_pack_options *options, fl_sample *sample, fl_error *err) {
    const fl_value *image = fl_sample_get(sample, "image");
    if (!image || image->kind != FL_KIND_BYTES)
        return fl_fail(err, FL_ERR_ARGUMENT, "packing needs the bytes of a file in 'image'");
    fl_bytes file = {image->data, image->size_bytes};
    const char *path = sample->key ? sample->key : "";
    if (!file.size)
        return fl_fail(err, FL_ERR_CORRUPT, "the file is empty");
    if (options->resize) {
        FL_TRY(check_no_places(sample, err));
        FL_TRY(shrink(options, &file, sample->arena, err));
    }
    fl_sample_remove(sample, "image");

    char digits[24] = "";
    const fl_value *label = fl_sample_get(sample, "label");
    if (label && is_scalar(label, FL_INT64)) {
        int64_t number;
        memcpy(&number, label->data, sizeof number);
        snprintf(digits, sizeof digits, "%" PRId64, number);
        fl_sample_remove(sample, "label");
    }
    FL_TRY(fold_into_json(sample, err));
    FL_TRY(append_text(sample, "cls", fl_arena_copy(sample->arena, digits, strlen(digits)), err));
    FL_TRY(append_text(sample, "path.txt", stored_path(path, options->root, sample->arena), err));
    FL_TRY(append_text(sample, "field",
                       options->resize ? "jpg" : field_for(path, file, sample->arena), err));
    return fl_sample_append(sample, "image", fl_bytes_value(FL_KIND_BYTES, file.data, file.size),
                            err);
}
