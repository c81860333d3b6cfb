/* Any bytes, as EXIF, as XMP or as the chunks of a PNG, give an orientation from 1 to 8. */
#include "codec/exif.h"
#include "codec/png_chunks.h"

#include <stdlib.h>

static void check(fl_orientation orientation) {
    if (orientation < 1 || orientation > 8)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static fl_arena arena;
    fl_bytes bytes = {data, size};
    check(fl_find_orientation(bytes, bytes));
    fl_orientation orientation;
    if (fl_png_orientation(bytes, &orientation, &arena, NULL) != FL_OK)
        abort();
    check(orientation);
    fl_arena_reset(&arena);
    return 0;
}
