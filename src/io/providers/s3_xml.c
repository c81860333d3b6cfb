/* The XML that S3 answers with. A value has at most FL_XML_VALUE_BYTES - 1 bytes, and a document no
 * DTD. */
#ifdef FL_HAVE_REMOTE

#include "io/providers/s3.h"

#include <expat.h>
#include <limits.h>
#include <string.h>

/* Calls `visit` at the end of each element within the root, with its path from there and its text.
 */
typedef struct walker {
    const char *root;
    fl_status (*visit)(void *user, const char *path, fl_slice text);
    void *user;

    XML_Parser parser;
    fl_status status;
    size_t depth, text_size;
    char path[256], text[FL_XML_VALUE_BYTES];
} walker;

static void stop(walker *w, fl_status status) {
    if (w->status != FL_OK || status == FL_OK)
        return;
    w->status = status;
    XML_StopParser(w->parser, XML_FALSE);
}

static void on_start(void *user, const char *name, const char **attributes) {
    (void)attributes;
    walker *w = user;
    size_t used = strlen(w->path), length = strlen(name);
    w->text_size = 0;
    if (!w->depth++) {
        stop(w, strcmp(name, w->root) == 0 ? FL_OK : FL_ERR_CORRUPT);
    } else if (used + length + 2 > sizeof w->path) {
        stop(w, FL_ERR_CORRUPT);
    } else {
        w->path[used] = '/';
        memcpy(w->path + used + 1, name, length + 1);
    }
}

static void on_text(void *user, const char *text, int size) {
    walker *w = user;
    if (w->text_size + (size_t)size >= sizeof w->text) {
        stop(w, FL_ERR_CORRUPT);
        return;
    }
    memcpy(w->text + w->text_size, text, (size_t)size);
    w->text_size += (size_t)size;
}

static void on_end(void *user, const char *name) {
    (void)name;
    walker *w = user;
    if (w->status != FL_OK || !--w->depth)
        return;
    w->text[w->text_size] = '\0';
    stop(w, w->visit(w->user, w->path + 1, (fl_slice){w->text, w->text_size}));
    *strrchr(w->path, '/') = '\0';
    w->text_size = 0;
}

static void on_doctype(void *user, const char *name, const char *system, const char *public_id,
                       int has_subset) {
    (void)name, (void)system, (void)public_id, (void)has_subset;
    stop(user, FL_ERR_CORRUPT);
}

static fl_status walk(fl_bytes xml, const char *root,
                      fl_status (*visit)(void *user, const char *path, fl_slice text), void *user) {
    if (!xml.size || xml.size > INT_MAX)
        return FL_ERR_CORRUPT;
    walker w = {.root = root, .visit = visit, .user = user, .parser = XML_ParserCreate(NULL)};
    if (!w.parser)
        return FL_ERR_MEMORY;
    XML_SetUserData(w.parser, &w);
    XML_SetElementHandler(w.parser, on_start, on_end);
    XML_SetCharacterDataHandler(w.parser, on_text);
    XML_SetStartDoctypeDeclHandler(w.parser, on_doctype);
    if (XML_Parse(w.parser, (const char *)xml.data, (int)xml.size, XML_TRUE) != XML_STATUS_OK &&
        w.status == FL_OK)
        w.status =
            XML_GetErrorCode(w.parser) == XML_ERROR_NO_MEMORY ? FL_ERR_MEMORY : FL_ERR_CORRUPT;
    XML_ParserFree(w.parser);
    return w.status;
}

/* ---- Single values --------------------------------------------------------------------------- */

typedef struct finder {
    const char *name;
    char *out;
    size_t capacity;
} finder;

static fl_status find_value(void *user, const char *path, fl_slice text) {
    finder *f = user;
    if (strcmp(path, f->name) != 0 || text.size >= f->capacity)
        return FL_OK;
    memcpy(f->out, text.data, text.size + 1);
    return FL_END;
}

bool fl_xml_find(fl_bytes xml, const char *root, const char *name, char *out, size_t capacity) {
    out[0] = '\0';
    return walk(xml, root, find_value, &(finder){name, out, capacity}) == FL_END;
}

/* ---- Listings -------------------------------------------------------------------------------- */

typedef struct page_reader {
    fl_page *page;
    size_t entries;
    fl_revision revision;
    bool has_size, has_end_mark, is_truncated, is_encoded;
} page_reader;

static fl_status read_size(page_reader *r, fl_slice text) {
    if (!text.size || text.size > 18 || strspn(text.data, "0123456789") != text.size)
        return FL_ERR_CORRUPT;
    r->has_size = true;
    r->revision.size_bytes = 0;
    for (size_t i = 0; i < text.size; i++)
        r->revision.size_bytes = r->revision.size_bytes * 10 + (uint64_t)(text.data[i] - '0');
    return FL_OK;
}

static fl_status end_entry(page_reader *r) {
    fl_page *page = r->page;
    if (!r->has_size || page->keys.count != r->entries + 1)
        return FL_ERR_CORRUPT;
    if (!fl_reserve(&page->revisions, &page->revision_capacity, r->entries + 1, sizeof r->revision))
        return FL_ERR_MEMORY;
    page->revisions[r->entries++] = r->revision;
    r->revision = (fl_revision){0};
    r->has_size = false;
    return FL_OK;
}

static fl_status read_element(void *user, const char *path, fl_slice text) {
    page_reader *r = user;
    fl_page *page = r->page;
    if (strcmp(path, "Contents/Key") == 0)
        return fl_strings_add(&page->keys, text) ? FL_OK : FL_ERR_MEMORY;
    if (strcmp(path, "Contents/Size") == 0)
        return read_size(r, text);
    if (strcmp(path, "Contents") == 0)
        return end_entry(r);
    if (strcmp(path, "CommonPrefixes/Prefix") == 0)
        return fl_strings_add(&page->prefixes, text) ? FL_OK : FL_ERR_MEMORY;
    if (strcmp(path, "Contents/ETag") == 0) {
        r->revision.tag = fl_etag_hash(text);
    } else if (strcmp(path, "IsTruncated") == 0) {
        r->is_truncated = fl_slice_matches(text, "true");
        r->has_end_mark = r->is_truncated || fl_slice_matches(text, "false");
    } else if (strcmp(path, "NextContinuationToken") == 0) {
        memcpy(page->token, text.data, text.size + 1);
    } else if (strcmp(path, "EncodingType") == 0) {
        r->is_encoded = fl_slice_matches(text, "url");
    }
    return FL_OK;
}

static int hex_digit(char c) {
    c = fl_lower(c);
    return c >= '0' && c <= '9' ? c - '0' : c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

/* In place, since no string grows. False for a broken escape, or one of a zero byte. */
static bool decode_all(fl_strings *strings) {
    const char *from = strings->bytes;
    size_t end = 0;
    for (size_t i = 0; i < strings->count; i++, from++) {
        for (; *from; from++) {
            int c = *from == '+' ? ' ' : *from;
            if (c == '%') {
                if (hex_digit(from[1]) < 0 || hex_digit(from[2]) < 0)
                    return false;
                c = hex_digit(from[1]) * 16 + hex_digit(from[2]);
                from += 2;
            }
            if (!c)
                return false;
            strings->bytes[end++] = (char)c;
        }
        strings->bytes[end++] = '\0';
        strings->offsets[i + 1] = end;
    }
    return true;
}

fl_status fl_s3_parse_page(fl_bytes xml, const fl_strings *headers, fl_page *out, fl_error *err) {
    (void)headers;
    page_reader r = {.page = out};
    fl_status status = walk(xml, "ListBucketResult", read_element, &r);
    if (status == FL_ERR_MEMORY)
        return fl_fail_memory(err);
    /* A server that does not know encoding-type does not echo it either. */
    if (status != FL_OK || !r.has_end_mark ||
        (r.is_encoded && !(decode_all(&out->keys) && decode_all(&out->prefixes))))
        return fl_fail(err, FL_ERR_STORAGE,
                       "the server's reply is no valid listing; is the endpoint that of S3?");
    if (r.is_truncated && !out->token[0])
        return fl_fail(err, FL_ERR_STORAGE,
                       "the server cut a listing short and gave no way to go on; does it know "
                       "ListObjectsV2?");
    if (!r.is_truncated)
        out->token[0] = '\0';
    return FL_OK;
}

#endif
