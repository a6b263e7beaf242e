/* What can be timed. A new operation is one more entry in the table in operations.c. */
#ifndef OPERATIONS_H
#define OPERATIONS_H

#include "elements.h"

struct call {
    char *in, *out;
    const struct element *element;
    size_t count;   /* elements in one message, or in the larger buffer of a collective */
    size_t share;   /* elements for each rank, where a collective splits that buffer */
    uint32_t stamp; /* differs from call to call, so that a stale result fails the check */
    int rank, ranks;
    bool is_timed_alone; /* or else back to back, with the rewriting and checking */
};

static inline char *element_at(const struct call *call, char *buffer, size_t index) {
    return buffer + index * call->element->bytes;
}

enum in_place { NEVER_IN_PLACE, IN_IS_OUT, IN_IS_OWN_SHARE };

struct operation {
    const char *name;
    bool pair_only;
    int buffer_messages; /* how many messages each of the two buffers holds */
    int timed_units;     /* the time of a call is divided by this */
    void (*rewrite)(const struct call *);
    void (*run)(const struct call *);
    bool (*is_right)(const struct call *);
    enum in_place in_place;
};

/* Returns null for an unknown name. */
const struct operation *operation_named(const char *name);

#endif
