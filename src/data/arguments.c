#include "data/arguments.h"

#include "base/hash.h"
#include "data/schema.h"

#include <assert.h>
#include <string.h>

#define refuse(...) fl_fail(err, FL_ERR_ARGUMENT, __VA_ARGS__)

const fl_argument *fl_argument_find(const fl_arguments *given, const char *name) {
    for (size_t i = 0; i < given->count; i++)
        if (given->items[i].name && strcmp(given->items[i].name, name) == 0)
            return &given->items[i];
    return NULL;
}

fl_status fl_arguments_read(const fl_arguments *given, const fl_param_group *group, fl_arena *arena,
                            void *owner, void **out, fl_error *err) {
    const fl_param *params = group->parameters ? group->parameters : &(const fl_param){0};
    for (size_t i = 0; i < given->count; i++) {
        const char *name = given->items[i].name ? given->items[i].name : "";
        const fl_param *known = params;
        while (known->name && strcmp(known->name, name) != 0)
            known++;
        if (!known->name)
            return refuse("there is no argument '%s'", name);
    }
    char *into = *out ? *out : (*out = fl_arena_alloc(arena, 1, group->params_bytes));
    if (!into)
        return fl_fail_memory(err);
    if (group->defaults)
        memcpy(into, group->defaults, group->params_bytes);
    else
        memset(into, 0, group->params_bytes);
    for (const fl_param *param = params; param->name; param++) {
        const fl_argument *argument = fl_argument_find(given, param->name);
        size_t *count = (size_t *)(into + param->count_offset);
        fl_param_input in = {param, argument, into + param->offset, count, arena, owner};
        if (!argument && param->is_required)
            return refuse("%s is required", param->name);
        if (argument && param->read)
            FL_TRY(param->read(&in, err));
    }
    return FL_OK;
}

static fl_status hash_numbers(const fl_argument *argument, uint64_t *hash, fl_error *err) {
    double *numbers = fl_alloc(argument->count, sizeof *numbers);
    if (!numbers)
        return fl_fail_memory(err);
    for (size_t i = 0; i < argument->count; i++) {
        numbers[i] = fl_argument_number(argument, i);
        if (argument->type != FL_ARGUMENT_NUMBERS && fabs(numbers[i]) >= 0x1p53)
            *hash = fl_hash_add(*hash, ((const uint64_t *)argument->values)[i]);
    }
    *hash = fl_hash_bytes(*hash, numbers, argument->count * sizeof *numbers);
    fl_free(numbers);
    return FL_OK;
}

fl_status fl_arguments_hash(const fl_arguments *given, uint64_t *hash, fl_error *err) {
    *hash = fl_hash_text(*hash, given->name);
    for (size_t at = 0; at < given->count; at++) {
        const fl_argument *each = &given->items[at];
        const fl_value *array = each->type == FL_ARGUMENT_ARRAY ? each->values : NULL;
        *hash = fl_hash_text(*hash, each->name);
        if (fl_argument_is_numeric(each))
            FL_TRY(hash_numbers(each, hash, err));
        for (size_t i = 0; each->type == FL_ARGUMENT_TEXTS && i < each->count; i++)
            *hash = fl_hash_text(*hash, ((const char *const *)each->values)[i]);
        if (array)
            *hash = fl_hash_bytes(fl_hash_text(*hash, fl_type_name(array).text), array->data,
                                  array->size_bytes);
    }
    return FL_OK;
}

/* ---- Numbers --------------------------------------------------------------------------------- */

double fl_argument_number(const fl_argument *argument, size_t index) {
    if (argument->type == FL_ARGUMENT_NUMBERS)
        return ((const double *)argument->values)[index];
    return argument->type == FL_ARGUMENT_INTEGERS
               ? (double)((const int64_t *)argument->values)[index]
               : (double)((const uint64_t *)argument->values)[index];
}

static fl_status check_numbers(const fl_argument *given, size_t most, double low, double high,
                               bool are_whole, fl_error *err) {
    const char *name = given->name;
    if (!fl_argument_is_numeric(given) || given->count < 1 || given->count > most)
        return most == 1 ? refuse("%s takes one number", name)
                         : refuse("%s takes 1 to %zu numbers", name, most);
    for (size_t i = 0; i < given->count; i++) {
        double number = fl_argument_number(given, i);
        if ((low != 0 || high != 0) && !(number >= low && number <= high))
            return isinf(high) ? refuse("%s must be at least %.10g, not %.10g", name, low, number)
                               : refuse("%s must be from %.10g to %.10g, not %.10g", name, low,
                                        high, number);
        if (are_whole && number != floor(number))
            return refuse("%s takes whole numbers, not %g", name, number);
    }
    return FL_OK;
}

fl_status fl_argument_numbers(const fl_argument *argument, size_t most, double low, double high,
                              bool are_whole, fl_numbers *out, fl_error *err) {
    assert(most <= FL_COUNT(out->at));
    FL_TRY(check_numbers(argument, most, low, high, are_whole, err));
    for (out->count = 0; out->count < argument->count; out->count++)
        out->at[out->count] = fl_argument_number(argument, out->count);
    return FL_OK;
}

fl_status fl_param_flag(const fl_param_input *in, fl_error *err) {
    FL_TRY(check_numbers(in->given, 1, 0, 1, true, err));
    *(bool *)in->member = fl_argument_number(in->given, 0) != 0;
    return FL_OK;
}

/* The integer must lie in [least, limit). Only a double goes through a double, so none is rounded.
 */
static fl_status read_whole(const fl_param_input *in, double least, double limit, fl_error *err) {
    const fl_argument *given = in->given;
    FL_TRY(check_numbers(given, 1, in->param->low, in->param->high, true, err));
    double number = fl_argument_number(given, 0);
    uint64_t bits = 0;
    bool fits = number >= least && number < limit;
    if (given->type != FL_ARGUMENT_NUMBERS) {
        bits = *(const uint64_t *)given->values;
        fits |= number == limit && (limit == 0x1p64 || (limit == 0x1p63 && bits <= INT64_MAX));
    } else if (number <= -0x1p63) {
        fits = false; /* it may have been rounded up to that */
    } else if (fits) {
        bits = number < 0 ? (uint64_t)(int64_t)number : (uint64_t)number;
    }
    if (!fits)
        return refuse("%s must be from %.0f to below %.0f, not %.0f", given->name, least, limit,
                      number);
    if (in->param->member_bytes == sizeof(int32_t))
        *(int32_t *)in->member = (int32_t)bits;
    else
        *(uint64_t *)in->member = bits;
    return FL_OK;
}

fl_status fl_param_integer(const fl_param_input *in, fl_error *err) {
    double limit = in->param->member_bytes == sizeof(int32_t) ? 0x1p31 : 0x1p63;
    return read_whole(in, -limit, limit, err);
}

fl_status fl_param_unsigned(const fl_param_input *in, fl_error *err) {
    return read_whole(in, 0, 0x1p64, err);
}

fl_status fl_param_number(const fl_param_input *in, fl_error *err) {
    FL_TRY(check_numbers(in->given, 1, in->param->low, in->param->high, false, err));
    *(double *)in->member = fl_argument_number(in->given, 0);
    return FL_OK;
}

fl_status fl_param_numbers(const fl_param_input *in, fl_error *err) {
    const fl_param *param = in->param;
    return fl_argument_numbers(in->given, param->most, param->low, param->high, false, in->member,
                               err);
}

fl_status fl_param_integers(const fl_param_input *in, fl_error *err) {
    const fl_param *param = in->param;
    return fl_argument_numbers(in->given, param->most, param->low, param->high, true, in->member,
                               err);
}

fl_status fl_param_list(const fl_param_input *in, fl_error *err) {
    FL_TRY(check_numbers(in->given, in->param->most, in->param->low, in->param->high, false, err));
    double *copy = *(double **)in->member =
        fl_arena_alloc(in->arena, in->given->count, sizeof *copy);
    for (*in->count = 0; copy && *in->count < in->given->count; ++*in->count)
        copy[*in->count] = fl_argument_number(in->given, *in->count);
    return copy ? FL_OK : fl_fail_memory(err);
}

fl_status fl_param_range(const fl_param_input *in, fl_error *err) {
    fl_numbers ends = {0};
    FL_TRY(fl_argument_numbers(in->given, 2, in->param->low, in->param->high, false, &ends, err));
    double low = ends.at[0], high = ends.at[ends.count - 1];
    if (low > high)
        return refuse("%s is (least, most), so it cannot be (%g, %g)", in->param->name, low, high);
    *(fl_interval *)in->member = (fl_interval){low, high};
    return FL_OK;
}

/* ---- Texts ----------------------------------------------------------------------------------- */

const char **fl_texts_copy(const char *const *texts, size_t count, fl_arena *arena) {
    const char **copy = fl_arena_alloc(arena, count, sizeof *copy);
    for (size_t i = 0; copy && i < count; i++)
        if (!(copy[i] = fl_arena_copy(arena, texts[i], strlen(texts[i]))))
            return NULL;
    return copy;
}

ptrdiff_t fl_names_find(const fl_names *names, const char *name) {
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->at[i], name) == 0)
            return (ptrdiff_t)i;
    return -1;
}

static const char *const *texts_of(const fl_argument *given) {
    const char *const *texts = given->type == FL_ARGUMENT_TEXTS ? given->values : NULL;
    for (size_t i = 0; texts && i < given->count; i++)
        if (!texts[i])
            return NULL;
    return texts;
}

fl_status fl_param_choice(const fl_param_input *in, fl_error *err) {
    const char *const *words = in->param->choices, *const *texts = texts_of(in->given);
    const char *given = texts && in->given->count == 1 ? texts[0] : "";
    char list[256];
    fl_text text = fl_text_over(list, sizeof list);
    for (int i = 0; words[i]; i++) {
        if (strcmp(words[i], given) == 0) {
            memcpy(in->member, &i, sizeof i);
            return FL_OK;
        }
        fl_text_add(&text, "%s'%s'", i ? ", " : "", words[i]);
    }
    return refuse("%s must be one of %s, not '%s'", in->param->name, list, given);
}

fl_status fl_param_text(const fl_param_input *in, fl_error *err) {
    const char *const *texts = texts_of(in->given);
    if (!texts || in->given->count != 1)
        return refuse("%s takes one text", in->param->name);
    const char *copy = *(char **)in->member = fl_arena_copy(in->arena, *texts, strlen(*texts));
    return copy ? FL_OK : fl_fail_memory(err);
}

fl_status fl_param_texts(const fl_param_input *in, fl_error *err) {
    if (in->given->count && !texts_of(in->given))
        return refuse("%s takes texts", in->param->name);
    *in->count = in->given->count;
    *(const char ***)in->member = fl_texts_copy(in->given->values, *in->count, in->arena);
    return *(const char ***)in->member ? FL_OK : fl_fail_memory(err);
}

static fl_status check_field_names(const fl_argument *given, fl_error *err) {
    const char *const *names = texts_of(given);
    if (!names || !given->count)
        return refuse("%s takes at least one field name", given->name);
    for (size_t i = 0; i < given->count; i++)
        FL_TRY(fl_check_field_name(names[i], err));
    return FL_OK;
}

fl_status fl_param_field(const fl_param_input *in, fl_error *err) {
    FL_TRY(check_field_names(in->given, err));
    return in->given->count == 1 ? fl_param_text(in, err)
                                 : refuse("%s takes one name", in->param->name);
}

fl_status fl_param_fields(const fl_param_input *in, fl_error *err) {
    FL_TRY(check_field_names(in->given, err));
    fl_names *names = in->member;
    names->count = in->given->count;
    names->at = fl_texts_copy(in->given->values, names->count, in->arena);
    return names->at ? FL_OK : fl_fail_memory(err);
}

/* ---- Arrays, callbacks and groups ------------------------------------------------------------ */

fl_status fl_param_array(const fl_param_input *in, fl_error *err) {
    if (in->given->type != FL_ARGUMENT_ARRAY || in->given->count != 1)
        return refuse("%s takes an array", in->param->name);
    *(fl_value *)in->member = *(const fl_value *)in->given->values;
    return fl_value_check(in->member, in->param->name, err);
}

fl_status fl_param_vector(const fl_param_input *in, fl_error *err) {
    fl_value array;
    FL_TRY(fl_param_array(&(fl_param_input){in->param, in->given, .member = &array}, err));
    if (array.kind != FL_KIND_ARRAY || array.ndim != 1 || array.dtype != in->param->dtype)
        return refuse("%s takes a vector of %s, not %s", in->param->name,
                      fl_dtype_name(in->param->dtype), fl_type_name(&array).text);
    *(const void **)in->member = array.data;
    *in->count = (size_t)array.shape[0];
    return FL_OK;
}

fl_status fl_param_callback(const fl_param_input *in, fl_error *err) {
    if (in->given->type != FL_ARGUMENT_CALLBACK || in->given->count != 1)
        return refuse("%s takes a function", in->param->name);
    *(fl_callback *)in->member = *(const fl_callback *)in->given->values;
    return FL_OK;
}

fl_status fl_param_groups(const fl_param_input *in, fl_error *err) {
    const fl_param_group *group = in->param->group;
    const fl_arguments *given = in->given->values;
    *in->count = in->given->count;
    if (*in->count && in->given->type != FL_ARGUMENT_GROUPS)
        return refuse("%s takes groups of arguments", in->param->name);
    char *items = *(char **)in->member = fl_arena_alloc(in->arena, *in->count, group->params_bytes);
    for (size_t i = 0; items && i < *in->count; i++) {
        void *item = items + i * group->params_bytes;
        FL_TRY(fl_arguments_read(&given[i], group, in->arena, in->owner, &item, err));
    }
    return items ? FL_OK : fl_fail_memory(err);
}
