/* How many reads to keep in flight. While more of them leave each as quick as before, the wait is
 * latency, and more will hide it. Once each gets slower they are only queueing. Any thread. */
#ifndef FL_IO_DEPTH_H
#define FL_IO_DEPTH_H

#include "base/lock.h"

#include <stdatomic.h>

enum {
    FL_LEAST_DEPTH = 32,
    FL_MOST_DEPTH = 512
};

typedef struct fl_depth_tuner {
    atomic_int depth;
    atomic_bool was_limited; /* in this round, by the depth */
    pthread_mutex_t lock;    /* over the rest */
    int64_t quickest_ns;     /* the least median of any round; 0 before the first */
    /* A round is `depth` reads, all begun at that depth. */
    int64_t round_began_ns;
    int count;
    int64_t elapsed_ns[FL_MOST_DEPTH];
} fl_depth_tuner;

void fl_depth_tuner_init(fl_depth_tuner *tuner);
/* `in_flight` counts the read that begins. */
void fl_depth_tuner_begin(fl_depth_tuner *tuner, int in_flight);
/* For a read that had to wait. */
void fl_depth_tuner_end(fl_depth_tuner *tuner, int64_t began_ns, int64_t now_ns);

#endif
