/* Reads the file that a template names, such as the caption or the mask beside an image. */
#include "io/providers/uri.h"
#include "io/store.h"
#include "io/whole.h"
#include "kernels/widen.h"
#include "ops/op.h"
#include "sources/files/images.h"
#include "sources/files/template.h"
#include "sources/slices.h"
#include "sources/unicode.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

typedef enum missing_rule {
    MISSING_RAISE,
    MISSING_EMPTY,
    MISSING_NONE
} missing_rule;

typedef struct read_params {
    const char *path, *into, *suffix, *root, *encoding;
    const char **replace;
    size_t replace_count;
    bool is_text;
    int missing;
    fl_template form;
    bool has_extension; /* the template ends with one, which `suffix` replaces */
    bool has_fields;    /* besides the sample's own file */
    const char *pending_name;
} read_params;

/* ---- The call -------------------------------------------------------------------------------- */

static fl_status check_encoding(const char *encoding, fl_error *err) {
    char *text;
    fl_status status =
        fl_decode_text((fl_bytes){(const uint8_t *)"", 0}, encoding, &text, &(size_t){0}, err);
    fl_free(text);
    return status;
}

#define NO_ROOT "the path is relative; give root=, the folder that it starts from"

static bool is_absolute(const char *path) {
    return path[0] == '/' || fl_is_remote(path);
}

/* Whether the braces give the start of their value, as {} and {.parent} do. */
static bool keeps_start(const fl_placeholder *place) {
    bool keeps = !place->is_number;
    for (size_t i = 0; i < FL_MAX_PATH_PARTS; i++)
        keeps &= place->parts[i] == FL_PATH_WHOLE || place->parts[i] == FL_PATH_PARENT;
    return keeps;
}

/* Where a field starts the path, only its values can show whether it is relative. */
static fl_status check_root(const read_params *params, fl_error *err) {
    const fl_placeholder *first = params->form.at;
    bool starts_with_value = !first->before.size && keeps_start(first);
    if (starts_with_value && first->name[0])
        return FL_OK;
    if (!starts_with_value && !is_absolute(params->path))
        return params->root ? FL_OK : fl_fail(err, FL_ERR_ARGUMENT, NO_ROOT);
    return params->root ? fl_fail(err, FL_ERR_ARGUMENT,
                                  "root has no effect, as the path is absolute. For a file of the "
                                  "same name in root, give the path \"{.name}\"; for the same "
                                  "place in another tree, give replace= in place of root")
                        : FL_OK;
}

/* A wrong folder would pass for one in which every file is missing. */
static fl_status check_folder(const read_params *params, fl_arena *arena, fl_error *err) {
    fl_slice fixed = fl_folder_of(params->form.at[0].before);
    const char *folder = fl_arena_print(arena, "%s%s%.*s", params->root ? params->root : "",
                                        params->root ? "/" : "", (int)fixed.size, fixed.data);
    if (!folder)
        return fl_fail_memory(err);
    return folder[0] != '/' || fl_path_exists(folder, ".")
               ? FL_OK
               : fl_fail_os(err, ENOENT, "every file would be missing from the folder %s", folder);
}

/* A dot within a stem or a folder's name starts no extension. */
static fl_status find_extension(read_params *params, fl_error *err) {
    const fl_template *form = &params->form;
    const fl_placeholder *last = &form->at[form->count - 1];
    fl_path_part part = last->parts[FL_MAX_PATH_PARTS - 1];
    if (form->after.size)
        params->has_extension = memchr(form->after.data, '.', form->after.size) != NULL;
    else if (part == FL_PATH_WHOLE && last->name[0] && !last->is_number)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "suffix cannot tell whether '%s' has an extension. End the path with "
                       "\"{%s}%s\" to add one, or with \"{%s.parent}/{%s.stem}%s\" to change it",
                       last->name, last->name, params->suffix, last->name, last->name,
                       params->suffix);
    else
        params->has_extension = !last->is_number && part != FL_PATH_STEM &&
                                part != FL_PATH_PARENT && !last->parts[FL_MAX_PATH_PARTS - 2];
    return FL_OK;
}

static fl_status parse(fl_op *op, const fl_args *args, fl_error *err) {
    read_params *params = op->params;
    if (!params->path[0])
        return fl_fail(err, FL_ERR_ARGUMENT, "the path is empty");
    FL_TRY(fl_template_parse(params->path, &op->arena, &params->form, err));
    if (!params->form.count)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "every sample would read the same file; put a field's name in braces, as in "
                       "\"{path}\"");
    const char *suffix = params->suffix;
    if (suffix && ((suffix[0] && suffix[0] != '.') || strchr(suffix, '/')))
        return fl_fail(err, FL_ERR_ARGUMENT, "suffix takes an extension such as \".txt\", not '%s'",
                       suffix);
    if (fl_argument_find(args->given, "replace") &&
        (params->replace_count != 2 || !params->replace[0][0]))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "replace takes the old text and the new, as in (\"/images/\", \"/masks/\")");
    if (params->encoding && !params->is_text)
        return fl_fail(err, FL_ERR_ARGUMENT, "encoding needs text=True");
    if (params->encoding)
        FL_TRY(check_encoding(params->encoding, err));
    if (suffix)
        FL_TRY(find_extension(params, err));
    for (size_t i = 0; i < params->form.count; i++)
        params->has_fields |= params->form.at[i].name[0] != '\0';

    FL_TRY(check_root(params, err));
    if (params->root) {
        char *root;
        FL_TRY(fl_absolute_path(params->root, &root, err));
        params->root = fl_arena_copy(&op->arena, root, strcmp(root, "/") == 0 ? 0 : strlen(root));
        fl_free(root);
        if (!params->root)
            return fl_fail_memory(err);
    }
    if (params->missing != MISSING_RAISE && !params->replace_count)
        FL_TRY(check_folder(params, &op->arena, err));
    op->field = params->into;
    params->pending_name = fl_arena_print(&op->arena, FL_PENDING_MARK "%s", params->into);
    return params->pending_name ? FL_OK : fl_fail_memory(err);
}

static bool can_name_file(const fl_value *type) {
    return type->kind == FL_KIND_TEXT ||
           (type->kind == FL_KIND_ARRAY && !type->ndim && fl_dtype_is_whole(type->dtype));
}

static fl_status fail_type(fl_status status, const char *name, const fl_value *type,
                           fl_error *err) {
    return fl_fail(err, status, "a path is made of text and integers, but '%s' is %s", name,
                   fl_type_name(type).text);
}

static fl_status check(const fl_op *op, fl_schema *schema, fl_error *err) {
    const read_params *params = op->params;
    for (size_t i = 0; i < params->form.count; i++) {
        const char *name = params->form.at[i].name;
        if (name[0])
            FL_TRY(fl_schema_require(schema, name, err));
        const fl_field_spec *spec = fl_schema_find(schema, name);
        if (spec && !spec->is_loose && !can_name_file(&spec->type))
            return fail_type(FL_ERR_ARGUMENT, name, &spec->type, err);
    }
    fl_value type = fl_bytes_value(params->is_text ? FL_KIND_TEXT : FL_KIND_BYTES, NULL, 0);
    FL_TRY(fl_schema_put(schema, params->into, type, false, err));
    fl_schema_find(schema, params->into)->is_nullable = params->missing == MISSING_NONE;
    return FL_OK;
}

static const char *follow(const fl_op *op, const char *field) {
    const read_params *params = op->params;
    for (size_t i = 0; i < params->form.count; i++)
        if (strcmp(field, params->form.at[i].name) == 0)
            return NULL;
    return strcmp(field, params->into) == 0 ? NULL : field;
}

/* ---- The path -------------------------------------------------------------------------------- */

/* FL_END for a null, which names no file, unless that is an error. */
static fl_status find_text(const read_params *params, const fl_sample *sample, const char *name,
                           fl_slice *out, fl_error *err) {
    const char *text;
    const fl_value *value = fl_sample_get(sample, name);
    if (!name[0]) {
        FL_TRY(fl_sample_file(sample, &text, err));
    } else if (!value) {
        return fl_sample_fail_missing(sample, name, err);
    } else if (params->missing != MISSING_RAISE && value->kind != FL_KIND_BYTES &&
               (value->kind == FL_KIND_NULL || !value->size_bytes)) {
        return FL_END;
    } else if (!can_name_file(value)) {
        return fail_type(FL_ERR_CORRUPT, name, value, err);
    } else if (value->kind == FL_KIND_TEXT) {
        *out = (fl_slice){value->data, value->size_bytes};
        return FL_OK;
    } else {
        int64_t number;
        fl_widen(value->dtype, value->data, 1, &number);
        text = value->dtype == FL_UINT64
                   ? fl_arena_print(sample->arena, "%" PRIu64, (uint64_t)number)
                   : fl_arena_print(sample->arena, "%" PRId64, number);
    }
    if (!text)
        return fl_fail_memory(err);
    *out = fl_slice_of(text);
    return FL_OK;
}

static const char *splice(fl_arena *arena, const char *text, fl_slice old, const char *new) {
    return fl_arena_print(arena, "%.*s%s%s", (int)(old.data - text), text, new,
                          old.data + old.size);
}

static fl_status replace_last(const read_params *params, fl_arena *arena, const char **uri,
                              fl_error *err) {
    fl_slice path = fl_uri_split(*uri).path, left = fl_slice_between(*uri, path.data + path.size);
    while (left.size && !fl_ends_with(left, params->replace[0]))
        left.size--;
    if (!left.size) {
        fl_error_set(err, FL_ERR_ARGUMENT, 0, "this has no '%s' to replace", params->replace[0]);
        fl_name_uri(err, *uri);
        return FL_ERR_ARGUMENT;
    }
    fl_slice old = fl_slice_after(left, left.size - strlen(params->replace[0]));
    *uri = splice(arena, *uri, old, params->replace[1]);
    return *uri ? FL_OK : fl_fail_memory(err);
}

/* A URI from a field is read with the storage options of the root, or of the sample's file. */
static const char *inherit_options(const read_params *params, const fl_sample *sample,
                                   const char *uri) {
    const char *const owners[] = {params->root, sample->file};
    fl_uri named = fl_uri_split(uri);
    for (size_t i = 0; i < FL_COUNT(owners) && !named.options.size; i++) {
        fl_uri owner = fl_uri_split(owners[i] ? owners[i] : "");
        if (owner.options.size && fl_uri_may_inherit(&named, &owner))
            return fl_uri_with_options(&named, owner.options, sample->arena);
    }
    return uri;
}

/* A record's key names its place in the file as well. */
static fl_status refuse_record(const fl_sample *sample, fl_error *err) {
    if (!sample->key || !sample->file || strcmp(sample->key, sample->file) == 0)
        return FL_OK;
    const char *shown = fl_shown_uri(sample->file, sample->arena);
    if (!shown)
        return fl_fail_memory(err);
    return strcmp(sample->key, shown) == 0
               ? FL_OK
               : fl_fail(err, FL_ERR_ARGUMENT,
                         "every record of this shard would read the same file; put a field in the "
                         "path, as in \"{.parent}/{id}.txt\"");
}

/* A field may hold an absolute path, on which a root elsewhere would have no effect. */
static fl_status check_within_root(const char *root, const char *path, fl_arena *arena,
                                   fl_error *err) {
    if (!(root = fl_shown_uri(root, arena)) || !(path = fl_shown_uri(path, arena)))
        return fl_fail_memory(err);
    size_t size = strcspn(root, fl_is_remote(root) ? "?" : "");
    if (strncmp(path, root, size) == 0 && path[size] == '/')
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "%s is absolute and lies outside root; leave root out, or take the file's name "
                   "alone, as in \"{path.name}\"",
                   path);
}

static fl_status find_uri(const read_params *params, const fl_sample *sample, const char **out,
                          fl_error *err) {
    fl_arena *arena = sample->arena;
    if (!params->has_fields)
        FL_TRY(refuse_record(sample, err));
    fl_slice values[FL_MAX_PLACEHOLDERS];
    for (size_t i = 0; i < params->form.count; i++)
        FL_TRY(find_text(params, sample, params->form.at[i].name, &values[i], err));
    char path[FL_FILLED_PATH_BYTES];
    FL_TRY(fl_template_fill(&params->form, values, path, err));
    fl_slice filled = fl_slice_of(path);
    if (!is_absolute(path) && !params->root)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s: " NO_ROOT, path);
    if (is_absolute(path) && params->root)
        FL_TRY(check_within_root(params->root, path, arena, err));
    *out = is_absolute(path) ? fl_arena_copy(arena, path, filled.size)
                             : fl_uri_join(fl_slice_of(params->root), &filled, 1, arena);
    if (*out && params->replace_count)
        FL_TRY(replace_last(params, arena, out, err));
    if (*out && params->suffix) {
        fl_slice old = fl_path_part_of(fl_uri_split(*out).path, FL_PATH_SUFFIX);
        *out = splice(arena, *out, params->has_extension ? old : fl_slice_after(old, old.size),
                      params->suffix);
    }
    if (*out && fl_is_remote(*out))
        *out = inherit_options(params, sample, *out);
    return *out ? FL_OK : fl_fail_memory(err);
}

/* ---- Reading --------------------------------------------------------------------------------- */

static fl_status request(const read_params *params, fl_sample *sample, const fl_op_call *call,
                         fl_error *err) {
    fl_extent extent = {.size_bytes = FL_WHOLE_OBJECT};
    FL_TRY(find_uri(params, sample, &extent.uri, err));
    FL_TRY(fl_sample_append_extent(sample, params->pending_name, extent, err));
    fl_field *field = &sample->fields[sample->count - 1];
    field->is_optional = params->missing != MISSING_RAISE;
    field->is_extra = sample->key != NULL;
    if (call->holds_file && !field->is_optional && !params->is_text)
        fl_field_hold(field);
    /* A sample of a source without files is known by the first that it reads. */
    return sample->key ? FL_OK : fl_sample_set_file(sample, extent.uri, err);
}

static bool is_pending(const fl_sample *sample, const char *name) {
    for (const fl_field *field = sample->fields; field < sample->fields + sample->count; field++)
        if (field->name[0] == FL_PENDING_MARK[0] && strcmp(field->name + 1, name) == 0)
            return true;
    return false;
}

/* Whatever stands in the way now is left to `apply`, which has all the fields. */
static fl_status plan_reads(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                            fl_error *err) {
    const read_params *params = op->params;
    bool must_wait = is_pending(sample, params->into);
    for (size_t i = 0; i < params->form.count; i++)
        must_wait |= is_pending(sample, params->form.at[i].name);
    fl_status status = must_wait ? FL_END : request(params, sample, call, err);
    return status == FL_OK || status == FL_ERR_MEMORY ? status : FL_END;
}

static fl_status to_text(const read_params *params, fl_arena *arena, fl_value *value,
                         fl_error *err) {
    fl_slice text = {value->data, value->size_bytes};
    bool is_utf16 = fl_starts_with(text, "\xff\xfe") || fl_starts_with(text, "\xfe\xff");
    const char *encoding = params->encoding ? params->encoding : is_utf16 ? "UTF-16" : NULL;
    char *decoded = NULL, *out = NULL;
    fl_status status = FL_OK;
    if (encoding) {
        status =
            fl_decode_text((fl_bytes){value->data, text.size}, encoding, &decoded, &text.size, err);
        text.data = decoded;
    }
    if (status == FL_OK && (!fl_is_utf8(text) || memchr(text.data, 0, text.size)))
        status = fl_fail(err, FL_ERR_CORRUPT,
                         "this is not text in UTF-8; name its encoding, as in encoding=\"cp1252\"");
    if (status == FL_OK && !(out = fl_arena_alloc(arena, text.size + 1, 1)))
        status = fl_fail_memory(err);
    if (status == FL_OK) {
        fl_take_prefix(&text, FL_UTF8_BOM);
        size_t size = 0;
        for (size_t i = 0; i < text.size; i++)
            if (text.data[i] != '\n' || !i || text.data[i - 1] != '\r')
                out[size++] = (char)(text.data[i] == '\r' ? '\n' : text.data[i]);
        while (size && fl_is_space(out[size - 1]))
            size--;
        *value = fl_bytes_value(FL_KIND_TEXT, out, size);
    }
    fl_free(decoded);
    return status;
}

static fl_status pass_on_held(const read_params *params, fl_field held, fl_sample *sample,
                              fl_error *err) {
    fl_sample_remove(sample, held.name);
    held.name = params->into;
    FL_TRY(fl_sample_put(sample, held.name, held.value, err));
    *fl_sample_find(sample, held.name) = held;
    return FL_OK;
}

static fl_status apply(const fl_op *op, fl_sample *sample, const fl_op_call *call, fl_error *err) {
    const read_params *params = op->params;
    const fl_field *read = fl_sample_find(sample, params->pending_name);
    fl_status status = read ? FL_OK : request(params, sample, call, err);
    if (!read && status != FL_END)
        return status == FL_OK ? FL_PENDING : status;
    if (read && read->extent.uri)
        return pass_on_held(params, *read, sample, err);
    fl_value value = read ? read->value : fl_bytes_value(FL_KIND_NULL, "", 0);
    fl_sample_remove(sample, params->pending_name);
    if (!value.size_bytes && (value.kind != FL_KIND_NULL || params->missing == MISSING_EMPTY))
        value = fl_bytes_value(params->is_text ? FL_KIND_TEXT : FL_KIND_BYTES, "", 0);
    status =
        value.size_bytes && params->is_text ? to_text(params, sample->arena, &value, err) : FL_OK;
    if (status == FL_OK)
        return fl_sample_put(sample, params->into, value, err);
    const char *uri;
    if (find_uri(params, sample, &uri, NULL) == FL_OK)
        fl_name_uri(err, uri);
    return status;
}

#define TEXT(name)                                                                                 \
    { #name, fl_param_text, FL_AT(read_params, name) }

static const fl_op_type read_file = {
    .name = "read_file",
    .parameters =
        FL_PARAMS(TEXT(path), TEXT(suffix), TEXT(root), TEXT(encoding),
                  {"into", fl_param_field, FL_AT(read_params, into)},
                  {"replace", fl_param_texts, FL_LIST_AT(read_params, replace, replace_count)},
                  {"text", fl_param_flag, FL_AT(read_params, is_text)},
                  {"missing", fl_param_choice, FL_AT(read_params, missing),
                   FL_CHOICES("raise", "empty", "none")}),
    FL_DEFAULTS(read_params, .path = "{}", .into = "data"),
    .reads_files = true,
    .parse = parse,
    .check = check,
    .apply = apply,
    .plan_reads = plan_reads,
    .follow = follow,
};
FL_REGISTER_OP(read_file);
