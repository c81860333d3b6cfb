/* A file that a plug-in's operation takes, to read it in ranges, is held unread until then. That
 * needs every operation on the way to leave it alone, and the last taker to drop it. */
#ifndef FL_PIPELINE_HELD_FILES_H
#define FL_PIPELINE_HELD_FILES_H

#include "pipeline/plan.h"

/* Sets the plan's `taken_fields`, if any operation takes a file, and each `holds_file`. */
fl_status fl_find_taken_files(fl_plan *plan, fl_error *err);
/* For a sample that has just been started. */
void fl_hold_files(const fl_plan *plan, fl_sample *sample);
/* After a plug-in's operation: has the files fetched that are still held, and that no later one
 * takes. False if there are none. */
bool fl_release_files(const fl_plan *plan, fl_sample *sample);

#endif
