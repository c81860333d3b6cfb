#include "sources/files/names.h"

#include <string.h>

static bool ends_with_any(fl_slice name, const char *const *ends) {
    for (; *ends; ends++) {
        size_t size = strlen(*ends);
        if (name.size >= size &&
            fl_slice_matches((fl_slice){name.data + name.size - size, size}, *ends))
            return true;
    }
    return false;
}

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
    /* NTFS streams as WSL copies them, and Hadoop's markers of folders in a bucket. */
    static const char *const ends[] = {"Zone.Identifier", ":com.dropbox.attrs",
                                       ":com.dropbox.attributes", "_$folder$", NULL};
    bool is_office_lock = name.size > 2 && memcmp(name.data, "~$", 2) == 0 &&
                          memchr(name.data, '.', name.size) && !fl_is_image_name(name);
    return (name.size && name.data[0] == '.') || fl_slice_matches_any(name, litter) ||
           is_office_lock || ends_with_any(name, ends);
}

bool fl_may_name_folder(fl_slice name) {
    static const char *const ends[] = {".txt", ".md",   ".json", ".jsonl", ".csv", ".tsv",
                                       ".xml", ".yaml", ".yml",  ".mat",   ".npy", ".pkl",
                                       ".pt",  ".py",   ".sh",   ".log",   ".pdf", ".html",
                                       ".zip", ".tar",  ".gz",   ".tgz",   NULL};
    return !fl_is_image_name(name) && !ends_with_any(name, ends) &&
           !fl_slice_matches_any(name, (const char *const[]){"README", "LICENSE", NULL});
}
