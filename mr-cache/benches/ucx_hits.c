/* UCX's side of hit.rs. The cache has UCX's default settings, under which it is unbounded and
 * keeps no order of use; that is its fastest form. */

#include <stdint.h>
#include <stdlib.h>
#include <ucm/api/ucm.h>
#include <ucs/memory/rcache.h>

typedef struct {
    size_t address, len;
} request;

typedef struct {
    ucs_rcache_region_t base;
    size_t key;
} keyed_region;

static size_t registrations;

static ucs_status_t on_register(void *context, ucs_rcache_t *cache, void *arg,
                                ucs_rcache_region_t *region, uint16_t flags) {
    ((keyed_region *)region)->key = region->super.start;
    registrations++;
    return UCS_OK;
}

static void on_deregister(void *context, ucs_rcache_t *cache, ucs_rcache_region_t *region) {}

static void on_merge(void *context, ucs_rcache_t *cache, void *arg, ucs_rcache_region_t *region) {}

static void on_dump(void *context, ucs_rcache_t *cache, ucs_rcache_region_t *region, char *text,
                    size_t capacity) {
    text[0] = '\0';
}

ucs_rcache_t *ucx_open(void) {
    static const ucs_rcache_ops_t ops = {
        .mem_reg = on_register,
        .mem_dereg = on_deregister,
        .merge = on_merge,
        .dump_region = on_dump,
    };
    ucs_rcache_params_t params = {0};
    ucs_rcache_set_default_params(&params);
    params.region_struct_size = sizeof(keyed_region);
    params.ucm_events = UCM_EVENT_VM_UNMAPPED;
    params.ops = &ops;
    ucs_rcache_t *cache;
    return ucs_rcache_create(&params, "compare", NULL, &cache) == UCS_OK ? cache : NULL;
}

size_t ucx_registrations(void) { return registrations; }

/* Gets and puts each request, and returns the sum of the keys. */
size_t ucx_serve(ucs_rcache_t *cache, const request *requests, size_t count) {
    size_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        ucs_rcache_region_t *region;
        if (ucs_rcache_get(cache, (void *)requests[i].address, requests[i].len,
                           UCS_RCACHE_MIN_ALIGNMENT, PROT_READ | PROT_WRITE, NULL,
                           &region) != UCS_OK) {
            abort();
        }
        sum += ((keyed_region *)region)->key;
        ucs_rcache_region_put(cache, region);
    }
    return sum;
}
