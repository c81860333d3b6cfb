/* One sample of an epoch again, on the calling thread. */
#ifndef FL_ENGINE_REPLAY_H
#define FL_ENGINE_REPLAY_H

#include "engine/supply.h"

/* `start` is that of the epoch. */
fl_status fl_replay(fl_supply *supply, fl_cursor start, int64_t position, fl_sample **out,
                    fl_error *err);

#endif
