#include "base/meter.h"

#include "base/memory.h"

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
        total->waiting_ns[stage] += part->waiting_ns[stage];
        total->samples[stage] += part->samples[stage];
    }
    total->starved_ns += part->starved_ns;
    total->idle_ns += part->idle_ns;
    total->filtered += part->filtered;
    total->pixels += part->pixels;
    total->tokens += part->tokens;
    fl_io_add(&total->io, &part->io);
    total->read_ahead_samples += part->read_ahead_samples;
    total->ignored_orientations += part->ignored_orientations;
    total->dropped_boxes += part->dropped_boxes;
    total->read_ahead_ns += part->read_ahead_ns;
    for (int route = 0; route < FL_DECODE_ROUTES; route++)
        total->images[route] += part->images[route];
}

int fl_latency_bucket(int64_t ns) {
    uint64_t quarters = (uint64_t)FL_MAX(ns, 1024) >> 8;
    int doublings = 61 - __builtin_clzll(quarters);
    return FL_MIN(4 * doublings + (int)(quarters >> doublings & 3), FL_LATENCY_BUCKETS - 1);
}

int64_t fl_latency_of_bucket(int bucket) {
    return (int64_t)(9 + 2 * (bucket % 4)) << (7 + bucket / 4);
}

void fl_meter_charge_waiting(fl_meter *meter, int64_t cpu_ns) {
    static const fl_stage blocking[] = {FL_STAGE_MAP, FL_STAGE_READ};
    fl_counters *counters = &meter->counters;
    int64_t rest_ns = 0;
    for (int stage = 0; stage < FL_STAGE_COUNT; stage++)
        rest_ns += counters->busy_ns[stage];
    int64_t waited_ns = rest_ns - FL_MAX(cpu_ns, 0);
    if (waited_ns <= 0)
        return;
    for (size_t i = 0; i < FL_COUNT(blocking); i++) {
        if (counters->busy_ns[blocking[i]] >= waited_ns) {
            counters->waiting_ns[blocking[i]] = waited_ns;
            return;
        }
    }
    for (int stage = 0; stage < FL_STAGE_COUNT; stage++)
        counters->waiting_ns[stage] =
            (int64_t)((double)counters->busy_ns[stage] / (double)rest_ns * (double)waited_ns);
}
