#include "sources/arrays/npy.h"

#include "data/pointer.h"
#include "data/strings.h"
#include "sources/slices.h"

#include <string.h>

#define MAGIC "\x93NUMPY"

typedef struct npy_header {
    fl_slice descr;
    bool has_order, is_fortran, has_shape;
    int32_t ndim;
    int64_t shape[FL_MAX_DIMS];
} npy_header;

static void skip_spaces(fl_slice *text) {
    while (text->size && fl_is_space(text->data[0]))
        *text = (fl_slice){text->data + 1, text->size - 1};
}

static bool take(fl_slice *text, const char *token) {
    skip_spaces(text);
    return fl_take_prefix(text, token);
}

static bool take_string(fl_slice *text, fl_slice *out) {
    if (!take(text, "'") && !take(text, "\""))
        return false;
    const char *close = memchr(text->data, text->data[-1], text->size);
    if (!close)
        return false;
    *out = (fl_slice){text->data, (size_t)(close - text->data)};
    *text = (fl_slice){close + 1, text->size - out->size - 1};
    return true;
}

static bool take_count(fl_slice *text, int64_t *out) {
    skip_spaces(text);
    fl_slice digits = fl_take_digits(text);
    take(text, "L"); /* Python 2's long integers */
    *out = 0;
    return digits.size && fl_append_digits(digits, 1, out);
}

static fl_status fail_header(fl_error *err) {
    return fl_fail(err, FL_ERR_CORRUPT, "the .npy header is damaged");
}

static fl_status take_shape(fl_slice *text, npy_header *header, fl_error *err) {
    if (!take(text, "("))
        return fail_header(err);
    header->has_shape = true;
    header->ndim = 0;
    for (bool may_go_on = true; !take(text, ")"); may_go_on = take(text, ",")) {
        int64_t length;
        if (!may_go_on || !take_count(text, &length))
            return fail_header(err);
        if (header->ndim == FL_MAX_DIMS)
            return fl_fail(err, FL_ERR_LIMIT, "the array has more than %d dimensions", FL_MAX_DIMS);
        header->shape[header->ndim++] = length;
    }
    return FL_OK;
}

static fl_status take_entry(fl_slice *text, npy_header *header, fl_error *err) {
    fl_slice key;
    if (!take_string(text, &key) || !take(text, ":"))
        return fail_header(err);
    if (fl_slice_equals(key, fl_slice_of("shape")))
        return take_shape(text, header, err);
    if (fl_slice_equals(key, fl_slice_of("fortran_order"))) {
        header->is_fortran = take(text, "True");
        header->has_order = header->is_fortran || take(text, "False");
        return header->has_order ? FL_OK : fail_header(err);
    }
    if (!fl_slice_equals(key, fl_slice_of("descr")))
        return fail_header(err);
    if (take(text, "["))
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "the array has a structured type; save each of its fields as an array");
    return take_string(text, &header->descr) ? FL_OK : fail_header(err);
}

static fl_status parse_header(fl_slice text, npy_header *header, fl_error *err) {
    if (!take(&text, "{"))
        return fail_header(err);
    for (bool may_go_on = true; !take(&text, "}"); may_go_on = take(&text, ","))
        FL_TRY(may_go_on ? take_entry(&text, header, err) : fail_header(err));
    skip_spaces(&text);
    bool is_whole = header->descr.size && header->has_order && header->has_shape;
    return is_whole && !text.size ? FL_OK : fail_header(err);
}

static fl_status find_dtype(fl_slice descr, fl_dtype *out, fl_error *err) {
    static const struct {
        const char *code;
        fl_dtype dtype;
    } types[] = {{"b1", FL_BOOL},  {"u1", FL_UINT8},   {"i1", FL_INT8},    {"u2", FL_UINT16},
                 {"i2", FL_INT16}, {"u4", FL_UINT32},  {"i4", FL_INT32},   {"u8", FL_UINT64},
                 {"i8", FL_INT64}, {"f2", FL_FLOAT16}, {"f4", FL_FLOAT32}, {"f8", FL_FLOAT64}};
    char order = descr.data[0];
    size_t skip = order == '<' || order == '>' || order == '|' || order == '=';
    fl_slice code = {descr.data + skip, descr.size - skip};
    for (size_t i = 0; i < FL_COUNT(types); i++) {
        if (!fl_slice_equals(code, fl_slice_of(types[i].code)))
            continue;
        *out = types[i].dtype;
        if (order == '>' && fl_dtype_bytes(*out) > 1)
            return fl_fail(err, FL_ERR_UNSUPPORTED,
                           "the array is big-endian; save array.astype('<%s') instead",
                           types[i].code);
        return FL_OK;
    }
    if (code.size && code.data[0] == 'O')
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "the array holds pickled Python objects; save an array of numbers");
    if (code.size && (code.data[0] == 'U' || code.data[0] == 'S'))
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "the array holds strings; pass numpy.load(file).tolist() instead");
    return fl_fail(err, FL_ERR_UNSUPPORTED,
                   "the type '%.*s' is not supported; save booleans, integers or floats of up to "
                   "64 bits",
                   FL_SHOWN(descr));
}

static fl_status find_header(fl_bytes file, fl_slice *out, fl_error *err) {
    if (!file.size)
        return fl_fail(err, FL_ERR_CORRUPT, "the file is empty");
    FL_TRY(fl_refuse_pointer(file, err));
    if (fl_starts_with(fl_as_slice(file), "PK\3\4"))
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "this is a zip archive, such as .npz, and cannot be mapped; unzip it, or "
                       "pass the arrays that numpy.load() gives");
    if (memcmp(file.data, MAGIC, FL_MIN(file.size, 6)) != 0)
        return fl_fail(err, FL_ERR_CORRUPT, "this is not a .npy file");
    int version = file.size > 6 ? file.data[6] : 1;
    if (version < 1 || version > 3)
        return fl_fail(err, FL_ERR_UNSUPPORTED, ".npy version %d is not supported, only 1 to 3",
                       version);
    size_t start = version == 1 ? 10 : 12;
    uint32_t length = 0;
    if (file.size >= start)
        memcpy(&length, file.data + 8, start - 8);
    if (file.size < start || length > file.size - start)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "the file ends inside its header; was the copy cut short?");
    *out = (fl_slice){(const char *)file.data + start, length};
    return FL_OK;
}

fl_status fl_npy_parse(fl_bytes head, uint64_t file_bytes, fl_value *out, fl_error *err) {
    fl_slice text;
    npy_header header = {0};
    fl_dtype dtype;
    FL_TRY(find_header(head, &text, err));
    FL_TRY(parse_header(text, &header, err));
    FL_TRY(find_dtype(header.descr, &dtype, err));

    int long_dims = 0;
    int64_t span_bytes = (int64_t)fl_dtype_bytes(dtype);
    for (int32_t i = 0; i < header.ndim; i++) {
        long_dims += header.shape[i] > 1;
        if (__builtin_mul_overflow(span_bytes, FL_MAX(header.shape[i], 1), &span_bytes))
            return fail_header(err);
    }
    if (header.is_fortran && long_dims > 1)
        return fl_fail(
            err, FL_ERR_UNSUPPORTED,
            "the array is in Fortran order; save numpy.ascontiguousarray(array) instead");

    const char *items = text.data + text.size;
    *out = fl_array_value(dtype, header.ndim, header.shape, items);
    size_t left_bytes = file_bytes - (size_t)(items - (const char *)head.data);
    if (out->size_bytes > left_bytes)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "%s takes %zu bytes, but the file holds %zu; was the copy cut short?",
                       fl_type_name(out).text, out->size_bytes, left_bytes);
    return FL_OK;
}
