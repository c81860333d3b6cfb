/* What one rank of a large job pays for a global shuffle: simulate_ranks [COVERED_SAMPLES]
 *
 * Each measurement runs in a new process, as the job's last rank. "Order" is the schedule and the
 * tickets alone. "Loader" is the real loader with two threads, on a table that has no index and
 * whose row i holds i. Times are CPU time, and medians. With an argument, it also walks an epoch of
 * that many samples on all of 1,024 ranks, and on 768 from the middle, and counts each row. */
#include "order/schedule.h"
#include "pipeline/dataset.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    BATCH_SIZE = 256,
    RUNS = 15,
    SEED = 1,
    LATE_EPOCH = 89,
    TIMED_STEPS = 400
};

enum {
    ORDER_START_US,
    ORDER_RESUME_US,
    ORDER_SAMPLE_NS,
    LOADER_START_US,
    LOADER_RESUME_US,
    PEAK_KIB,
    FIGURE_COUNT
};

static fl_error error;

static void require(bool holds, const char *what) {
    if (holds)
        return;
    fprintf(stderr, "simulate_ranks: %s: %s\n", what, error.message);
    _exit(1);
}

#define CHECK(call) require((call) == FL_OK, #call)

static double cpu_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

typedef struct rank_order {
    fl_order *order;
    fl_ticketer ticketer;
    fl_schedule schedule;
} rank_order;

static void open_order(rank_order *self, int64_t samples, int ranks) {
    CHECK(fl_order_shuffle(samples, &self->order, &error));
    fl_ticketer_init(&self->ticketer, self->order, samples, SEED);
    self->schedule = (fl_schedule){
        .length = samples, .batch_size = BATCH_SIZE, .rank = ranks - 1, .world_size = ranks};
}

static void close_order(rank_order *self) {
    fl_ticketer_free(&self->ticketer);
    fl_order_release(self->order);
}

/* The rows of the step at `at`, without fillers, and their count. */
static int64_t rows_at(rank_order *self, fl_cursor at, fl_cursor *next, int64_t *rows) {
    fl_job job;
    if (!fl_schedule_step(&self->schedule, at, &job, next) || job.is_filler)
        return 0;
    for (int64_t i = 0; i < job.count; i++) {
        fl_ticket ticket;
        CHECK(fl_ticketer_issue(&self->ticketer, NULL, &job, i, &ticket, &error));
        rows[i] = ticket.row;
    }
    return job.count;
}

static double time_order(int64_t samples, int ranks, fl_cursor at, int64_t *rows) {
    double start = cpu_us();
    rank_order order;
    open_order(&order, samples, ranks);
    require(rows_at(&order, at, &at, rows) == BATCH_SIZE, "the step is short");
    double spent = cpu_us() - start;
    close_order(&order);
    return spent;
}

static double time_sample_ns(int64_t samples, int ranks) {
    int64_t rows[BATCH_SIZE], count = 0;
    rank_order order;
    open_order(&order, samples, ranks);
    double start = cpu_us();
    fl_cursor at = {0};
    for (int step = 0; step < TIMED_STEPS; step++)
        count += rows_at(&order, fl_schedule_roll_over(&order.schedule, at), &at, rows);
    double spent = cpu_us() - start;
    close_order(&order);
    return spent * 1e3 / (double)count;
}

static fl_status load_row(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err) {
    (void)table;
    int64_t *value = fl_arena_alloc(sample->arena, 1, sizeof *value);
    if (!value)
        return fl_fail_memory(err);
    *value = row;
    return fl_sample_append(sample, "row", fl_array_value(FL_INT64, 0, NULL, value), err);
}

static void close_table(fl_table *table) {
    (void)table;
}

static fl_loader *open_loader(int64_t samples, int ranks) {
    static const fl_table_ops ops = {.name = "numbers", .load = load_row, .close = close_table};
    fl_table *table = fl_table_create(&ops, sizeof *table);
    require(table, "no memory");
    table->rows = samples;
    fl_status status =
        fl_schema_add(&table->schema, "row", fl_array_value(FL_INT64, 0, NULL, NULL), &error);
    fl_dataset *source, *shuffled, *batched;
    CHECK(fl_dataset_adopt_table(status, table, &source, &error));
    CHECK(fl_dataset_shuffle(source, &shuffled, &error));
    CHECK(fl_dataset_batch(shuffled, BATCH_SIZE, false, &batched, &error));
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    options.seed = SEED;
    options.threads = 2;
    options.rank = ranks - 1;
    options.world_size = ranks;
    fl_loader *loader;
    CHECK(fl_loader_create(batched, &options, &loader, &error));
    fl_dataset_release(batched);
    fl_dataset_release(shuffled);
    fl_dataset_release(source);
    return loader;
}

/* A loader's state, as it would be at `at`. */
static void write_state(int64_t samples, int ranks, fl_cursor at, char *json, size_t capacity) {
    char fresh[FL_STATE_CAPACITY];
    fl_loader *loader = open_loader(samples, ranks);
    CHECK(fl_loader_save_state(loader, FL_AUTO, fresh, sizeof fresh, &error));
    fl_loader_destroy(loader);
    const char *rest = strstr(fresh, "\"length\"");
    require(rest, "the state has no length");
    snprintf(json, capacity,
             "{\"version\": 1, \"seed\": %d, \"epoch\": %" PRId64 ", \"position\": %" PRId64 ", %s",
             SEED, at.epoch, at.position, rest);
}

static double time_loader(int64_t samples, int ranks, const char *state, const int64_t *expected) {
    double start = cpu_us();
    fl_loader *loader = open_loader(samples, ranks);
    if (state)
        CHECK(fl_loader_load_state(loader, state, &error));
    fl_batch *batch;
    CHECK(fl_loader_next(loader, &batch, &error));
    double spent = cpu_us() - start;
    require(!memcmp(fl_batch_array(batch, "row")->data, expected, BATCH_SIZE * sizeof *expected),
            "the loader's rows are not the order's");
    fl_batch_release(batch);
    fl_loader_destroy(loader);
    return spent;
}

static void measure(int64_t samples, int ranks, double *figures) {
    int64_t first[BATCH_SIZE], later[BATCH_SIZE];
    fl_cursor late = {.epoch = LATE_EPOCH, .position = samples / 10 * 7};
    figures[ORDER_START_US] = time_order(samples, ranks, (fl_cursor){0}, first);
    figures[ORDER_RESUME_US] = time_order(samples, ranks, late, later);
    figures[ORDER_SAMPLE_NS] = time_sample_ns(samples, ranks);
    figures[LOADER_START_US] = time_loader(samples, ranks, NULL, first);
    char state[2 * FL_STATE_CAPACITY];
    write_state(samples, ranks, late, state, sizeof state);
    figures[LOADER_RESUME_US] = time_loader(samples, ranks, state, later);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    figures[PEAK_KIB] = (double)usage.ru_maxrss;
}

static void measure_in_child(int64_t samples, int ranks, double *figures) {
    const ssize_t size_bytes = FIGURE_COUNT * sizeof *figures;
    int ends[2];
    require(pipe(ends) == 0, "pipe");
    pid_t child = fork();
    require(child >= 0, "fork");
    if (child == 0) {
        measure(samples, ranks, figures);
        _exit(write(ends[1], figures, size_bytes) != size_bytes);
    }
    close(ends[1]);
    require(read(ends[0], figures, size_bytes) == size_bytes, "a run failed");
    close(ends[0]);
    waitpid(child, NULL, 0);
}

static int compare_doubles(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static void report(int64_t samples, int ranks) {
    double runs[RUNS][FIGURE_COUNT], column[RUNS];
    for (int run = 0; run < RUNS; run++)
        measure_in_child(samples, ranks, runs[run]);
    printf("%13" PRId64 " %5d", samples, ranks);
    for (int figure = 0; figure < FIGURE_COUNT; figure++) {
        for (int run = 0; run < RUNS; run++)
            column[run] = runs[run][figure];
        qsort(column, RUNS, sizeof *column, compare_doubles);
        printf(" %10.0f", column[RUNS / 2]);
    }
    printf("\n");
}

static void count_rows(int64_t samples) {
    uint64_t *seen = calloc((size_t)samples / 64 + 1, sizeof *seen);
    require(seen, "no memory");
    int64_t rows[BATCH_SIZE], total = 0, repeated = 0;
    rank_order order;
    open_order(&order, samples, 1);
    fl_schedule *schedule = &order.schedule;
    for (fl_cursor at = {0}, next = at; at.position < samples; at = next) {
        schedule->world_size = at.position < samples / 2 ? 1024 : 768;
        for (schedule->rank = 0; schedule->rank < schedule->world_size; schedule->rank++) {
            int64_t count = rows_at(&order, at, &next, rows);
            for (int64_t i = 0; i < count; i++) {
                uint64_t bit = UINT64_C(1) << (rows[i] % 64);
                repeated += (seen[rows[i] / 64] & bit) != 0;
                seen[rows[i] / 64] |= bit;
            }
            total += count;
        }
    }
    printf("1024 ranks, then 768: %" PRId64 " samples, %" PRId64 " repeated, %" PRId64 " lost\n",
           samples, repeated, samples - (total - repeated));
    close_order(&order);
    free(seen);
}

int main(int argc, char **argv) {
    int64_t covered = argc > 1 ? strtoll(argv[1], NULL, 10) : 0;
    if (argc > 2 || (argc > 1 && covered < 1)) {
        fprintf(stderr, "usage: simulate_ranks [COVERED_SAMPLES]\n");
        return 2;
    }
    printf("%19s %-32s %s\n", "", "     order", "    loader");
    printf("%13s %5s %10s %10s %10s %10s %10s %10s\n", "samples", "ranks", "start us", "resume us",
           "sample ns", "start us", "resume us", "peak KiB");
    for (int64_t samples = 1000000; samples <= INT64_C(1000000000000); samples *= 1000)
        for (int ranks = 1; ranks <= 1024; ranks *= 32)
            report(samples, ranks);
    if (covered)
        count_rows(covered);
    return 0;
}
