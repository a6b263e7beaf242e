/* fishplate: messages, reads, writes and collectives between processes, over shared memory, TCP and RDMA.
 *
 * - A pointer must not be null unless the comment allows it. A null one gives FISHPLATE_INVALID_ARGUMENT, and the
 *   call has no effect.
 * - So does a handle that has ended, until 1024 more of its type have, and a request that has been consumed or is
 *   another domain's.
 * - A handle, buffer or text that is passed in stays the caller's, and is used only during the call, unless the
 *   comment says that it is lent for longer or that it ends. One described as another function owns and lends as that.
 * - No call may be under way on a handle that is being ended, but for those that cancel, abort or close.
 * - Outputs are written only on success, but for a test's `done` and a truncated receive's `received`.
 * - A call that starts a request succeeds unless an argument is wrong. Other errors are the request's.
 * - Buffers are host memory. For GPU memory, see `fishplate_on_stream`.
 * - Texts are UTF-8 and end in a zero.
 *
 * Collectives:
 * - Any thread may call one, but all ranks must start the same ones in the same order. A null `request` makes the
 *   call block.
 * - Buffers stay the caller's, and are lent until the collective has ended. An empty one may be null. Any part of a
 *   `fishplate_alloc` buffer may be passed, and ranks may mix such buffers with others.
 * - Counts and offsets are in elements. Where a buffer holds a share for each rank, `count` is one share.
 * - A list has an entry for each rank, and is copied before the call returns. Null offsets mean that the shares
 *   follow each other without gaps. Shares that are written must not overlap.
 * - If `in` and `out` overlap other than in place, the result is right or the status FISHPLATE_INVALID_ARGUMENT.
 * - Those with a root, and the permute, do not synchronise: a rank that only sends may finish first, and then hears
 *   of a failure on a later call.
 * - A wrong argument leaves the group usable. After any other failure, `out` may hold anything, and every later
 *   collective fails too.
 *
 * Generated from ffi/c/src by `make header`. Do not edit. */

#ifndef FISHPLATE_H
#define FISHPLATE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The position of a rank that is not in a subdivision, and of the source's parent.
#define FISHPLATE_NO_POSITION 4294967295

// The most children of a position. Only the source has more than two.
#define FISHPLATE_CHILDREN_MAX 4

// As `from`, receives from whichever rank sends first.
#define FISHPLATE_ANY_RANK 4294967295

// The most ranks in a group.
#define FISHPLATE_RANKS_MAX 65536

// As `colour`, keeps this rank out of all the subgroups.
#define FISHPLATE_NO_COLOUR 4294967295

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
    // A user's reducer failed, on this rank or another.
    FISHPLATE_REDUCER_FAILED,
    // A read or write reached outside its region, or the region has been withdrawn or is not that peer's.
    FISHPLATE_DENIED,
} fishplate_status;

// How much an event matters.
typedef enum fishplate_log_level {
    // Something is broken.
    FISHPLATE_LOG_ERROR = 1,
    // A rail has failed, a job seems to be stuck, or the like.
    FISHPLATE_LOG_WARN,
    // What was chosen and why, such as each peer's rail.
    FISHPLATE_LOG_INFO,
    // Details, such as each change of algorithm.
    FISHPLATE_LOG_DEBUG,
} fishplate_log_level;

// What a rank is doing, in a word.
typedef enum fishplate_rank_state {
    // It is in no collective, and none of its messages is stuck.
    FISHPLATE_STATE_COMPUTING,
    // It is in a collective that moves.
    FISHPLATE_STATE_COMMUNICATING,
    // Its operation makes no progress.
    FISHPLATE_STATE_WAITING,
    // A collective has failed.
    FISHPLATE_STATE_FAILED,
    // Its process exists but does not run, as when it has been stopped.
    FISHPLATE_STATE_NOT_ANSWERING,
    // Its host does not answer.
    FISHPLATE_STATE_OUT_OF_REACH,
    // Its process goes on without this group.
    FISHPLATE_STATE_LEFT,
    // Its process has ended, or listens no more.
    FISHPLATE_STATE_GONE,
} fishplate_rank_state;

// Who receives a broadcast from whom. With several hosts, subdivision 0 has one leader of each, and subdivision
// h + 1 has the ranks of host h. With one host there is one subdivision. A plan belongs to no group.
typedef struct fishplate_broadcast_plan fishplate_broadcast_plan;

// One user's hold on a clique: this process's ranks among a list of devices.
typedef struct fishplate_clique fishplate_clique;

// A process's cliques, by their lists of devices. Each local device has one domain, which all its cliques share.
typedef struct fishplate_clique_cache fishplate_clique_cache;

// A connect under way.
typedef struct fishplate_connecting fishplate_connecting;

// A process's rails, connections and memory, and the engine that makes its requests advance.
typedef struct fishplate_domain fishplate_domain;

// Ranks that have joined each other.
typedef struct fishplate_group fishplate_group;

// A join under way.
typedef struct fishplate_joining fishplate_joining;

// Takes connections from any number of peers.
typedef struct fishplate_listen_comm fishplate_listen_comm;

// Equal blocks of one `fishplate_domain_alloc` buffer, under one registration. Each has one holder at a time.
typedef struct fishplate_pool fishplate_pool;

// Receives tagged messages from one peer.
typedef struct fishplate_recv_comm fishplate_recv_comm;

// A reduction over plain structs, for the collectives whose names end in `_with`. It belongs to no group.
typedef struct fishplate_reducer fishplate_reducer;

// Keeps some of the caller's memory open to peers' reads and writes.
typedef struct fishplate_region fishplate_region;

// Keeps some of the caller's memory registered.
typedef struct fishplate_registration fishplate_registration;

// A peer's region, as a group or a comm reaches it.
typedef struct fishplate_remote fishplate_remote;

// Owns the lists and texts of a `fishplate_survey` or a `fishplate_activity`.
typedef struct fishplate_report fishplate_report;

// Sends tagged messages to one peer. Those with the same tag are received in order.
typedef struct fishplate_send_comm fishplate_send_comm;

// Ranks that pass the data down a binary tree.
typedef struct fishplate_subdivision {
    // The rank at each position. The list is the plan's, and ends with it.
    const uint32_t *ranks;
    // The number of positions.
    uint32_t size;
    // The position that has the data first.
    uint32_t source;
} fishplate_subdivision;

// A rank's place in a subdivision. One that is not in it has no position, no parent and no children.
typedef struct fishplate_tree_node {
    // Its own position.
    uint32_t position;
    // The position that it receives from.
    uint32_t parent;
    // How many positions it sends to.
    uint32_t child_count;
    // Those positions, in order.
    uint32_t children[FISHPLATE_CHILDREN_MAX];
} fishplate_tree_node;

// How a domain works. Zero it and set what you need: a null or 0 field comes from the environment.
typedef struct fishplate_settings {
    // As `FISHPLATE_RAILS`, such as `"shm,tcp:eth0"`. With `""`, the best rail for each peer is chosen.
    const char *rails;
    // As `FISHPLATE_TIMEOUT`: how long a join or an operation may make no progress.
    double timeout_seconds;
    // As `FISHPLATE_SECRET`: what both sides of a connection to a `host:port` must know.
    const char *secret;
    // As `FISHPLATE_JOB`: keeps jobs that share a secret apart.
    const char *job;
} fishplate_settings;

// One of this process's devices.
typedef struct fishplate_device {
    // Its number in this process.
    uint32_t ordinal;
    // Its number among all processes' devices.
    uint64_t global_id;
} fishplate_device;

// Names a group that is about to form, and carries its secret. Pass it to the ranks by a way that you trust.
typedef struct fishplate_unique_id {
    // They may be copied freely.
    uint8_t bytes[128];
} fishplate_unique_id;

// Writes the unique id of the clique of these `size` devices into `id`, and returns 0. Any other value fails the
// ask. All processes must get the same id, and an id forms one clique only. The pointers are lent for this call.
// It may block and may call fishplate, but must not throw.
typedef int (*fishplate_clique_id_callback)(void *context,
                                            const uint64_t *global_ids,
                                            uint32_t size,
                                            struct fishplate_unique_id *id);

// An operation under way on one domain. It is never 0. A wait, a test that sets `done`, or a callback consumes it.
typedef uint64_t fishplate_request;

// One of `FISHPLATE_I8` to `FISHPLATE_F64`.
typedef uint32_t fishplate_type;

// One of `FISHPLATE_SUM` to `FISHPLATE_BIT_XOR`.
typedef uint32_t fishplate_op;

// Fills an allreduce's input and returns 0. Any other value fails that call with `FISHPLATE_INVALID_ARGUMENT`,
// before it has begun. It runs on the caller's thread before the call returns, even if that only starts a request.
typedef int (*fishplate_prepare)(void *context);

// What a receive got.
typedef struct fishplate_received {
    // How many bytes were written.
    size_t bytes;
    // The sender: its rank in a group, or at a listener the `fishplate_recv_comm_id` of its comm.
    uint32_t from;
} fishplate_received;

// All that a peer needs to connect to a listener, its secret included. Pass it by a way that you trust.
typedef struct fishplate_listen_handle {
    // They may be copied freely.
    uint8_t bytes[128];
} fishplate_listen_handle;

// What one rail has carried between this domain and one peer.
//
// Bytes are those of messages, reads and writes, and count again if they are sent again. A region's owner does not
// count what a peer or a device moves without its help. Collectives among the ranks of one host work in shared memory
// without messages, and are not counted.
typedef struct fishplate_counters {
    // Such as `process 4711 on node7`, cut to fit.
    char peer[128];
    // Our end: `shm`, or such as `tcp:eth0` or `verbs:mlx5_0`.
    char rail[96];
    // Whether it reaches the peer now.
    bool is_up;
    // To the peer.
    uint64_t bytes_sent;
    // From the peer.
    uint64_t bytes_received;
    // A message that is striped counts on the rail that announced it.
    uint64_t messages_sent;
    // As `messages_sent`.
    uint64_t messages_received;
    // How often it has failed while the peer lived, so that its work had to move.
    uint64_t failovers;
    // Transfers that found their buffer registered with the RDMA device already.
    uint64_t cache_hits;
} fishplate_counters;

// What a domain has asked of its RDMA devices since it was made.
typedef struct fishplate_verbs_counters {
    // Whether it has a device. If not, the rest is 0.
    bool has_device;
    // Requests put on send queues: frames, reads, writes, returned credit and probes.
    uint64_t work_requests;
    // Those whose bytes went to the device inside the request.
    uint64_t inlined;
    // Those that asked whether a link lives and how quick it is, or that reported on it.
    uint64_t probes;
    // Those that asked for a completion.
    uint64_t signalled;
    // Calls of `ibv_post_send`. Each posts one list of requests.
    uint64_t posts;
    // RDMA writes straight from a caller's buffer, or inline.
    uint64_t writes;
    // RDMA reads straight into a caller's buffer.
    uint64_t reads;
    // Bytes of messages, reads and writes that were copied in order to be sent.
    uint64_t copied_bytes;
    // Those of them that would have gone in place, if the memory at both ends had been registered.
    uint64_t staged_bytes;
    // Registrations of callers' memory.
    uint64_t registrations;
    // Uses of callers' memory that found it registered.
    uint64_t cache_hits;
} fishplate_verbs_counters;

// Lets whoever is connected to a region's owner read and write the region. It holds a secret, so pass it by a way
// that you trust.
typedef struct fishplate_region_key {
    // Plain bytes, with a checksum.
    uint8_t bytes[128];
} fishplate_region_key;

// Which group to join, and as which rank. Exactly one of `id` and `root` is null.
typedef struct fishplate_rendezvous {
    // The ranks meet where this was made.
    const struct fishplate_unique_id *id;
    // Rank 0 listens at this `host:port`, or leaves its address in this shared `/folder`. All ranks need the same
    // secret and job.
    const char *root;
    // This process's number, from 0.
    uint32_t rank;
    // The number of ranks.
    uint32_t size;
} fishplate_rendezvous;

// Takes one event. `text` has no newline at its end, and is lent for this call. It runs on any thread, the library's
// own too, and on several at once. It must not call fishplate or throw, and holds communication up while it runs.
typedef void (*fishplate_log_callback)(void *context, enum fishplate_log_level level, const char *text);

// A serialised object, in the caller's memory.
typedef struct fishplate_object {
    // It has room for the reduction's `bytes_max`.
    void *data;
    // The object's length.
    size_t bytes;
} fishplate_object;

// Merges `other` into `object`, whose room is `bytes_max`, sets `object->bytes` to the new length, and returns 0. If
// the result does not fit, it only sets the length. Any other return value says that an object makes no sense.
//
// Neither object is aligned, both are lent for this call only, and `object->data` must not be changed. Objects are
// merged in any order and grouping. It runs on whichever thread makes progress, and must not call fishplate or throw.
typedef int (*fishplate_merge)(void *context,
                               struct fishplate_object *object,
                               size_t bytes_max,
                               const void *other,
                               size_t other_bytes);

// All of a pool's memory.
typedef struct fishplate_pool_facts {
    // The first block. A block's distance from here is its offset in the region, and in a batch over this memory.
    void *memory;
    // How many blocks follow each other there.
    size_t blocks;
    // The length of each.
    size_t block_bytes;
    // How many are not on loan.
    size_t available;
} fishplate_pool_facts;

// How a rank recovers.
typedef struct fishplate_recovery_options {
    // How often this rank has been started again.
    uint32_t attempt;
    // How many other ranks keep a copy of each local model. All ranks must have the same number.
    uint32_t replicas;
    // How much the log of collectives may hold. Beyond that the job runs on, but cannot recover until its next
    // checkpoint.
    size_t log_bytes_max;
} fishplate_recovery_options;

// Serialises a model, sets `global` and `global_bytes` to the result and returns 0. Any other value ends the job. The
// bytes stay the caller's, and are copied once this has returned. It must not call fishplate or throw.
typedef int (*fishplate_save)(void *context, const void **global, size_t *global_bytes);

// Folds each of the `count` elements of `other` into that of `accumulator`, and returns 0. Any other value fails
// the collective, as `FISHPLATE_REDUCER_FAILED`. Both arrays are aligned, do not overlap, and are lent for this call
// only.
//
// It must be associative and commutative, and the same on all ranks. It runs on whichever thread makes progress,
// which may be the library's own, and on several at once if several domains use it.
// It must not call fishplate or throw.
typedef int (*fishplate_combine)(void *context, void *accumulator, const void *other, size_t count);

// One range of a batch.
typedef struct fishplate_batch_entry {
    // In the caller's buffer.
    size_t local_offset;
    // In the region.
    size_t remote_offset;
    // How many move.
    size_t bytes;
} fishplate_batch_entry;

// A message of one `uint64_t` to a region's owner, sent once all of a batch is in place, and only if it succeeds.
typedef struct fishplate_notice {
    // What the owner receives it with.
    uint64_t tag;
    // What the owner receives.
    uint64_t value;
} fishplate_notice;

// One rail of a rank.
typedef struct fishplate_rail_activity {
    // As in `fishplate_counters`.
    const char *name;
    // How many ranks it reaches.
    uint32_t peers;
    // How many it has reached before, and does not now.
    uint32_t peers_down;
    // How often its work had to move.
    uint64_t failovers;
} fishplate_rail_activity;

// What a rank is doing in one group. Of a rank that gives no answer, only the first three are known.
typedef struct fishplate_rank_activity {
    // The name of its host.
    const char *host;
    // Its process id there.
    uint32_t process;
    // In a word.
    enum fishplate_rank_state state;
    // How many collectives it has begun.
    uint64_t collectives;
    // The last of those, such as `allreduce(sum of 1000 f32)`, or null.
    const char *last_collective;
    // What it is in now, or null.
    const char *operation;
    // For how long that has made no progress, or 0 if only for a moment.
    double stalled_seconds;
    // Up to eight of the ranks that it waits for directly.
    const uint32_t *waits_for;
    // How many there are.
    size_t waits_for_count;
    // Why its collectives have failed, or null.
    const char *failure;
    // What connects it to the group's other ranks.
    const struct fishplate_rail_activity *rails;
    // How many there are.
    size_t rail_count;
} fishplate_rank_activity;

// All ranks of a group, on whichever hosts.
typedef struct fishplate_group_activity {
    // The same on all hosts, for as long as the group lives.
    uint64_t id;
    // The `id` of the group that was joined: this one, or the one from which it stems by splitting or shrinking.
    uint64_t origin;
    // By rank.
    const struct fishplate_rank_activity *ranks;
    // How many there are.
    size_t rank_count;
    // Who holds up a collective that has stalled, in words, or null.
    const char *obstacle;
} fishplate_group_activity;

// The groups that have a rank on this host and belong to this user. An empty list is null.
typedef struct fishplate_activity {
    // Each that was joined is followed by those that were made from it.
    const struct fishplate_group_activity *groups;
    // How many there are.
    size_t group_count;
    // Processes here that have a group and do not answer, unless one of `groups` shows them.
    const uint32_t *silent_processes;
    // How many there are.
    size_t silent_process_count;
} fishplate_activity;

// A network interface.
typedef struct fishplate_interface {
    // Such as `eth0`.
    const char *name;
    // Without the link-local ones.
    const char *const *addresses;
    // For each address, the bits that name its subnet.
    const uint8_t *prefix_lengths;
    // How many there are.
    size_t address_count;
    // Such as `up` or `down`, or null if the kernel does not say.
    const char *state;
    // Its line rate, or 0.
    uint32_t megabits_per_second;
    // The largest packet, or 0.
    uint32_t mtu_bytes;
    // Whether it may carry data between hosts.
    bool is_used;
} fishplate_interface;

// An address of an RDMA port.
typedef struct fishplate_gid {
    // As in `verbs:DEVICE:gid=INDEX`.
    uint8_t index;
    // An IPv4 one is given as such.
    const char *address;
    // Such as `RoCE v2`, or null.
    const char *kind;
    // The network interface whose address it is, or null.
    const char *interface_name;
} fishplate_gid;

// A port of an RDMA device.
typedef struct fishplate_rdma_port {
    // Such as `mlx5_0`.
    const char *device;
    // From 1.
    uint8_t number;
    // Such as `ACTIVE` or `DOWN`.
    const char *state;
    // `InfiniBand` or `Ethernet`.
    const char *link_layer;
    // Such as `100 Gb/sec (4X EDR)`.
    const char *rate;
    // The entries of its address table that are not empty.
    const struct fishplate_gid *gids;
    // How many there are.
    size_t gid_count;
    // The address and MTU with which it carries data, or null if it carries none.
    const char *usage;
    // The GID that it then sends from, or -1.
    int16_t gid_index;
    // The largest path MTU that it then offers, or 0.
    uint16_t mtu_bytes;
} fishplate_rdma_port;

// A GPU.
typedef struct fishplate_gpu {
    // As in `FISHPLATE_GPU`.
    const char *pci_address;
    // The cards that carry data, nearest first.
    const char *const *cards;
    // How many there are.
    size_t card_count;
} fishplate_gpu;

// Something that makes transfers faster, and that they can do without.
typedef struct fishplate_fast_path {
    // Such as `io_uring`.
    const char *name;
    // What happens while it is off.
    const char *fallback;
    // Why it is off, or null if it is on.
    const char *cause;
    // What to change, or null if it is on.
    const char *cure;
} fishplate_fast_path;

// What a domain would find on this host. An empty list is null.
typedef struct fishplate_survey {
    // The rails that may carry data: `shm`, `tcp` or `verbs`.
    const char *const *rails;
    // How many there are.
    size_t rail_count;
    // Those that have an address.
    const struct fishplate_interface *interfaces;
    // How many there are.
    size_t interface_count;
    // All that the kernel knows, usable or not.
    const struct fishplate_rdma_port *rdma_ports;
    // How many there are.
    size_t rdma_port_count;
    // NVIDIA's.
    const struct fishplate_gpu *gpus;
    // How many there are.
    size_t gpu_count;
    // On or off.
    const struct fishplate_fast_path *fast_paths;
    // How many there are.
    size_t fast_path_count;
    // A sentence about each variable that starts with `FISHPLATE_`, and that nothing reads.
    const char *const *unknown_settings;
    // How many there are.
    size_t unknown_setting_count;
} fishplate_survey;

// Told how a request ended. Unless `status` is `FISHPLATE_OK`, `fishplate_last_error` has the details.
typedef void (*fishplate_callback)(void *context, enum fishplate_status status);

// What a shrink does about ranks that are not known to be dead, and do not call it. All zeroes are the defaults.
// Such ranks are left out only if the rest are more than half of the old group, or half with rank 0.
typedef struct fishplate_shrink_options {
    // Ranks to leave out without waiting. It is enough that one caller names them. It may be null if there are none.
    const uint32_t *without;
    // How many ranks `without` has.
    uint32_t without_count;
    // How long to wait for the others, or 0 for the domain's timeout.
    double wait_seconds;
    // Go on however few have come. Set it on all ranks, and only if you know that the absent ones will not go on too.
    bool allows_minority;
} fishplate_shrink_options;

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

// A blocking collective that makes `operation`, such as `"reduce-scatter"`, run with `algorithm`, such as `"ring"`
// or `"two-level-ring"`. A null `algorithm` leaves the choice to the cost model again. `"shared"` needs all ranks on
// one host, with a domain each and shared memory. Subgroups that are made later inherit the choice.
enum fishplate_status fishplate_set_algorithm(const struct fishplate_group *g,
                                              const char *operation,
                                              const char *algorithm);

// Writes the algorithm that the latest collective ran with into the caller's `name`. That is empty if none has run.
// Any thread may call it.
enum fishplate_status fishplate_last_algorithm(const struct fishplate_group *g, char *name, size_t capacity);

// Writes one of the algorithms of `operation`, counting from 0, into the caller's `name`. That is empty past the
// last. Any thread may call it.
enum fishplate_status fishplate_algorithm_name(const char *operation, size_t index, char *name, size_t capacity);

// Makes the plan for `size` ranks, where rank r is on `hosts[r]`. The list is copied. The caller ends `plan` with
// `fishplate_broadcast_plan_destroy`. Any thread may call it.
enum fishplate_status fishplate_broadcast_plan_create(const uint32_t *hosts,
                                                      uint32_t size,
                                                      uint32_t root,
                                                      struct fishplate_broadcast_plan **plan);

// As `fishplate_broadcast_plan_create`, for the group's ranks. It is not collective. Any thread may call it.
enum fishplate_status fishplate_group_broadcast_plan(const struct fishplate_group *g,
                                                     uint32_t root,
                                                     struct fishplate_broadcast_plan **plan);

// Ends the handle, which no other thread may be using.
enum fishplate_status fishplate_broadcast_plan_destroy(struct fishplate_broadcast_plan *plan);

// Sets `count` to the number of subdivisions. A rank goes through its own in order. Any thread may call it.
enum fishplate_status fishplate_broadcast_plan_count(const struct fishplate_broadcast_plan *plan, uint32_t *count);

// Describes the subdivision at `index`. Any thread may call it.
enum fishplate_status fishplate_broadcast_plan_subdivision(const struct fishplate_broadcast_plan *plan,
                                                           uint32_t index,
                                                           struct fishplate_subdivision *subdivision);

// Describes the place of `rank` in the subdivision at `index`. Any thread may call it.
enum fishplate_status fishplate_broadcast_plan_node(const struct fishplate_broadcast_plan *plan,
                                                    uint32_t index,
                                                    uint32_t rank,
                                                    struct fishplate_tree_node *node);

// Ends the handle, which no other thread may be using. The last user must have no request pending in the clique.
// With it the groups leave, their handles end, and their `fishplate_alloc` buffers are freed.
enum fishplate_status fishplate_clique_release(struct fishplate_clique *clique);

// Sets `g` to the group of the local device `ordinal`, which the clique must have. All users get the same handle. It
// is the clique's: use it until you release that, and do not leave it. A collective needs every rank, so drive each
// device's group from a thread of its own. Any thread may call it.
enum fishplate_status fishplate_clique_group(const struct fishplate_clique *clique,
                                             uint32_t ordinal,
                                             struct fishplate_group **g);

// Sets `count` to the number of this process's devices in the clique, and writes the ordinals of as many as fit into
// the caller's `ordinals`, which may be null if `capacity` is 0. Any thread may call it.
enum fishplate_status fishplate_clique_ordinals(const struct fishplate_clique *clique,
                                                uint32_t *ordinals,
                                                size_t capacity,
                                                size_t *count);

// Sets `global_ids` and `size` to the clique's devices, by rank. The list is the clique's, and lasts until the caller
// releases that. Any thread may call it.
enum fishplate_status fishplate_clique_ids(const struct fishplate_clique *clique,
                                           const uint64_t **global_ids,
                                           uint32_t *size);

// The first `fishplate_failure` of its groups. The cache hands out and lists no clique that has one. Any thread may
// call it.
enum fishplate_status fishplate_clique_failure(const struct fishplate_clique *clique);

// Aborts all its groups, for all its users, who must still release it. The next ask makes a new clique. Any thread
// may call it, even while others are blocked in the groups or release the handle.
enum fishplate_status fishplate_clique_abort(const struct fishplate_clique *clique);

// Makes a cache for the `count` local devices. Keep one for the life of the process, or end it with
// `fishplate_clique_cache_destroy`. `settings` may be null, and like `devices` is copied. `grace_seconds` is explained
// at `fishplate_clique_acquire`, and 0 stands for 5 or the timeout, whichever is less. Any thread may call it.
enum fishplate_status fishplate_clique_cache_create(const struct fishplate_settings *settings,
                                                    const struct fishplate_device *devices,
                                                    uint32_t count,
                                                    double grace_seconds,
                                                    struct fishplate_clique_cache **cache);

// Ends the handle, which no other thread may be using. Its cliques go on until they are released.
enum fishplate_status fishplate_clique_cache_destroy(struct fishplate_clique_cache *cache);

// The domain of the local device `ordinal`, or null if there is none or `cache` is null or stale. Its buffers
// serve all the device's cliques. The handle is the cache's, and ends with it. Any thread may call it.
struct fishplate_domain *fishplate_clique_cache_domain(const struct fishplate_clique_cache *cache, uint32_t ordinal);

// Gets the clique of the `size` devices with these global ids, in which a position is a rank. The list is copied.
// Each call gives a handle of its own, which the caller ends with `fishplate_clique_release`. Any thread may call it.
//
// If there is no such clique, or it has failed, this makes one, which takes until every process with a device in it
// has asked. Threads that ask meanwhile get the same result, and other lists do not wait for it. Only the thread that
// makes it runs `callback`, within this call. If that fails, those threads get `FISHPLATE_CANCELLED`, and the next
// ask starts afresh. `context` stays the caller's, and may be null.
//
// Asking again waits up to the timeout if all processes dropped the old clique at the same point. If one still holds
// it, has used it further or has ended, all must be asking within the cache's grace, or else this gives
// `FISHPLATE_TIMED_OUT`.
enum fishplate_status fishplate_clique_acquire(const struct fishplate_clique_cache *cache,
                                               const uint64_t *global_ids,
                                               uint32_t size,
                                               fishplate_clique_id_callback callback,
                                               void *context,
                                               struct fishplate_clique **clique);

// Sets `count` to the number of cliques that are in use and have not failed. As many of them as fit are acquired
// into `cliques`, in the order of their lists, and the caller releases each. `cliques` may be null if `capacity` is
// 0. Any thread may call it.
enum fishplate_status fishplate_clique_cache_list(const struct fishplate_clique_cache *cache,
                                                  struct fishplate_clique **cliques,
                                                  size_t capacity,
                                                  size_t *count);

// A collective that ends once every rank has entered it.
enum fishplate_status fishplate_barrier(const struct fishplate_group *g, fishplate_request *request);

// A blocking collective that gives every rank, the root too, a copy of the root's `in` and its length. Elsewhere
// `in` and `in_bytes` are ignored. The copy is null if it is empty. Otherwise it is aligned as by `malloc`, and the
// caller may use it until it passes it to `fishplate_free`, or leaves `g`.
enum fishplate_status fishplate_broadcast_bytes(const struct fishplate_group *g,
                                                const void *in,
                                                size_t in_bytes,
                                                uint32_t root,
                                                void **out,
                                                size_t *out_bytes);

// As `fishplate_allreduce`, over the elements of `reducer`.
enum fishplate_status fishplate_allreduce_with(const struct fishplate_group *g,
                                               const void *in,
                                               void *out,
                                               size_t count,
                                               const struct fishplate_reducer *reducer,
                                               fishplate_request *request);

// As `fishplate_reduce`, over the elements of `reducer`.
enum fishplate_status fishplate_reduce_with(const struct fishplate_group *g,
                                            const void *in,
                                            void *out,
                                            size_t count,
                                            const struct fishplate_reducer *reducer,
                                            uint32_t root,
                                            fishplate_request *request);

// As `fishplate_reduce_scatter`, over the elements of `reducer`.
enum fishplate_status fishplate_reduce_scatter_with(const struct fishplate_group *g,
                                                    const void *in,
                                                    void *out,
                                                    size_t count,
                                                    const struct fishplate_reducer *reducer,
                                                    fishplate_request *request);

// As `fishplate_reduce_scatterv`, over the elements of `reducer`.
enum fishplate_status fishplate_reduce_scatterv_with(const struct fishplate_group *g,
                                                     const void *in,
                                                     void *out,
                                                     const size_t *counts,
                                                     const struct fishplate_reducer *reducer,
                                                     fishplate_request *request);

// As `fishplate_reduce_scatterv_at`, over the elements of `reducer`.
enum fishplate_status fishplate_reduce_scatterv_at_with(const struct fishplate_group *g,
                                                        const void *in,
                                                        void *out,
                                                        const size_t *counts,
                                                        const size_t *offsets,
                                                        const struct fishplate_reducer *reducer,
                                                        fishplate_request *request);

// A collective that copies the root's `data` to every other rank's. With recovery, a restarted root whose `data`
// differs gets back what it sent before.
enum fishplate_status fishplate_broadcast(const struct fishplate_group *g,
                                          void *data,
                                          size_t count,
                                          fishplate_type type,
                                          uint32_t root,
                                          fishplate_request *request);

// A collective that sets share r of `out` on every rank to rank r's `in`. In place, `in` is this rank's share of
// `out`.
enum fishplate_status fishplate_allgather(const struct fishplate_group *g,
                                          const void *in,
                                          void *out,
                                          size_t count,
                                          fishplate_type type,
                                          fishplate_request *request);

// A collective that copies share s of rank r's `in` to share r of rank s's `out`. In place, `in` is `out`.
enum fishplate_status fishplate_alltoall(const struct fishplate_group *g,
                                         const void *in,
                                         void *out,
                                         size_t count,
                                         fishplate_type type,
                                         fishplate_request *request);

// A collective that sets share r of the root's `out` to rank r's `in`. Elsewhere `out` is ignored, and may be null.
// In place, the root's `in` is its share of `out`.
enum fishplate_status fishplate_gather(const struct fishplate_group *g,
                                       const void *in,
                                       void *out,
                                       size_t count,
                                       fishplate_type type,
                                       uint32_t root,
                                       fishplate_request *request);

// A collective that sets rank r's `out` to share r of the root's `in`. Elsewhere `in` is ignored, and may be null.
// In place, the root's `out` is its share of `in`.
enum fishplate_status fishplate_scatter(const struct fishplate_group *g,
                                        const void *in,
                                        void *out,
                                        size_t count,
                                        fishplate_type type,
                                        uint32_t root,
                                        fishplate_request *request);

// A collective that copies rank r's `in` to the `out` of rank `targets[r]`, or to nobody if that is -1. A rank that
// nobody targets gets zeros. All ranks pass the same list, in which no rank may appear twice. In place, `in` is
// `out`.
enum fishplate_status fishplate_permute(const struct fishplate_group *g,
                                        const void *in,
                                        void *out,
                                        size_t count,
                                        fishplate_type type,
                                        const int32_t *targets,
                                        fishplate_request *request);

// As the collective `fishplate_allreduce`, where `prepare` first fills `in`. A restarted rank skips it when the result
// is in the log, so it should have no other effect. `prepare` and `context` may be null.
enum fishplate_status fishplate_allreduce_prepared(const struct fishplate_group *g,
                                                   const void *in,
                                                   void *out,
                                                   size_t count,
                                                   fishplate_type type,
                                                   fishplate_op op,
                                                   fishplate_prepare prepare,
                                                   void *context,
                                                   fishplate_request *request);

// As the collective `fishplate_allreduce_prepared`, over the elements of `reducer`.
enum fishplate_status fishplate_allreduce_with_prepared(const struct fishplate_group *g,
                                                        const void *in,
                                                        void *out,
                                                        size_t count,
                                                        const struct fishplate_reducer *reducer,
                                                        fishplate_prepare prepare,
                                                        void *context,
                                                        fishplate_request *request);

// A collective that sets `out` on every rank to `op` over all ranks' `in`, element by element. All get the same
// bits. In place, `in` is `out`.
enum fishplate_status fishplate_allreduce(const struct fishplate_group *g,
                                          const void *in,
                                          void *out,
                                          size_t count,
                                          fishplate_type type,
                                          fishplate_op op,
                                          fishplate_request *request);

// As `fishplate_allreduce`, but only the root gets the result. Elsewhere `out` is ignored, and may be null.
enum fishplate_status fishplate_reduce(const struct fishplate_group *g,
                                       const void *in,
                                       void *out,
                                       size_t count,
                                       fishplate_type type,
                                       fishplate_op op,
                                       uint32_t root,
                                       fishplate_request *request);

// A collective that sets rank r's `out` to `op` over share r of all ranks' `in`. In place, `out` is this rank's
// share of `in`.
enum fishplate_status fishplate_reduce_scatter(const struct fishplate_group *g,
                                               const void *in,
                                               void *out,
                                               size_t count,
                                               fishplate_type type,
                                               fishplate_op op,
                                               fishplate_request *request);

// As `fishplate_allgather`, with `counts[r]` elements from rank r. All ranks pass the same counts, and each its own
// offsets into `out`.
enum fishplate_status fishplate_allgatherv(const struct fishplate_group *g,
                                           const void *in,
                                           void *out,
                                           const size_t *counts,
                                           const size_t *offsets,
                                           fishplate_type type,
                                           fishplate_request *request);

// As `fishplate_reduce_scatter`, with `counts[r]` elements for rank r. All ranks pass the same counts, and the
// shares of `in` are packed.
enum fishplate_status fishplate_reduce_scatterv(const struct fishplate_group *g,
                                                const void *in,
                                                void *out,
                                                const size_t *counts,
                                                fishplate_type type,
                                                fishplate_op op,
                                                fishplate_request *request);

// As `fishplate_reduce_scatterv`, with this rank's own offsets into `in`.
enum fishplate_status fishplate_reduce_scatterv_at(const struct fishplate_group *g,
                                                   const void *in,
                                                   void *out,
                                                   const size_t *counts,
                                                   const size_t *offsets,
                                                   fishplate_type type,
                                                   fishplate_op op,
                                                   fishplate_request *request);

// As `fishplate_alltoall`, sending `in_counts[r]` elements to rank r and receiving `out_counts[r]` from it. A
// receiver whose count is not its sender's gets `FISHPLATE_MISMATCH`. It has no form in place.
enum fishplate_status fishplate_alltoallv(const struct fishplate_group *g,
                                          const void *in,
                                          const size_t *in_counts,
                                          const size_t *in_offsets,
                                          void *out,
                                          const size_t *out_counts,
                                          const size_t *out_offsets,
                                          fishplate_type type,
                                          fishplate_request *request);

// As `fishplate_gather`, with `count` elements from this rank. Only the root's lists are read, and elsewhere they
// may be null. If `counts[r]` is not rank r's `count`, the root gets `FISHPLATE_MISMATCH`.
enum fishplate_status fishplate_gatherv(const struct fishplate_group *g,
                                        const void *in,
                                        size_t count,
                                        void *out,
                                        const size_t *counts,
                                        const size_t *offsets,
                                        fishplate_type type,
                                        uint32_t root,
                                        fishplate_request *request);

// As `fishplate_scatter`, with `count` elements for this rank. Only the root's lists are read, and elsewhere they
// may be null. If `counts[r]` is not rank r's `count`, that rank gets `FISHPLATE_MISMATCH`.
enum fishplate_status fishplate_scatterv(const struct fishplate_group *g,
                                         const void *in,
                                         const size_t *counts,
                                         const size_t *offsets,
                                         void *out,
                                         size_t count,
                                         fishplate_type type,
                                         uint32_t root,
                                         fishplate_request *request);

// As `fishplate_send`, to the comm's peer. The request is the domain's. Any thread may call it.
enum fishplate_status fishplate_send_comm_send(const struct fishplate_send_comm *comm,
                                               const void *in,
                                               size_t bytes,
                                               uint64_t tag,
                                               fishplate_request *request);

// As `fishplate_recv`, from the comm's peer. The request is the domain's. Any thread may call it.
enum fishplate_status fishplate_recv_comm_recv(const struct fishplate_recv_comm *comm,
                                               void *out,
                                               size_t capacity,
                                               uint64_t tag,
                                               struct fishplate_received *received,
                                               fishplate_request *request);

// Makes a comm that receives what the peer sends through `fishplate_recv_comm_replies`. The caller ends it with
// `fishplate_recv_comm_destroy`. Any thread may call it.
enum fishplate_status fishplate_send_comm_replies(const struct fishplate_send_comm *comm,
                                                  struct fishplate_recv_comm **replies);

// Makes a comm that sends back over the same connection. The caller ends it with `fishplate_send_comm_destroy`.
// Any thread may call it.
enum fishplate_status fishplate_recv_comm_replies(const struct fishplate_recv_comm *comm,
                                                  struct fishplate_send_comm **replies);

// What `from` is in the `fishplate_received` of this peer's messages. Any thread may call it.
enum fishplate_status fishplate_recv_comm_id(const struct fishplate_recv_comm *comm, uint32_t *id);

// As `fishplate_rail_to`, for the comm's peer. Any thread may call it.
enum fishplate_status fishplate_send_comm_rail(const struct fishplate_send_comm *comm, char *name, size_t capacity);

// As `fishplate_rail_to`, for the comm's peer. Any thread may call it.
enum fishplate_status fishplate_recv_comm_rail(const struct fishplate_recv_comm *comm, char *name, size_t capacity);

// Closes both directions of the connection. Pending requests are cancelled, and the peer gets `FISHPLATE_CLOSED`
// once it has received what was sent. The caller must still destroy the comm. Any thread may call it, even while
// another is blocked on the comm or destroys it.
enum fishplate_status fishplate_send_comm_close(const struct fishplate_send_comm *comm);

// As `fishplate_send_comm_close`. Any thread may call it, even while another is blocked on the comm or destroys it.
enum fishplate_status fishplate_recv_comm_close(const struct fishplate_recv_comm *comm);

// Ends the handle, which no other thread may be using. The last comm of a connection closes it. Its requests
// keep their buffers until they are consumed, or the domain has ended.
enum fishplate_status fishplate_send_comm_destroy(struct fishplate_send_comm *comm);

// As `fishplate_send_comm_destroy`. No other thread may be using the handle.
enum fishplate_status fishplate_recv_comm_destroy(struct fishplate_recv_comm *comm);

// Starts connecting to the listener that `handle` came from, which is copied. It goes on by itself, and needs no
// call at the listener. The caller ends `connecting` with `fishplate_connecting_wait`. Any thread may call it.
enum fishplate_status fishplate_connect(const struct fishplate_domain *domain,
                                        const struct fishplate_listen_handle *handle,
                                        struct fishplate_connecting **connecting);

// As `fishplate_connect`, to the listener at `host:port`. Only looking a host's name up can block. The text is
// copied. Any thread may call it.
enum fishplate_status fishplate_connect_to(const struct fishplate_domain *domain,
                                           const char *address,
                                           struct fishplate_connecting **connecting);

// Sets `ready` to whether `fishplate_connecting_wait` would return at once, after one round of progress if need
// be. It consumes nothing. One thread at a time may call it.
enum fishplate_status fishplate_connecting_test(const struct fishplate_connecting *connecting, bool *ready);

// As `fishplate_connecting_test`, after waiting for `seconds` at most. One thread at a time may call it.
enum fishplate_status fishplate_connecting_test_for(const struct fishplate_connecting *connecting,
                                                    double seconds,
                                                    bool *ready);

// Makes the connect end as `FISHPLATE_TIMED_OUT` in `seconds` from now, unless it is done first. It must still
// be waited for. One thread at a time may call it.
enum fishplate_status fishplate_connecting_set_deadline(const struct fishplate_connecting *connecting, double seconds);

// Makes the connect end as `FISHPLATE_CANCELLED`, unless it is done first. It must still be waited for. Any
// thread may call it, even during that wait.
enum fishplate_status fishplate_connecting_cancel(const struct fishplate_connecting *connecting);

// Blocks until the listener's domain has answered, and ends `connecting` whether it worked or not. The caller
// ends `comm` with `fishplate_send_comm_destroy`. Any one thread may call it.
enum fishplate_status fishplate_connecting_wait(struct fishplate_connecting *connecting,
                                                struct fishplate_send_comm **comm);

// Gives an entry for each rail to each peer, past ones included. `count` is how many there are, of which the first
// `capacity` are written. `counters` may be null if `capacity` is 0. Any thread may call it.
enum fishplate_status fishplate_domain_counters(const struct fishplate_domain *domain,
                                                struct fishplate_counters *counters,
                                                size_t capacity,
                                                size_t *count);

// As `fishplate_domain_counters`, for the domain of `rank` alone, over all comms and groups that the two share. Any
// thread may call it.
enum fishplate_status fishplate_group_counters(const struct fishplate_group *g,
                                               uint32_t rank,
                                               struct fishplate_counters *counters,
                                               size_t capacity,
                                               size_t *count);

// As `fishplate_group_counters`, for the comm's peer. Any thread may call it.
enum fishplate_status fishplate_send_comm_counters(const struct fishplate_send_comm *comm,
                                                   struct fishplate_counters *counters,
                                                   size_t capacity,
                                                   size_t *count);

// As `fishplate_group_counters`, for the comm's peer. Any thread may call it.
enum fishplate_status fishplate_recv_comm_counters(const struct fishplate_recv_comm *comm,
                                                   struct fishplate_counters *counters,
                                                   size_t capacity,
                                                   size_t *count);

// Fills the caller's `counters`. Any thread may call it.
enum fishplate_status fishplate_domain_verbs_counters(const struct fishplate_domain *domain,
                                                      struct fishplate_verbs_counters *counters);

// A view of `g` on which buffers are GPU memory, or null if `g` is null or stale. `stream` is a `cudaStream_t` or a
// `CUstream`, and null is the default stream. Any thread may call it.
//
//     fishplate_allreduce(fishplate_on_stream(g, stream), in, out, count, FISHPLATE_F32, FISHPLATE_SUM, NULL);
//
// - A view serves for `fishplate_send`, `fishplate_recv`, the collectives that take a `fishplate_type`, the barrier,
//   and for asking rank and size, testing, waiting and cancelling. Other functions refuse it.
// - An operation starts after the work that is on the stream at the call. Once it has ended, all later work on any
//   stream sees its results. The stream need last only for the call, and must not be capturing a graph.
// - Other ranks may pass host memory. Lists, `received` and `request` are always host memory.
// - The view is the group's, and is not ended by itself. Asking again for the same stream is cheap, and gives the same.
struct fishplate_group *fishplate_on_stream(const struct fishplate_group *g, void *stream);

// As `fishplate_on_stream`, for `fishplate_send_comm_send`. Any thread may call it.
struct fishplate_send_comm *fishplate_send_comm_on_stream(const struct fishplate_send_comm *comm, void *stream);

// As `fishplate_on_stream`, for `fishplate_recv_comm_recv`. Any thread may call it.
struct fishplate_recv_comm *fishplate_recv_comm_on_stream(const struct fishplate_recv_comm *comm, void *stream);

// As `fishplate_on_stream`, for `fishplate_listen_comm_recv`. Any thread may call it.
struct fishplate_listen_comm *fishplate_listen_comm_on_stream(const struct fishplate_listen_comm *listener,
                                                              void *stream);

// As `fishplate_on_stream`, for `fishplate_write`, `fishplate_read` and their batches. The region may be memory of
// either kind. Any thread may call it.
struct fishplate_remote *fishplate_remote_on_stream(const struct fishplate_remote *remote, void *stream);

// As `fishplate_domain_expose`, for GPU memory. It first waits for the work that is on `stream`. Peers wait for no
// later work. Any thread may call it.
enum fishplate_status fishplate_domain_expose_device(const struct fishplate_domain *domain,
                                                     void *buffer,
                                                     size_t bytes,
                                                     void *stream,
                                                     struct fishplate_region_key *key,
                                                     struct fishplate_region **region);

// As `fishplate_domain_register`, for GPU memory, whose transfers then skip the cache's check. It fails if the domain
// has RDMA devices and none can reach the memory. `dma_buf` is -1, or a descriptor in which the memory starts at
// `dma_buf_offset`. That stays the caller's, and may be closed after the call. Any thread may call it.
enum fishplate_status fishplate_domain_register_device(const struct fishplate_domain *domain,
                                                       void *buffer,
                                                       size_t bytes,
                                                       int dma_buf,
                                                       uint64_t dma_buf_offset,
                                                       struct fishplate_registration **registration);

// Ends the cached registrations of GPU memory that has been freed. Until then, or until other GPU memory is registered,
// the driver may be unable to use that memory again. Any thread may call it.
enum fishplate_status fishplate_domain_drop_freed_device_memory(const struct fishplate_domain *domain);

// Makes a domain, which the caller ends with `fishplate_domain_destroy`. Nothing listens yet. `settings` is
// copied, and may be null. Any thread may call it.
enum fishplate_status fishplate_domain_create(const struct fishplate_settings *settings,
                                              struct fishplate_domain **domain);

// As `fishplate_domain_create`, and says which network cards to prefer. `gpu` is the PCI address of the GPU that they
// should be near, as `cudaDeviceGetPCIBusId` gives it. `local_rank` is this rank's number among those of its host, by
// which they spread over equally near cards. A null `gpu` or a negative `local_rank` comes from the environment. Any
// thread may call it.
enum fishplate_status fishplate_domain_create_near(const struct fishplate_settings *settings,
                                                   const char *gpu,
                                                   int32_t local_rank,
                                                   struct fishplate_domain **domain);

// Makes another handle for the same domain, which may be a group's or a clique cache's. It keeps the domain until the
// caller ends it with `fishplate_domain_destroy`. Any thread may call it.
enum fishplate_status fishplate_domain_share(const struct fishplate_domain *domain, struct fishplate_domain **shared);

// Sets `seconds` to how long a join or an operation may make no progress. Any thread may call it.
enum fishplate_status fishplate_domain_timeout(const struct fishplate_domain *domain, double *seconds);

// Ends the handle, which no other thread may be using. The domain lasts until all that was made on it has ended
// too. Then its remaining requests are cancelled, their callbacks run, and its buffers are freed, in that order.
enum fishplate_status fishplate_domain_destroy(struct fishplate_domain *domain);

// The size of an element, or 0 if `type` is none. Any thread may call it.
size_t fishplate_type_bytes(fishplate_type type);

// Polls each rail once, steps the collectives and runs the callbacks that are due, for the group's whole domain.
// It never blocks. Any thread may call it.
enum fishplate_status fishplate_progress(const struct fishplate_group *g);

// As `fishplate_progress`. Any thread may call it.
enum fishplate_status fishplate_domain_progress(const struct fishplate_domain *domain);

// As `fishplate_domain_progress`, and sets `was_busy` to whether anything happened. Any thread may call it.
enum fishplate_status fishplate_domain_poll(const struct fishplate_domain *domain, bool *was_busy);

// The descriptor for an event loop to watch for input. It is the domain's: do not read or close it. Any thread
// may call it.
//
// Go round `fishplate_domain_progress`, `fishplate_domain_arm` and, if that allows, a sleep on the descriptor
// for at most `fishplate_domain_next_deadline`.
enum fishplate_status fishplate_domain_descriptor(const struct fishplate_domain *domain, int *descriptor);

// Sees to it that the descriptor becomes readable when there is next work, or sets `may_sleep` to false if there
// is some now. A request may end during this call, so test requests after it, or give them callbacks. Any thread
// may call it, but a domain serves one event loop.
enum fishplate_status fishplate_domain_arm(const struct fishplate_domain *domain, bool *may_sleep);

// How long the event loop may sleep, as `poll` and `epoll_wait` take it: milliseconds, rounded up, or -1 for no
// limit. Any thread may call it.
enum fishplate_status fishplate_domain_next_deadline(const struct fishplate_domain *domain, int *timeout_ms);

// Leaves the group and ends the handle, which no other thread may be using. It returns within a second, whatever
// the other ranks do. Pending requests are cancelled and give their buffers back, and their callbacks run, which must not use
// `g`. Then the `fishplate_alloc` buffers are freed, so no request from outside the group may be using them.
// Its subgroups, and the group that it was split from, go on. A clique's group cannot be left.
//
// With recovery it is a collective, and waits until all ranks have come to it. The handle ends even if that fails.
enum fishplate_status fishplate_leave(struct fishplate_group *g);

// As `fishplate_leave`, for a rank that has failed, and with no other thread using `g`. With recovery it does not wait,
// and the others take this rank for dead, so that it can be started again.
enum fishplate_status fishplate_desert(struct fishplate_group *g);

// Cancels all that the group has under way and all that follows. Ranks that depend on this one get an error
// that names it. Any thread may call it, even while another leaves. It does not wait, and calls that are blocked in
// the group return within a second. The caller may then shrink, and must still leave.
enum fishplate_status fishplate_abort(const struct fishplate_group *g);

// This process's rank, or `UINT32_MAX` if `g` is null or stale. Any thread may call it.
uint32_t fishplate_rank(const struct fishplate_group *g);

// The number of ranks, or 0 if `g` is null or stale. Any thread may call it.
uint32_t fishplate_size(const struct fishplate_group *g);

// The domain that the group runs on, or null if `g` is null or stale. The group's requests are that domain's.
// The handle is the group's, and ends with `fishplate_leave`. Any thread may call it.
struct fishplate_domain *fishplate_group_domain(const struct fishplate_group *g);

// Writes what carries the data to `rank`, such as `shm` or `tcp (io_uring)`, into the caller's `name`. That is
// empty while the two are not connected, which they are from first use. Any thread may call it.
enum fishplate_status fishplate_rail_to(const struct fishplate_group *g, uint32_t rank, char *name, size_t capacity);

// Each rank's host, numbered from 0 by first appearance, or null if `g` is null or stale. A host is a machine and a
// network namespace. The list is the group's, and ends with `fishplate_leave`. Any thread may call it.
const uint32_t *fishplate_hosts(const struct fishplate_group *g);

// Makes one round of progress, and returns why the next collective would fail: one has failed before, or a connected
// rank has died, left or given up. `FISHPLATE_OK` if no reason is known. It never blocks. Any thread may call it.
enum fishplate_status fishplate_failure(const struct fishplate_group *g);

// Writes an id for one group into the caller's `id`. This process need not be a rank, but must live until the
// group has formed. `settings` is copied, and may be null. Any thread may call it.
enum fishplate_status fishplate_unique_id_create(const struct fishplate_settings *settings,
                                                 struct fishplate_unique_id *id);

// As `fishplate_unique_id_create`, for ranks that are all on this host. Neither this process nor they listen on an
// outside address, unless the rails name an interface. Any thread may call it.
enum fishplate_status fishplate_unique_id_create_for_this_host(const struct fishplate_settings *settings,
                                                               struct fishplate_unique_id *id);

// Joins the group that the launcher's environment describes, on a domain of its own. Returns once all ranks
// have come. The caller ends `g` with `fishplate_leave`. Any thread may call it.
enum fishplate_status fishplate_join(struct fishplate_group **g);

// As `fishplate_join`, on a domain that other groups and comms may share. A null `domain` stands for a fresh one
// and a null `rendezvous` for the environment's. `rendezvous` is copied. Any thread may call it.
enum fishplate_status fishplate_join_on(const struct fishplate_domain *domain,
                                        const struct fishplate_rendezvous *rendezvous,
                                        struct fishplate_group **g);

// As `fishplate_join_on` at the environment's meeting place, but with other numbers, such as when each process of a
// launcher is several ranks. Any thread may call it.
enum fishplate_status fishplate_join_renumbered(const struct fishplate_domain *domain,
                                                uint32_t rank,
                                                uint32_t size,
                                                struct fishplate_group **g);

// Starts a `fishplate_join_on`, which goes on by itself on a thread that may run the domain's callbacks. The
// caller ends `joining` with `fishplate_joining_wait`. Any thread may call it.
enum fishplate_status fishplate_start_join(const struct fishplate_domain *domain,
                                           const struct fishplate_rendezvous *rendezvous,
                                           struct fishplate_joining **joining);

// Sets `ready` to whether `fishplate_joining_wait` would return at once. It consumes nothing. Any thread may
// call it.
enum fishplate_status fishplate_joining_test(const struct fishplate_joining *joining, bool *ready);

// Makes the join end as `FISHPLATE_CANCELLED`, unless it is done first. It must still be waited for. Any thread
// may call it, even during that wait.
enum fishplate_status fishplate_joining_cancel(const struct fishplate_joining *joining);

// Blocks until the join has ended, and ends `joining` whether it worked or not. The caller ends `g` with
// `fishplate_leave`. Any one thread may call it.
enum fishplate_status fishplate_joining_wait(struct fishplate_joining *joining, struct fishplate_group **g);

// Listens for peers that are given the listener's handle, on every interface that the rails allow. The caller
// ends `listener` with `fishplate_listen_comm_destroy`. Any thread may call it.
enum fishplate_status fishplate_listen(const struct fishplate_domain *domain, struct fishplate_listen_comm **listener);

// As `fishplate_listen`, at `host:port`, and also for peers that know the domain's secret and job. Port 0 takes
// a free one. The text is copied. Any thread may call it.
enum fishplate_status fishplate_listen_at(const struct fishplate_domain *domain,
                                          const char *address,
                                          struct fishplate_listen_comm **listener);

// Writes what a peer passes to `fishplate_connect` into the caller's `handle`. Any thread may call it.
enum fishplate_status fishplate_listen_comm_handle(const struct fishplate_listen_comm *listener,
                                                   struct fishplate_listen_handle *handle);

// The TCP port that it listens on, or 0 if it has none. Any thread may call it.
enum fishplate_status fishplate_listen_comm_port(const struct fishplate_listen_comm *listener, uint16_t *port);

// Writes where it listens on TCP, such as `10.0.0.7:4711`, into the caller's `name`. That is empty if it does not. Any
// thread may call it.
enum fishplate_status fishplate_listen_comm_address(const struct fishplate_listen_comm *listener,
                                                    char *name,
                                                    size_t capacity);

// Blocks until a peer has connected, or the listener is closed. The caller ends `comm` with
// `fishplate_recv_comm_destroy`, before or after the listener. Any thread may call it.
enum fishplate_status fishplate_accept(const struct fishplate_listen_comm *listener, struct fishplate_recv_comm **comm);

// As `fishplate_accept`, but sets `comm` to null if no peer is there after one round of progress. Any thread may
// call it.
enum fishplate_status fishplate_try_accept(const struct fishplate_listen_comm *listener,
                                           struct fishplate_recv_comm **comm);

// As `fishplate_recv_comm_recv`, from whichever of the listener's peers sends first. Any thread may call it.
enum fishplate_status fishplate_listen_comm_recv(const struct fishplate_listen_comm *listener,
                                                 void *out,
                                                 size_t capacity,
                                                 uint64_t tag,
                                                 struct fishplate_received *received,
                                                 fishplate_request *request);

// Stops listening, turns away peers that were not accepted, and cancels the listener's own receives. The caller
// must still destroy it. Any thread may call it, even while another is blocked on the listener or destroys it.
enum fishplate_status fishplate_listen_comm_close(const struct fishplate_listen_comm *listener);

// Closes the listener and ends the handle, which no other thread may be using. Its requests keep their buffers
// until they are consumed, or the domain has ended.
enum fishplate_status fishplate_listen_comm_destroy(struct fishplate_listen_comm *listener);

// From now on, gives this process's log to `callback`, warnings of a stall included, or to standard error if that is
// null. `filter` is copied, and is as `FISHPLATE_LOG`, such as `"info"` or `"off"`. Null stands for that variable, or
// else for `"warn"`. `context` stays the caller's, and may be null. Once this returns, the previous callback and its
// context are no longer used. Any thread may call it, at any time.
enum fishplate_status fishplate_set_log(const char *filter, fishplate_log_callback callback, void *context);

// Allocates zeroed, page-aligned memory that ranks on this host use in place. It is not collective, and any
// part of the buffer may be passed. It lasts until `fishplate_free` or `fishplate_leave`. Any thread may call it.
enum fishplate_status fishplate_alloc(const struct fishplate_group *g, size_t bytes, void **buffer);

// Frees a buffer that this group gave out, as `fishplate_alloc` does, and that no request is using. A null `buffer`
// is ignored. Any thread may call it.
enum fishplate_status fishplate_free(const struct fishplate_group *g, void *buffer);

// As `fishplate_alloc`, for all the domain's groups and comms. The buffer lasts until `fishplate_domain_free`,
// or as long as the domain. Any thread may call it.
enum fishplate_status fishplate_domain_alloc(const struct fishplate_domain *domain, size_t bytes, void **buffer);

// Frees a buffer from `fishplate_domain_alloc` that no request is using. A null `buffer` is ignored. Any thread
// may call it.
enum fishplate_status fishplate_domain_free(const struct fishplate_domain *domain, void *buffer);

// Registers writable memory with the domain's RDMA device, if it has one. No transfer needs this; it moves the
// cost out of the first. The memory stays the caller's, and must stay mapped until the caller has passed
// `registration` to `fishplate_deregister`. `buffer` may be null if `bytes` is 0. Any thread may call it.
enum fishplate_status fishplate_domain_register(const struct fishplate_domain *domain,
                                                void *buffer,
                                                size_t bytes,
                                                struct fishplate_registration **registration);

// Ends a registration and its handle. Any thread may call it.
enum fishplate_status fishplate_deregister(struct fishplate_registration *registration);

// Sends `bytes` to a rank, which may be this one. `in` may be null if `bytes` is 0, and must stay unchanged until
// the send has ended, which may wait for the matching receive. A null `request` makes the call block. Any thread
// may call it.
enum fishplate_status fishplate_send(const struct fishplate_group *g,
                                     const void *in,
                                     size_t bytes,
                                     uint32_t to,
                                     uint64_t tag,
                                     fishplate_request *request);

// Receives the next message with `tag` from a rank, or from `FISHPLATE_ANY_RANK`. A longer message fills `out`
// and gives `FISHPLATE_TRUNCATED`. `out` may be null if `capacity` is 0. `received` may be null. It is filled
// when the request is consumed, even if truncated, and like `out` is lent until then. A null `request` makes the
// call block. Any thread may call it.
enum fishplate_status fishplate_recv(const struct fishplate_group *g,
                                     void *out,
                                     size_t capacity,
                                     uint32_t from,
                                     uint64_t tag,
                                     struct fishplate_received *received,
                                     fishplate_request *request);

// A blocking collective that replaces each of the `count` objects with the merge of all ranks' objects at its place.
// All ranks get the same bytes. After an error the objects are unchanged. `objects` may be null if `count` is 0.
// `context` stays the caller's, and may be null.
//
// If an object is longer than `bytes_max`, at the start or after a merge, or if `merge` fails, all ranks get
// `FISHPLATE_INVALID_ARGUMENT` and the group stays usable. Ranks that state different limits get
// `FISHPLATE_MISMATCH`. Each object travels at its largest size, and unlike other collectives this one allocates.
enum fishplate_status fishplate_allreduce_objects(const struct fishplate_group *g,
                                                  struct fishplate_object *objects,
                                                  size_t count,
                                                  size_t bytes_max,
                                                  fishplate_merge merge,
                                                  void *context);

// Makes a pool of zeroed blocks, which the caller ends with `fishplate_pool_destroy`. Unless `key` is null, the pool is
// also one region, as from `fishplate_domain_expose`, whose key reaches all blocks. Any thread may call it.
enum fishplate_status fishplate_pool_create(const struct fishplate_domain *domain,
                                            size_t blocks,
                                            size_t block_bytes,
                                            struct fishplate_region_key *key,
                                            struct fishplate_pool **pool);

// Sets `block` to one that nobody else has, with whatever it held last, or to null if all are on loan. It is the
// caller's until `fishplate_pool_give_back`. It allocates nothing. Any thread may call it.
enum fishplate_status fishplate_pool_lend(const struct fishplate_pool *pool, void **block);

// Ends the loan of a block that no request is using. Any thread may call it.
enum fishplate_status fishplate_pool_give_back(const struct fishplate_pool *pool, void *block);

// Describes the pool in the caller's `facts`. The memory stays the pool's. Any thread may call it.
enum fishplate_status fishplate_pool_describe(const struct fishplate_pool *pool, struct fishplate_pool_facts *facts);

// Shuts peers out of a pool that has a key, as `fishplate_withdraw` does. The pool and its blocks stay usable in this
// process, and the caller must still destroy it. Any thread may call it.
enum fishplate_status fishplate_pool_withdraw(const struct fishplate_pool *pool);

// Withdraws the pool if need be, and frees all its blocks, those on loan too. No request may be using one, and no other
// thread the handle, which ends.
enum fishplate_status fishplate_pool_destroy(struct fishplate_pool *pool);

// The release of the library that has been loaded, such as `0.1.0`. The text is the library's, and lasts for ever. Any
// thread may call it.
const char *fishplate_version(void);

// Sets `rank` and `size` to what `fishplate_join` would take from the launcher's environment, without joining. Any
// thread may call it.
enum fishplate_status fishplate_launched_as(uint32_t *rank, uint32_t *size);

// For launchers: divides `core_count` cores, as the scheduler numbers them, among `size` ranks, evenly over packages and
// NUMA nodes. `count` is how many `rank` gets, of which the first `capacity` are written to the caller's `share`.
// `cores` is copied. Either list may be null if it is empty. Any thread may call it.
enum fishplate_status fishplate_share_cores(const size_t *cores,
                                            size_t core_count,
                                            uint32_t rank,
                                            uint32_t size,
                                            size_t *share,
                                            size_t capacity,
                                            size_t *count);

// Writes the defaults into the caller's `options`, changed by `FISHPLATE_ATTEMPT`, `FISHPLATE_REPLICAS` and
// `FISHPLATE_REPLAY_MEMORY`. Any thread may call it.
enum fishplate_status fishplate_recovery_options_from_env(struct fishplate_recovery_options *options);

// As `fishplate_join_on`, with recovery on whatever `FISHPLATE_RECOVER` says. The ranks must meet at a root.
// `options` is copied. Any thread may call it.
enum fishplate_status fishplate_join_recovering(const struct fishplate_domain *domain,
                                                const struct fishplate_rendezvous *rendezvous,
                                                const struct fishplate_recovery_options *options,
                                                struct fishplate_group **g);

// Gives the last checkpoint. Version 0 means a fresh start. A model that is empty or absent is null; any other is
// aligned as by `malloc`, and is the group's until the next checkpoint has returned. Outputs that are not wanted may
// be null.
//
// Call it before the first checkpoint, at the same point among the collectives on all ranks. A restarted rank replays
// the collectives before that point, and then those since the checkpoint.
enum fishplate_status fishplate_load_checkpoint(const struct fishplate_group *g,
                                                uint64_t *version,
                                                const void **global,
                                                size_t *global_bytes,
                                                const void **local,
                                                size_t *local_bytes);

// A blocking collective that keeps copies of the models in memory, adds 1 to the version and empties the log.
// `global` must be the same on all ranks. `local` is this rank's own, and other ranks keep replicas of it. Either may
// be null if it is empty.
enum fishplate_status fishplate_checkpoint(const struct fishplate_group *g,
                                           const void *global,
                                           size_t global_bytes,
                                           const void *local,
                                           size_t local_bytes);

// As the collective `fishplate_checkpoint` with no local model, but `save` runs only if a restarted rank needs the
// model. It does so at most once, on any thread, while a later collective, load or leave of this rank waits.
//
// So the model may change only between the end of the last collective before the next checkpoint, and that
// checkpoint. `context` may be null, and must last until that checkpoint or `fishplate_leave` has returned.
enum fishplate_status fishplate_lazy_checkpoint(const struct fishplate_group *g, fishplate_save save, void *context);

// How many checkpoints the job has taken. It is 0 on a restarted rank that has yet to load, and if `g` is null or
// stale. Any thread may call it.
uint64_t fishplate_checkpoint_version(const struct fishplate_group *g);

// Whether recovery is on. It is false if `g` is null or stale. Any thread may call it.
bool fishplate_recovers(const struct fishplate_group *g);

// Whether the next collective gets its result from the log, and does not read its input. It is false if `g` is null
// or stale. Any thread may call it.
bool fishplate_is_replaying(const struct fishplate_group *g);

// Writes `line` to the tracker's standard output, or without a tracker to this process's. It is UTF-8, of at most
// 64 KiB, and gets a newline unless it ends in one. Any thread may call it.
enum fishplate_status fishplate_print(const struct fishplate_group *g, const char *line);

// Writes the name of this rank's host into the caller's `name`, which needs up to 65 bytes. Any thread may call it.
enum fishplate_status fishplate_host_name(const struct fishplate_group *g, char *name, size_t capacity);

// Makes a reducer, which the caller ends with `fishplate_reducer_destroy`. `alignment` is a power of two that
// divides `element_bytes`, as `_Alignof` and `sizeof` give them. `context` stays the caller's, and may be null. It
// is not collective. Any thread may call it.
enum fishplate_status fishplate_reducer_create(size_t element_bytes,
                                               size_t alignment,
                                               fishplate_combine combine,
                                               void *context,
                                               struct fishplate_reducer **reducer);

// Ends the handle, which no other thread may be using. Collectives that were started with it go on, and use its
// function and context until they have ended.
enum fishplate_status fishplate_reducer_destroy(struct fishplate_reducer *reducer);

// Sets `bytes` to the length of the region of `key`, which is copied. Any thread may call it.
enum fishplate_status fishplate_region_key_bytes(const struct fishplate_region_key *key, size_t *bytes);

// Lets peers that are given `key` read and write `bytes` at `buffer`, also while this process computes. Any
// writable host memory will do. It stays the caller's, and must stay mapped until the caller has passed `region` to
// `fishplate_withdraw`. `buffer` may be null if `bytes` is 0. Any thread may call it.
//
// Peers on this host copy by themselves, which is quickest, if the memory is all of a `fishplate_alloc` or
// `fishplate_domain_alloc` buffer, or whole pages of one. Regions in such memory must not overlap, and it is not
// really freed until they have been withdrawn.
enum fishplate_status fishplate_domain_expose(const struct fishplate_domain *domain,
                                              void *buffer,
                                              size_t bytes,
                                              struct fishplate_region_key *key,
                                              struct fishplate_region **region);

// Refuses peers from now on, ends the handle, and returns once no peer can touch the memory. Reads that are being
// answered get the rest of their data first, and a peer that takes none of it for 5 seconds is disconnected. No
// other thread may write the memory during the call. Any thread may call it.
enum fishplate_status fishplate_withdraw(struct fishplate_region *region);

// Makes a handle for the region of `key`, which the rank `owner` has exposed on the group's domain. Nothing is sent.
// A damaged key gives `FISHPLATE_INVALID_ARGUMENT`. The handle works for as long as the group, and the caller ends
// it with `fishplate_remote_destroy`. Any thread may call it.
enum fishplate_status fishplate_group_remote(const struct fishplate_group *g,
                                             uint32_t owner,
                                             const struct fishplate_region_key *key,
                                             struct fishplate_remote **remote);

// As `fishplate_group_remote`, for a region of the comm's peer. Any thread may call it.
enum fishplate_status fishplate_send_comm_remote(const struct fishplate_send_comm *comm,
                                                 const struct fishplate_region_key *key,
                                                 struct fishplate_remote **remote);

// As `fishplate_group_remote`, for a region of the comm's peer. Any thread may call it.
enum fishplate_status fishplate_recv_comm_remote(const struct fishplate_recv_comm *comm,
                                                 const struct fishplate_region_key *key,
                                                 struct fishplate_remote **remote);

// Ends the handle, which no other thread may be using. Its requests go on.
enum fishplate_status fishplate_remote_destroy(struct fishplate_remote *remote);

// Puts `bytes` at `offset` of the region, and ends once they are in place. `in` may be null if `bytes` is 0, and is
// lent until then. Reads and writes that run at the same time have no order. A null `request` makes the call block.
// Any thread may call it.
//
// One that reaches outside the region, or whose region has been withdrawn or is another process's, ends as
// `FISHPLATE_DENIED`. That affects nothing else.
enum fishplate_status fishplate_write(const struct fishplate_remote *remote,
                                      const void *in,
                                      size_t bytes,
                                      size_t offset,
                                      fishplate_request *request);

// As `fishplate_write`, but fills `out` from `offset` of the region. Any thread may call it.
enum fishplate_status fishplate_read(const struct fishplate_remote *remote,
                                     void *out,
                                     size_t bytes,
                                     size_t offset,
                                     fishplate_request *request);

// As `fishplate_write`, for each of `count` entries, in no order and as one request. `in` has `bytes` in all. If an
// entry lies outside that or the region, none is written. `entries` is copied, and may be null if `count` is 0.
// `notice` is copied, and may be null. It arrives as a message over the remote's group or comm. Any thread may call it.
enum fishplate_status fishplate_write_batch(const struct fishplate_remote *remote,
                                            const void *in,
                                            size_t bytes,
                                            const struct fishplate_batch_entry *entries,
                                            size_t count,
                                            const struct fishplate_notice *notice,
                                            fishplate_request *request);

// As `fishplate_write_batch`, but reads into `out`. Any thread may call it.
enum fishplate_status fishplate_read_batch(const struct fishplate_remote *remote,
                                           void *out,
                                           size_t bytes,
                                           const struct fishplate_batch_entry *entries,
                                           size_t count,
                                           const struct fishplate_notice *notice,
                                           fishplate_request *request);

// Frees the lists and texts of a report, which no other thread may be reading, and ends the handle.
enum fishplate_status fishplate_report_destroy(struct fishplate_report *report);

// Asks the ranks, and fills `activity`, whose lists and texts last until the caller passes `report` to
// `fishplate_report_destroy`. It takes milliseconds, or a few seconds if some rank does not answer. Any thread may
// call it.
enum fishplate_status fishplate_report_activity(struct fishplate_activity *activity, struct fishplate_report **report);

// Fills `survey`, whose lists and texts last until the caller passes `report` to `fishplate_report_destroy`. It sends
// nothing, and fails as `fishplate_domain_create` would if a rail that was asked for is missing. `settings` is copied,
// and may be null. Any thread may call it.
enum fishplate_status fishplate_report_survey(const struct fishplate_settings *settings,
                                              struct fishplate_survey *survey,
                                              struct fishplate_report **report);

// Sets `done`, after one round of progress if need be. If it is true, the request is consumed and the status
// is the operation's. An unknown request is done, with `FISHPLATE_INVALID_ARGUMENT`. Any thread may call it.
enum fishplate_status fishplate_test(const struct fishplate_group *g, fishplate_request request, bool *done);

// Blocks until the request ends, consumes it, and returns the operation's status. Any thread may call it.
enum fishplate_status fishplate_wait(const struct fishplate_group *g, fishplate_request request);

// Makes the request end as `FISHPLATE_CANCELLED`, unless it is done first. It must still be consumed, and keeps
// its buffers until then. Any thread may call it, even while another waits for the request or leaves.
enum fishplate_status fishplate_cancel(const struct fishplate_group *g, fishplate_request request);

// As `fishplate_test`, for a request of any of the domain's groups and comms. Any thread may call it.
enum fishplate_status fishplate_domain_test(const struct fishplate_domain *domain,
                                            fishplate_request request,
                                            bool *done);

// As `fishplate_domain_test`, after waiting for `seconds` at most. Unlike a deadline, that stops nothing. Any thread
// may call it.
enum fishplate_status fishplate_domain_test_for(const struct fishplate_domain *domain,
                                                fishplate_request request,
                                                double seconds,
                                                bool *done);

// As `fishplate_wait`, for a request of any of the domain's groups and comms. Any thread may call it.
enum fishplate_status fishplate_domain_wait(const struct fishplate_domain *domain, fishplate_request request);

// As `fishplate_cancel`, for a request of any of the domain's groups and comms. Any thread may call it.
enum fishplate_status fishplate_domain_cancel(const struct fishplate_domain *domain, fishplate_request request);

// Makes the request end as `FISHPLATE_TIMED_OUT` in `seconds` from now, unless it is done first or has an
// earlier deadline. It must still be consumed. Any thread may call it.
enum fishplate_status fishplate_domain_set_deadline(const struct fishplate_domain *domain,
                                                    fishplate_request request,
                                                    double seconds);

// Changes the `received` of a receive that has been started, for a caller whose record of the request has moved. The
// old place is the caller's again. The new one may be null, and is lent until the request is consumed. Any thread may
// call it.
enum fishplate_status fishplate_domain_set_received(const struct fishplate_domain *domain,
                                                    fishplate_request request,
                                                    struct fishplate_received *received);

// Has `callback` consume the request, which can then still be cancelled or given a deadline. It allocates
// nothing. `context` stays the caller's, and may be null. Any thread may call it.
//
// The callback runs exactly once, after a receive's `received` has been filled, and never within this call. It
// runs on a thread that makes progress, tests or waits on the domain, or that ends the group or the domain. It
// may start other requests, but must not throw, nor end a handle that its thread is in a call on.
enum fishplate_status fishplate_domain_on_complete(const struct fishplate_domain *domain,
                                                   fishplate_request request,
                                                   fishplate_callback callback,
                                                   void *context);

// The text of this thread's last error, or an empty string. The library owns it, and it is valid
// until this thread's next failure. Any thread may call it.
const char *fishplate_last_error(void);

// A blocking collective that makes a group of the ranks of each colour, ordered by `key` and then by their rank in
// `g`. With `FISHPLATE_NO_COLOUR`, `subgroup` is set to null.
//
// The caller ends `subgroup` with `fishplate_leave`, before or after `g`. The two share a domain and its
// connections, and either may be passed the other's `fishplate_alloc` buffers. But a buffer ends with the group
// that it came from, so take one that must outlast that from `fishplate_domain_alloc`.
enum fishplate_status fishplate_split(const struct fishplate_group *g,
                                      uint32_t colour,
                                      int64_t key,
                                      struct fishplate_group **subgroup);

// As `fishplate_split`, for a group of the `size` listed ranks, whose positions are their new ranks. All ranks of
// `g` call it, and may pass different lists that have no rank in common. One that is not in its own list gets null.
// Members that disagree get `FISHPLATE_MISMATCH`. `ranks` is copied, and may be null if `size` is 0.
enum fishplate_status fishplate_subgroup(const struct fishplate_group *g,
                                         const uint32_t *ranks,
                                         uint32_t size,
                                         struct fishplate_group **subgroup);

// Makes a group of the ranks of `g` that are left, in their old order. Each of them calls it, once, whenever it has
// seen an error. It blocks, and ends `g` as `fishplate_abort` does, which brings the others to their errors. `options`
// may be null, and is copied.
//
// All that succeed get the same members. A rank that dies during the call may be among them, and then `subgroup`
// fails and can be shrunk in turn. A rank that the others have gone on without gets `FISHPLATE_REFUSED`. If too few
// come, the status is `FISHPLATE_TIMED_OUT`. `fishplate_abort` on `g` from another thread ends the call.
//
// The caller must still leave `g`. `subgroup` and the buffers of both are as after `fishplate_split`.
enum fishplate_status fishplate_shrink(const struct fishplate_group *g,
                                       const struct fishplate_shrink_options *options,
                                       struct fishplate_group **subgroup);

// For each rank, its number in the group that `g` was shrunk or split from, or its own if `g` was joined. Null if `g`
// is null or stale. The list is the group's, and ends with `fishplate_leave`. Any thread may call it.
const uint32_t *fishplate_parent_ranks(const struct fishplate_group *g);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* FISHPLATE_H */
