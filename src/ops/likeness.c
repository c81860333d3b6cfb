#include "ops/likeness.h"

#include "base/memory.h"

#include <string.h>

typedef struct known_word {
    const char *text; /* with no plural ending */
    fl_likeness likeness;
} known_word;

static const known_word WORDS[] = {
    {"mask", FL_LIKE_MASK},         {"segmentation", FL_LIKE_MASK}, {"seg", FL_LIKE_MASK},
    {"segmap", FL_LIKE_MASK},       {"trimap", FL_LIKE_MASK},       {"box", FL_LIKE_BOXES},
    {"bbox", FL_LIKE_BOXES},        {"keypoint", FL_LIKE_POINTS},   {"landmark", FL_LIKE_POINTS},
    {"xmin", FL_LIKE_POINTS},       {"label", FL_LIKE_TARGET},      {"target", FL_LIKE_TARGET},
    {"annotation", FL_LIKE_TARGET}, {"gt", FL_LIKE_TARGET},         {"depth", FL_LIKE_TARGET},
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

/* *last is that of the last word alone, which says what a field is: "box_labels" holds no boxes. */
static fl_likeness read_name(const char *name, fl_likeness *last) {
    char word[FL_MAX_NAME_BYTES + 1];
    fl_likeness strongest = *last = FL_LIKE_NOTHING;
    while (take_word(&name, word)) {
        if (strcmp(word, "attention") == 0)
            return *last = FL_LIKE_NOTHING;
        *last = likeness_of_word(word);
        strongest = FL_MAX(strongest, *last);
    }
    return strongest;
}

fl_likeness fl_likeness_of_name(const char *name) {
    return read_name(name, &(fl_likeness){0});
}

static bool could_be(fl_likeness likeness, bool is_last_word, const char *name,
                     const fl_value *value) {
    if (value->kind == FL_KIND_TEXT)
        return false;
    if (value->kind == FL_KIND_BYTES) /* a file */
        return likeness == FL_LIKE_MASK || (likeness > FL_LIKE_MASK && is_last_word);
    if (value->kind != FL_KIND_ARRAY) /* such as a list of boxes or polygons */
        return likeness != FL_LIKE_TARGET && is_last_word;
    if (likeness == FL_LIKE_BOXES && value->ndim == 2)
        return is_last_word || value->shape[1] == 4;
    if (likeness == FL_LIKE_BOXES || likeness == FL_LIKE_POINTS)
        return value->ndim ? is_last_word : strstr(name, "xmin") != NULL;
    return value->ndim >= 2;
}

fl_likeness fl_likeness_of_field(const char *name, const fl_value *value) {
    fl_likeness last, likeness = read_name(name, &last);
    return likeness && could_be(likeness, last == likeness, name, value) ? likeness
                                                                         : FL_LIKE_NOTHING;
}

fl_status fl_fail_left_behind(const char *name, fl_likeness likeness, const char *image,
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
    return fl_fail(
        err, FL_ERR_ARGUMENT,
        "'%s' seems to go with '%s', and would stay behind as that moves; %s. If it is "
        "meant to stay, put ops.annotate(independent='%s') first, or drop it with keep()",
        name, image, remedies[likeness], name);
}
