#include "io/http/provider.h"

#include "base/hash.h"

#include <string.h>

fl_slice fl_header(const fl_strings *headers, const char *name) {
    for (size_t end = headers->count; end >= 2; end -= 2)
        if (fl_slice_matches(fl_strings_get(headers, end - 2), name))
            return fl_strings_get(headers, end - 1);
    return (fl_slice){"", 0};
}

uint64_t fl_etag_hash(fl_slice etag) {
    if (etag.size > 2 && memcmp(etag.data, "W/", 2) == 0)
        etag = fl_slice_after(etag, 2);
    if (etag.size > 1 && etag.data[0] == '"' && etag.data[etag.size - 1] == '"')
        etag = (fl_slice){etag.data + 1, etag.size - 2};
    return etag.size ? fl_hash_bytes(0, etag.data, etag.size) | 1 : 0;
}

void fl_page_free(fl_page *page) {
    fl_strings_free(&page->keys);
    fl_strings_free(&page->prefixes);
    fl_free(page->revisions);
    *page = (fl_page){0};
}
