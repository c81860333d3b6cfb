/* The functions of feedline/plugin.h for clips. */
#ifndef FL_PIPELINE_PLUGINS_FRAMES_H
#define FL_PIPELINE_PLUGINS_FRAMES_H

#include "pipeline/plugins/call.h"

fl_status fl_plugin_declare_clip(fl_plugin_call *call, const char *name, int64_t clips,
                                 int64_t frames);
fl_status fl_plugin_put_frame(fl_plugin_call *call, const char *name, int64_t index, int64_t count,
                              const fl_plugin_frame *given);

#endif
