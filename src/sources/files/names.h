/* What the name of a file says about it. Cached listings depend on these rules, so a change needs
 * a new FL_LISTING_VERSION. */
#ifndef FL_SOURCES_FILES_NAMES_H
#define FL_SOURCES_FILES_NAMES_H

#include "data/strings.h"

bool fl_is_image_name(fl_slice name);
/* What people do not count as part of a folder: dot files, and what systems and archivers add. */
bool fl_is_junk_name(fl_slice name);
/* Whether a link that leads nowhere may stand for a folder. Folders have dots too: "001.ak47". */
bool fl_may_name_folder(fl_slice name);

#endif
