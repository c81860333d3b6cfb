#include "engine/stats.h"

#include <inttypes.h>
#include <string.h>

enum {
    MOST_NOTES = 10000
};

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

void fl_stats_add_batch(fl_stats *stats, const fl_batch *batch) {
    if (stats->batches++ == 0)
        stats->first_batch_ns = stats->wait_ns;
    stats->samples += batch->size;
    for (const fl_failure *failure = batch->failures; failure; failure = failure->next)
        add_failure(stats, &failure->error);
}

/* Not with %f, whose decimal point depends on the locale. */
static void write_seconds(fl_text *json, const char *name, int64_t ns) {
    fl_text_add(json, "\"%s\": %" PRId64 ".%09" PRId64, name, ns / FL_NS_PER_SECOND,
                ns % FL_NS_PER_SECOND);
}

static void write_stage(const fl_counters *counters, fl_stage stage, fl_text *json) {
    static const char *const routes[] = {[FL_ROUTE_LIBRARY] = "library",
                                         [FL_ROUTE_FALLBACK] = "fallback",
                                         [FL_ROUTE_FIRST_VISIT] = "first_visit",
                                         [FL_ROUTE_ENTRY_POINTS] = "entry_points"};
    fl_text_add(json, "\"%s\": {\"samples\": %" PRId64 ", ", fl_stage_name(stage),
                counters->samples[stage]);
    write_seconds(json, "seconds", counters->busy_ns[stage]);
    if (stage == FL_STAGE_READ) {
        fl_text_add(json, ", \"bytes\": %" PRId64 ", \"background_samples\": %" PRId64 ", ",
                    counters->io.bytes, counters->read_ahead_samples);
        write_seconds(json, "background_seconds", counters->read_ahead_ns);
    }
    for (int route = 0; stage == FL_STAGE_DECODE && route < FL_ROUTE_COUNT; route++)
        fl_text_add(json, ", \"%s\": %" PRId64, routes[route], counters->images[route]);
    if (stage == FL_STAGE_TRANSFORM)
        fl_text_add(json, ", \"dropped_boxes\": %" PRId64, counters->dropped_boxes);
    fl_text_add(json, "}");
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
    fl_text_add(json, "\"batches\": %" PRId64 ", \"samples\": %" PRId64 ", ", stats->batches,
                stats->samples);
    write_seconds(json, "first_batch_seconds", stats->first_batch_ns);
    fl_text_add(json, ", ");
    write_seconds(json, "wait_seconds", stats->wait_ns);
    fl_text_add(json, ", \"stages\": {");
    for (int stage = 0; stage < FL_STAGE_COUNT; stage++) {
        fl_text_add(json, "%s", stage ? ", " : "");
        write_stage(counters, (fl_stage)stage, json);
    }
    fl_text_add(json, "}, \"failure_count\": %" PRId64 ", \"failures\": [", stats->failure_count);
    for (size_t i = 0; i < stats->note_count; i++) {
        fl_text_add(json, "%s", i ? ", " : "");
        write_note(&stats->notes[i], json);
    }
    fl_text_add(json, "]");
}

void fl_stats_free(fl_stats *stats) {
    fl_free(stats->notes);
    fl_arena_free(&stats->texts);
}
