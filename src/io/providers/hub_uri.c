/* hf:// URIs, as huggingface_hub's file system reads them. */
#include "io/providers/hub.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HEX "0123456789abcdef"
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

static const char *after(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

/* Steps over the kind of repository, if it is named. */
static const char *take_kind(const char **text) {
    static const char *const kinds[] = {"datasets", "spaces", "models"};
    for (size_t i = 0; i < FL_COUNT(kinds); i++) {
        const char *rest = after(*text, kinds[i]);
        if (rest && *rest == '/') {
            *text = rest + 1;
            return kinds[i];
        }
    }
    return "models";
}

/* Only two kinds of revision may hold slashes that are not encoded. */
void fl_hub_split(fl_uri *uri) {
    if (memchr(uri->user.data, ':', uri->user.size)) /* a password, which is refused and hidden */
        return;
    const char *start = uri->user.data, *end = start, *rest;
    take_kind(&end);
    end += strcspn(end, "/");
    end += *end == '/';
    end += strcspn(end, "/@");
    if ((rest = after(end, "@refs/convert/")) || (rest = after(end, "@refs/pr/")))
        end = rest;
    end += strcspn(end, "/");
    uri->user.size = 0;
    uri->host = fl_slice_between(start, end);
    uri->path = fl_slice_of(end);
}

bool fl_hub_is_commit(fl_slice text) {
    size_t digits = 0;
    while (digits < text.size && text.data[digits] && strchr(HEX, text.data[digits]))
        digits++;
    return digits == text.size && digits == FL_COMMIT_BYTES - 1;
}

bool fl_hub_is_pinned(const fl_uri *uri) {
    const char *mark = memchr(uri->host.data, '@', uri->host.size);
    return mark && fl_hub_is_commit(fl_slice_between(mark + 1, uri->host.data + uri->host.size));
}

static bool is_hex(char letter) {
    return letter && strchr(HEX, fl_lower(letter));
}

static bool decode_revision(fl_slice spelt, char out[FL_HUB_REVISION_BYTES]) {
    size_t length = 0;
    for (size_t i = 0; i < spelt.size; i++) {
        char letter = spelt.data[i];
        if (letter == '%' && i + 2 < spelt.size && is_hex(spelt.data[i + 1]) &&
            is_hex(spelt.data[i + 2])) {
            letter = (char)strtol((char[]){spelt.data[i + 1], spelt.data[i + 2], 0}, NULL, 16);
            i += 2;
        }
        /* git allows none of these in a name, and braces would be a pattern. */
        if ((uint8_t)letter <= ' ' || strchr("*?[\\{", letter) ||
            length + 1 == FL_HUB_REVISION_BYTES)
            return false;
        out[length++] = letter;
    }
    out[length] = '\0';
    if (strcmp(out, "~parquet") == 0)
        snprintf(out, FL_HUB_REVISION_BYTES, "refs/convert/parquet");
    return length && !strstr(out, "..");
}

/* A manifest may name a file as "./a.jpg" or "../images/a.jpg". */
static bool tidy_path(fl_slice path, char out[FL_LOCAL_PATH_BYTES]) {
    size_t length = 0;
    for (const char *at = path.data; at < path.data + path.size;) {
        fl_slice part = {at, strcspn(at, "/")};
        at += part.size + 1;
        if (fl_slice_matches(part, "..")) {
            if (!length)
                return false;
            length = (size_t)((char *)memrchr(out, '/', length) - out);
        } else if (part.size && !fl_slice_matches(part, ".")) {
            if (length + part.size + 2 > FL_LOCAL_PATH_BYTES)
                return false;
            out[length++] = '/';
            memcpy(out + length, part.data, part.size);
            length += part.size;
        }
    }
    out[length] = '\0';
    return true;
}

static fl_slice take_name(const char **text) {
    fl_slice name = {*text, strspn(*text, NAME_LETTERS)};
    *text += name.size;
    return name.data[0] == '.' ? fl_slice_of("") : name;
}

fl_status fl_hub_parse(const fl_uri *uri, fl_hub_name *out, fl_error *err) {
    if (uri->user.size)
        return fl_fail(err, FL_ERR_ARGUMENT, "an hf:// URI takes no token; set HF_TOKEN");
    const char *at = uri->host.data, *end = at + uri->host.size;
    if (after(at, "buckets/"))
        return fl_fail(err, FL_ERR_UNSUPPORTED, "only the Hub's repositories are read, no buckets");
    bool is_singular = after(at, "dataset/") || after(at, "model/") || after(at, "space/");
    out->kind = take_kind(&at);
    out->owner = take_name(&at);
    bool has_slash = *at == '/';
    at += has_slash;
    out->name = take_name(&at);
    if (is_singular || !has_slash || !out->owner.size || !out->name.size ||
        (at != end && *at != '@'))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "this is no name of a repository; write hf://datasets/OWNER/NAME/PATH, or "
                       "hf://OWNER/NAME/PATH for a model, with patterns only in the path");
    if (!decode_revision(at == end ? fl_slice_of("main") : fl_slice_between(at + 1, end),
                         out->revision))
        return fl_fail(err, FL_ERR_ARGUMENT, "what follows the @ is no branch, tag or commit");
    if (!tidy_path(uri->path, out->path))
        return fl_fail(err, FL_ERR_ARGUMENT, "the path leaves the repository, or is too long");
    return FL_OK;
}
