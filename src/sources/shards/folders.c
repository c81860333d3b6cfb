/* Which files of a folder are its data, and whether they are all there. */
#include "sources/shards/patterns.h"

#include "io/input.h"
#include "io/whole.h"
#include "sources/errors.h"
#include "sources/slices.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

enum {
    NAME_BYTES = 1025,
    MOST_DIGITS = 9
};

/* ---- Data and sidecars ----------------------------------------------------------------------- */

/* From the likeliest data to the least likely. */
typedef enum file_role {
    ROLE_DATA,
    ROLE_UNKNOWN,
    ROLE_OTHER_TYPE, /* by its extension */
    ROLE_SIDECAR,    /* by its whole name */
} file_role;

/* `words` are patterns in lower case, with spaces between them. */
static bool matches_any(const char *name, const char *words) {
    char word[64];
    for (size_t length; (length = strcspn(words, " ")); words += length + (words[length] == ' ')) {
        snprintf(word, sizeof word, "%.*s", (int)length, words);
        if (fnmatch(word, name, 0) == 0)
            return true;
    }
    return false;
}

static bool is_sidecar(const char *name) {
    const char *extension = strrchr(name, '.');
    char stem[NAME_BYTES];
    snprintf(stem, sizeof stem, "%.*s", (int)(extension ? (size_t)(extension - name) : NAME_BYTES),
             name);
    /* With ".txt", these could as well name a corpus. */
    if ((!extension || strcmp(extension, ".md") == 0) &&
        matches_any(stem, "readme* notice changelog citation authors version makefile _metadata "
                          "_common_metadata _committed_* _started_*"))
        return true;
    if (matches_any(name,
                    "vocab vocab.txt vocab.?? vocab.??.txt vocab.bpe* merges.txt bpe.codes "
                    "bpecodes added_tokens.json generation_config.json *processor_config.json"))
        return true;
    if (!extension || matches_any(extension, ".txt .md .rst .html"))
        return matches_any(stem, "readme readme[-_.]?? licen[cs]e licen[cs]e-* copying "
                                 "requirements checksum checksums md5sum md5sums sha*[0-9]sum "
                                 "sha*[0-9]sums *.labels");
    if (strcmp(extension, ".json") == 0)
        return matches_any(stem, "dataset_info dataset_infos dataset_dict dataset-metadata "
                                 "features metadata *.metadata meta info _info state stats "
                                 "*[0-9]_stats sizes index schema config croissant tokenizer "
                                 "tokenizer_config special_tokens_map vocab");
    return matches_any(extension, ".md5 .sha1 .sha256 .sha512 .crc .cff .bib .lock .dvc");
}

/* Documents and tables describe binary shards, but beside text they may be data. */
static bool is_other_type(const char *name, bool is_text) {
    return matches_any(name, "*.py *.pyc *.ipynb *.sh *.yaml *.yml *.toml *.pdf *.png *.jpg *.jpeg "
                             "*.gif *.svg *.model *.vocab *.log") ||
           (!is_text && matches_any(name, "*.md *.rst *.html *.txt *.json *.jsonl *.csv "
                                          "*.tsv *.csv.gz *.parquet *.pkl *.pbtxt"));
}

static file_role role_of(const fl_shard *shard, const char *const *suffixes) {
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s", strrchr(shard->uri, '/') + 1);
    for (char *at = name; *at; at++)
        *at = fl_lower(*at);
    if (is_sidecar(name))
        return ROLE_SIDECAR;
    if (!suffixes || fl_has_shard_suffix(fl_slice_of(name), suffixes))
        return ROLE_DATA;
    bool is_text = fl_has_shard_suffix(fl_slice_of(".txt"), suffixes) ||
                   fl_has_shard_suffix(fl_slice_of(".jsonl"), suffixes);
    return is_other_type(name, is_text) ? ROLE_OTHER_TYPE : ROLE_UNKNOWN;
}

static fl_status has_shard_content(const fl_shard *shard, bool (*is_shard)(fl_bytes head),
                                   bool *out, fl_error *err) {
    fl_input *input;
    fl_bytes head;
    fl_input_options options = {
        .revision = shard->revision, .is_plain = is_shard, .is_sparse = true};
    fl_status status = fl_input_open(shard->uri, &options, &input, err);
    if (status == FL_OK)
        status = fl_input_look(input, 0, FL_SNIFF_BYTES, &head, err);
    *out = status == FL_OK && is_shard(head);
    fl_input_close(input);
    return fl_error_in(shard->name, status, err);
}

static bool is_script(fl_bytes head) {
    return fl_starts_with(fl_as_slice(head), "#!");
}

/* Beside train.en, train.sh is either a script or the text in Serbo-Croatian. */
static fl_status refuse_ambiguous_scripts(const fl_shard *shards, size_t count,
                                          const char *const *suffixes, const char *folder,
                                          fl_error *err) {
    for (const fl_shard *script = shards; script < shards + count; script++) {
        size_t length = strlen(script->uri);
        if (length < 3 || strcmp(script->uri + length - 3, ".sh") != 0)
            continue;
        for (const fl_shard *text = shards; text < shards + count; text++) {
            if (strncmp(text->uri, script->uri, length - 2) != 0 || strlen(text->uri) != length ||
                role_of(text, suffixes) != ROLE_UNKNOWN)
                continue;
            bool has_mark;
            FL_TRY(has_shard_content(script, is_script, &has_mark, err));
            if (has_mark)
                break;
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "%s lies beside %s, and may be a script or another language; choose "
                           "the files with a list or a pattern, such as %s**%s",
                           script->name, text->name, folder, text->uri + length - 3);
        }
    }
    return FL_OK;
}

/* How much of its files' URIs names the folder, without the slash. They are absolute, and lack any
 * "./" or "//" that `folder` has. */
static fl_status measure_folder(const char *folder, size_t *length, fl_error *err) {
    char *absolute;
    FL_TRY(fl_absolute_path(folder, &absolute, err));
    *length = strcmp(absolute, "/") == 0 ? 0 : strlen(absolute);
    fl_free(absolute);
    return FL_OK;
}

/* Beside the files of a table in Delta Lake or Iceberg lie those of its earlier versions. */
static fl_status refuse_managed_table(const fl_shard *shards, size_t count, const char *folder,
                                      fl_error *err) {
    size_t folder_length;
    FL_TRY(measure_folder(folder, &folder_length, err));
    for (const fl_shard *file = shards; file < shards + count; file++) {
        const char *path = file->uri + folder_length;
        if (fl_ends_with(fl_slice_of(path), ".metadata.json") && strstr(path, "/metadata/"))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "%s is an Iceberg table, whose files may hold deleted rows; read it "
                           "with its own library, and pass the result to fl.arrow",
                           folder);
        if (strstr(path, "/_delta_log/"))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "%s is a Delta Lake table, whose files may hold deleted rows; read it "
                           "with its own library, and pass the result to fl.arrow",
                           folder);
        if (strstr(path, "/_temporary/"))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "%s belongs to a job that has not finished, so the files beside it may "
                           "not be all",
                           file->name);
    }
    return FL_OK;
}

fl_status fl_choose_data_files(fl_shard_list *list, size_t first, const char *const *suffixes,
                               bool (*is_shard)(fl_bytes head), const char *folder, fl_error *err) {
    if (suffixes && fl_has_shard_suffix(fl_slice_of(".parquet"), suffixes))
        FL_TRY(refuse_managed_table(list->shards + first, list->count - first, folder, err));
    const char *examples[ROLE_SIDECAR + 1] = {0};
    for (size_t i = list->count; i-- > first;)
        examples[role_of(&list->shards[i], suffixes)] = list->shards[i].name;
    if (examples[ROLE_DATA] && examples[ROLE_UNKNOWN] && !is_shard)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s lies beside %s, and its name does not say whether it is data too; "
                       "choose the files with a pattern, such as %s**%s",
                       examples[ROLE_UNKNOWN], examples[ROLE_DATA], folder,
                       strrchr(examples[ROLE_DATA], '.'));
    file_role taken = ROLE_DATA;
    while (taken < ROLE_SIDECAR && !examples[taken])
        taken++;
    if (taken == ROLE_SIDECAR)
        return fl_fail_os(err, ENOENT, "%s has no data, only files such as %s", folder,
                          examples[taken]);
    if (taken == ROLE_UNKNOWN && !is_shard)
        FL_TRY(refuse_ambiguous_scripts(list->shards + first, list->count - first, suffixes, folder,
                                        err));
    size_t kept = first;
    for (size_t i = first; i < list->count; i++) {
        file_role role = role_of(&list->shards[i], suffixes);
        bool is_data = role == taken;
        if (!is_data && role == ROLE_UNKNOWN && is_shard)
            FL_TRY(has_shard_content(&list->shards[i], is_shard, &is_data, err));
        if (is_data)
            list->shards[kept++] = list->shards[i];
    }
    list->count = kept;
    return FL_OK;
}

/* ---- Numbered sets --------------------------------------------------------------------------- */

/* A URI that is a prefix, the number, and a rest that starts with "-of-" and the total. */
typedef struct numbered {
    const char *uri, *rest;
    int prefix_length, width;
    size_t number, total;
} numbered;

static bool read_numbered(const char *uri, numbered *out) {
    const char *name = strrchr(uri, '/') + 1;
    for (const char *at = name + strlen(name); at-- > name;) {
        if (strncmp(at, "-of-", 4) != 0 && strncmp(at, "_of_", 4) != 0)
            continue;
        const char *start = at;
        while (start > name && strchr(DIGITS, start[-1]))
            start--;
        size_t total_width = strspn(at + 4, DIGITS);
        if (start == at || at - start > MOST_DIGITS || !total_width || total_width > MOST_DIGITS)
            continue;
        *out = (numbered){.uri = uri,
                          .rest = at,
                          .prefix_length = (int)(start - uri),
                          .width = (int)(at - start),
                          .number = strtoul(start, NULL, 10),
                          .total = strtoul(at + 4, NULL, 10)};
        return out->number <= out->total && out->total <= FL_MAX_SHARDS;
    }
    return false;
}

static int compare_prefixes(const numbered *a, const numbered *b) {
    if (a->prefix_length != b->prefix_length)
        return a->prefix_length - b->prefix_length;
    return memcmp(a->uri, b->uri, (size_t)a->prefix_length);
}

static int compare_sets(const numbered *a, const numbered *b) {
    int order = compare_prefixes(a, b);
    return order ? order : (a->total > b->total) - (a->total < b->total);
}

static int compare_numbered(const void *left, const void *right) {
    const numbered *a = left, *b = right;
    int order = compare_sets(a, b);
    return order ? order : (a->number > b->number) - (a->number < b->number);
}

/* A set counts from 0, unless it has the number of its total and not 0. */
static fl_status check_set(const numbered *set, size_t count,
                           bool (*is_wanted)(const void *user, const char *uri), const void *user,
                           fl_error *err) {
    size_t start = set->number && set[count - 1].number == set->total, at = 0;
    for (size_t number = start; number < start + set->total; number++) {
        while (at < count && set[at].number < number)
            at++;
        if (at < count && set[at].number == number)
            continue;
        char uri[FL_MAX_PATTERN_BYTES];
        snprintf(uri, sizeof uri, "%.*s%0*zu%s", set->prefix_length, set->uri, set->width, number,
                 set->rest);
        if (!is_wanted || is_wanted(user, uri))
            return fl_fail_os(err, ENOENT,
                              "only %zu of a set of %zu shards are there. Finish the copy, or to "
                              "read a part, name its shards in a list or a range. The set lacks %s",
                              count, set->total, uri);
    }
    return FL_OK;
}

fl_status fl_check_complete(const fl_shard *shards, size_t count,
                            bool (*is_wanted)(const void *user, const char *uri), const void *user,
                            fl_error *err) {
    numbered *found = fl_alloc(count, sizeof *found);
    if (!found)
        return fl_fail_memory(err);
    size_t found_count = 0;
    for (size_t i = 0; i < count; i++)
        found_count += read_numbered(shards[i].name, &found[found_count]);
    qsort(found, found_count, sizeof *found, compare_numbered);
    fl_status status = FL_OK;
    for (size_t start = 0, end = 0; status == FL_OK && start < found_count; start = end) {
        while (end < found_count && compare_sets(&found[start], &found[end]) == 0)
            end++;
        status = check_set(found + start, end - start, is_wanted, user, err);
        if (status == FL_OK && end < found_count && !compare_prefixes(&found[start], &found[end]))
            status = fl_fail(err, FL_ERR_ARGUMENT,
                             "%s lies beside %s, as if the data had been written twice, and every "
                             "row would come twice. Delete the old set, or name the new with a "
                             "pattern",
                             found[start].uri, found[end].uri);
    }
    fl_free(found);
    return status;
}
