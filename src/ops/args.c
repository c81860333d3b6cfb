#include "ops/args.h"

#include "base/text.h"
#include "data/schema.h"

#include <math.h>
#include <string.h>

const fl_arg *fl_args_find(const fl_args *args, const char *name) {
    for (size_t i = 0; i < args->count; i++)
        if (strcmp(args->items[i].name, name) == 0)
            return &args->items[i];
    return NULL;
}

fl_status fl_args_require(const fl_args *args, const char *name, fl_error *err) {
    return fl_args_find(args, name) ? FL_OK : fl_fail(err, FL_ERR_ARGUMENT, "%s is required", name);
}

static fl_status check_numbers(const fl_arg *arg, size_t most, double low, double high,
                               fl_error *err) {
    if (!arg->numbers || arg->count < 1 || arg->count > most)
        return most == 1
                   ? fl_fail(err, FL_ERR_ARGUMENT, "%s takes one number", arg->name)
                   : fl_fail(err, FL_ERR_ARGUMENT, "%s takes 1 to %zu numbers", arg->name, most);
    for (size_t i = 0; i < arg->count; i++)
        if (!(arg->numbers[i] >= low && arg->numbers[i] <= high))
            return fl_fail(err, FL_ERR_ARGUMENT, "%s must be from %.10g to %.10g, not %.10g",
                           arg->name, low, high, arg->numbers[i]);
    return FL_OK;
}

fl_status fl_args_numbers(const fl_args *args, const char *name, size_t most, double low,
                          double high, fl_numbers *out, fl_error *err) {
    const fl_arg *arg = fl_args_find(args, name);
    if (!arg)
        return FL_OK;
    FL_TRY(check_numbers(arg, most, low, high, err));
    memcpy(out->at, arg->numbers, arg->count * sizeof *out->at);
    out->count = arg->count;
    return FL_OK;
}

fl_status fl_args_list(const fl_args *args, const char *name, size_t most, double low, double high,
                       const double **out, size_t *count, fl_error *err) {
    const fl_arg *arg = fl_args_find(args, name);
    if (!arg)
        return FL_OK;
    FL_TRY(check_numbers(arg, most, low, high, err));
    double *copy = fl_arena_alloc(args->arena, arg->count, sizeof *copy);
    if (!copy)
        return fl_fail_memory(err);
    *out = memcpy(copy, arg->numbers, arg->count * sizeof *copy);
    *count = arg->count;
    return FL_OK;
}

fl_status fl_args_integers(const fl_args *args, const char *name, size_t most, int32_t low,
                           int32_t high, fl_numbers *out, fl_error *err) {
    FL_TRY(fl_args_numbers(args, name, most, low, high, out, err));
    for (size_t i = 0; i < out->count; i++)
        if (out->at[i] != floor(out->at[i]))
            return fl_fail(err, FL_ERR_ARGUMENT, "%s takes whole numbers, not %g", name,
                           out->at[i]);
    return FL_OK;
}

fl_status fl_args_number(const fl_args *args, const char *name, double low, double high,
                         double *out, fl_error *err) {
    fl_numbers number = {1, {*out}};
    FL_TRY(fl_args_numbers(args, name, 1, low, high, &number, err));
    *out = number.at[0];
    return FL_OK;
}

fl_status fl_args_integer(const fl_args *args, const char *name, int32_t low, int32_t high,
                          int32_t *out, fl_error *err) {
    fl_numbers number = {1, {*out}};
    FL_TRY(fl_args_integers(args, name, 1, low, high, &number, err));
    *out = (int32_t)number.at[0];
    return FL_OK;
}

fl_status fl_args_range(const fl_args *args, const char *name, double low, double high,
                        fl_interval *out, fl_error *err) {
    fl_numbers ends = {2, {out->low, out->high}};
    FL_TRY(fl_args_numbers(args, name, 2, low, high, &ends, err));
    *out = (fl_interval){ends.at[0], ends.at[ends.count - 1]};
    if (out->low > out->high)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s is (least, most), so it cannot be (%g, %g)", name,
                       out->low, out->high);
    return FL_OK;
}

fl_status fl_args_spread(const fl_args *args, const char *name, double center, double low,
                         double high, fl_interval *out, fl_error *err) {
    const fl_arg *arg = fl_args_find(args, name);
    *out = (fl_interval){center, center};
    if (!arg || arg->count != 1)
        return fl_args_range(args, name, low, high, out, err);
    double distance = 0;
    FL_TRY(fl_args_number(args, name, 0, high - center, &distance, err));
    *out = (fl_interval){FL_MAX(center - distance, low), center + distance};
    return FL_OK;
}

fl_status fl_args_flag(const fl_args *args, const char *name, bool *out, fl_error *err) {
    int32_t flag = *out;
    FL_TRY(fl_args_integer(args, name, 0, 1, &flag, err));
    *out = flag != 0;
    return FL_OK;
}

fl_status fl_args_choice(const fl_args *args, const char *name, const char *const *words, int *out,
                         fl_error *err) {
    const fl_arg *arg = fl_args_find(args, name);
    if (!arg)
        return FL_OK;
    const char *given = arg->texts && arg->count == 1 ? arg->texts[0] : "";
    char list[256];
    fl_text text = fl_text_over(list, sizeof list);
    for (int i = 0; words[i]; i++) {
        if (strcmp(words[i], given) == 0) {
            *out = i;
            return FL_OK;
        }
        fl_text_add(&text, "%s'%s'", i ? ", " : "", words[i]);
    }
    return fl_fail(err, FL_ERR_ARGUMENT, "%s must be one of %s, not '%s'", name, list, given);
}

fl_status fl_args_names(const fl_args *args, const char *name, fl_names *out, fl_error *err) {
    const fl_arg *arg = fl_args_find(args, name);
    if (!arg)
        return FL_OK;
    if (!arg->texts || arg->count == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s takes at least one field name", name);
    const char **names = fl_arena_alloc(args->arena, arg->count, sizeof *names);
    if (!names)
        return fl_fail_memory(err);
    for (size_t i = 0; i < arg->count; i++) {
        FL_TRY(fl_check_field_name(arg->texts[i], err));
        names[i] = fl_arena_copy(args->arena, arg->texts[i], strlen(arg->texts[i]));
        if (!names[i])
            return fl_fail_memory(err);
    }
    *out = (fl_names){arg->count, names};
    return FL_OK;
}

fl_status fl_args_name(const fl_args *args, const char *name, const char **out, fl_error *err) {
    fl_names names = {1, out};
    FL_TRY(fl_args_names(args, name, &names, err));
    if (names.count != 1)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s takes one name", name);
    *out = names.at[0];
    return FL_OK;
}

fl_status fl_args_size(const fl_args *args, fl_size *out, fl_error *err) {
    fl_numbers size = {1, {1}};
    FL_TRY(fl_args_require(args, "size", err));
    FL_TRY(fl_args_integers(args, "size", 2, 1, FL_MAX_SIDE, &size, err));
    *out = (fl_size){(int32_t)size.at[0], (int32_t)size.at[size.count - 1]};
    if ((int64_t)out->height * out->width > FL_MAX_PIXELS)
        return fl_fail(err, FL_ERR_ARGUMENT, "size %d x %d is past the limit of %lld pixels",
                       out->height, out->width, (long long)FL_MAX_PIXELS);
    return FL_OK;
}

fl_status fl_args_filter(const fl_args *args, fl_filter last, fl_filter *out, fl_error *err) {
    const char *names[] = {"nearest", "bilinear", "bicubic", "lanczos", "box", "hamming", NULL};
    names[last + 1] = NULL;
    int index = (int)*out;
    FL_TRY(fl_args_choice(args, "interpolation", names, &index, err));
    *out = (fl_filter)index;
    return FL_OK;
}

fl_status fl_args_fill(const fl_args *args, fl_fill *out, fl_error *err) {
    fl_numbers given = {1, {0}};
    FL_TRY(fl_args_integers(args, "fill", FL_MAX_CHANNELS, 0, UINT8_MAX, &given, err));
    out->count = given.count;
    for (size_t i = 0; i < FL_MAX_CHANNELS; i++)
        out->levels[i] = (uint8_t)given.at[i % given.count];
    return FL_OK;
}

fl_status fl_check_fill(const fl_fill *fill, int64_t channels, fl_status status, fl_error *err) {
    if (fill->count == 1 || channels == FL_FREE_DIM || channels == (int64_t)fill->count)
        return FL_OK;
    return fl_fail(err, status, "fill has %zu numbers, but the image has %d channels", fill->count,
                   (int)channels);
}

ptrdiff_t fl_names_find(const fl_names *names, const char *name) {
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->at[i], name) == 0)
            return (ptrdiff_t)i;
    return -1;
}
