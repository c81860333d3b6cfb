#include "base/meter.h"

const char *fl_stage_name(fl_stage stage) {
    static const char *const names[] = {"read", "decode", "transform", "map", "collate"};
    return names[stage];
}

void fl_io_add(fl_io *total, const fl_io *part) {
    total->bytes += part->bytes;
    total->requests += part->requests;
    total->retries += part->retries;
    total->downloaded_bytes += part->downloaded_bytes;
    for (int tier = 0; tier < FL_MAX_TIERS; tier++)
        total->hits[tier] += part->hits[tier];
    total->misses += part->misses;
}

void fl_counters_add(fl_counters *total, const fl_counters *part) {
    for (int stage = 0; stage < FL_STAGE_COUNT; stage++) {
        total->busy_ns[stage] += part->busy_ns[stage];
        total->samples[stage] += part->samples[stage];
    }
    fl_io_add(&total->io, &part->io);
    total->read_ahead_samples += part->read_ahead_samples;
    total->dropped_boxes += part->dropped_boxes;
    total->read_ahead_ns += part->read_ahead_ns;
    for (int route = 0; route < FL_DECODE_ROUTES; route++)
        total->images[route] += part->images[route];
}
