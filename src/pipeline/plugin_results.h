/* Holds a plug-in's operation to what it describes. */
#ifndef FL_PIPELINE_PLUGIN_RESULTS_H
#define FL_PIPELINE_PLUGIN_RESULTS_H

#include "data/batch.h"
#include "data/sample.h"

/* These refuse an operation's results that differ from the schema after its `describe`. If later
 * operations have planned their reads, the sample may hold their fields too. */
fl_status fl_check_plugin_sample(const fl_schema *schema, const fl_sample *sample,
                                 bool has_later_plans, fl_error *err);
fl_status fl_check_plugin_batch(const fl_schema *schema, const fl_batch *batch, fl_error *err);

#endif
