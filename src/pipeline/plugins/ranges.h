/* The functions of feedline/plugin.h for files that are read in ranges. Each range is a hidden
 * field of the sample, so it is fetched and moved between threads as any other. */
#ifndef FL_PIPELINE_PLUGINS_RANGES_H
#define FL_PIPELINE_PLUGINS_RANGES_H

#include "pipeline/plugins/call.h"

fl_status fl_plugin_take_file(fl_plugin_call *call, const char *name);
fl_status fl_plugin_open_file(fl_plugin_call *call, const char *name, fl_plugin_file *out);
void fl_plugin_file_key(fl_plugin_call *call, const char *name, uint64_t out[2]);
fl_status fl_plugin_request_range(fl_plugin_call *call, const char *name, uint64_t offset,
                                  uint64_t size_bytes);
const uint8_t *fl_plugin_find_range(fl_plugin_call *call, const char *name, uint64_t offset,
                                    size_t *available_bytes);

/* After the last round. */
void fl_drop_ranges(fl_sample *sample);

#endif
