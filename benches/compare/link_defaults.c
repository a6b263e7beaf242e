/* What a link may leave out: variants, buffers of its own, and the rarer collectives. */
#include "fail.h"
#include "link.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define DEFAULT __attribute__((weak))
#define MISSING { FAIL("this contender has no %s", __func__); }

DEFAULT void link_choose(enum link_type type, bool only_starts) {
    if (type != LINK_F32 || only_starts) FAIL("this contender has only blocking calls on %s", "f32");
}

DEFAULT void *link_alloc(size_t bytes) MISSING
DEFAULT void link_free(void *buffer) MISSING
DEFAULT void link_reduce_scatter(const void *in, void *out, size_t share) MISSING
DEFAULT void link_alltoall(const void *in, void *out, size_t share) MISSING
DEFAULT void link_permute(const void *in, void *out, size_t count) MISSING
DEFAULT void link_reduce(const void *in, void *out, size_t count) MISSING
DEFAULT void link_gather(const void *in, void *out, size_t share) MISSING
DEFAULT void link_scatter(const void *in, void *out, size_t share) MISSING
