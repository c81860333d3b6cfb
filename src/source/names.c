#include "source/names.h"

bool fl_is_image_name(fl_slice name) {
    static const char *const extensions[] = {
        "jpg", "jpeg", "png", "ppm",  "bmp",  "pgm",  "tif",  "tiff", "webp", /* torchvision's */
        "gif", "jfif", "jpe", "apng", "avif", "heic", "heif", "jp2",  "j2k",
        "jxl", "pbm",  "pnm", "qoi",  "tga",  NULL};
    enum {
        LONGEST = 4
    };
    for (size_t length = 1; length <= LONGEST && length < name.size; length++) {
        const char *extension = name.data + name.size - length;
        if (extension[-1] == '.')
            return fl_slice_matches_any((fl_slice){extension, length}, extensions);
    }
    return false;
}

bool fl_is_litter_name(fl_slice name) {
    static const char *const litter[] = {"__MACOSX",    "Thumbs.db",    "ehthumbs.db",
                                         "desktop.ini", "Icon\r",       "@eaDir",
                                         "lost+found",  "$RECYCLE.BIN", "System Volume Information",
                                         NULL};
    return (name.size && name.data[0] == '.') || fl_slice_matches_any(name, litter);
}
