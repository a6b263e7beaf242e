/* The values that buffers are filled with and checked against: small whole numbers, so that a sum
 * is exact in any order. */
#ifndef ELEMENTS_H
#define ELEMENTS_H

#include "link.h"

#include <stdbool.h>
#include <stdint.h>

/* A sum over more ranks would not be exact in 8 or 16 bits. */
enum { NARROW_BYTES_MAX = 2, NARROW_RANKS_MAX = 8 };

/* Element i is pattern(i, stamp) * scale + offset. */
struct values {
    uint32_t stamp;
    int32_t scale, offset;
};

struct element {
    const char *name;
    enum link_type type;
    size_t bytes;
    void (*fill)(void *buffer, size_t count, struct values);
    bool (*holds)(const void *buffer, size_t count, struct values);
};

/* Returns null for an unknown name. */
const struct element *element_named(const char *name);

/* The shift keeps a chunk that lands a power of two away from its place from passing. */
static inline int32_t wide_pattern(uint32_t index, uint32_t stamp) {
    return (int32_t)((index + (index >> 12) + stamp) & 0xfff);
}

/* Both loops vectorise, which keeps them to some nanoseconds at the sizes where they are timed. */
#define DEFINE_ELEMENT(name, stored, pattern, encode)                                              \
    static inline void fill_##name(void *buffer, size_t count, struct values v) {                  \
        stored *elements = buffer;                                                                 \
        for (uint32_t i = 0; i < (uint32_t)count; i++)                                             \
            elements[i] = (stored)encode(pattern(i, v.stamp) * v.scale + v.offset);                \
    }                                                                                              \
    static inline bool holds_##name(const void *buffer, size_t count, struct values v) {           \
        const stored *elements = buffer;                                                           \
        int wrong = 0;                                                                             \
        for (uint32_t i = 0; i < (uint32_t)count; i++)                                             \
            wrong |= elements[i] != (stored)encode(pattern(i, v.stamp) * v.scale + v.offset);      \
        return !wrong;                                                                             \
    }

/* The usual type, which callers inline. */
DEFINE_ELEMENT(f32, float, wide_pattern, )

#endif
