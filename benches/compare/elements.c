#include "elements.h"

#include <string.h>

/* Two bits of a hash, so that the pattern has no period for a misplaced chunk to hide in. */
static inline int32_t narrow_pattern(uint32_t index, uint32_t stamp) {
    return (int32_t)((index + stamp) * 0x9e3779b1u >> 30);
}

static inline uint32_t float_bits(int32_t whole) {
    union {
        float value;
        uint32_t bits;
    } number = {(float)whole};
    return number.bits;
}

/* Exact for the numbers from 0 to 256. */
static inline uint32_t bf16_bits(int32_t whole) { return float_bits(whole) >> 16; }
static inline uint32_t f16_bits(int32_t whole) {
    /* Converting on one side of a branch only would keep the loops from vectorising. */
    int32_t bits = (int32_t)(float_bits(whole) >> 13) - ((127 - 15) << 10);
    return bits > 0 ? (uint32_t)bits : 0;
}

/* No value is negative, so a signed type has the same bits as an unsigned one. */
DEFINE_ELEMENT(u8, uint8_t, narrow_pattern, )
DEFINE_ELEMENT(u16, uint16_t, narrow_pattern, )
DEFINE_ELEMENT(u32, uint32_t, wide_pattern, )
DEFINE_ELEMENT(u64, uint64_t, wide_pattern, )
DEFINE_ELEMENT(f16, uint16_t, narrow_pattern, f16_bits)
DEFINE_ELEMENT(bf16, uint16_t, narrow_pattern, bf16_bits)
DEFINE_ELEMENT(f64, double, wide_pattern, )

static const struct element elements[] = {
    {"i8", LINK_I8, 1, fill_u8, holds_u8},     {"u8", LINK_U8, 1, fill_u8, holds_u8},
    {"i16", LINK_I16, 2, fill_u16, holds_u16}, {"u16", LINK_U16, 2, fill_u16, holds_u16},
    {"i32", LINK_I32, 4, fill_u32, holds_u32}, {"u32", LINK_U32, 4, fill_u32, holds_u32},
    {"i64", LINK_I64, 8, fill_u64, holds_u64}, {"u64", LINK_U64, 8, fill_u64, holds_u64},
    {"f16", LINK_F16, 2, fill_f16, holds_f16}, {"bf16", LINK_BF16, 2, fill_bf16, holds_bf16},
    {"f32", LINK_F32, 4, fill_f32, holds_f32}, {"f64", LINK_F64, 8, fill_f64, holds_f64},
};

const struct element *element_named(const char *name) {
    for (size_t i = 0; i < sizeof elements / sizeof *elements; i++)
        if (strcmp(elements[i].name, name) == 0) return &elements[i];
    return NULL;
}
