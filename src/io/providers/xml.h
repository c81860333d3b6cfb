/* The XML that stores answer with. A value has at most FL_XML_VALUE_BYTES - 1 bytes, and a document
 * no DTD. Any thread. */
#ifndef FL_IO_PROVIDERS_XML_H
#define FL_IO_PROVIDERS_XML_H

#include "io/http/provider.h"

enum {
    FL_XML_VALUE_BYTES = FL_PAGE_TOKEN_BYTES
};

typedef struct fl_xml_element {
    const char *path; /* from within the root, as in "Contents/Key" */
    char *text;       /* with a zero after it; the visitor may write over it */
    size_t size;
    bool is_encoded; /* it has Azure's attribute Encoded="true" */
} fl_xml_element;

/* Any status but FL_OK ends the walk, and is passed on. */
typedef fl_status (*fl_xml_visitor)(void *user, const fl_xml_element *element);

/* Visits each element within the root at its end. FL_ERR_CORRUPT unless it is such a document. */
fl_status fl_xml_walk(fl_bytes xml, const char *root, fl_xml_visitor visit, void *user);
/* The text of <root><name>, which may come before the document breaks off. False, and "", if there
 * is none that fits. */
bool fl_xml_find(fl_bytes xml, const char *root, const char *name, char *out, size_t capacity);

#endif
