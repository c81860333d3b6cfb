/* What the name of a file says about it. Cached listings depend on these rules, so a change needs
 * a new FL_LISTING_VERSION. */
#ifndef FL_SOURCES_FILES_NAMES_H
#define FL_SOURCES_FILES_NAMES_H

#include "data/strings.h"

/* What a folder of classes holds. */
typedef struct fl_file_kind {
    const char *name;                                     /* as extensions= takes it */
    const char *field;                                    /* that gets the file's bytes */
    const char *singular, *plural, *adjective, *examples; /* for messages */
    const char *const *extensions; /* up to NULL. One that no decoder takes gets an error later */
} fl_file_kind;

extern const fl_file_kind fl_image_files, fl_audio_files, fl_video_files;

/* NULL if there is none of that name. */
const fl_file_kind *fl_file_kind_named(const char *name);
bool fl_is_name_of(const fl_file_kind *kind, fl_slice name);
bool fl_is_image_name(fl_slice name);
/* Of any of the three kinds. */
bool fl_is_media_name(fl_slice name);
/* What people do not count as part of a folder: dot files, and what systems and archivers add. */
bool fl_is_junk_name(fl_slice name);
/* Whether a link that leads nowhere may stand for a folder. Folders have dots too: "001.ak47". */
bool fl_may_name_folder(fl_slice name);

#endif
