#include "data/strings.h"

#include "base/hash.h"

#include <string.h>

bool fl_strings_add(fl_strings *strings, fl_slice text) {
    size_t start = fl_strings_text_bytes(strings), end = start + text.size + 1;
    if (!fl_reserve(&strings->bytes, &strings->byte_capacity, end, 1) ||
        !fl_reserve(&strings->offsets, &strings->offset_capacity, strings->count + 2,
                    sizeof *strings->offsets))
        return false;
    if (text.size)
        memcpy(strings->bytes + start, text.data, text.size);
    strings->bytes[end - 1] = '\0';
    strings->offsets[strings->count] = start;
    strings->offsets[++strings->count] = end;
    return true;
}

bool fl_strings_pad(fl_strings *strings, size_t count) {
    while (strings->count < count)
        if (!fl_strings_add(strings, (fl_slice){"", 0}))
            return false;
    return true;
}

void fl_strings_shrink(fl_strings *strings) {
    if (!strings->count)
        return;
    size_t text_bytes = fl_strings_text_bytes(strings);
    char *bytes = fl_realloc(strings->bytes, text_bytes, 1);
    if (bytes) {
        strings->bytes = bytes;
        strings->byte_capacity = text_bytes;
    }
    uint64_t *offsets = fl_realloc(strings->offsets, strings->count + 1, sizeof *offsets);
    if (offsets) {
        strings->offsets = offsets;
        strings->offset_capacity = strings->count + 1;
    }
}

void fl_strings_free(fl_strings *strings) {
    fl_free(strings->bytes);
    fl_free(strings->offsets);
    *strings = (fl_strings){0};
}

/* The slot that holds `text`, or the empty one where it belongs. */
static size_t *find_slot(const fl_string_set *set, fl_slice text) {
    size_t mask = set->slot_count - 1;
    size_t at = fl_hash_bytes(0, text.data, text.size) & mask;
    while (set->slots[at] &&
           !fl_slice_equals(fl_strings_get(&set->strings, set->slots[at] - 1), text))
        at = (at + 1) & mask;
    return &set->slots[at];
}

static bool grow_slots(fl_string_set *set) {
    size_t slot_count = FL_MAX(2 * set->slot_count, 16);
    size_t *slots = fl_alloc_zeroed(slot_count, sizeof *slots);
    if (!slots)
        return false;
    fl_free(set->slots);
    set->slots = slots;
    set->slot_count = slot_count;
    for (size_t i = 0; i < set->strings.count; i++)
        *find_slot(set, fl_strings_get(&set->strings, i)) = i + 1;
    return true;
}

int64_t fl_string_set_find(const fl_string_set *set, fl_slice text) {
    return set->slot_count ? (int64_t)*find_slot(set, text) - 1 : -1;
}

int64_t fl_string_set_add(fl_string_set *set, fl_slice text) {
    if (2 * set->strings.count >= set->slot_count && !grow_slots(set))
        return -1;
    size_t *slot = find_slot(set, text);
    if (!*slot && fl_strings_add(&set->strings, text))
        *slot = set->strings.count;
    return (int64_t)*slot - 1;
}

void fl_string_set_free(fl_string_set *set) {
    fl_strings_free(&set->strings);
    fl_free(set->slots);
    *set = (fl_string_set){0};
}

fl_slice fl_slice_of(const char *text) {
    return (fl_slice){text, strlen(text)};
}

bool fl_slice_equals(fl_slice a, fl_slice b) {
    return a.size == b.size && (!a.size || memcmp(a.data, b.data, a.size) == 0);
}

bool fl_slice_matches(fl_slice text, const char *word) {
    for (size_t i = 0; i < text.size; i++)
        if (!word[i] || fl_lower(text.data[i]) != fl_lower(word[i]))
            return false;
    return !word[text.size];
}

bool fl_slice_matches_any(fl_slice text, const char *const *words) {
    while (*words && !fl_slice_matches(text, *words))
        words++;
    return *words != NULL;
}
