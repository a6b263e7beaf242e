//! What the rail counts.

/// What a domain has asked of its RDMA devices since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct VerbsCounters {
    /// Requests put on send queues: frames, reads, writes, returned credit and probes.
    pub work_requests: u64,
    /// The requests whose bytes went to the device inside the request.
    pub inline: u64,
    /// Work requests that asked whether a link lives and how quick it is, or that reported on it.
    pub probes: u64,
    /// The requests that asked for a completion.
    pub signalled: u64,
    /// Calls of `ibv_post_send`. Each posts one list of requests.
    pub posts: u64,
    /// RDMA writes straight from a caller's buffer, or inline.
    pub writes: u64,
    /// RDMA reads straight into a caller's buffer.
    pub reads: u64,
    /// Bytes of messages, reads and writes that were copied in order to be sent.
    pub copied_bytes: u64,
    /// Those of them that would have gone in place, if the memory at both ends had been registered.
    pub staged_bytes: u64,
    /// Registrations of callers' memory.
    pub registrations: u64,
    /// Uses of callers' memory that found it registered.
    pub cache_hits: u64,
}

impl std::ops::Add for VerbsCounters {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            work_requests: self.work_requests + other.work_requests,
            inline: self.inline + other.inline,
            probes: self.probes + other.probes,
            signalled: self.signalled + other.signalled,
            posts: self.posts + other.posts,
            writes: self.writes + other.writes,
            reads: self.reads + other.reads,
            copied_bytes: self.copied_bytes + other.copied_bytes,
            staged_bytes: self.staged_bytes + other.staged_bytes,
            registrations: self.registrations + other.registrations,
            cache_hits: self.cache_hits + other.cache_hits,
        }
    }
}
