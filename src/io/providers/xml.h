/* The XML that S3 answers with. A value has at most FL_XML_VALUE_BYTES - 1 bytes, and a document no
 * DTD. Any thread. */
#ifndef FL_IO_PROVIDERS_XML_H
#define FL_IO_PROVIDERS_XML_H

#include "data/sample.h"
#include "data/strings.h"

#define FL_XML_VALUE_BYTES 8192

/* One page of a listing. A zeroed struct is empty. */
typedef struct fl_page {
    fl_strings keys, prefixes; /* whole and decoded */
    fl_revision *revisions;    /* one a key */
    size_t revision_capacity;
    bool is_truncated;
    char token[FL_XML_VALUE_BYTES]; /* for the next page */
} fl_page;

/* Reads a ListObjectsV2 reply into a zeroed page. On failure too, it needs fl_page_free(). */
fl_status fl_page_parse(fl_bytes xml, fl_page *out, fl_error *err);
void fl_page_free(fl_page *page);

/* The text of <root><name>, which may come before the document breaks off. False, and "", if there
 * is none that fits. */
bool fl_xml_find(fl_bytes xml, const char *root, const char *name, char *out, size_t capacity);

/* The tag of a revision with this ETag, however that is quoted; 0 for an empty one. */
uint64_t fl_etag_hash(fl_slice etag);

#endif
