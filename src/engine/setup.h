/* From a dataset and a loader's options to a supply that is ready for use. */
#ifndef FL_ENGINE_SETUP_H
#define FL_ENGINE_SETUP_H

#include "engine/supply.h"

/* Fills in a zeroed supply whose pool is set. It needs fl_supply_free() even if this fails. */
fl_status fl_supply_set_up(fl_supply *supply, const fl_dataset *data,
                           const fl_loader_options *options, fl_error *err);
/* Changes the lanes of a shard-local order. */
fl_status fl_supply_set_lanes(fl_supply *supply, int64_t lanes, fl_error *err);
void fl_supply_free(fl_supply *supply);

fl_status fl_check_range(const char *name, int64_t value, int64_t low, int64_t high, fl_error *err);

#endif
