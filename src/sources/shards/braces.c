/* Ranges and lists, as the shell and the braceexpand package have them. Braces that hold neither
 * are plain text. */
#include "sources/shards/patterns.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    MOST_GROUPS = 32, /* in one expansion, nested or in turn */
    MOST_DIGITS = 18
};

typedef struct expansion {
    fl_status (*visit)(void *user, const char *text, fl_error *err);
    void *user;
    int64_t count;
} expansion;

typedef struct range {
    int64_t first, last, step;
    int width; /* -1 for letters */
} range;

static fl_status expand(expansion *work, const char *text, size_t from, int depth, fl_error *err);

static const char *next_character(const char *at) {
    return at + (at[0] == '\\' && at[1] ? 2 : 1);
}

/* The next comma or closing brace that is in no inner group, or NULL. */
static const char *end_of_item(const char *at) {
    for (int depth = 0; *at; at = next_character(at)) {
        if (!depth && (*at == ',' || *at == '}'))
            return at;
        depth += (*at == '{') - (*at == '}');
    }
    return NULL;
}

static const char *end_of_group(const char *open) {
    const char *end = end_of_item(open + 1);
    while (end && *end == ',')
        end = end_of_item(end + 1);
    return end;
}

static bool read_number(const char **at, int64_t *value, int *width) {
    size_t digits = strspn(*at, "0123456789");
    if (!digits || digits > MOST_DIGITS)
        return false;
    *value = 0;
    for (size_t i = 0; i < digits; i++)
        *value = *value * 10 + ((*at)[i] - '0');
    if (digits > 1 && **at == '0')
        *width = (int)digits;
    *at += digits;
    return true;
}

static bool skip_dots(const char **at) {
    bool has_dots = strncmp(*at, "..", 2) == 0;
    *at += has_dots ? 2 : 0;
    return has_dots;
}

static bool read_range(const char *at, const char *end, range *out) {
    *out = (range){.step = 1};
    const char *start = at;
    if (end - at == 4 && at[1] == '.' && at[2] == '.' && (at[0] ^ at[3]) < 32 &&
        fl_lower(at[0]) >= 'a' && fl_lower(at[0]) <= 'z' && fl_lower(at[3]) >= 'a' &&
        fl_lower(at[3]) <= 'z') {
        *out = (range){at[0], at[3], 1, -1};
        return true;
    }
    if (!read_number(&at, &out->first, &out->width))
        return false;
    int first_digits = (int)(at - start), unused;
    if (!skip_dots(&at) || !read_number(&at, &out->last, &out->width))
        return false;
    if (out->width)
        out->width = FL_MAX(first_digits, (int)(at - start) - first_digits - 2);
    if (skip_dots(&at) && !read_number(&at, &out->step, &unused))
        return false;
    out->step = FL_MAX(out->step, 1);
    return at == end;
}

/* Goes on with the group from `open` to `close` replaced by an item, which is no longer. */
static fl_status substitute(expansion *work, const char *text, const char *open, const char *close,
                            fl_slice item, int depth, fl_error *err) {
    if (depth == MOST_GROUPS)
        return fl_fail(err, FL_ERR_LIMIT, "a pattern may have at most %d groups in braces",
                       MOST_GROUPS);
    size_t before = (size_t)(open - text), after = strlen(close + 1);
    char *joined = fl_alloc(before + item.size + after + 1, 1);
    if (!joined)
        return fl_fail_memory(err);
    memcpy(joined, text, before);
    memcpy(joined + before, item.data, item.size);
    memcpy(joined + before + item.size, close + 1, after + 1);
    fl_status status = expand(work, joined, before, depth + 1, err);
    fl_free(joined);
    return status;
}

static fl_status fail_too_many(fl_error *err) {
    return fl_fail(err, FL_ERR_LIMIT, "the pattern stands for more than the limit of %d shards",
                   FL_MAX_SHARDS);
}

static fl_status expand_range(expansion *work, const char *text, const char *open,
                              const char *close, range span, int depth, fl_error *err) {
    int64_t step = span.last < span.first ? -span.step : span.step;
    int64_t count = (span.last - span.first) / step + 1;
    if (count > FL_MAX_SHARDS)
        return fail_too_many(err);
    for (int64_t i = 0; i < count; i++) {
        char item[32] = {(char)(span.first + i * step)};
        if (span.width >= 0)
            snprintf(item, sizeof item, "%0*" PRId64, FL_MIN(span.width, MOST_DIGITS),
                     span.first + i * step);
        FL_TRY(substitute(work, text, open, close, fl_slice_of(item), depth, err));
    }
    return FL_OK;
}

static fl_status expand(expansion *work, const char *text, size_t from, int depth, fl_error *err) {
    for (const char *open = text + from; *open; open = next_character(open)) {
        const char *close = *open == '{' ? end_of_group(open) : NULL;
        range span;
        if (*open == '{' && !close)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "a '{' of the pattern is not closed; write \\{ for a plain one");
        if (close && read_range(open + 1, close, &span))
            return expand_range(work, text, open, close, span, depth, err);
        if (!close || end_of_item(open + 1) == close)
            continue;
        for (const char *start = open + 1, *end; start <= close && (end = end_of_item(start));
             start = end + 1) {
            FL_TRY(substitute(work, text, open, close, (fl_slice){start, (size_t)(end - start)},
                              depth, err));
        }
        return FL_OK;
    }
    return ++work->count > FL_MAX_SHARDS ? fail_too_many(err) : work->visit(work->user, text, err);
}

/* The "::" of an IPv6 address is no separator. */
static const char *end_of_part(const char *at) {
    while (*at && strncmp(at, "::", 2) != 0) {
        if (strncmp(at, "://[", 4) == 0)
            at += 4 + strspn(at + 4, "0123456789abcdefABCDEF:.");
        else
            at = next_character(at);
    }
    return at;
}

fl_status fl_expand_braces(const char *pattern,
                           fl_status (*visit)(void *user, const char *text, fl_error *err),
                           void *user, fl_error *err) {
    expansion work = {visit, user, 0};
    for (const char *start = pattern, *end; *start; start = *end ? end + 2 : end) {
        char part[FL_MAX_PATTERN_BYTES];
        end = end_of_part(start);
        if (end - start >= FL_MAX_PATTERN_BYTES)
            return fl_fail(err, FL_ERR_LIMIT, "a pattern must be shorter than %d bytes",
                           FL_MAX_PATTERN_BYTES);
        memcpy(part, start, (size_t)(end - start));
        part[end - start] = 0;
        if (part[0])
            FL_TRY(expand(&work, part, 0, 0, err));
    }
    return FL_OK;
}
