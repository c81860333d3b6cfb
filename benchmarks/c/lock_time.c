/* The time under shared locks, as a share of a photo's CPU time: lock_time FOLDER [THREADS]
 * Its inverse bounds the speed-up on many cores, even if all the locks were one. Give it no more
 * threads than cores, as a thread that loses its core under a lock counts as holding it. */
#include "base/memory.h"
#include "base/thread.h"
#include "pipeline/dataset.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    ROUNDS = 5
};

static fl_error err;

static void check(fl_status status) {
    if (status == FL_OK)
        return;
    fprintf(stderr, "%s\n", err.message);
    exit(1);
}

static int evict(const char *path, const struct stat *info, int type, struct FTW *place) {
    (void)info, (void)place;
    int fd = type == FTW_F ? open(path, O_RDONLY) : -1;
    if (fd >= 0) {
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
        close(fd);
    }
    return 0;
}

static int delete_file(const char *path, const struct stat *info, int type, struct FTW *place) {
    (void)info, (void)type, (void)place;
    return remove(path);
}

static fl_dataset *training_recipe(const char *folder) {
    const fl_arg size[] = {FL_NUMBERS("size", 224)};
    const fl_arg colours[] = {FL_NUMBERS("mean", 0.485, 0.456, 0.406),
                              FL_NUMBERS("std", 0.229, 0.224, 0.225)};
    fl_dataset *made[7];
    check(fl_dataset_image_folder(folder, NULL, &made[0], &err));
    check(fl_dataset_shuffle(made[0], &made[1], &err));
    check(fl_dataset_map(made[1], "decode_image", NULL, 0, &made[2], &err));
    check(fl_dataset_map(made[2], "random_resized_crop", size, 1, &made[3], &err));
    check(fl_dataset_map(made[3], "random_horizontal_flip", NULL, 0, &made[4], &err));
    check(fl_dataset_map(made[4], "normalize", colours, 2, &made[5], &err));
    check(fl_dataset_batch(made[5], 64, false, &made[6], &err));
    for (size_t i = 0; i < 6; i++)
        fl_dataset_release(made[i]);
    return made[6];
}

static double cpu_us(void) {
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec * 1e6 + (double)used.tv_nsec / 1e3;
}

/* For each photo. */
typedef struct result {
    double locked_us, cpu_us, background_share;
} result;

static result run_epoch(const fl_dataset *data, int threads) {
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    options.threads = threads;
    fl_loader *loader;
    check(fl_loader_create(data, &options, &loader, &err));
    double start_us = cpu_us(), samples = 0, background = 0;
    fl_time_locks(true);
    for (int64_t step = fl_loader_length(loader); step > 0; step--) {
        fl_batch *batch;
        check(fl_loader_next(loader, &batch, &err));
        samples += (double)batch->size;
        background += (double)batch->costs.counters.read_ahead_samples;
        fl_batch_release(batch);
    }
    result each = {(double)fl_time_locks(false) / 1e3 / samples, (cpu_us() - start_us) / samples,
                   background / samples};
    fl_loader_destroy(loader);
    return each;
}

static int by_share(const void *a, const void *b) {
    const result *x = a, *y = b;
    double difference = x->locked_us / x->cpu_us - y->locked_us / y->cpu_us;
    return (difference > 0) - (difference < 0);
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr, "usage: lock_time FOLDER [THREADS]\n");
        return 2;
    }
    static const char *const paths[] = {"first epoch", "warm", "cold"};
    result results[FL_COUNT(paths)][ROUNDS];
    int threads = argc > 2 ? (int)strtol(argv[2], NULL, 10) : FL_AUTO;
    for (int round = 0; round < ROUNDS; round++) {
        char cache[] = "/tmp/feedline-locks-XXXXXX";
        if (!mkdtemp(cache) || setenv("FEEDLINE_CACHE_DIR", cache, 1))
            return 1;
        fl_dataset *data = training_recipe(argv[1]);
        results[0][round] = run_epoch(data, threads);
        results[1][round] = run_epoch(data, threads);
        nftw(argv[1], evict, 16, 0);
        results[2][round] = run_epoch(data, threads);
        fl_dataset_release(data);
        nftw(cache, delete_file, 16, FTW_DEPTH | FTW_PHYS);
    }
    printf("%-12s %10s %10s %22s %12s\n", "path", "CPU, us", "locked, us", "share (range)",
           "read ahead");
    for (size_t i = 0; i < FL_COUNT(paths); i++) {
        qsort(results[i], ROUNDS, sizeof(result), by_share);
        const result *least = results[i], *median = least + ROUNDS / 2, *most = least + ROUNDS - 1;
        printf("%-12s %10.0f %10.2f %9.2f%% (%.2f-%.2f) %11.0f%%\n", paths[i], median->cpu_us,
               median->locked_us, 100 * median->locked_us / median->cpu_us,
               100 * least->locked_us / least->cpu_us, 100 * most->locked_us / most->cpu_us,
               100 * median->background_share);
    }
    return 0;
}
