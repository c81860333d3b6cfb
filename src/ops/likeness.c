#include "ops/likeness.h"

#include "base/memory.h"
#include "ops/parts.h"

#include <stdio.h>
#include <string.h>

typedef struct known_word {
    const char *text; /* with no plural ending */
    fl_likeness likeness;
} known_word;

static const known_word WORDS[] = {
    {"mask", FL_LIKE_MASK},      {"segmentation", FL_LIKE_MASK}, {"seg", FL_LIKE_MASK},
    {"segmap", FL_LIKE_MASK},    {"trimap", FL_LIKE_MASK},       {"box", FL_LIKE_BOXES},
    {"bbox", FL_LIKE_BOXES},     {"keypoint", FL_LIKE_POINTS},   {"landmark", FL_LIKE_POINTS},
    {"polygon", FL_LIKE_POINTS}, {"bndbox", FL_LIKE_BOXES},      {"label", FL_LIKE_TARGET},
    {"target", FL_LIKE_TARGET},  {"annotation", FL_LIKE_TARGET}, {"gt", FL_LIKE_TARGET},
    {"depth", FL_LIKE_TARGET},
};

static bool is_upper(char letter) {
    return letter >= 'A' && letter <= 'Z';
}

static bool is_lower(char letter) {
    return letter >= 'a' && letter <= 'z';
}

/* Copies the next run of letters in lower case. A capital after a small letter starts another. */
static bool take_word(const char **rest, char word[FL_MAX_NAME_BYTES + 1]) {
    const char *at = *rest;
    while (*at && !is_upper(*at) && !is_lower(*at))
        at++;
    size_t length = 0;
    while (length < FL_MAX_NAME_BYTES &&
           (is_lower(*at) || (is_upper(*at) && !(length && is_lower(at[-1])))))
        word[length++] = (char)(*at++ | 0x20);
    word[length] = '\0';
    *rest = at;
    return length > 0;
}

static fl_likeness likeness_of_word(const char *word) {
    for (const known_word *known = WORDS; known < WORDS + FL_COUNT(WORDS); known++) {
        if (word[0] != known->text[0] || strncmp(word, known->text, strlen(known->text)) != 0)
            continue;
        const char *ending = word + strlen(known->text);
        if (!*ending || strcmp(ending, "s") == 0 || strcmp(ending, "es") == 0)
            return known->likeness;
    }
    return FL_LIKE_NOTHING;
}

static bool is_one_of(const char *word, const char *const *words) {
    while (*words && strcmp(word, *words) != 0)
        words++;
    return *words;
}

/* Whether a word, alone or with the one before it, names a place along an image's width. One such
 * column stands for all the sides of its box. */
static bool is_side(const char *before, const char *word) {
    static const char *const sides[] = {"xmin", "minx", "xcenter", "centerx", "xtl", NULL};
    char both[2 * FL_MAX_NAME_BYTES + 1];
    size_t length = strlen(before);
    memcpy(both, before, length + 1);
    memcpy(both + length, word, strlen(word) + 1);
    return is_one_of(word, sides) || is_one_of(both, sides);
}

typedef struct reading {
    fl_likeness strongest;
    fl_likeness last; /* of the last word, which says what it is: "box_labels" holds no boxes */
    bool is_side;     /* as "XMin", "x_min" and "bbox_x1" are */
    bool is_attention;
} reading;

static reading read_name(const char *name) {
    static const char *const axes[] = {"x", "left", "cx", "xc", NULL};
    char word[FL_MAX_NAME_BYTES + 1], before[FL_MAX_NAME_BYTES + 1] = "";
    reading read = {0};
    for (; take_word(&name, word); memcpy(before, word, strlen(word) + 1)) {
        if (strcmp(word, "attention") == 0)
            return (reading){.is_attention = true};
        bool is_place =
            is_side(before, word) || (read.strongest >= FL_LIKE_BOXES && is_one_of(word, axes));
        read.is_side |= is_place;
        read.last = is_place ? FL_LIKE_POINTS : likeness_of_word(word);
        read.strongest = FL_MAX(read.strongest, read.last);
    }
    return read;
}

fl_likeness fl_likeness_of_name(const char *name) {
    return read_name(name).strongest;
}

static size_t count_numbers(const fl_value *text) {
    const char *letters = text->data;
    size_t count = 0;
    bool is_inside = false;
    for (size_t i = 0; letters && i < text->size_bytes; i++) {
        bool is_digit = letters[i] >= '0' && letters[i] <= '9';
        count += is_digit && !is_inside;
        is_inside = is_digit || (is_inside && letters[i] == '.');
    }
    return count;
}

static bool could_be(reading name, const fl_value *value) {
    fl_likeness likeness = name.strongest;
    bool is_last_word = name.last == likeness;
    if (value->kind == FL_KIND_TEXT) /* a cell such as "[2, 3, 9, 11]" */
        return likeness >= FL_LIKE_BOXES && (is_last_word || name.is_side) &&
               count_numbers(value) >= (name.is_side ? 1U : 4U);
    if (value->kind == FL_KIND_BYTES) /* a file */
        return likeness == FL_LIKE_MASK || (likeness > FL_LIKE_MASK && is_last_word);
    if (value->kind != FL_KIND_ARRAY) /* such as a mask's run lengths, with its size */
        return likeness != FL_LIKE_TARGET && is_last_word;
    if (likeness == FL_LIKE_BOXES && value->ndim == 2)
        return is_last_word || value->shape[1] == 4;
    if (likeness == FL_LIKE_BOXES || likeness == FL_LIKE_POINTS)
        return name.is_side || (value->ndim && is_last_word);
    return value->ndim >= 2;
}

fl_likeness fl_likeness_of_field(const char *name, const fl_value *value) {
    reading read = read_name(name);
    return read.strongest && could_be(read, value) ? read.strongest : FL_LIKE_NOTHING;
}

static bool has_size(const fl_value *value, const fl_suspect_size *size) {
    for (int32_t i = 0; value->kind == FL_KIND_ARRAY && i + 1 < value->ndim; i++)
        if (value->shape[i] == size->height && value->shape[i + 1] == size->width)
            return true;
    return false;
}

typedef struct search {
    const char *field;
    const fl_suspect_size *size;
    fl_suspect *found;
} search;

static void look_at_part(void *user, const char *name, const fl_value *type) {
    const search *self = user;
    fl_likeness likeness = fl_likeness_of_field(name, type);
    if (likeness <= FL_LIKE_TARGET) {
        bool is_sized = self->size && has_size(type, self->size) &&
                        (likeness || !self->size->needs_name) && !read_name(name).is_attention;
        likeness = is_sized ? FL_LIKE_TARGET : FL_LIKE_NOTHING;
    }
    if (!likeness || self->found->likeness)
        return;
    self->found->likeness = likeness;
    snprintf(self->found->part, sizeof self->found->part, "%s", name == self->field ? "" : name);
}

fl_status fl_find_suspect(const char *name, const fl_value *value, const fl_suspect_size *size,
                          fl_arena *scratch, fl_suspect *out, fl_error *err) {
    out->likeness = FL_LIKE_NOTHING;
    out->part[0] = '\0';
    return fl_visit_parts(name, value, scratch, look_at_part, &(search){name, size, out}, err);
}

fl_status fl_fail_left_behind(const char *name, const fl_suspect *suspect, const char *image,
                              fl_error *err) {
    static const char *const remedies[] = {
        [FL_LIKE_TARGET] = "mark a mask with ops.annotate(mask=) first, or move two images with "
                           "ops.together()",
        [FL_LIKE_MASK] = "mark it first with ops.annotate(mask=) or (masks=), or decode its file "
                         "with ops.decode_mask()",
        [FL_LIKE_BOXES] = "mark it first with ops.annotate(boxes=), as left, top, right and "
                          "bottom in pixels",
        [FL_LIKE_POINTS] = "move points and their image in a Python step. The sides of boxes can "
                           "be stacked for ops.annotate(boxes=)",
    };
    if (*suspect->part)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "'%s' in '%s' seems to go with '%s', and would stay behind as that moves. "
                       "Make it a field of its own in a Python step; then %s. If it is meant to "
                       "stay, put ops.annotate(independent='%s') first, or drop it with keep()",
                       suspect->part, name, image, remedies[suspect->likeness], name);
    return fl_fail(
        err, FL_ERR_ARGUMENT,
        "'%s' seems to go with '%s', and would stay behind as that moves; %s. If it is "
        "meant to stay, put ops.annotate(independent='%s') first, or drop it with keep()",
        name, image, remedies[suspect->likeness], name);
}
