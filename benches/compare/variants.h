/* Other ways to call an operation than blocking, on the same two aligned buffers each time. */
#ifndef VARIANTS_H
#define VARIANTS_H

#include "operations.h"

struct variant {
    const struct element *element;
    bool is_from_alloc;
    bool is_unaligned; /* the input starts one element into its buffer, and the output three */
    bool is_in_place;
    bool is_fresh; /* each call gets new buffers, and the output has never been touched */
    bool is_timed_alone;
    int in_flight; /* collectives that are started and then awaited; 0 for a blocking one */
};

/* `words` is such as "malloc+inplace+f64". Ends the process unless they suit the operation. */
struct variant variant_parse(const char *words, const struct operation *operation, size_t bytes);

/* What each of the two buffers must hold for an operation of that size. */
size_t variant_buffer_bytes(const struct variant *variant, const struct operation *operation,
                            size_t bytes);

/* Returns what to time in place of `operation`, which is good until variant_end. */
const struct operation *variant_begin(const struct variant *variant,
                                      const struct operation *operation, const struct call *call);
void variant_end(void);

#endif
