#include "sources/files/splits.h"

#include "io/providers/uri.h"
#include "io/store.h"

#include <errno.h>
#include <string.h>

/* As in val/annotations/boxes.json. */
#define MOST_COMPONENTS 3

static bool is_lower(char c) {
    return c >= 'a' && c <= 'z';
}

static bool is_upper(char c) {
    return c >= 'A' && c <= 'Z';
}

static bool starts_with_word(const char *text, const char *word) {
    return fl_slice_matches((fl_slice){text, strnlen(text, strlen(word))}, word);
}

/* The length of the word for held-out data at `at`, or 0. It is one in val2017, TestImages and
 * devset, and none in "value" or "latest". */
static size_t held_out_word(const char *at) {
    static const char *const words[] = {"validation", "valid",      "val",  "minival", "testing",
                                        "test",       "evaluation", "eval", "dev",     "holdout"};
    if (is_upper(at[-1]) || (is_lower(at[-1]) && !is_upper(at[0])))
        return 0;
    for (size_t i = 0; i < FL_COUNT(words); i++) {
        if (!starts_with_word(at, words[i]))
            continue;
        const char *end = at + strlen(words[i]);
        if (!(is_lower(*end) || (is_upper(*end) && is_upper(end[-1]))) ||
            starts_with_word(end, "set") || starts_with_word(end, "data") ||
            starts_with_word(end, "list"))
            return strlen(words[i]);
    }
    return 0;
}

/* One guess at the name of the training set. */
typedef struct name_guess {
    const char *word;
    enum {
        SAME_CASE,
        LOWER_CASE,
        TITLE_CASE,
        UPPER_CASE,
        CASES
    } letters;
    bool is_bare;        /* "train" for "public_test", and not "public_train" */
    bool has_other_type; /* train.csv for val.tsv or val.txt, and train.tsv for val.csv */
} name_guess;

enum {
    GUESSES = 2 * CASES * 2 * 2
};

/* From the likeliest to the least likely. */
static name_guess guess_at(int number) {
    return (name_guess){.word = number % 2 ? "training" : "train",
                        .letters = number / 2 % CASES,
                        .has_other_type = number / 2 / CASES % 2,
                        .is_bare = number / 2 / CASES / 2};
}

/* Each costs a request in a bucket, so there only the common ones are tried. */
static bool is_common(name_guess guess) {
    int changes = (guess.letters != SAME_CASE) + guess.is_bare + guess.has_other_type;
    return !changes ||
           (changes == 1 && strcmp(guess.word, "train") == 0 && guess.letters != UPPER_CASE);
}

static char *put_word(char *into, name_guess guess, const char *replaced) {
    for (size_t i = 0; guess.word[i]; i++) {
        bool is_capital = guess.letters == SAME_CASE
                              ? is_upper(replaced[i > 0])
                              : guess.letters == UPPER_CASE || (guess.letters == TITLE_CASE && !i);
        *into++ = (char)(is_capital ? guess.word[i] - 'a' + 'A' : guess.word[i]);
    }
    return into;
}

/* Where the component at `from` ends, without a file's extension. NULL for one such as
 * "train_val", which is no part of "train". */
static const char *stem_end(const char *from) {
    const char *end = from + strcspn(from, "/"), *dot = *end ? NULL : strrchr(from, '.');
    for (const char *at = from; at < end; at++)
        if (starts_with_word(at, "train"))
            return NULL;
    return dot && dot > from ? dot : end;
}

/* `uri` with the guess in place of each held-out word from `from` on. */
static const char *rename_split(const char *uri, const char *from, name_guess guess,
                                fl_arena *arena) {
    char *renamed = fl_arena_alloc(arena, strlen(uri) + 1, strlen(guess.word)), *next = renamed;
    if (!renamed)
        return NULL;
    const char *bare_end = guess.is_bare ? stem_end(from) : NULL;
    for (const char *at = uri; *at;) {
        size_t length = at == from && bare_end ? (size_t)(bare_end - at)
                        : at >= from           ? held_out_word(at)
                                               : 0;
        if (length)
            next = put_word(next, guess, at);
        else
            *next++ = *at;
        at += FL_MAX(length, 1);
    }
    *next = '\0';
    char *type = strrchr(renamed, '.');
    if (guess.has_other_type && type &&
        fl_slice_matches_any(fl_slice_of(type),
                             (const char *const[]){".csv", ".tsv", ".txt", NULL}))
        memcpy(type, fl_lower(type[1]) == 'c' ? ".tsv" : ".csv", sizeof ".csv");
    return renamed;
}

/* The start of the nearest component before `end` that has a held-out word, among the last few. */
static const char *find_held_out(const char *uri, const char *end) {
    fl_uri parts = fl_uri_split(uri);
    if (parts.query.size) /* it is for that object alone */
        return NULL;
    bool has_word = false;
    int components = 0;
    for (const char *at = parts.path.data + parts.path.size;
         --at > parts.path.data && components < MOST_COMPONENTS;) {
        has_word |= held_out_word(at) > 0;
        if (at[-1] != '/')
            continue;
        if (has_word && (!end || at < end))
            return at;
        has_word = false;
        components++;
    }
    return NULL;
}

bool fl_may_be_held_out(const char *uri) {
    return find_held_out(uri, NULL);
}

/* Whether the disk or the process failed, which says nothing of what a path names. */
static bool is_system_failure(int os_error) {
    return os_error == EIO || os_error == EMFILE || os_error == ENFILE || os_error == ENOMEM ||
           os_error == ESTALE || os_error == ENOTCONN || os_error == ETIMEDOUT;
}

/* A bucket that may not be listed denies what it does not have. */
static bool is_absence(fl_status status, const fl_error *cause) {
    if (status == FL_ERR_IO)
        return !is_system_failure(cause->os_error);
    return status == FL_ERR_STORAGE ? cause->os_error == EACCES
                                    : status != FL_ERR_MEMORY && status != FL_ERR_INTERRUPTED &&
                                          status != FL_ERR_TIMEOUT;
}

fl_status fl_find_training_set(const char *uri,
                               fl_status (*open)(void *user, const char *uri, fl_error *err),
                               void *user, fl_arena *arena, const char **found, fl_error *err) {
    *found = NULL;
    for (const char *at = NULL; (at = find_held_out(uri, at));) {
        const char *tried[GUESSES];
        size_t count = 0;
        for (int i = 0; i < GUESSES; i++) {
            if (fl_is_remote(uri) && !is_common(guess_at(i)))
                continue;
            const char *other = rename_split(uri, at, guess_at(i), arena);
            const char *shown = other ? fl_shown_uri(other, arena) : NULL;
            if (!shown)
                return fl_fail_memory(err);
            size_t same = 0;
            while (same < count && strcmp(tried[same], other) != 0)
                same++;
            if (same < count)
                continue;
            tried[count++] = other;
            fl_error cause = {0};
            fl_status status = open(user, other, &cause);
            if (status == FL_OK) {
                *found = shown;
                return FL_OK;
            }
            if (!is_absence(status, &cause)) {
                if (err)
                    *err = cause;
                fl_error_prefix(err, "looking for the classes of %s: ", shown);
                return status;
            }
        }
    }
    return FL_OK;
}

typedef struct class_search {
    fl_read_classes read;
    void *user;
    fl_classes found;
} class_search;

static fl_status read_classes(void *user, const char *uri, fl_error *err) {
    class_search *search = user;
    fl_classes_free(&search->found);
    search->found = (fl_classes){0};
    return search->read(search->user, uri, &search->found, err);
}

/* Leaves the classes that are to be used in `own`. */
static fl_status choose_classes(fl_classes *own, fl_classes *training, const char *shown,
                                fl_error *err) {
    const fl_strings *names = &own->set.strings;
    size_t shared = 0, unmoved = 0, unknown = 0;
    for (size_t i = names->count; i-- > 0;) {
        int64_t label = fl_string_set_find(&training->set, fl_strings_get(names, i));
        shared += label >= 0;
        unmoved += label == (int64_t)i;
        unknown = label < 0 ? i : unknown;
    }
    if (!shared || unmoved == training->set.strings.count)
        return FL_OK;
    if (shared < names->count)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "the class '%.*s' is not among those of %s, so the two would number their "
                       "classes differently; " FL_UNKNOWN_CLASS_REMEDY,
                       FL_SHOWN(fl_strings_get(names, unknown)), shown);
    fl_classes replaced = *own;
    *own = *training;
    *training = replaced;
    return FL_OK;
}

fl_status fl_follow_training_set(const char *uri, fl_read_classes read, void *user,
                                 fl_classes *classes, fl_error *err) {
    class_search search = {.read = read, .user = user};
    fl_arena arena = {0};
    const char *shown;
    fl_status status = fl_find_training_set(uri, read_classes, &search, &arena, &shown, err);
    if (status == FL_OK && shown)
        status = choose_classes(classes, &search.found, shown, err);
    fl_classes_free(&search.found);
    fl_arena_free(&arena);
    return status;
}
