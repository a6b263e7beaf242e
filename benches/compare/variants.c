#include "variants.h"

#include "fail.h"
#include "stage.h"

#include <string.h>
#include <sys/mman.h>

/* Up to here a call is too short to time alone, while rewriting and checking it are cheap. */
enum { BACK_TO_BACK_BYTES_MAX = 1024 };
enum { MANY_IN_FLIGHT = 16, IN_OFFSET = 1, OUT_OFFSET = 3, LINE_BYTES = 64 };

/* One call, of those that are in flight together. */
struct slot {
    struct call call;
    char *fresh_in, *fresh_out;
};

static struct variant current;
static const struct operation *plain;
static struct operation varied;
static struct slot slots[MANY_IN_FLIGHT];
static size_t slot_bytes;

struct variant variant_parse(const char *words, const struct operation *operation, size_t bytes) {
    struct variant variant = {.element = element_named("f32")};
    char *rest = strdupa(words), *word = strsep(&rest, "+");
    variant.is_from_alloc = strcmp(word, "alloc") == 0;
    if (!variant.is_from_alloc && strcmp(word, "malloc") != 0)
        FAIL("buffers come from malloc or alloc, not %s", word);
    while ((word = strsep(&rest, "+"))) {
        if (strcmp(word, "unaligned") == 0) variant.is_unaligned = true;
        else if (strcmp(word, "inplace") == 0) variant.is_in_place = true;
        else if (strcmp(word, "fresh") == 0) variant.is_fresh = true;
        else if (strcmp(word, "alone") == 0) variant.is_timed_alone = true;
        else if (strcmp(word, "nonblocking") == 0) variant.in_flight = 1;
        else if (strcmp(word, "inflight") == 0) variant.in_flight = MANY_IN_FLIGHT;
        else if (!(variant.element = element_named(word))) FAIL("no variant named %s", word);
    }
    if (variant.is_in_place && operation->in_place == NEVER_IN_PLACE)
        FAIL("%s is not timed in place", operation->name);
    if (variant.in_flight && operation->pair_only) FAIL("%s is no collective", operation->name);
    if (bytes % variant.element->bytes)
        FAIL("%zu bytes are no whole number of %s", bytes, variant.element->name);
    variant.is_timed_alone |= variant.is_fresh || bytes > BACK_TO_BACK_BYTES_MAX;
    return variant;
}

static int slot_count(const struct variant *variant) {
    return variant->in_flight ? variant->in_flight : 1;
}

/* However small the size, a buffer may hold one element for each rank. */
static size_t bytes_of_slot(const struct variant *variant, const struct operation *operation,
                            size_t bytes) {
    size_t used = bytes * (size_t)operation->buffer_messages;
    size_t spare = (RANKS_MAX + OUT_OFFSET) * variant->element->bytes;
    return (used + spare + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
}

size_t variant_buffer_bytes(const struct variant *variant, const struct operation *operation,
                            size_t bytes) {
    return bytes_of_slot(variant, operation, bytes) * (size_t)slot_count(variant);
}

static void place(struct call *call, char *in, char *out) {
    call->in = current.is_unaligned ? element_at(call, in, IN_OFFSET) : in;
    call->out = current.is_unaligned ? element_at(call, out, OUT_OFFSET) : out;
    if (!current.is_in_place) return;
    size_t own_share = plain->in_place == IN_IS_OWN_SHARE ? (size_t)call->rank * call->share : 0;
    call->in = element_at(call, call->out, own_share);
}

/* Not malloc, which hands the same pages out again below a threshold that it moves. */
static char *obtain_fresh(void) {
    if (current.is_from_alloc) return link_alloc(slot_bytes);
    void *pages = mmap(NULL, slot_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) FAIL("%s: %m", "mmap");
    return pages;
}

static void release_fresh(char *buffer) {
    if (!buffer) return;
    if (current.is_from_alloc) link_free(buffer);
    else munmap(buffer, slot_bytes);
}

static void renew(struct slot *slot) {
    release_fresh(slot->fresh_in);
    release_fresh(slot->fresh_out);
    slot->fresh_in = obtain_fresh();
    slot->fresh_out = obtain_fresh();
    place(&slot->call, slot->fresh_in, slot->fresh_out);
}

static void rewrite_slots(const struct call *call) {
    int count = slot_count(&current);
    for (int i = 0; i < count; i++) {
        if (current.is_fresh) renew(&slots[i]);
        slots[i].call.stamp = call->stamp * (uint32_t)count + (uint32_t)i;
        if (plain->rewrite) plain->rewrite(&slots[i].call);
    }
}

static void run_slots(const struct call *call) {
    (void)call;
    for (int i = 0; i < slot_count(&current); i++) plain->run(&slots[i].call);
    if (current.in_flight) link_wait_all();
}

static bool slots_are_right(const struct call *call) {
    (void)call;
    bool right = true;
    for (int i = 0; plain->is_right && i < slot_count(&current); i++)
        right &= plain->is_right(&slots[i].call);
    return right;
}

const struct operation *variant_begin(const struct variant *variant,
                                      const struct operation *operation, const struct call *call) {
    if (variant->element->bytes <= NARROW_BYTES_MAX && call->ranks > NARROW_RANKS_MAX)
        FAIL("%s takes at most %d ranks", variant->element->name, NARROW_RANKS_MAX);
    link_choose(variant->element->type, variant->in_flight > 0);
    if (!variant->is_unaligned && !variant->is_in_place && !variant->is_fresh && !variant->in_flight)
        return operation;

    current = *variant;
    plain = operation;
    slot_bytes = bytes_of_slot(variant, operation, call->count * call->element->bytes);
    for (int i = 0; i < slot_count(variant); i++) {
        slots[i].call = *call;
        place(&slots[i].call, call->in + (size_t)i * slot_bytes, call->out + (size_t)i * slot_bytes);
    }
    varied = *operation;
    varied.timed_units *= slot_count(variant);
    varied.rewrite = rewrite_slots;
    varied.run = run_slots;
    varied.is_right = slots_are_right;
    return &varied;
}

void variant_end(void) {
    for (struct slot *slot = slots; slot < slots + MANY_IN_FLIGHT; slot++) {
        release_fresh(slot->fresh_in);
        release_fresh(slot->fresh_out);
        *slot = (struct slot){0};
    }
    link_choose(LINK_F32, false);
}
