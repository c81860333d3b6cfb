/* The JSON in which the Hub, and its client's cache, list files and name commits. */
#include "data/json_parser.h"
#include "io/providers/hub.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct reader {
    fl_page *page;
    fl_arena arena;
    char keys[4][16]; /* the last at each depth, or "" if it is long */
    bool is_known_format;

    /* The entry so far. */
    const char *path;
    bool is_file, is_folder, has_size;
    uint64_t size_bytes, git_tag, lfs_tag;
} reader;

static fl_status fail_malformed(fl_error *err) {
    return fl_fail(err, FL_ERR_STORAGE,
                   "the reply is not one of the Hugging Face Hub's; is HF_ENDPOINT right?");
}

static bool has_key(const reader *self, const fl_json_event *event, int depth, const char *key) {
    return event->depth == depth && strcmp(self->keys[depth], key) == 0;
}

/* False for a key, which is then noted. */
static bool is_value(reader *self, const fl_json_event *event) {
    if (event->type == FL_JSON_KEY && event->depth < (int)FL_COUNT(self->keys))
        snprintf(self->keys[event->depth], sizeof self->keys[0], "%.*s",
                 event->text.size < sizeof self->keys[0] ? (int)event->text.size : 0,
                 event->text.data);
    return event->type != FL_JSON_KEY;
}

static bool is_made_of(fl_slice text, const char *letters) {
    for (size_t i = 0; i < text.size; i++)
        if (!text.data[i] || !strchr(letters, text.data[i]))
            return false;
    return text.size;
}

/* The Hub shows stars for the hashes of files that the caller may not read. */
static uint64_t tag_of(const fl_json_event *event) {
    return is_made_of(event->text, "0123456789abcdef") ? fl_etag_hash(event->text) : 0;
}

static fl_status take_path(reader *self, fl_slice path, fl_error *err) {
    if (!path.size || memchr(path.data, 0, path.size))
        return fail_malformed(err);
    self->path = fl_arena_copy(&self->arena, path.data, path.size);
    return self->path ? FL_OK : fl_fail_memory(err);
}

/* A file's ETag is its SHA-256 if it is in large-file storage, and else its hash in git. */
static fl_status end_entry(reader *self, fl_error *err) {
    fl_page *page = self->page;
    if (!self->path || (self->is_file && !self->has_size))
        return fail_malformed(err);
    bool has_memory = true;
    if (self->is_folder) {
        const char *prefix = fl_arena_print(&self->arena, "%s/", self->path);
        has_memory = prefix && fl_strings_add(&page->prefixes, fl_slice_of(prefix));
    } else if (self->is_file) {
        has_memory = fl_reserve(&page->revisions, &page->revision_capacity, page->keys.count + 1,
                                sizeof *page->revisions) &&
                     fl_strings_add(&page->keys, fl_slice_of(self->path));
        if (has_memory)
            page->revisions[page->keys.count - 1] =
                (fl_revision){self->size_bytes, self->lfs_tag ? self->lfs_tag : self->git_tag};
    }
    self->path = NULL;
    self->is_file = self->is_folder = self->has_size = false;
    self->git_tag = self->lfs_tag = 0;
    return has_memory ? FL_OK : fl_fail_memory(err);
}

/* [{"type": "file", "path": ..., "size": ..., "oid": ..., "lfs": {"oid": ...}}, ...] */
static fl_status on_page_event(void *user, const fl_json_event *event, fl_error *err) {
    reader *self = user;
    if (!is_value(self, event))
        return FL_OK;
    if (event->depth == 0)
        return event->type == FL_JSON_ARRAY || event->type == FL_JSON_ARRAY_END
                   ? FL_OK
                   : fail_malformed(err);
    if (event->depth == 1)
        return event->type == FL_JSON_OBJECT ? FL_OK : end_entry(self, err);
    if (has_key(self, event, 2, "path"))
        return take_path(self, event->text, err);
    if (has_key(self, event, 2, "type")) {
        self->is_file = fl_slice_matches(event->text, "file");
        self->is_folder = fl_slice_matches(event->text, "directory");
    } else if (has_key(self, event, 2, "size")) {
        self->has_size = fl_parse_size(event->text, &self->size_bytes);
    } else if (has_key(self, event, 2, "oid")) {
        self->git_tag = tag_of(event);
    } else if (has_key(self, event, 3, "oid") && strcmp(self->keys[2], "lfs") == 0) {
        self->lfs_tag = tag_of(event);
    }
    return FL_OK;
}

/* {"format_version": 1, "files": {PATH: {"size": ..., "blob_id": ..., "lfs_sha256": ...}, ...}} */
static fl_status on_tree_event(void *user, const fl_json_event *event, fl_error *err) {
    reader *self = user;
    bool is_in_files = strcmp(self->keys[1], "files") == 0;
    if (!is_value(self, event))
        return is_in_files && event->depth == 2 ? take_path(self, event->text, err) : FL_OK;
    if (has_key(self, event, 1, "format_version"))
        self->is_known_format = fl_slice_matches(event->text, "1");
    if (!is_in_files)
        return FL_OK;
    self->is_file = true;
    if (event->depth == 2 && event->type != FL_JSON_OBJECT)
        return end_entry(self, err);
    if (has_key(self, event, 3, "size"))
        self->has_size = fl_parse_size(event->text, &self->size_bytes);
    else if (has_key(self, event, 3, "blob_id"))
        self->git_tag = tag_of(event);
    else if (has_key(self, event, 3, "lfs_sha256"))
        self->lfs_tag = tag_of(event);
    return FL_OK;
}

static fl_status on_commit_event(void *user, const fl_json_event *event, fl_error *err) {
    reader *self = user;
    return is_value(self, event) && has_key(self, event, 1, "sha")
               ? take_path(self, event->text, err)
               : FL_OK;
}

static fl_status parse(fl_bytes body, fl_json_handler handler, reader *self, fl_error *err) {
    fl_json_parser *parser;
    fl_status status = fl_json_open(&self->arena, handler, self, &parser, err);
    if (status == FL_OK)
        status = fl_json_feed(parser, (fl_slice){(const char *)body.data, body.size}, err);
    if (status == FL_OK)
        status = fl_json_finish(parser, err);
    return status == FL_ERR_CORRUPT ? fail_malformed(err) : status;
}

/* Only the query of `<URL>; rel="next"` is taken, so a link cannot lead a token elsewhere. */
static fl_status read_link(const char *link, fl_page *out, fl_error *err) {
    for (const char *end; (link = strchr(link, '<')) && (end = strchr(link, '>')); link = end) {
        const char *relation = strstr(end, "next"), *query = link + strcspn(link, "?>");
        if (!relation || relation > end + strcspn(end, "<"))
            continue;
        size_t length = strcspn(query, "#>");
        if (length < 2 || length >= sizeof out->token)
            return fail_malformed(err);
        memcpy(out->token, query, length);
        out->token[length] = '\0';
    }
    return FL_OK;
}

fl_status fl_hub_parse_page(fl_bytes body, const fl_strings *headers, fl_page *out, fl_error *err) {
    reader self = {.page = out};
    fl_status status = parse(body, on_page_event, &self, err);
    fl_arena_free(&self.arena);
    for (size_t i = 0; status == FL_OK && i + 1 < headers->count; i += 2)
        if (fl_slice_matches(fl_strings_get(headers, i), "link"))
            status = read_link(fl_strings_get(headers, i + 1).data, out, err);
    return status;
}

fl_status fl_hub_parse_tree(fl_bytes body, fl_page *out, fl_error *err) {
    reader self = {.page = out};
    fl_status status = parse(body, on_tree_event, &self, err);
    fl_arena_free(&self.arena);
    return status == FL_OK && !self.is_known_format ? fail_malformed(err) : status;
}

fl_status fl_hub_parse_commit(fl_bytes body, char commit[FL_COMMIT_BYTES], fl_error *err) {
    reader self = {0};
    fl_status status = parse(body, on_commit_event, &self, err);
    if (status == FL_OK && self.path && fl_hub_is_commit(fl_slice_of(self.path)))
        memcpy(commit, self.path, FL_COMMIT_BYTES);
    else if (status == FL_OK)
        status = fail_malformed(err);
    fl_arena_free(&self.arena);
    return status;
}
