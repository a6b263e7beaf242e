/* fishplate: messages and collectives between processes, over shared memory, TCP and RDMA.
 *
 * Generated from ffi/c/src by `make header`. Do not edit. */

#ifndef FISHPLATE_H
#define FISHPLATE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// As `from`, receives from whichever rank sends first.
#define FISHPLATE_ANY_RANK 4294967295

// How a call or a request ended. `fishplate_last_error` has the details of all but `FISHPLATE_OK`.
typedef enum fishplate_status {
    // It worked.
    FISHPLATE_OK = 0,
    // An argument or a setting makes no sense. Nothing was sent.
    FISHPLATE_INVALID_ARGUMENT,
    // A peer died, or its connection broke.
    FISHPLATE_PEER_FAILED,
    // Ranks disagree on what they are doing.
    FISHPLATE_MISMATCH,
    // A deadline passed, or nothing moved for the timeout.
    FISHPLATE_TIMED_OUT,
    // A message was longer than its receive, which holds the first part.
    FISHPLATE_TRUNCATED,
    // The request was cancelled, or its comm was closed on this side.
    FISHPLATE_CANCELLED,
    // The peer closed its end, or left the group, in good order.
    FISHPLATE_CLOSED,
    // The peer does not let us in: another secret, job or protocol version.
    FISHPLATE_REFUSED,
    // Nothing answers at an address.
    FISHPLATE_UNREACHABLE,
    // The operating system or a device refused something.
    FISHPLATE_SYSTEM,
    // A bug in fishplate.
    FISHPLATE_INTERNAL,
} fishplate_status;

// Ranks that have joined each other. Any thread may use it.
typedef struct fishplate_group fishplate_group;

// An operation under way. A wait, or a test that sets `done`, consumes it.
typedef uint64_t fishplate_request;

// One of `FISHPLATE_I8` to `FISHPLATE_F64`.
typedef uint32_t fishplate_type;

// One of `FISHPLATE_SUM` to `FISHPLATE_BIT_XOR`.
typedef uint32_t fishplate_op;

// What a receive got.
typedef struct fishplate_received {
    // How many bytes were written.
    size_t bytes;
    // The sender's rank.
    uint32_t from;
} fishplate_received;

// `int8_t`.
#define FISHPLATE_I8 0

// `uint8_t`.
#define FISHPLATE_U8 1

// `int16_t`.
#define FISHPLATE_I16 2

// `uint16_t`.
#define FISHPLATE_U16 3

// `int32_t`.
#define FISHPLATE_I32 4

// `uint32_t`.
#define FISHPLATE_U32 5

// `int64_t`.
#define FISHPLATE_I64 6

// `uint64_t`.
#define FISHPLATE_U64 7

// IEEE 754 half precision, accumulated as `float`.
#define FISHPLATE_F16 8

// bfloat16, accumulated as `float`.
#define FISHPLATE_BF16 9

// `float`.
#define FISHPLATE_F32 10

// `double`.
#define FISHPLATE_F64 11

// The sum.
#define FISHPLATE_SUM 0

// The product.
#define FISHPLATE_PROD 1

// The least, or NaN if any is.
#define FISHPLATE_MIN 2

// The greatest, or NaN if any is.
#define FISHPLATE_MAX 3

// The sum, divided by the number of ranks.
#define FISHPLATE_AVG 4

// Bitwise and, of integers.
#define FISHPLATE_BIT_AND 5

// Bitwise or, of integers.
#define FISHPLATE_BIT_OR 6

// Bitwise exclusive or, of integers.
#define FISHPLATE_BIT_XOR 7

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Ends once every rank has entered the barrier. A null `request` makes the call block.
enum fishplate_status fishplate_barrier(const struct fishplate_group *g, fishplate_request *request);

// Sets `out` on every rank to `op` over all ranks' `in`, element by element. `in` may be `out`, but must not
// overlap it otherwise. Both are lent until the collective has ended. A null `request` makes the call block.
enum fishplate_status fishplate_allreduce(const struct fishplate_group *g,
                                          const void *in,
                                          void *out,
                                          size_t count,
                                          fishplate_type type,
                                          fishplate_op op,
                                          fishplate_request *request);

// Joins the group that the launcher's environment describes. Returns once all ranks have come.
enum fishplate_status fishplate_join(struct fishplate_group **g);

// Leaves and frees the group and its `fishplate_alloc` buffers, and cancels its pending requests. It does not
// wait for the other ranks. Call it once, when no other thread is using the group.
enum fishplate_status fishplate_leave(struct fishplate_group *g);

// This process's rank, or `UINT32_MAX` if `g` is null.
uint32_t fishplate_rank(const struct fishplate_group *g);

// The number of ranks, or 0 if `g` is null.
uint32_t fishplate_size(const struct fishplate_group *g);

// Allocates zeroed, page-aligned memory that ranks on this host use in place. It is not collective, and any
// part of the buffer may be passed.
enum fishplate_status fishplate_alloc(const struct fishplate_group *g, size_t bytes, void **buffer);

// Frees a buffer from `fishplate_alloc` that no request is using. A null `buffer` is ignored.
enum fishplate_status fishplate_free(const struct fishplate_group *g, void *buffer);

// Sends `bytes` to a rank, which may be this one. `in` must stay unchanged until the send has ended, which may
// wait for the matching receive. A null `request` makes the call block.
enum fishplate_status fishplate_send(const struct fishplate_group *g,
                                     const void *in,
                                     size_t bytes,
                                     uint32_t to,
                                     uint64_t tag,
                                     fishplate_request *request);

// Receives the next message with `tag` from a rank, or from `FISHPLATE_ANY_RANK`. A longer message fills `out`
// and gives `FISHPLATE_TRUNCATED`. `received` may be null. It is filled when the request is consumed, and like
// `out` must stay valid until then. A null `request` makes the call block.
enum fishplate_status fishplate_recv(const struct fishplate_group *g,
                                     void *out,
                                     size_t capacity,
                                     uint32_t from,
                                     uint64_t tag,
                                     struct fishplate_received *received,
                                     fishplate_request *request);

// Polls each rail once, steps the collectives and runs the callbacks that are due. It never blocks.
enum fishplate_status fishplate_progress(const struct fishplate_group *g);

// Sets `done`, after one round of progress if need be. If it is true, the request is consumed and the status
// is the operation's.
enum fishplate_status fishplate_test(const struct fishplate_group *g, fishplate_request request, bool *done);

// Blocks until the request ends, consumes it, and returns the operation's status.
enum fishplate_status fishplate_wait(const struct fishplate_group *g, fishplate_request request);

// Makes the request end as `FISHPLATE_CANCELLED`, unless it is done first. Any thread may call it. The request
// must still be consumed, and keeps its buffers until then.
enum fishplate_status fishplate_cancel(const struct fishplate_group *g, fishplate_request request);

// The text of this thread's last error, or an empty string. It is valid until this thread's next failure.
const char *fishplate_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* FISHPLATE_H */
