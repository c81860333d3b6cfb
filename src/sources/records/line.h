/* What the readers of lines have in common. */
#ifndef FL_SOURCES_RECORDS_LINE_H
#define FL_SOURCES_RECORDS_LINE_H

#include "data/strings.h"

/* The extensions of their files. Each list ends with NULL. */
extern const char *const fl_text_suffixes[], *const fl_json_suffixes[];

/* Without its end, and without the byte order mark that each of several joined files starts with.
 */
fl_slice fl_line_text(fl_bytes line);
bool fl_is_blank(fl_slice text);

#endif
