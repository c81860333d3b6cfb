/* The input is a stored listing whose checksum held. One that is accepted must be safe to use. */
#include "sources/files/listing.h"

#include <stdlib.h>
#include <string.h>

static void read_string(const fl_strings *strings, size_t index) {
    fl_slice text = fl_strings_get(strings, index);
    volatile uint64_t sink = fl_hash_bytes(strlen(text.data), text.data, text.size);
    (void)sink;
}

static void use(const fl_listing *listing) {
    size_t first_class = SIZE_MAX;
    for (size_t folder = listing->paths.count; folder-- > 0;) {
        read_string(&listing->paths, folder);
        if (listing->folders[folder].role == FL_FOLDER_CLASS)
            first_class = folder;
    }
    for (size_t file = 0; file < listing->names.count; file++) {
        read_string(&listing->names, file);
        size_t folder = fl_listing_folder_of(listing, file);
        if (folder < first_class || folder >= listing->paths.count ||
            listing->folders[folder].end_file <= file ||
            (folder && listing->folders[folder - 1].end_file > file))
            abort();
    }
    if (strlen(listing->summary.note) >= sizeof listing->summary.note)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    uint8_t *aligned = fl_clone(data, size_bytes, 1);
    fl_listing listing = {0};
    if (fl_listing_parse((fl_bytes){aligned, size_bytes}, &listing))
        use(&listing);
    fl_listing_free(&listing);
    fl_free(aligned);
    return 0;
}
