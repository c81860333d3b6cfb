/* The entry point, which lists the operations. */
#include "common/api.h"

const fl_plugin_api *fl;

FL_PLUGIN(fl, NULL)
