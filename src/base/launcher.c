#include "base/launcher.h"

#include "base/memory.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

static atomic_long noted_world_size;

void fl_note_world_size(long world_size) {
    noted_world_size = world_size;
}

static long number_in(const char *name) {
    const char *text = getenv(name);
    long number = text ? strtol(text, NULL, 10) : 0;
    return FL_MAX(number, 0);
}

/* The list is as in "8(x2),4": two nodes with 8 tasks, and one with 4. */
static long slurm_tasks(void) {
    const char *list = getenv("SLURM_STEP_TASKS_PER_NODE");
    for (long node = number_in("SLURM_NODEID"); list; list = strchr(list, ',')) {
        char *end;
        long tasks = strtol(list + (*list == ','), &end, 10);
        long nodes = strncmp(end, "(x", 2) == 0 ? strtol(end + 2, &end, 10) : 1;
        if (tasks < 1 || nodes < 1 || node < nodes)
            return tasks;
        node -= nodes;
        list = end;
    }
    /* A batch script has this too, and is no task of a step. */
    return getenv("SLURM_STEP_ID") || number_in("SLURM_LOCALID")
               ? number_in("SLURM_NTASKS_PER_NODE")
               : 0;
}

static long count_gpus(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    long count = visible && *visible;
    for (; visible && *visible; visible++)
        count += *visible == ',';
    glob_t found;
    if (!visible && glob("/dev/nvidia[0-9]*", GLOB_NOSORT, NULL, &found) == 0) {
        count = (long)found.gl_pathc;
        globfree(&found);
    }
    return count;
}

/* Where only the size of the whole job is known, a node has a rank for each GPU, or else all. */
static long ranks_of_job(void) {
    long ranks = getenv("LOCAL_RANK") ? number_in("WORLD_SIZE") : 0;
    ranks = ranks ? ranks : noted_world_size;
    if (ranks < 2)
        return 1;
    long gpus = count_gpus(), least = number_in("LOCAL_RANK") + 1;
    ranks /= number_in("NODE_RANK") + 1;
    return FL_MAX(gpus ? FL_MIN(gpus, ranks) : ranks, least);
}

fl_launch fl_read_launch(void) {
    static const char *const of_mpi[] = {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                                         "MV2_COMM_WORLD_LOCAL_SIZE"};
    long ranks = number_in("LOCAL_WORLD_SIZE");
    if (ranks > 1)
        return (fl_launch){.local_ranks = ranks};
    bool is_told = ranks > 0;
    for (size_t i = 0; i < FL_COUNT(of_mpi); i++) {
        if ((ranks = number_in(of_mpi[i])) > 1)
            return (fl_launch){.local_ranks = ranks, .may_pin = true};
        is_told |= ranks > 0;
    }
    if ((ranks = slurm_tasks()) > 1)
        return (fl_launch){ranks, number_in("SLURM_CPUS_PER_TASK"), true};
    /* With one task a node, that task may be the rank, or may have started several. */
    is_told |= ranks > 0 && number_in("SLURM_NTASKS") == number_in("WORLD_SIZE");
    return (fl_launch){.local_ranks = is_told ? 1 : ranks_of_job()};
}
