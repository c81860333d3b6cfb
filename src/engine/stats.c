#include "engine/stats.h"

#include "engine/epoch_stats.h"

#include <inttypes.h>
#include <string.h>

enum {
    MOST_NOTES = 10000,
    MOST_EPOCHS = 200,  /* the first and the latest */
    KEPT_TIMELINES = 4, /* besides that of the first */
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
    fl_epoch_stats *added = fl_epoch_stats_create(epoch, start_ns);
    if (!added)
        return NULL;
    if (count == MOST_EPOCHS) {
        fl_epoch_stats_free(stats->epochs[1]);
        memmove(stats->epochs + 1, stats->epochs + 2, (--count - 1) * sizeof(fl_epoch_stats *));
    }
    if (count > KEPT_TIMELINES)
        fl_epoch_stats_drop_timeline(stats->epochs[count - KEPT_TIMELINES]);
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
        fl_epoch_stats_add(epoch, batch, now_ns, stats->pending_wait_ns, buffer_bytes);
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
    fl_text_add(json, "\"batches\": %" PRId64 ", \"samples\": %" PRId64 ", ", stats->batches,
                stats->samples);
    fl_write_seconds(json, "first_batch_seconds", stats->first_batch_ns);
    fl_text_add(json, ", ");
    fl_write_seconds(json, "wait_seconds", stats->wait_ns);
    fl_text_add(json, ", ");
    fl_write_stages(json, counters);
    fl_text_add(json, ", \"epochs\": [");
    for (size_t i = 0; i < stats->epoch_count; i++) {
        fl_text_add(json, "%s", i ? ", " : "");
        fl_epoch_stats_write(stats->epochs[i], json);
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
        fl_epoch_stats_free(stats->epochs[i]);
    fl_free(stats->epochs);
    fl_free(stats->notes);
    fl_arena_free(&stats->texts);
}
