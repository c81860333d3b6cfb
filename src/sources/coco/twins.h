/* Which keypoints change places in a mirror, by their names. */
#ifndef FL_SOURCES_COCO_TWINS_H
#define FL_SOURCES_COCO_TWINS_H

#include "data/roles.h"
#include "data/strings.h"

/* Pairs names such as "left_eye" and "right_eye", or "LHip" and "RHip". The count is 0 if no name
 * has a twin, or if one says left or right and has none. */
void fl_find_twins(const fl_strings *names, fl_flip_index *out);

#endif
