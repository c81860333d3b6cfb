#include "ops/role_guess.h"

#include "base/memory.h"
#include "ops/nested_fields.h"

#include <stdio.h>
#include <string.h>

typedef struct known_word {
    const char *text; /* with no plural ending */
    fl_role_guess guess;
} known_word;

static const known_word WORDS[] = {
    {"mask", FL_GUESS_MASK},      {"segmentation", FL_GUESS_MASK}, {"seg", FL_GUESS_MASK},
    {"segmap", FL_GUESS_MASK},    {"trimap", FL_GUESS_MASK},       {"box", FL_GUESS_BOXES},
    {"bbox", FL_GUESS_BOXES},     {"keypoint", FL_GUESS_POINTS},   {"landmark", FL_GUESS_POINTS},
    {"polygon", FL_GUESS_POINTS}, {"bndbox", FL_GUESS_BOXES},      {"label", FL_GUESS_TARGET},
    {"target", FL_GUESS_TARGET},  {"annotation", FL_GUESS_TARGET}, {"gt", FL_GUESS_TARGET},
    {"depth", FL_GUESS_TARGET},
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

static fl_role_guess guess_by_word(const char *word) {
    for (const known_word *known = WORDS; known < WORDS + FL_COUNT(WORDS); known++) {
        if (word[0] != known->text[0] || strncmp(word, known->text, strlen(known->text)) != 0)
            continue;
        const char *ending = word + strlen(known->text);
        if (!*ending || strcmp(ending, "s") == 0 || strcmp(ending, "es") == 0)
            return known->guess;
    }
    return FL_GUESS_NOTHING;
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

typedef struct name_guess {
    fl_role_guess strongest;
    fl_role_guess last; /* of the last word, which says what it is: "box_labels" holds no boxes */
    bool is_side;       /* as "XMin", "x_min" and "bbox_x1" are */
    bool is_attention;
} name_guess;

static name_guess read_name(const char *name) {
    static const char *const axes[] = {"x", "left", "cx", "xc", NULL};
    char word[FL_MAX_NAME_BYTES + 1], before[FL_MAX_NAME_BYTES + 1] = "";
    name_guess read = {0};
    for (; take_word(&name, word); memcpy(before, word, strlen(word) + 1)) {
        if (strcmp(word, "attention") == 0)
            return (name_guess){.is_attention = true};
        bool is_place =
            is_side(before, word) || (read.strongest >= FL_GUESS_BOXES && is_one_of(word, axes));
        read.is_side |= is_place;
        read.last = is_place ? FL_GUESS_POINTS : guess_by_word(word);
        read.strongest = FL_MAX(read.strongest, read.last);
    }
    return read;
}

fl_role_guess fl_guess_by_name(const char *name) {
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

static bool could_be(name_guess name, const fl_value *value) {
    fl_role_guess guess = name.strongest;
    bool is_last_word = name.last == guess;
    if (value->kind == FL_KIND_TEXT) /* a cell such as "[2, 3, 9, 11]" */
        return guess >= FL_GUESS_BOXES && (is_last_word || name.is_side) &&
               count_numbers(value) >= (name.is_side ? 1U : 4U);
    if (value->kind == FL_KIND_BYTES) /* a file */
        return guess == FL_GUESS_MASK || (guess > FL_GUESS_MASK && is_last_word);
    if (value->kind != FL_KIND_ARRAY) /* such as a mask's run lengths, with its size */
        return guess != FL_GUESS_TARGET && is_last_word;
    if (guess == FL_GUESS_BOXES && value->ndim == 2)
        return is_last_word || value->shape[1] == 4;
    if (guess == FL_GUESS_BOXES || guess == FL_GUESS_POINTS)
        return name.is_side || (value->ndim && is_last_word);
    return value->ndim >= 2;
}

fl_role_guess fl_guess_by_field(const char *name, const fl_value *value) {
    name_guess read = read_name(name);
    return read.strongest && could_be(read, value) ? read.strongest : FL_GUESS_NOTHING;
}

typedef struct search {
    const char *field;
    const fl_suspect_size *size;
    fl_suspect *found;
} search;

static void inspect_nested(void *user, const char *name, const fl_value *type) {
    const search *self = user;
    fl_role_guess guess = fl_guess_by_field(name, type);
    if (guess <= FL_GUESS_TARGET) {
        bool is_sized = self->size && fl_has_sides(type, self->size->height, self->size->width) &&
                        (guess || !self->size->needs_name) && !read_name(name).is_attention;
        guess = is_sized ? FL_GUESS_TARGET : FL_GUESS_NOTHING;
    }
    if (!guess || self->found->guess)
        return;
    self->found->guess = guess;
    snprintf(self->found->key, sizeof self->found->key, "%s", name == self->field ? "" : name);
}

fl_status fl_find_suspect(const char *name, const fl_value *value, const fl_suspect_size *size,
                          fl_arena *scratch, fl_suspect *out, fl_error *err) {
    out->guess = FL_GUESS_NOTHING;
    out->key[0] = '\0';
    return fl_visit_nested(name, value, scratch, inspect_nested, &(search){name, size, out}, err);
}

fl_status fl_fail_left_behind(const char *name, const fl_suspect *suspect, const char *image,
                              fl_error *err) {
    static const char *const remedies[] = {
        [FL_GUESS_TARGET] = "mark a mask with ops.annotate(mask=) or a depth map with "
                            "ops.decode_depth() first, or move two images with ops.together()",
        [FL_GUESS_MASK] = "mark it first with ops.annotate(mask=) or (masks=), or decode its file "
                          "with ops.decode_mask()",
        [FL_GUESS_BOXES] = "mark it first with ops.annotate(boxes=), as left, top, right and "
                           "bottom in pixels",
        [FL_GUESS_POINTS] =
            "mark it first with ops.annotate(keypoints=) or (points=). The sides of "
            "boxes can be stacked for ops.annotate(boxes=)",
    };
    if (*suspect->key)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "'%s' in '%s' seems to go with '%s', and would stay behind as that moves. "
                       "Make it a field of its own in a Python function; then %s. If it is meant "
                       "to stay, put ops.annotate(independent='%s') first, or drop it with keep()",
                       suspect->key, name, image, remedies[suspect->guess], name);
    return fl_fail(
        err, FL_ERR_ARGUMENT,
        "'%s' seems to go with '%s', and would stay behind as that moves; %s. If it is "
        "meant to stay, put ops.annotate(independent='%s') first, or drop it with keep()",
        name, image, remedies[suspect->guess], name);
}
