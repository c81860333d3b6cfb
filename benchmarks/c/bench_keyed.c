/* Times the keyed store: bench_keyed RECORDS RECORD_BYTES [THREADS]
 * Set FEEDLINE_CACHE_DIR to an empty folder. Times are CPU time, the kernel's included. */
#include "cache/keyed.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    MOST_THREADS = 256,
    MOST_GETS = 200000
};

typedef struct phase {
    fl_keyed *store;
    bool is_put;
    uint64_t first_key, key_count, call_count;
    fl_bytes record;
    _Atomic uint64_t next_call, successes;
} phase;

static void *run_calls(void *argument) {
    phase *work = argument;
    fl_arena arena = {0};
    for (uint64_t i = work->next_call++; i < work->call_count; i = work->next_call++) {
        uint64_t number = work->first_key + (work->is_put ? i : fl_mix(i) % work->key_count);
        fl_hash128 key = {fl_mix(number), number};
        fl_bytes got;
        /* As in a loader, each put follows a miss. */
        work->successes += fl_keyed_get(work->store, key, &arena, &got) ||
                           (work->is_put && fl_keyed_put(work->store, key, work->record));
        fl_arena_reset(&arena);
    }
    fl_arena_free(&arena);
    return NULL;
}

static void time_phase(const char *name, phase *work, size_t thread_count) {
    pthread_t threads[MOST_THREADS];
    clock_t start = clock();
    work->store = fl_keyed_open((fl_cache_kind){"benchmark", 1});
    size_t started = 0;
    while (started < thread_count && pthread_create(&threads[started], NULL, run_calls, work) == 0)
        started++;
    for (size_t i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    fl_keyed_close(work->store);
    double spent_us = (double)(clock() - start) * 1e6 / CLOCKS_PER_SEC;
    printf("%-9s %6.2f us a call, %" PRIu64 " of %" PRIu64 " succeeded\n", name,
           spent_us / (double)work->call_count, work->successes, work->call_count);
}

int main(int argc, char **argv) {
    static const uint8_t zeros[1 << 20];
    uint64_t count = argc > 2 ? strtoull(argv[1], NULL, 10) : 0;
    size_t size_bytes = argc > 2 ? strtoul(argv[2], NULL, 10) : 0;
    size_t threads = argc > 3 ? strtoul(argv[3], NULL, 10) : 1;
    if (!count || size_bytes > sizeof zeros || !threads || threads > MOST_THREADS ||
        !getenv("FEEDLINE_CACHE_DIR")) {
        fputs("usage: FEEDLINE_CACHE_DIR=EMPTY bench_keyed RECORDS RECORD_BYTES [THREADS]\n",
              stderr);
        return 2;
    }
    time_phase("miss, put",
               &(phase){.is_put = true, .call_count = count, .record = {zeros, size_bytes}},
               threads);
    time_phase("hit", &(phase){.key_count = count, .call_count = MOST_GETS}, threads);
    time_phase("miss", &(phase){.first_key = count, .key_count = count, .call_count = MOST_GETS},
               threads);
    return 0;
}
