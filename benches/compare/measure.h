/* Times one case in batches that are bounded by time. */
#ifndef MEASURE_H
#define MEASURE_H

#include "operations.h"

enum { BATCHES_MAX = 64 };

struct pace {
    double batch_ns;
    int batches; /* fewer are run when single calls outlast them */
};

struct batch {
    double unit_ns;
    uint64_t calls;
    double probe_before_ns, probe_after_ns;
};

struct measurement {
    struct batch batches[BATCHES_MAX];
    int batch_count;
    double tcp_bytes_per_unit; /* summed over the ranks */
};

/* Collective. Ends the process on a wrong result. */
void measure(const struct operation *operation, struct call *call, const struct pace *pace,
             struct measurement *measurement);

#endif
