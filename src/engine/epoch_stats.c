#include "engine/epoch_stats.h"

#include "codec/image.h"

#include <inttypes.h>

enum {
    MOST_MOMENTS = 128
};

/* Sums over its batches, but for the time, which is that of the last. */
typedef struct fl_moment {
    int64_t end_ns;
    int64_t batches, samples, wait_ns;
    int64_t ready, prefetch, threads, reads;
} moment;

fl_epoch_stats *fl_epoch_stats_create(int64_t epoch, int64_t start_ns) {
    fl_epoch_stats *stats = fl_alloc_zeroed(1, sizeof *stats);
    if (stats)
        *stats = (fl_epoch_stats){.epoch = epoch,
                                  .start_ns = start_ns,
                                  .timeline = fl_alloc_zeroed(MOST_MOMENTS, sizeof(moment)),
                                  .stride = 1};
    return stats;
}

static moment joined(moment a, moment b) {
    return (moment){
        b.end_ns,          a.batches + b.batches,   a.samples + b.samples, a.wait_ns + b.wait_ns,
        a.ready + b.ready, a.prefetch + b.prefetch, a.threads + b.threads, a.reads + b.reads};
}

static void add_moment(fl_epoch_stats *stats, moment added) {
    moment *timeline = stats->timeline;
    if (stats->batches == MOST_MOMENTS * stats->stride) {
        for (size_t i = 0; i < MOST_MOMENTS; i++)
            timeline[i] =
                i < MOST_MOMENTS / 2 ? joined(timeline[2 * i], timeline[2 * i + 1]) : (moment){0};
        stats->stride *= 2;
    }
    moment *last = &timeline[stats->batches / stats->stride];
    *last = joined(*last, added);
}

void fl_epoch_stats_add(fl_epoch_stats *stats, const fl_batch *batch, int64_t now_ns,
                        int64_t wait_ns, size_t buffer_bytes) {
    const fl_costs *costs = &batch->costs;
    if (stats->timeline)
        add_moment(stats, (moment){now_ns, 1, batch->size, wait_ns, costs->ready_batches,
                                   costs->prefetch, costs->threads, costs->reads_in_flight});
    if (stats->batches++ == 0)
        stats->first_batch_ns = wait_ns;
    stats->end_ns = now_ns;
    stats->samples += batch->size;
    stats->wait_ns += wait_ns;
    stats->peak_bytes = FL_MAX(stats->peak_bytes, (int64_t)buffer_bytes + costs->fetched_bytes);
    fl_counters_add(&stats->counters, &costs->counters);
    for (int i = 0; i < FL_LATENCY_BUCKETS; i++)
        stats->read_latencies[i] += costs->read_latencies[i];
    for (const fl_failure *failure = batch->failures; failure; failure = failure->next)
        stats->failures++;
}

void fl_epoch_stats_drop_timeline(fl_epoch_stats *stats) {
    fl_free(stats->timeline);
    stats->timeline = NULL;
}

void fl_epoch_stats_free(fl_epoch_stats *stats) {
    fl_free(stats->timeline);
    fl_free(stats);
}

/* Not with %f, whose decimal point depends on the locale. */
void fl_write_seconds(fl_text *json, const char *name, int64_t ns) {
    fl_text_add(json, "\"%s\": %s%" PRIdMAX ".%09" PRIdMAX, name, ns < 0 ? "-" : "",
                imaxabs(ns / FL_NS_PER_SECOND), imaxabs(ns % FL_NS_PER_SECOND));
}

static void write_io(const fl_io *io, fl_text *json) {
    fl_text_add(json,
                ", \"requests\": %" PRId64 ", \"retries\": %" PRId64
                ", \"downloaded_bytes\": %" PRId64 ", \"cache_misses\": %" PRId64
                ", \"cache_hits\": [",
                io->requests, io->retries, io->downloaded_bytes, io->misses);
    int tiers = FL_MAX_TIERS;
    while (tiers > 2 && !io->hits[tiers - 1])
        tiers--;
    for (int tier = 0; tier < tiers; tier++)
        fl_text_add(json, "%s%" PRId64, tier ? ", " : "", io->hits[tier]);
    fl_text_add(json, "]");
}

static void write_stage(const fl_counters *counters, fl_stage stage, fl_text *json) {
    static const char *const routes[] = {[FL_ROUTE_LIBRARY] = "library",
                                         [FL_ROUTE_FALLBACK] = "fallback",
                                         [FL_ROUTE_FIRST_VISIT] = "first_visit",
                                         [FL_ROUTE_ENTRY_POINTS] = "entry_points"};
    fl_text_add(json, "\"%s\": {\"samples\": %" PRId64 ", ", fl_stage_name(stage),
                counters->samples[stage]);
    fl_write_seconds(json, "seconds", counters->busy_ns[stage]);
    fl_text_add(json, ", ");
    fl_write_seconds(json, "cpu_seconds", counters->busy_ns[stage] - counters->waiting_ns[stage]);
    fl_text_add(json, ", ");
    fl_write_seconds(json, "waiting_seconds", counters->waiting_ns[stage]);
    if (stage == FL_STAGE_READ) {
        fl_text_add(json, ", \"bytes\": %" PRId64 ", \"background_samples\": %" PRId64 ", ",
                    counters->io.bytes, counters->read_ahead_samples);
        fl_write_seconds(json, "background_seconds", counters->read_ahead_ns);
        write_io(&counters->io, json);
    }
    for (int route = 0; stage == FL_STAGE_DECODE && route < FL_ROUTE_COUNT; route++)
        fl_text_add(json, ", \"%s\": %" PRId64, routes[route], counters->images[route]);
    if (stage == FL_STAGE_DECODE)
        fl_text_add(json, ", \"orientation_ignored\": %" PRId64, counters->ignored_orientations);
    if (stage == FL_STAGE_TRANSFORM)
        fl_text_add(json, ", \"dropped_boxes\": %" PRId64, counters->dropped_boxes);
    fl_text_add(json, "}");
}

void fl_write_stages(fl_text *json, const fl_counters *counters) {
    fl_text_add(json, "\"stages\": {");
    for (int stage = 0; stage < FL_STAGE_COUNT; stage++) {
        fl_text_add(json, "%s", stage ? ", " : "");
        write_stage(counters, (fl_stage)stage, json);
    }
    fl_text_add(json, "}");
}

static void write_time(fl_text *json, const char *name, int64_t ns) {
    fl_text_add(json, ", ");
    fl_write_seconds(json, name, ns);
}

/* To three places. */
static void write_ratio(fl_text *json, const char *name, double top, int64_t bottom) {
    int64_t thousandths = bottom > 0 ? (int64_t)FL_MIN(top / (double)bottom * 1000 + 0.5, 9e18) : 0;
    fl_text_add(json, ", \"%s\": %" PRId64 ".%03" PRId64, name, thousandths / 1000,
                thousandths % 1000);
}

static void write_rates(const fl_epoch_stats *stats, fl_text *json) {
    const fl_counters *counters = &stats->counters;
    const struct {
        const char *name;
        int64_t count;
    } rates[] = {{"samples_per_second", stats->samples},
                 {"pixels_per_second", counters->pixels},
                 {"tokens_per_second", counters->tokens},
                 {"read_bytes_per_second", counters->io.bytes},
                 {"requests_per_second", counters->io.requests},
                 {"downloaded_bytes_per_second", counters->io.downloaded_bytes}};
    for (size_t i = 0; i < FL_COUNT(rates); i++)
        write_ratio(json, rates[i].name, (double)rates[i].count * 1e9,
                    stats->end_ns - stats->start_ns);
}

static void write_latencies(const int64_t *buckets, fl_text *json) {
    static const struct {
        const char *name;
        int percent;
    } marks[] = {{"p50", 50}, {"p90", 90}, {"p99", 99}, {"max", 100}};
    int64_t reads = 0, below = 0;
    for (int i = 0; i < FL_LATENCY_BUCKETS; i++)
        reads += buckets[i];
    fl_text_add(json, ", \"read_latency_seconds\": {\"reads\": %" PRId64, reads);
    int bucket = 0;
    for (size_t i = 0; i < FL_COUNT(marks); i++) {
        while (100 * (below + buckets[bucket]) < reads * marks[i].percent)
            below += buckets[bucket++];
        write_time(json, marks[i].name, reads ? fl_latency_of_bucket(bucket) : 0);
    }
    fl_text_add(json, "}");
}

static void write_moment(const moment *each, int64_t start_ns, fl_text *json) {
    fl_text_add(json, "{\"batches\": %" PRId64 ", \"samples\": %" PRId64, each->batches,
                each->samples);
    write_time(json, "seconds", each->end_ns - start_ns);
    write_time(json, "wait_seconds", each->wait_ns);
    write_ratio(json, "ready_batches", (double)each->ready, each->batches);
    write_ratio(json, "prefetch", (double)each->prefetch, each->batches);
    write_ratio(json, "active_threads", (double)each->threads, each->batches);
    write_ratio(json, "reads_in_flight", (double)each->reads, each->batches);
    fl_text_add(json, "}");
}

void fl_epoch_stats_write(const fl_epoch_stats *stats, fl_text *json) {
    const fl_counters *counters = &stats->counters;
    fl_text_add(json,
                "{\"epoch\": %" PRId64 ", \"batches\": %" PRId64 ", \"samples\": %" PRId64
                ", \"pixels\": %" PRId64 ", \"tokens\": %" PRId64 ", \"failure_count\": %" PRId64
                ", \"filtered\": %" PRId64 ", \"peak_buffer_bytes\": %" PRId64,
                stats->epoch, stats->batches, stats->samples, counters->pixels, counters->tokens,
                stats->failures, counters->filtered, stats->peak_bytes);
    write_time(json, "seconds", stats->end_ns - stats->start_ns);
    write_time(json, "first_batch_seconds", stats->first_batch_ns);
    write_time(json, "wait_seconds", stats->wait_ns);
    write_time(json, "starved_seconds", counters->starved_ns);
    write_time(json, "idle_seconds", counters->idle_ns);
    write_rates(stats, json);
    write_latencies(stats->read_latencies, json);
    fl_text_add(json, ", ");
    fl_write_stages(json, counters);
    fl_text_add(json, ", \"timeline\": [");
    for (int64_t i = 0; stats->timeline && i * stats->stride < stats->batches; i++) {
        fl_text_add(json, "%s", i ? ", " : "");
        write_moment(&stats->timeline[i], stats->start_ns, json);
    }
    fl_text_add(json, "]}");
}
