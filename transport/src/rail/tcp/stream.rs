//! Frames to bytes and back, with no I/O.

use std::collections::VecDeque;

use super::LIMITS;
use crate::Span;
use crate::rail::{PathId, Sink, Token};
use crate::wire::{BODY_BYTES_MAX, HEADER_BYTES, Header, Kind};

const STAGING_BYTES: usize = 64 << 10;
/// Up to here, a copy costs less than another span in the system call.
pub(crate) const COPY_BYTES_MAX: usize = 4 << 10;
/// What we read before we know where it belongs: a burst of small frames, but little of a large one.
const BLIND_BYTES: usize = 32 << 10;
/// From here on, it pays to ask whether a payload has arrived before keeping a copy. The last 64 KiB or so are
/// seldom acknowledged at once.
const LONG_BYTES_MIN: usize = 96 << 10;
/// About what can be copied in the time of one round of progress.
const BYTES_A_LOOK: usize = 12 << 10;
const FRAMES_MAX: usize = 512;
/// Frames are refused beyond this, so that an urgent one never queues behind much.
const BACKLOG_BYTES_MAX: usize = 1 << 20;

/// Bytes on their way to the socket.
pub(super) struct Outbound {
    staging: Vec<u8>,
    /// Parts of `staging`, which never moves, and borrowed payloads.
    spans: VecDeque<Span>,
    /// Each with the count of bytes at which its frame has been written, and whether its sender would
    /// keep a long copy of it.
    tokens: VecDeque<(usize, bool, Token)>,
    queued: usize,
    written: usize,
    /// How often the first token has been held back.
    looks: usize,
}

impl Outbound {
    pub fn new() -> Self {
        Self {
            staging: Vec::with_capacity(STAGING_BYTES),
            spans: VecDeque::with_capacity(FRAMES_MAX),
            tokens: VecDeque::with_capacity(FRAMES_MAX),
            queued: 0,
            written: 0,
            looks: 0,
        }
    }

    pub fn has_unwritten(&self) -> bool {
        !self.spans.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.spans.is_empty() && self.tokens.is_empty()
    }

    /// Returns whether there was room.
    ///
    /// # Safety
    /// `payload` must stay readable until its token has come back.
    #[inline]
    pub unsafe fn push(&mut self, header: &Header, payload: Span, token: Option<Token>) -> bool {
        let copied = if payload.len <= COPY_BYTES_MAX { payload.len } else { 0 };
        let start = self.staging.len();
        if start + HEADER_BYTES + copied > STAGING_BYTES
            || self.spans.len().max(self.tokens.len()) + 2 > FRAMES_MAX
            || self.queued - self.written > BACKLOG_BYTES_MAX
        {
            return false;
        }
        let staged =
            Span { at: self.staging.as_mut_ptr().wrapping_add(start), len: HEADER_BYTES + copied };
        // SAFETY: the span is within the capacity and is filled here. The caller vouches for the payload.
        unsafe {
            staged.at.cast::<Header>().write_unaligned(*header);
            staged.after(HEADER_BYTES).fill_from(payload);
            self.staging.set_len(start + staged.len);
        }
        match self.spans.back_mut() {
            Some(last) if last.after(last.len).at == staged.at => last.len += staged.len,
            _ => self.spans.push_back(staged),
        }
        if copied < payload.len {
            self.spans.push_back(payload);
        }
        self.queued += HEADER_BYTES + payload.len;
        let is_kept_long =
            payload.len >= LONG_BYTES_MIN && matches!(header.kind, Kind::EAGER | Kind::HEAD);
        self.tokens.extend(token.map(|token| (self.queued, is_kept_long, token)));
        true
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.spans.iter().copied()
    }

    /// The socket took the first `bytes` of `spans`.
    pub fn advance(&mut self, mut bytes: usize) {
        self.written += bytes;
        while let Some(first) = self.spans.front_mut() {
            if bytes < first.len {
                *first = first.after(bytes);
                break;
            }
            bytes -= first.len;
            self.spans.pop_front();
        }
        if self.spans.is_empty() {
            self.staging.clear();
        }
    }

    /// Gives back the tokens of written frames, and returns whether there were any. `undelivered` may tell how much
    /// of all that was written the peer's kernel lacks. That shrinks as the peer reads, so with `may_wait` a long
    /// frame gets as much time for it as copying the rest would take.
    pub fn return_tokens(
        &mut self,
        may_wait: bool,
        undelivered: impl Fn() -> Option<usize>,
        sink: &mut impl Sink<PathId>,
    ) -> bool {
        let count = self.tokens.len();
        while let Some(&(end, is_long, token)) =
            self.tokens.front().filter(|(end, ..)| *end <= self.written)
        {
            match is_long
                .then(&undelivered)
                .flatten()
                .map(|bytes| bytes.saturating_sub(self.written - end))
            {
                Some(missing)
                    if may_wait
                        && self.looks < missing.min(LIMITS.eager_bytes_max) / BYTES_A_LOOK =>
                {
                    self.looks += 1;
                    break;
                }
                Some(missing) => sink.handle_delivered(token, missing),
                None => sink.handle_sent(token),
            }
            self.tokens.pop_front();
            self.looks = 0;
        }
        self.tokens.len() < count
    }
}

/// Bytes on their way from the socket.
pub(crate) struct Inbound {
    staging: Box<[u8]>,
    /// The start of a frame that is too short to be reported yet.
    held: usize,
    /// What is missing of a frame that has been reported.
    missing: usize,
    /// How much of the next read goes straight to its place.
    direct: usize,
}

impl Inbound {
    pub fn new() -> Self {
        Self { staging: vec![0; STAGING_BYTES].into(), held: 0, missing: 0, direct: 0 }
    }

    pub fn is_mid_frame(&self) -> bool {
        self.missing > 0
    }

    /// Where the next read goes. `advance` must follow before anything else happens to this peer's requests.
    #[inline]
    pub fn spans<S: Sink<PathId>>(
        &mut self,
        path: PathId,
        sink: &S,
    ) -> impl Iterator<Item = Span> + use<S> {
        let landing = if self.missing > COPY_BYTES_MAX { sink.landing(path) } else { Span::EMPTY };
        let direct = landing.part(0, self.missing);
        self.direct = direct.len;
        // Another long frame often follows a long one, so read little more than its header.
        let staged = if direct.len > 0 { 8 * HEADER_BYTES } else { BLIND_BYTES.max(self.missing) };
        [direct, Span::of_mut(&mut self.staging).part(self.held, staged)]
            .into_iter()
            .filter(|span| span.len > 0)
    }

    /// The socket filled the first `bytes` of `spans`.
    pub fn advance(&mut self, bytes: usize, path: PathId, sink: &mut impl Sink<PathId>) {
        let landed = bytes.min(self.direct);
        if landed > 0 {
            self.missing -= landed;
            sink.handle_landed(path, landed);
        }
        let end = self.held + bytes - landed;
        let mut rest = &self.staging[..end];
        if self.missing > 0 && !rest.is_empty() {
            let more;
            (more, rest) = rest.split_at(self.missing.min(rest.len()));
            self.missing -= more.len();
            sink.handle_bytes(path, Span::of(more));
        }
        while let Some((header, after)) = rest.split_first_chunk::<HEADER_BYTES>() {
            let header: Header = bytemuck::pod_read_unaligned(header);
            let len = header.len as usize;
            if after.len() < len && len <= BODY_BYTES_MAX {
                break;
            }
            let payload;
            (payload, rest) = after.split_at(len.min(after.len()));
            self.missing = len - payload.len();
            sink.handle_frame(path, &header, Span::of(payload));
        }
        self.held = rest.len();
        self.staging.copy_within(end - self.held..end, 0);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Error;

    #[derive(Default)]
    struct Recorder {
        frames: Vec<(u64, Vec<u8>)>,
        filled: usize,
        tokens: Vec<Token>,
    }

    impl Sink<PathId> for Recorder {
        fn handle_frame(&mut self, path: PathId, header: &Header, payload: Span) {
            assert!(header.len as usize > BODY_BYTES_MAX || payload.len == header.len as usize);
            self.frames.push((header.tag, vec![0; header.len as usize]));
            self.filled = 0;
            self.handle_bytes(path, payload);
        }
        fn handle_bytes(&mut self, path: PathId, bytes: Span) {
            // SAFETY: both are live buffers of this test.
            unsafe { self.landing(path).fill_from(bytes) };
            self.filled += bytes.len;
        }
        fn landing(&self, _: PathId) -> Span {
            let (_, payload) = self.frames.last().unwrap();
            Span::of(payload).after(self.filled)
        }
        fn handle_landed(&mut self, _: PathId, bytes: usize) {
            self.filled += bytes;
        }
        fn handle_written(&mut self, _: PathId, _: u32, _: usize) {
            unreachable!();
        }
        fn handle_sent(&mut self, token: Token) {
            self.tokens.push(token);
        }
        fn handle_failure(&mut self, _: PathId, cause: Error) {
            panic!("{cause}");
        }
    }

    proptest! {
           #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

           /// Passes frames from one end to the other in pieces of arbitrary lengths.
           #[test]
           fn frames_survive_any_cutting(
               lengths in prop::collection::vec(prop_oneof![0..70usize, 0..9000usize, 0..90_000usize], 1..40),
               cuts in prop::collection::vec(prop_oneof![1..100usize, 1..70_000usize], 1..20),
           ) {
               let frames: Vec<(u64, Vec<u8>)> =
                   (0..).zip(lengths).map(|(tag, len)| (tag, (0..len).map(|i| (i as u64 * 7 + tag) as u8).collect())).collect();
               let (mut outbound, mut inbound, mut sink) = (Outbound::new(), Inbound::new(), Recorder::default());
               let mut waiting = frames.iter().peekable();
               for cut in cuts.into_iter().cycle() {
                   while let Some((tag, payload)) = waiting.peek() {
                       let header = Header { len: payload.len() as u32, tag: *tag, ..Header::default() };
                       // SAFETY: `frames` outlives `outbound`.
                       if !unsafe { outbound.push(&header, Span::of(payload), Some(Token(*tag as u32))) } {
                           break;
                       }
                       waiting.next();
                   }
                   let Some(source) = outbound.spans().next().map(|span| span.part(0, cut)) else { break };
                   let mut moved = 0;
                   for target in inbound.spans(PathId(0), &sink) {
                       // SAFETY: both are live buffers of this test.
                       unsafe { target.fill_from(source.after(moved)) };
                       moved = source.len.min(moved + target.len);
                   }
                   inbound.advance(moved, PathId(0), &mut sink);
                   outbound.advance(moved);
    outbound.return_tokens(false, || None, &mut sink);
               }
               prop_assert!(sink.tokens.iter().map(|token| token.0 as usize).eq(0..frames.len()));
               prop_assert!(sink.frames == frames);
           }
       }
}
