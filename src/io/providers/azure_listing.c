/* A page of List Blobs. A directory is listed as an empty blob, and becomes a folder's marker. */
#ifdef FL_HAVE_REMOTE

#include "io/providers/azure.h"
#include "io/providers/xml.h"

#include <string.h>

typedef struct page_reader {
    fl_page *page;
    bool has_blobs, has_end_mark;
    struct {
        size_t name_size;
        fl_revision revision;
        bool has_size, is_directory;
    } blob;
    char name[FL_XML_VALUE_BYTES];
} page_reader;

static fl_status read_name(page_reader *r, const fl_xml_element *element) {
    if (element->is_encoded && !fl_uri_decode_at(element->text, element->text, false))
        return FL_ERR_CORRUPT;
    r->blob.name_size = strlen(element->text);
    memcpy(r->name, element->text, r->blob.name_size);
    return FL_OK;
}

static fl_status end_entry(page_reader *r, bool is_blob) {
    fl_page *page = r->page;
    fl_slice name = {r->name, r->blob.name_size};
    if (!name.size || (is_blob && !r->blob.has_size))
        return FL_ERR_CORRUPT;
    if (is_blob && r->blob.is_directory && r->name[name.size - 1] != '/')
        r->name[name.size++] = '/';
    if (is_blob) {
        if (!fl_reserve(&page->revisions, &page->revision_capacity, page->keys.count + 1,
                        sizeof *page->revisions))
            return FL_ERR_MEMORY;
        page->revisions[page->keys.count] = r->blob.revision;
    }
    memset(&r->blob, 0, sizeof r->blob);
    return fl_strings_add(is_blob ? &page->keys : &page->prefixes, name) ? FL_OK : FL_ERR_MEMORY;
}

static fl_status read_element(void *user, const fl_xml_element *element) {
    page_reader *r = user;
    fl_slice path = fl_slice_of(element->path), text = {element->text, element->size};
    if (fl_slice_matches(path, "blobs/blob/name") ||
        fl_slice_matches(path, "blobs/blobprefix/name"))
        return read_name(r, element);
    if (fl_slice_matches(path, "blobs/blob"))
        return end_entry(r, true);
    if (fl_slice_matches(path, "blobs/blobprefix"))
        return end_entry(r, false);
    if (fl_slice_matches(path, "blobs/blob/properties/content-length")) {
        r->blob.has_size = fl_parse_size(text, &r->blob.revision.size_bytes);
    } else if (fl_slice_matches(path, "blobs/blob/properties/etag")) {
        r->blob.revision.tag = fl_etag_hash(text);
    } else if (fl_slice_matches(path, "blobs/blob/properties/resourcetype")) {
        r->blob.is_directory |= fl_slice_matches(text, "directory");
    } else if (fl_slice_matches(path, "blobs/blob/metadata/hdi_isfolder")) {
        r->blob.is_directory |= fl_slice_matches(text, "true");
    } else if (fl_slice_matches(path, "blobs")) {
        r->has_blobs = true;
    } else if (fl_slice_matches(path, "nextmarker")) {
        memcpy(r->page->token, text.data, text.size + 1);
        r->has_end_mark = true;
    }
    return FL_OK;
}

fl_status fl_azure_parse_page(fl_bytes xml, const fl_strings *headers, fl_page *out,
                              fl_error *err) {
    (void)headers;
    page_reader r = {.page = out};
    fl_status status = fl_xml_walk(xml, "EnumerationResults", read_element, &r);
    if (status == FL_ERR_MEMORY)
        return fl_fail_memory(err);
    if (status != FL_OK || !r.has_blobs || !r.has_end_mark)
        return fl_fail(err, FL_ERR_STORAGE,
                       "the server's reply is no valid listing; is the endpoint that of Azure Blob "
                       "Storage?");
    return FL_OK;
}

#endif
