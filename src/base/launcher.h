/* What the launcher of a job with several ranks says about this node. */
#ifndef FL_BASE_LAUNCHER_H
#define FL_BASE_LAUNCHER_H

#include <stdbool.h>

typedef struct fl_launch {
    long local_ranks;   /* on this node; 1 if nothing tells */
    long cpus_per_rank; /* that the launcher reserved, or 0 */
    bool may_pin;       /* it may have given each rank CPUs of its own */
} fl_launch;

/* From the variables of torchrun, MPI, srun and Lightning's launcher, in that order. */
fl_launch fl_read_launch(void);
/* For ranks that no variable tells of, such as those of torch.multiprocessing.spawn. Any thread. */
void fl_note_world_size(long world_size);

#endif
