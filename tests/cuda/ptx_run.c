/* Runs a kernel's threads one after another. */
#include "ptx.h"

#include <math.h>
#include <string.h>

union real {
    uint64_t bits;
    _Float16 f16;
    float f32;
    double f64;
};

/* The allocations that a kernel has used last. */
struct memory {
    struct allocation recent[4];
    unsigned next;
};

static inline uint64_t extended(struct type type, uint64_t bits) {
    int unused = (64 - type.bits) & 63;
    return type.kind == 's' ? (uint64_t)((int64_t)(bits << unused) >> unused) : bits << unused >> unused;
}

static double real_of(struct type type, uint64_t bits) {
    union real real = {bits};
    if (type.kind != 'f')
        return type.kind == 's' ? (double)(int64_t)extended(type, bits) : (double)extended(type, bits);
    return type.bits == 16 ? (double)real.f16 : type.bits == 32 ? real.f32 : real.f64;
}

/* A double has so many more digits than a float that rounding twice does no harm. A GPU's NaN has all bits set. */
static uint64_t bits_of(struct type type, double value) {
    if (isnan(value))
        return ~0ull >> (65 - type.bits);
    if (type.bits == 16)
        return (union real){.f16 = value}.bits;
    return type.bits == 32 ? (union real){.f32 = value}.bits : (union real){.f64 = value}.bits;
}

static inline int compare(struct type type, uint64_t a, uint64_t b) {
    if (type.kind == 'f') {
        double x = real_of(type, a), y = real_of(type, b);
        return x < y ? LESS : x > y ? GREATER : x == y ? EQUAL : UNORDERED;
    }
    return a == b ? EQUAL : (type.kind == 's' ? (int64_t)a < (int64_t)b : a < b) ? LESS : GREATER;
}

static char *locate(struct memory *memory, uint64_t at, size_t bytes) {
    if (at & (bytes - 1))
        misuse("a kernel uses a misaligned address");
    for (struct allocation *known = memory->recent; known < memory->recent + 4; known++)
        if (at >= known->base && at + bytes <= known->base + known->bytes)
            return known->backing + (at - known->base);
    if (!backing(at, bytes) || find_allocation(at)->kind == PINNED)
        misuse("a kernel uses memory that is not on the device");
    memory->recent[memory->next++ % 4] = *find_allocation(at);
    return backing(at, bytes);
}

static void access_memory(const struct instruction *it, uint64_t *slots, struct memory *memory) {
    const bool is_load = it->opcode == OP_ld;
    const size_t bytes = it->types[0].bits / 8;
    char *at = locate(memory, slots[it->slots[is_load ? it->lanes : 0]] + it->offset, bytes * it->lanes);
    for (int lane = 0; lane < it->lanes; lane++, at += bytes) {
        uint64_t *value = &slots[it->slots[lane + !is_load]];
        is_load ? memcpy(value, at, bytes) : memcpy(at, value, bytes);
        if (is_load)
            *value = extended(it->types[0], *value);
    }
}

static inline uint64_t compute(const struct instruction *it, const uint64_t *slots) {
    const struct type type = it->types[0];
    const uint64_t first = slots[it->slots[1]], second = slots[it->slots[2]], third = slots[it->slots[3]];
    const uint64_t a = extended(type, first), b = extended(type, second);
    const bool is_real = type.kind == 'f', is_signed = type.kind == 's';
    const uint32_t shift = second;
    switch (it->opcode) {
    case OP_mov:
    case OP_cvta: return a;
    case OP_selp: return third ? a : b;
    case OP_setp: return (compare(type, a, b) & it->outcomes) != 0;
    case OP_add: return is_real ? bits_of(type, real_of(type, a) + real_of(type, b)) : a + b;
    case OP_mul: return is_real ? bits_of(type, real_of(type, a) * real_of(type, b)) : a * b;
    case OP_div:
        if (is_real)
            return bits_of(type, real_of(type, a) / real_of(type, b));
        return is_signed ? (uint64_t)((int64_t)a / (int64_t)b) : a / b;
    case OP_cvt:
        if (is_real)
            return bits_of(type, real_of(it->types[1], first));
        if (it->types[1].kind != 'f')
            return extended(it->types[1], first);
        break;
    default: break;
    }
    switch (is_real ? OP_ret : it->opcode) {
    case OP_sub: return a - b;
    case OP_neg: return -a;
    case OP_min: return compare(type, a, b) == LESS ? a : b;
    case OP_max: return compare(type, a, b) == LESS ? b : a;
    case OP_and: return a & b;
    case OP_or: return a | b;
    case OP_xor: return a ^ b;
    case OP_shl: return shift < 64 ? a << shift : 0;
    case OP_shr: return is_signed ? (uint64_t)((int64_t)a >> (shift < 64 ? shift : 63)) : shift < 64 ? a >> shift : 0;
    case OP_bfe: return extended((struct type){type.kind, third}, a >> shift);
    default: misuse("the interpreter does not know an instruction for its type");
    }
}

static void run_thread(const struct kernel *kernel, uint64_t *slots, struct memory *memory) {
    for (const struct instruction *next = kernel->code;;) {
        const struct instruction *it = next++;
        if (it->guard && (slots[it->guard] != 0) == it->is_negated)
            continue;
        if (it->opcode == OP_ret)
            return;
        if (it->opcode == OP_bra)
            next = kernel->code + kernel->labels[it->offset];
        else if (it->opcode == OP_ld || it->opcode == OP_st)
            access_memory(it, slots, memory);
        else
            slots[it->slots[0]] = it->is_wide ? compute(it, slots) : extended(it->types[0], compute(it, slots));
    }
}

/* Last thread first, since a GPU promises no order. */
void run_kernel(const struct kernel *kernel, uint64_t slots[SLOTS], unsigned blocks, unsigned threads) {
    struct memory memory = {0};
    memcpy(slots + CONSTANT_SLOTS, kernel->constants, sizeof kernel->constants);
    slots[BLOCKS_SLOT] = blocks, slots[THREADS_SLOT] = threads;
    for (slots[BLOCK_SLOT] = blocks; slots[BLOCK_SLOT]--;)
        for (slots[THREAD_SLOT] = threads; slots[THREAD_SLOT]--;)
            run_thread(kernel, slots, &memory);
}
