/* Reductions on a GPU, with the bits that reduce/arithmetic.rs gives on the processor.
 *
 * `make kernels` compiles this to reduce.ptx, with clang and none of CUDA's headers. Each kernel passes its type down as
 * a constant, so all that depends on the type folds away. */

#define INLINE static inline __attribute__((device, always_inline))
#define THREAD ((u64)__nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x() + __nvvm_read_ptx_sreg_tid_x())
#define THREADS ((u64)__nvvm_read_ptx_sreg_nctaid_x() * __nvvm_read_ptx_sreg_ntid_x())
/* A GPU faults unless the address is a multiple of the type's size. */
#define AT(type, address) (*(type *)(address))

INLINE float from_half(unsigned short bits) {
    float wide;
    __asm__("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return wide;
}

INLINE unsigned short to_half(float wide) {
    unsigned short bits;
    __asm__("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(wide));
    return bits;
}

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

/* The most that a thread loads or stores in one instruction. */
enum { VECTOR_BYTES = 16 };
typedef u32 vector __attribute__((vector_size(VECTOR_BYTES)));

/* Only a loop with a constant bound is unrolled in time for its values to stay in registers. */
#define EACH_LANE _Pragma("unroll") for (u32 lane = 0; lane < VECTOR_BYTES; lane++) if (lane < lanes)

/* In the order of `Op::ALL`. */
enum { SUM, PROD, MIN, MAX, AVG, BIT_AND, BIT_OR, BIT_XOR };
/* The bits of `flags`: which buffers hold partial results and not elements, and whether there are two operands. */
enum { FIRST_IS_PARTIAL = 1, SECOND_IS_PARTIAL = 2, TARGET_IS_PARTIAL = 4, HAS_SECOND = 8 };

enum { SIGNED, UNSIGNED, FLOAT, HALF, BRAIN_HALF };
typedef struct {
    u32 kind, bytes;
} type;

/* A value is the bits of a partial result, in the low end of a word. For halves that is a float. */
typedef u64 value;

INLINE int is_half(type t) { return t.kind == HALF || t.kind == BRAIN_HALF; }
INLINE int is_integer(type t) { return t.kind == SIGNED || t.kind == UNSIGNED; }
INLINE u32 bytes_in(type t, int is_partial) { return is_half(t) && is_partial ? 4 : t.bytes; }
INLINE u64 low_bytes(u64 bits, u32 bytes) { return bits & (~0ull >> (64 - 8 * bytes)); }
INLINE i64 with_sign(type t, value v) { return (i64)(v << (64 - 8 * t.bytes)) >> (64 - 8 * t.bytes); }

#define CAST(name, To, From) \
    INLINE To name(From from) { \
        To to; \
        __builtin_memcpy(&to, &from, sizeof to); \
        return to; \
    }
CAST(as_float, float, u32)
CAST(as_double, double, u64)
CAST(float_bits, u32, float)
CAST(double_bits, u64, double)

INLINE int is_nan(type t, value v) {
    return t.bytes == 8 ? __builtin_isnan(as_double(v)) : __builtin_isnan(as_float(v));
}

INLINE int is_less(type t, value a, value b) {
    if (t.kind == SIGNED) return with_sign(t, a) < with_sign(t, b);
    if (t.kind == UNSIGNED) return a < b;
    return t.bytes == 8 ? as_double(a) < as_double(b) : as_float(a) < as_float(b);
}

INLINE value sum(type t, value a, value b) {
    if (is_integer(t)) return low_bytes(a + b, t.bytes);
    return t.bytes == 8 ? double_bits(as_double(a) + as_double(b)) : float_bits(as_float(a) + as_float(b));
}

INLINE value product(type t, value a, value b) {
    if (is_integer(t)) return low_bytes(a * b, t.bytes);
    return t.bytes == 8 ? double_bits(as_double(a) * as_double(b)) : float_bits(as_float(a) * as_float(b));
}

/* Where neither float is less, merging the bits keeps a NaN, or the negative zero. */
INLINE value least(type t, value a, value b) {
    if (is_integer(t)) return is_less(t, a, b) ? a : b;
    return is_less(t, a, b) ? a : is_less(t, b, a) ? b : a | b;
}

INLINE value greatest(type t, value a, value b) {
    if (is_integer(t)) return is_less(t, a, b) ? b : a;
    value sign = 1ull << (8 * bytes_in(t, 1) - 1);
    return least(t, a ^ sign, b ^ sign) ^ sign;
}

INLINE value divided(type t, value v, u32 divisor) {
    if (!is_integer(t)) return t.bytes == 8 ? double_bits(as_double(v) / divisor) : float_bits(as_float(v) / divisor);
    if (t.kind == UNSIGNED) return t.bytes == 8 ? v / divisor : (u32)v / divisor;
    return t.bytes == 8 ? (u64)((i64)v / (i64)divisor) : low_bytes((int)with_sign(t, v) / (int)divisor, t.bytes);
}

INLINE value widened(type t, u64 bits, int is_partial) {
    if (is_partial || !is_half(t)) return bits;
    return t.kind == HALF ? float_bits(from_half(bits)) : bits << 16;
}

/* What is stored. Every NaN becomes the positive quiet one, which a GPU's own instructions do not yield. */
INLINE u64 narrowed(type t, value v, int is_partial) {
    if (is_integer(t)) return v;
    if (t.kind == HALF && !is_partial) return is_nan(t, v) ? 0x7e00 : to_half(as_float(v));
    if (is_nan(t, v)) v = t.bytes == 8 ? 0x7ff8000000000000 : 0x7fc00000;
    return t.kind == BRAIN_HALF && !is_partial ? (u32)(v + 0x7fff + (v >> 16 & 1)) >> 16 : v;
}

INLINE u64 load_one(const u8 *at, u32 bytes) {
    return bytes == 1 ? AT(u8, at) : bytes == 2 ? AT(u16, at) : bytes == 4 ? AT(u32, at) : AT(u64, at);
}

INLINE void store_one(u8 *at, u32 bytes, u64 bits) {
    if (bytes == 1) AT(u8, at) = bits;
    if (bytes == 2) AT(u16, at) = bits;
    if (bytes == 4) AT(u32, at) = bits;
    if (bytes == 8) AT(u64, at) = bits;
}

/* Reads `lanes` values from `index` on: one, or whole vectors. An operand need not be aligned as the target is. */
INLINE void load_as(type t, int is_partial, const u8 *buffer, u64 index, u32 lanes, value *values) {
    const u32 bytes = bytes_in(t, is_partial);
    const u8 *at = buffer + index * bytes;
    if (lanes > 1 && (u64)at % VECTOR_BYTES == 0) {
        vector words = {0};
        EACH_LANE {
            u32 byte = lane * bytes % VECTOR_BYTES;
            if (byte == 0) words = AT(vector, at + lane * bytes);
            values[lane] = bytes == 8 ? words[byte / 4] | (u64)words[byte / 4 + 1] << 32
                                      : low_bytes(words[byte / 4] >> byte % 4 * 8, bytes);
        }
    } else {
        EACH_LANE values[lane] = load_one(at + lane * bytes, bytes);
    }
    EACH_LANE values[lane] = widened(t, values[lane], is_partial);
}

INLINE void store_as(type t, int is_partial, u8 *buffer, u64 index, u32 lanes, const value *values) {
    const u32 bytes = bytes_in(t, is_partial);
    u8 *at = buffer + index * bytes;
    if (lanes == 1) {
        store_one(at, bytes, narrowed(t, values[0], is_partial));
        return;
    }
    const vector zeros = {0};
    vector words = zeros;
    EACH_LANE {
        u32 byte = lane * bytes % VECTOR_BYTES;
        u64 bits = narrowed(t, values[lane], is_partial);
        words[byte / 4] |= (u32)bits << byte % 4 * 8;
        if (bytes == 8) words[byte / 4 + 1] = bits >> 32;
        if (byte + bytes < VECTOR_BYTES) continue;
        AT(vector, at + lane * bytes - byte) = words;
        words = zeros;
    }
}

/* `into = first op second`, or with one operand a change of form. `divisor` is 1 unless an average is finished. */
typedef struct {
    const u8 *first, *second;
    u8 *into;
    u64 count;
    u32 op, divisor, flags;
} reduction;

INLINE void load(type t, int is_partial, const u8 *buffer, u64 index, u32 lanes, value *values) {
    if (is_half(t) && is_partial) load_as(t, 1, buffer, index, lanes, values);
    else load_as(t, 0, buffer, index, lanes, values);
}

/* All threads take the same branches, which cost nothing beside the memory. */
INLINE void reduce_lanes(type t, reduction r, u64 index, u32 lanes) {
#define SET(expression) do { EACH_LANE a[lane] = expression; } while (0)
    value a[VECTOR_BYTES] = {0}, b[VECTOR_BYTES] = {0};
    load(t, r.flags & FIRST_IS_PARTIAL, r.first, index, lanes, a);
    if (r.flags & HAS_SECOND) {
        load(t, r.flags & SECOND_IS_PARTIAL, r.second, index, lanes, b);
        if (r.op == PROD) SET(product(t, a[lane], b[lane]));
        else if (r.op == MIN) SET(least(t, a[lane], b[lane]));
        else if (r.op == MAX) SET(greatest(t, a[lane], b[lane]));
        else if (is_integer(t) && r.op == BIT_AND) SET(a[lane] & b[lane]);
        else if (is_integer(t) && r.op == BIT_OR) SET(a[lane] | b[lane]);
        else if (is_integer(t) && r.op == BIT_XOR) SET(a[lane] ^ b[lane]);
        else SET(sum(t, a[lane], b[lane]));
    }
    if (r.divisor > 1) SET(divided(t, a[lane], r.divisor));
    if (is_half(t) && r.flags & TARGET_IS_PARTIAL) store_as(t, 1, r.into, index, lanes, a);
    else store_as(t, 0, r.into, index, lanes, a);
#undef SET
}

/* Vectors that are aligned in the target, and single elements before and after them. A grid of any size will do. */
INLINE void reduce(type t, reduction r) {
    const u32 lanes = VECTOR_BYTES / t.bytes;
    u64 head = -(u64)r.into % VECTOR_BYTES;
    head = r.flags & TARGET_IS_PARTIAL ? head / bytes_in(t, 1) : head / bytes_in(t, 0);
    if (head > r.count) head = r.count;
    const u64 body = (r.count - head) / lanes * lanes;
    for (u64 index = THREAD * lanes; index < body; index += THREADS * lanes) reduce_lanes(t, r, head + index, lanes);
    for (u64 index = THREAD; index < r.count - body; index += THREADS) {
        reduce_lanes(t, r, index < head ? index : index + body, 1);
    }
}

/* The names are those of `DataType`. */
#define KERNEL(name, kind, bytes) \
    extern "C" __attribute__((global)) void reduce_##name(const u8 *first, const u8 *second, u8 *into, u64 count, \
                                                          u32 op, u32 divisor, u32 flags) { \
        reduce({kind, bytes}, {first, second, into, count, op, divisor, flags}); \
    }
KERNEL(i8, SIGNED, 1)
KERNEL(u8, UNSIGNED, 1)
KERNEL(i16, SIGNED, 2)
KERNEL(u16, UNSIGNED, 2)
KERNEL(i32, SIGNED, 4)
KERNEL(u32, UNSIGNED, 4)
KERNEL(i64, SIGNED, 8)
KERNEL(u64, UNSIGNED, 8)
KERNEL(f16, HALF, 2)
KERNEL(bf16, BRAIN_HALF, 2)
KERNEL(f32, FLOAT, 4)
KERNEL(f64, FLOAT, 8)
