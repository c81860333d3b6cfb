#include "sources/files/names.h"

#include "sources/slices.h"

#define LONGEST_EXTENSION 4

bool fl_is_image_name(fl_slice name) {
    static const char *const extensions[] = {
        "jpg", "jpeg", "png", "ppm",  "bmp",  "pgm",  "tif",  "tiff", "webp", /* torchvision's */
        "gif", "jfif", "jpe", "apng", "avif", "heic", "heif", "jp2",  "j2k",
        "jxl", "pbm",  "pnm", "qoi",  "tga",  NULL};
    for (size_t length = 1; length <= LONGEST_EXTENSION && length < name.size; length++) {
        const char *extension = name.data + name.size - length;
        if (extension[-1] == '.')
            return fl_slice_matches_any((fl_slice){extension, length}, extensions);
    }
    return false;
}

bool fl_is_junk_name(fl_slice name) {
    static const char *const junk[] = {"__MACOSX",    "Thumbs.db",    "ehthumbs.db",
                                       "desktop.ini", "Icon\r",       "@eaDir",
                                       "lost+found",  "$RECYCLE.BIN", "System Volume Information",
                                       NULL};
    /* NTFS streams as WSL copies them, and Hadoop's markers of folders in a bucket. */
    static const char *const ends[] = {"Zone.Identifier", ":com.dropbox.attrs",
                                       ":com.dropbox.attributes", "_$folder$", NULL};
    bool is_office_lock = name.size > 2 && memcmp(name.data, "~$", 2) == 0 &&
                          memchr(name.data, '.', name.size) && !fl_is_image_name(name);
    return (name.size && name.data[0] == '.') || fl_slice_matches_any(name, junk) ||
           is_office_lock || fl_take_suffix(&name, ends);
}

bool fl_may_name_folder(fl_slice name) {
    static const char *const ends[] = {".txt", ".md",   ".json", ".jsonl", ".csv", ".tsv",
                                       ".xml", ".yaml", ".yml",  ".mat",   ".npy", ".pkl",
                                       ".pt",  ".py",   ".sh",   ".log",   ".pdf", ".html",
                                       ".zip", ".tar",  ".gz",   ".tgz",   NULL};
    return !fl_is_image_name(name) && !fl_take_suffix(&name, ends) &&
           !fl_slice_matches_any(name, (const char *const[]){"README", "LICENSE", NULL});
}
