#include "sources/files/class_checks.h"

#include "base/hash.h"
#include "sources/numbers.h"
#include "sources/slices.h"

#include <string.h>

#define SEPARATORS " \t,;|"
/* With this many one-character classes they are an alphabet, in which "-" is a valid class. */
#define LEAST_ALPHABET 10

/* ---- Spellings ------------------------------------------------------------------------------- */

/* Ignores the case of ASCII letters, how words are spaced, and a final full stop. */
static uint64_t hash_spelling(fl_slice name) {
    if (name.size == 1)
        return fl_hash_bytes(1, name.data, 1);
    name.size -= name.size && name.data[name.size - 1] == '.';
    uint64_t hash = 0;
    char last = 0;
    for (size_t i = 0; i < name.size; i++) {
        char folded = (char)(name.data[i] == '_' ? ' ' : fl_lower(name.data[i]));
        if (folded != ' ' || last != ' ')
            hash = fl_hash_add(hash, (uint8_t)folded);
        last = folded;
    }
    return hash;
}

/* Sets *second to the first name whose hash an earlier one has, or to the count of names. */
static fl_status find_pair(const fl_strings *names, uint64_t (*hash_of)(fl_slice name),
                           size_t *first, size_t *second, fl_error *err) {
    fl_string_set seen = {0};
    int64_t place = 0;
    for (*second = 0; *second < names->count; ++*second) {
        uint64_t hash = hash_of(fl_strings_get(names, *second));
        place = fl_string_set_add(&seen, (fl_slice){(const char *)&hash, sizeof hash});
        if (place != (int64_t)*second)
            break;
    }
    fl_string_set_free(&seen);
    *first = (size_t)place;
    return place < 0 ? fl_fail_memory(err) : FL_OK;
}

fl_status fl_refuse_similar_names(const fl_strings *names, size_t *place, fl_error *err) {
    size_t first;
    FL_TRY(find_pair(names, hash_spelling, &first, place, err));
    if (*place == names->count)
        return FL_OK;
    return fl_fail(err, FL_ERR_CORRUPT,
                   "'%.*s' and '%.*s' look like two spellings of one class; correct one, or if "
                   "they are two classes, " FL_OWN_CLASSES_REMEDY,
                   FL_SHOWN(fl_strings_get(names, *place)), FL_SHOWN(fl_strings_get(names, first)));
}

/* In any language: most are capitals between "#" and "!" or "?", and the rest stand for #N/A. */
static bool is_spreadsheet_error(fl_slice name) {
    static const char *const others[] = {"#NV",
                                         "#NA",
                                         "#N/V",
                                         "#N/D",
                                         "#N/B",
                                         "#I/T",
                                         "#YOK",
                                         "#Н/Д",
                                         "#Δ/Υ",
                                         "#HIÁNYZIK",
                                         "#NENÍ_K_DISPOZICI",
                                         NULL};
    return fl_slice_matches_any(name, others) ||
           (name.size > 3 && name.data[0] == '#' && strchr("!?", name.data[name.size - 1]) &&
            !strpbrk(name.data, "abcdefghijklmnopqrstuvwxyz"));
}

static fl_status fail_missing(fl_slice name, fl_error *err) {
    return fl_fail(err, FL_ERR_CORRUPT,
                   "the label '%.*s' looks like a missing value; fill it in or remove the row, or "
                   "if it is a class, " FL_OWN_CLASSES_REMEDY,
                   FL_SHOWN(name));
}

fl_status fl_refuse_missing(const fl_strings *names, size_t *place, fl_error *err) {
    static const char *const words[] = {"\\N", "n.a.", "(null)", "(blank)", NULL};
    for (*place = 0; *place < names->count; ++*place) {
        fl_slice name = fl_strings_get(names, *place);
        /* "none" is a common class, so it is accepted. */
        if ((fl_is_missing_value(name) && !fl_slice_matches(name, "none")) ||
            is_spreadsheet_error(name) || fl_slice_matches_any(name, words))
            return fail_missing(name, err);
    }
    return FL_OK;
}

fl_status fl_refuse_placeholder(const fl_strings *names, size_t *place, fl_error *err) {
    static const char *const marks[] = {"?",   "??",     "???",    "-", "--",
                                        "---", "\u2013", "\u2014", NULL};
    size_t characters = 0;
    *place = names->count;
    for (size_t i = names->count; i-- > 0;) {
        fl_slice name = fl_strings_get(names, i);
        if (fl_slice_matches_any(name, marks))
            *place = i;
        else if (name.size == 1 && strchr("+=*/.,:;!()<>", name.data[0]))
            return FL_OK;
        else
            characters += name.size == 1;
    }
    return *place == names->count || characters >= LEAST_ALPHABET
               ? FL_OK
               : fail_missing(fl_strings_get(names, *place), err);
}

static bool is_number(fl_slice text) {
    return fl_parse_number(text, '.', &(fl_number){0}) ||
           fl_parse_number(text, ',', &(fl_number){0});
}

static bool is_percentage(fl_slice name) {
    static const char *const signs[] = {" %", "\u00a0%", "\u202f%", "%", NULL};
    return fl_take_suffix(&name, signs) && is_number(name);
}

fl_status fl_refuse_percentages(const fl_strings *names, size_t *place, fl_error *err) {
    size_t count = 0;
    for (size_t i = names->count; i-- > 0;) {
        if (is_percentage(fl_strings_get(names, i))) {
            *place = i;
            count++;
        }
    }
    if (2 * count <= names->count)
        return FL_OK;
    return fl_fail(err, FL_ERR_CORRUPT,
                   "the label '%.*s' is a percentage, which could be a quantity or a class; write "
                   "quantities as plain numbers, or for classes, " FL_OWN_CLASSES_REMEDY,
                   FL_SHOWN(fl_strings_get(names, *place)));
}

/* ---- Tags ------------------------------------------------------------------------------------ */

/* Takes the next tag, without the spaces around it, off a terminated text. It is empty at the end.
 */
static fl_slice take_tag(const char **rest, const char *separators) {
    *rest += strspn(*rest, SEPARATORS);
    fl_slice tag = {*rest, strcspn(*rest, separators)};
    *rest += tag.size;
    while (tag.size && tag.data[tag.size - 1] == ' ')
        tag.size--;
    return tag;
}

/* The same for any order of the tags. */
static uint64_t hash_tags(fl_slice name) {
    uint64_t sum = 0;
    for (fl_slice tag; (tag = take_tag(&name.data, SEPARATORS)).size;)
        sum += fl_hash_bytes(0, tag.data, tag.size);
    return sum;
}

static bool is_list_of_tags(const fl_string_set *names, fl_slice name) {
    if (name.size > 2 && (strchr(name.data, '|') ||
                          (strchr("[{", name.data[0]) && strchr("]}", name.data[name.size - 1]) &&
                           strpbrk(name.data, ",'\""))))
        return true;
    size_t count = 0, numbers = 0, known = 0;
    const char *rest = name.data;
    for (fl_slice tag; (tag = take_tag(&rest, SEPARATORS)).size; count++) {
        numbers += fl_parse_number(tag, '.', &(fl_number){0});
        known += fl_string_set_find(names, tag) >= 0;
    }
    if (count < 2)
        return false;
    /* Spaces are common within names, and commas and semicolons are not. */
    rest = name.data;
    for (fl_slice tag; (tag = take_tag(&rest, ",;")).size;)
        if (tag.size < name.size && fl_string_set_find(names, tag) >= 0)
            return true;
    return numbers == count || known == count;
}

/* Combinations of tags give more distinct labels than distinct words. */
static fl_status outnumber_their_words(const fl_strings *names, bool *out, fl_error *err) {
    fl_string_set words = {0};
    bool has_memory = true;
    for (size_t i = 0; has_memory && i < names->count && words.strings.count < names->count; i++) {
        const char *rest = fl_strings_get(names, i).data;
        if (!rest[strspn(rest, SEPARATORS)]) /* a class such as "," */
            has_memory = fl_string_set_add(&words, fl_slice_of(rest)) >= 0;
        for (fl_slice tag; has_memory && (tag = take_tag(&rest, SEPARATORS)).size;)
            has_memory = fl_string_set_add(&words, tag) >= 0;
    }
    *out = words.strings.count < names->count;
    fl_string_set_free(&words);
    return has_memory ? FL_OK : fl_fail_memory(err);
}

static bool has_several_tags(fl_slice name) {
    take_tag(&name.data, SEPARATORS);
    return take_tag(&name.data, SEPARATORS).size;
}

/* "Apple rot" and "Corn healthy" outnumber their words too, but only tags pile up, as in
 * "sun road" and "sun road farm". */
static fl_status extend_one_another(const fl_strings *names, bool *out, fl_error *err) {
    fl_string_set sums = {0};
    bool has_memory = true;
    for (size_t i = 0; has_memory && i < names->count; i++) {
        uint64_t sum = hash_tags(fl_strings_get(names, i));
        if (has_several_tags(fl_strings_get(names, i)))
            has_memory = fl_string_set_add(&sums, (fl_slice){(const char *)&sum, sizeof sum}) >= 0;
    }
    *out = false;
    for (size_t i = 0; has_memory && !*out && i < names->count; i++) {
        fl_slice name = fl_strings_get(names, i);
        uint64_t sum = hash_tags(name);
        for (fl_slice tag; (tag = take_tag(&name.data, SEPARATORS)).size;) {
            uint64_t rest = sum - fl_hash_bytes(0, tag.data, tag.size);
            *out |= fl_string_set_find(&sums, (fl_slice){(const char *)&rest, sizeof rest}) >= 0;
        }
    }
    fl_string_set_free(&sums);
    return has_memory ? FL_OK : fl_fail_memory(err);
}

fl_status fl_refuse_tags(const fl_string_set *names, size_t *place, fl_error *err) {
    const fl_strings *all = &names->strings;
    bool are_combinations;
    size_t reordered, unused;
    FL_TRY(outnumber_their_words(all, &are_combinations, err));
    if (are_combinations)
        FL_TRY(extend_one_another(all, &are_combinations, err));
    FL_TRY(find_pair(all, hash_tags, &unused, &reordered, err));
    for (*place = 0; *place < all->count; ++*place) {
        fl_slice name = fl_strings_get(all, *place);
        if (!is_list_of_tags(names, name) &&
            !((are_combinations || *place == reordered) && has_several_tags(name)))
            continue;
        return fl_fail(err, FL_ERR_CORRUPT,
                       "the label '%.*s' looks like several tags%s. For tags, say what parts them "
                       "with label_delim=; if each such text is one "
                       "class, " FL_OWN_CLASSES_REMEDY,
                       FL_SHOWN(name),
                       fl_parse_number(name, ',', &(fl_number){0})
                           ? ", or a number with a decimal comma, which decimal=\",\" reads (or "
                             "with thousands apart, which decimal=\".\" reads)"
                           : "");
    }
    return FL_OK;
}
