/* Lines the ranks up, times them and probes the cores. On one host this goes through a mapping of
 * the benchmark's own, so it costs every contender the same. Every call is collective. */
#ifndef STAGE_H
#define STAGE_H

#include <stdbool.h>

enum { RANKS_MAX = 256 };

struct stage_settings {
    bool across_hosts; /* no mapping and no common clock: use the contender's own messages */
    int cpus[2];       /* where a pair of ranks is pinned, and what the probe measures */
};

struct lap {
    double timed_ns; /* from the first rank's start to the last rank's end */
    double clock_ns; /* rank 0's clock, so that all ranks stop a batch together */
};

void stage_open(const struct stage_settings *settings);

/* Returns once every rank has finished whatever came before. */
void stage_start(void);

/* Returns once every rank has stopped its clock, so that what follows disturbs nobody's time. */
struct lap stage_stop(void);

/* One crossing of a cache line between the two cores; 0 across hosts. Valid on rank 0. */
double stage_probe_ns(void);

double stage_sum(double value);

#endif
