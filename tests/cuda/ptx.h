/* An interpreter for the PTX that the library carries. It knows the instructions that clang uses for those kernels, and
 * refuses all others. */
#pragma once
#include "driver.h"

enum { PARAMETERS_MAX = 16, NUMBERED_MAX = 1024, CONSTANTS_MAX = 1024 };

/* Every operand is a slot: a special register, a parameter, a register of one of six kinds, or a constant. */
enum {
    THREAD_SLOT,
    THREADS_SLOT,
    BLOCK_SLOT,
    BLOCKS_SLOT,
    PARAMETER_SLOTS,
    REGISTER_SLOTS = PARAMETER_SLOTS + PARAMETERS_MAX,
    CONSTANT_SLOTS = REGISTER_SLOTS + 6 * NUMBERED_MAX,
    SLOTS = CONSTANT_SLOTS + CONSTANTS_MAX,
};

#define EACH_OPCODE(X)                                                                                                 \
    X(mov) X(cvta) X(cvt) X(ld) X(st) X(add) X(sub) X(mul) X(div) X(neg) X(min) X(max) X(and) X(or) X(xor) X(shl)      \
    X(shr) X(bfe) X(setp) X(selp) X(bra) X(ret)
#define OPCODE(name) OP_##name,
enum opcode { EACH_OPCODE(OPCODE) };

/* The outcomes for which a comparison holds. */
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

/* `kind` is the letter of its name: b, u, s or f. */
struct type {
    char kind;
    int bits;
};

struct instruction {
    enum opcode opcode;
    /* The second is that of a conversion's source. */
    struct type types[2];
    int outcomes, lanes;
    bool is_wide, is_negated;
    /* The slot of its predicate, or 0. */
    int guard;
    /* As they are written. An address is a slot and `offset`, and a branch has its label's number there. */
    int slots[5];
    int64_t offset;
};

struct kernel {
    int parameters, parameter_bytes[PARAMETERS_MAX];
    int constant_count;
    uint64_t constants[CONSTANTS_MAX];
    /* Where each label is in `code`. */
    int labels[NUMBERED_MAX];
    struct instruction code[];
};

/* ptx_parse.c. It is null if there is no such entry. The caller frees it. */
HIDDEN struct kernel *parse_kernel(const char *ptx, const char *name);

/* ptx_run.c. `slots` has the parameters. */
HIDDEN void run_kernel(const struct kernel *kernel, uint64_t slots[SLOTS], unsigned blocks, unsigned threads);
