#include "sources/coco/twins.h"

#include <string.h>

static bool has_word_at(fl_slice name, size_t at, const char *word) {
    size_t size = strlen(word);
    return size <= name.size - at && fl_slice_matches((fl_slice){name.data + at, size}, word);
}

static bool differ_by(fl_slice a, fl_slice b, const char *left, const char *right) {
    size_t at = 0;
    while (at < a.size && at < b.size && a.data[at] == b.data[at])
        at++;
    return has_word_at(a, at, left) && has_word_at(b, at, right) &&
           strcmp(a.data + at + strlen(left), b.data + at + strlen(right)) == 0;
}

static bool names_side(fl_slice name) {
    for (size_t at = 0; at < name.size; at++)
        if (has_word_at(name, at, "left") || has_word_at(name, at, "right"))
            return true;
    return false;
}

void fl_find_twins(const fl_strings *names, fl_flip_index *out) {
    size_t count = names->count <= FL_MAX_KEYPOINTS ? names->count : 0;
    *out = (fl_flip_index){0};
    for (size_t i = 0; i < count; i++)
        out->at[i] = (uint16_t)i;
    for (size_t i = 0; i < count; i++) {
        for (size_t k = 0; k < count && out->at[i] == i; k++) {
            fl_slice a = fl_strings_get(names, i), b = fl_strings_get(names, k);
            if (out->at[k] != k || !(differ_by(a, b, "left", "right") || differ_by(a, b, "l", "r")))
                continue;
            out->at[i] = (uint16_t)k;
            out->at[k] = (uint16_t)i;
            out->count = count;
        }
    }
    for (size_t i = 0; i < count; i++)
        if (out->at[i] == i && names_side(fl_strings_get(names, i)))
            out->count = 0;
}
