/* A page of ListObjectsV2. */
#ifdef FL_HAVE_REMOTE

#include "io/providers/s3.h"

#include <string.h>

typedef struct page_reader {
    fl_page *page;
    size_t entries;
    fl_revision revision;
    bool has_size, has_end_mark, is_truncated, is_encoded;
} page_reader;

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

static fl_status read_element(void *user, const fl_xml_element *element) {
    const char *path = element->path;
    fl_slice text = {element->text, element->size};
    page_reader *r = user;
    fl_page *page = r->page;
    if (strcmp(path, "Contents/Key") == 0)
        return fl_strings_add(&page->keys, text) ? FL_OK : FL_ERR_MEMORY;
    if (strcmp(path, "Contents/Size") == 0)
        return (r->has_size = fl_parse_size(text, &r->revision.size_bytes)) ? FL_OK
                                                                            : FL_ERR_CORRUPT;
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

/* In place, since no string grows. */
static bool decode_all(fl_strings *strings) {
    size_t from = 0, end = 0;
    for (size_t i = 0; i < strings->count; i++) {
        char *decoded = fl_uri_decode_at(strings->bytes + end, strings->bytes + from, true);
        if (!decoded)
            return false;
        from = strings->offsets[i + 1];
        end = strings->offsets[i + 1] = (size_t)(decoded + 1 - strings->bytes);
    }
    return true;
}

fl_status fl_s3_parse_page(fl_bytes xml, const fl_strings *headers, fl_page *out, fl_error *err) {
    (void)headers;
    page_reader r = {.page = out};
    fl_status status = fl_xml_walk(xml, "ListBucketResult", read_element, &r);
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
