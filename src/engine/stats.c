#include "engine/stats.h"

#include "codec/image.h"

#include <inttypes.h>
#include <string.h>

enum {
    MOST_NOTES = 10000,
    MOST_EPOCHS = 200,  /* the first and the latest */
    KEPT_TIMELINES = 4, /* besides that of the first */
    TIMELINE_ENTRIES = 128
};

/* ---- One pass ---- */

/* Sums over its batches, but for the time, which is that of the last. */
typedef struct timeline_entry {
    int64_t end_ns;
    int64_t batches, samples, wait_ns;
    int64_t ready, prefetch, threads, reads;
} timeline_entry;

/* One pass. A batch counts, with all that went into it, when it is taken, so reading ahead into the
 * next epoch does not blur this one. */
typedef struct fl_epoch_stats {
    int64_t epoch;
    int64_t start_ns, end_ns; /* from the asking for its first batch to the taking of its last */
    int64_t batches, samples, failures;
    int64_t first_batch_ns, wait_ns;
    fl_counters counters;
    int64_t read_latencies[FL_LATENCY_BUCKETS];
    int64_t peak_bytes;
    timeline_entry *timeline; /* or NULL; each entry stands for `stride` batches */
    int64_t stride;
} fl_epoch_stats;

static timeline_entry joined(timeline_entry a, timeline_entry b) {
    return (timeline_entry){
        b.end_ns,          a.batches + b.batches,   a.samples + b.samples, a.wait_ns + b.wait_ns,
        a.ready + b.ready, a.prefetch + b.prefetch, a.threads + b.threads, a.reads + b.reads};
}

static void add_to_timeline(fl_epoch_stats *stats, timeline_entry added) {
    timeline_entry *timeline = stats->timeline;
    if (stats->batches == TIMELINE_ENTRIES * stats->stride) {
        for (size_t i = 0; i < TIMELINE_ENTRIES; i++)
            timeline[i] = i < TIMELINE_ENTRIES / 2 ? joined(timeline[2 * i], timeline[2 * i + 1])
                                                   : (timeline_entry){0};
        stats->stride *= 2;
    }
    timeline_entry *last = &timeline[stats->batches / stats->stride];
    *last = joined(*last, added);
}

static void add_to_epoch(fl_epoch_stats *stats, const fl_batch *batch, int64_t now_ns,
                         int64_t wait_ns, size_t buffer_bytes) {
    const fl_costs *costs = &batch->costs;
    if (stats->timeline)
        add_to_timeline(stats,
                        (timeline_entry){now_ns, 1, batch->size, wait_ns, costs->ready_batches,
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

static void free_epoch(fl_epoch_stats *stats) {
    fl_free(stats->timeline);
    fl_free(stats);
}

/* Not with %f, whose decimal point depends on the locale. */
void fl_write_seconds(fl_text *json, const char *name, int64_t ns) {
    fl_text_add(json, ", \"%s\": %s%" PRIdMAX ".%09" PRIdMAX, name, ns < 0 ? "-" : "",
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
    fl_text_add(json, "\"%s\": {\"samples\": %" PRId64, fl_stage_name(stage),
                counters->samples[stage]);
    fl_write_seconds(json, "seconds", counters->busy_ns[stage]);
    fl_write_seconds(json, "cpu_seconds", counters->busy_ns[stage] - counters->waiting_ns[stage]);
    fl_write_seconds(json, "waiting_seconds", counters->waiting_ns[stage]);
    if (stage == FL_STAGE_READ) {
        fl_text_add(json, ", \"bytes\": %" PRId64 ", \"background_samples\": %" PRId64,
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

static void write_stages(fl_text *json, const fl_counters *counters) {
    fl_text_add(json, ", \"stages\": {");
    for (int stage = 0; stage < FL_STAGE_COUNT; stage++) {
        fl_text_add(json, "%s", stage ? ", " : "");
        write_stage(counters, (fl_stage)stage, json);
    }
    fl_text_add(json, "}");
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
    } percentiles[] = {{"p50", 50}, {"p90", 90}, {"p99", 99}, {"max", 100}};
    int64_t reads = 0, below = 0;
    for (int i = 0; i < FL_LATENCY_BUCKETS; i++)
        reads += buckets[i];
    fl_text_add(json, ", \"read_latency_seconds\": {\"reads\": %" PRId64, reads);
    int bucket = 0;
    for (size_t i = 0; i < FL_COUNT(percentiles); i++) {
        while (100 * (below + buckets[bucket]) < reads * percentiles[i].percent)
            below += buckets[bucket++];
        fl_write_seconds(json, percentiles[i].name, reads ? fl_latency_of_bucket(bucket) : 0);
    }
    fl_text_add(json, "}");
}

static void write_entry(const timeline_entry *each, int64_t start_ns, fl_text *json) {
    fl_text_add(json, "{\"batches\": %" PRId64 ", \"samples\": %" PRId64, each->batches,
                each->samples);
    fl_write_seconds(json, "seconds", each->end_ns - start_ns);
    fl_write_seconds(json, "wait_seconds", each->wait_ns);
    write_ratio(json, "ready_batches", (double)each->ready, each->batches);
    write_ratio(json, "prefetch", (double)each->prefetch, each->batches);
    write_ratio(json, "active_threads", (double)each->threads, each->batches);
    write_ratio(json, "reads_in_flight", (double)each->reads, each->batches);
    fl_text_add(json, "}");
}

static void write_epoch(const fl_epoch_stats *stats, fl_text *json) {
    const fl_counters *counters = &stats->counters;
    fl_text_add(json,
                "{\"epoch\": %" PRId64 ", \"batches\": %" PRId64 ", \"samples\": %" PRId64
                ", \"pixels\": %" PRId64 ", \"tokens\": %" PRId64 ", \"failure_count\": %" PRId64
                ", \"filtered\": %" PRId64 ", \"peak_buffer_bytes\": %" PRId64,
                stats->epoch, stats->batches, stats->samples, counters->pixels, counters->tokens,
                stats->failures, counters->filtered, stats->peak_bytes);
    fl_write_seconds(json, "seconds", stats->end_ns - stats->start_ns);
    fl_write_seconds(json, "first_batch_seconds", stats->first_batch_ns);
    fl_write_seconds(json, "wait_seconds", stats->wait_ns);
    fl_write_seconds(json, "starved_seconds", counters->starved_ns);
    fl_write_seconds(json, "idle_seconds", counters->idle_ns);
    write_rates(stats, json);
    write_latencies(stats->read_latencies, json);
    write_stages(json, counters);
    fl_text_add(json, ", \"timeline\": [");
    for (int64_t i = 0; stats->timeline && i * stats->stride < stats->batches; i++) {
        fl_text_add(json, "%s", i ? ", " : "");
        write_entry(&stats->timeline[i], stats->start_ns, json);
    }
    fl_text_add(json, "]}");
}

/* ---- All passes ---- */

typedef struct fl_failure_note {
    int64_t id, epoch, position;
    const char *stage, *key, *message;
} note;

static const char *keep_text(fl_stats *stats, const char *text) {
    const char *copy = fl_arena_copy(&stats->texts, text, strlen(text));
    return copy ? copy : "";
}

static void add_failure(fl_stats *stats, const fl_error *error) {
    stats->failure_count++;
    if (stats->note_count < MOST_NOTES &&
        fl_reserve(&stats->notes, &stats->note_capacity, stats->note_count + 1, sizeof(note)))
        stats->notes[stats->note_count++] = (note){error->id,
                                                   error->epoch,
                                                   error->position,
                                                   keep_text(stats, error->stage),
                                                   keep_text(stats, error->key),
                                                   keep_text(stats, error->message)};
}

void fl_stats_add_wait(fl_stats *stats, int64_t wait_ns) {
    stats->wait_ns += wait_ns;
    stats->pending_wait_ns += wait_ns;
}

/* NULL if memory ran out. */
static fl_epoch_stats *find_epoch(fl_stats *stats, int64_t epoch, int64_t start_ns) {
    size_t count = stats->epoch_count;
    if (count && !stats->starts_pass && stats->epochs[count - 1]->epoch == epoch)
        return stats->epochs[count - 1];
    if (!fl_reserve(&stats->epochs, &stats->epoch_capacity, count + 1, sizeof(fl_epoch_stats *)))
        return NULL;
    fl_epoch_stats *added = fl_alloc(1, sizeof *added);
    if (!added)
        return NULL;
    *added = (fl_epoch_stats){.epoch = epoch,
                              .start_ns = start_ns,
                              .timeline = fl_alloc_zeroed(TIMELINE_ENTRIES, sizeof(timeline_entry)),
                              .stride = 1};
    if (count == MOST_EPOCHS) {
        free_epoch(stats->epochs[1]);
        memmove(stats->epochs + 1, stats->epochs + 2, (--count - 1) * sizeof(fl_epoch_stats *));
    }
    if (count > KEPT_TIMELINES) {
        fl_free(stats->epochs[count - KEPT_TIMELINES]->timeline);
        stats->epochs[count - KEPT_TIMELINES]->timeline = NULL;
    }
    stats->starts_pass = false;
    stats->epoch_count = count + 1;
    return stats->epochs[count] = added;
}

void fl_stats_add_batch(fl_stats *stats, const fl_batch *batch, int64_t now_ns,
                        size_t buffer_bytes) {
    if (stats->batches++ == 0)
        stats->first_batch_ns = stats->wait_ns;
    stats->samples += batch->size;
    fl_counters_add(&stats->counters, &batch->costs.counters);
    fl_epoch_stats *epoch = find_epoch(stats, batch->epoch, now_ns - stats->pending_wait_ns);
    if (epoch)
        add_to_epoch(epoch, batch, now_ns, stats->pending_wait_ns, buffer_bytes);
    stats->pending_wait_ns = 0;
    for (const fl_failure *failure = batch->failures; failure; failure = failure->next)
        add_failure(stats, &failure->error);
}

static void write_note(const note *failure, fl_text *json) {
    fl_text_add(json,
                "{\"id\": %" PRId64 ", \"epoch\": %" PRId64 ", \"position\": %" PRId64
                ", \"stage\": \"%s\", \"key\": ",
                failure->id, failure->epoch, failure->position, failure->stage);
    fl_text_add_json(json, failure->key);
    fl_text_add(json, ", \"message\": ");
    fl_text_add_json(json, failure->message);
    fl_text_add(json, "}");
}

void fl_stats_write(const fl_stats *stats, const fl_counters *counters, fl_text *json) {
    fl_text_add(json, "\"batches\": %" PRId64 ", \"samples\": %" PRId64, stats->batches,
                stats->samples);
    fl_write_seconds(json, "first_batch_seconds", stats->first_batch_ns);
    fl_write_seconds(json, "wait_seconds", stats->wait_ns);
    write_stages(json, counters);
    fl_text_add(json, ", \"epochs\": [");
    for (size_t i = 0; i < stats->epoch_count; i++) {
        fl_text_add(json, "%s", i ? ", " : "");
        write_epoch(stats->epochs[i], json);
    }
    fl_text_add(json, "], \"failure_count\": %" PRId64 ", \"failures\": [", stats->failure_count);
    for (size_t i = 0; i < stats->note_count; i++) {
        fl_text_add(json, "%s", i ? ", " : "");
        write_note(&stats->notes[i], json);
    }
    fl_text_add(json, "]");
}

void fl_stats_free(fl_stats *stats) {
    for (size_t i = 0; i < stats->epoch_count; i++)
        free_epoch(stats->epochs[i]);
    fl_free(stats->epochs);
    fl_free(stats->notes);
    fl_arena_free(&stats->texts);
}
