/* How many reads to keep in flight. While more of them leave each as quick as before, the wait is
 * latency, and more will hide it. Once each gets slower they are only queueing. One thread at a
 * time. */
#ifndef FL_IO_DEPTH_H
#define FL_IO_DEPTH_H

#include <stdbool.h>
#include <stdint.h>

enum {
    FL_LEAST_DEPTH = 32,
    FL_MOST_DEPTH = 512
};

typedef struct fl_depth_tuner {
    int depth;
    int64_t quickest_ns; /* the least median of any round; 0 before the first */
    /* A round is `depth` reads, all begun at that depth. */
    int64_t round_began_ns;
    bool was_limited;
    int count;
    int64_t elapsed_ns[FL_MOST_DEPTH];
} fl_depth_tuner;

void fl_depth_tuner_init(fl_depth_tuner *tuner);
/* `flying` counts the read that begins. */
void fl_depth_tuner_begin(fl_depth_tuner *tuner, int flying);
/* For a read that had to wait. */
void fl_depth_tuner_end(fl_depth_tuner *tuner, int64_t began_ns, int64_t now_ns);

#endif
