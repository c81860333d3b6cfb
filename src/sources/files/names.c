#include "sources/files/names.h"

#include "sources/slices.h"

#define LONGEST_EXTENSION 4

static const char *const image_extensions[] = {
    "jpg", "jpeg", "png", "ppm",  "bmp",  "pgm",  "tif",  "tiff", "webp", /* torchvision's */
    "gif", "jfif", "jpe", "apng", "avif", "heic", "heif", "jp2",  "j2k",
    "jxl", "pbm",  "pnm", "qoi",  "tga",  NULL};
static const char *const audio_extensions[] = {
    "wav",  "wave", "flac", "mp3",  "ogg", "oga", "opus", "aac", "m4a",  "m4b", "mp4", "mka",
    "webm", "aif",  "aiff", "aifc", "au",  "caf", "sph",  "w64", "rf64", "amr", "wma", NULL};
static const char *const video_extensions[] = {"mp4", "m4v", "mov",  "mkv", "webm", "avi",
                                               "3gp", "mpg", "mpeg", "mts", "m2ts", "ts",
                                               "ogv", "flv", "wmv",  NULL};

const fl_file_kind fl_image_files = {
    "images", "image", "image", "images", "an image", "cat/1.jpg and dog/2.png", image_extensions};
const fl_file_kind fl_audio_files = {"audio",         "data",     "recording",
                                     "recordings",    "an audio", "cat/1.wav and dog/2.mp3",
                                     audio_extensions};
const fl_file_kind fl_video_files = {
    "videos", "data", "video", "videos", "a video", "run/1.mp4 and swim/2.avi", video_extensions};

static const fl_file_kind *const kinds[] = {&fl_image_files, &fl_audio_files, &fl_video_files};

const fl_file_kind *fl_file_kind_named(const char *name) {
    for (size_t i = 0; i < FL_COUNT(kinds); i++)
        if (strcmp(kinds[i]->name, name) == 0)
            return kinds[i];
    return NULL;
}

bool fl_is_name_of(const fl_file_kind *kind, fl_slice name) {
    for (size_t length = 1; length <= LONGEST_EXTENSION && length < name.size; length++) {
        const char *extension = name.data + name.size - length;
        if (extension[-1] == '.')
            return fl_slice_matches_any((fl_slice){extension, length}, kind->extensions);
    }
    return false;
}

bool fl_is_image_name(fl_slice name) {
    return fl_is_name_of(&fl_image_files, name);
}

bool fl_is_media_name(fl_slice name) {
    for (size_t i = 0; i < FL_COUNT(kinds); i++)
        if (fl_is_name_of(kinds[i], name))
            return true;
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
