//! Hands on each byte of the peer's stream once, whether it comes in its frame or is replayed.

use super::{Bond, Client};
use crate::Span;
use crate::wire::{BODY_BYTES_MAX, HEADER_BYTES, Header, Kind};

#[derive(Default)]
pub(super) struct Instream {
    /// The path that the peer chose last, and how often it has changed. The stream on any other is stale.
    pub path: Option<usize>,
    pub epoch: u32,
    /// How many replays in a row have started beyond what has come.
    pub gaps: u8,
    /// How many bytes have come.
    pub position: u64,
    /// How many frames have come whole. It wraps.
    pub frames: u16,
    pub owes_acknowledgement: bool,
    /// What is missing of the frame that was reported last.
    pub missing: usize,
    /// The start of a replayed frame that is too short to be reported yet.
    held: [[u8; HEADER_BYTES]; 2],
    held_bytes: usize,
}

const _: () = assert!(BODY_BYTES_MAX <= HEADER_BYTES);

impl Instream {
    pub fn is_between_frames(&self) -> bool {
        self.missing == 0 && self.held_bytes == 0
    }

    /// Counts bytes of the present frame's payload.
    #[inline(always)]
    pub fn advance(&mut self, bytes: usize) {
        (self.position, self.missing) = (self.position + bytes as u64, self.missing - bytes);
        self.frames = self.frames.wrapping_add(u16::from(self.missing == 0));
    }

    /// How many bytes make the held frame fit to be reported, as far as they tell.
    fn bytes_to_hold(&self) -> usize {
        let len = self.held_header().len as usize;
        HEADER_BYTES
            + if self.held_bytes >= HEADER_BYTES && len <= BODY_BYTES_MAX { len } else { 0 }
    }

    fn held_header(&self) -> Header {
        bytemuck::pod_read_unaligned(&self.held[0])
    }
}

impl Bond {
    #[inline(always)]
    pub(super) fn begin_frame(&mut self, header: &Header, start: Span, client: &mut impl Client) {
        self.instream.position += HEADER_BYTES as u64;
        self.instream.missing = header.len as usize;
        self.instream.advance(start.len);
        if header.kind == Kind::RETIRE {
            self.handle_retirement(header.note, header.tag, header.port.source != 0, client);
        } else {
            client.handle_frame(self.peer, header, start);
        }
    }

    /// Takes the stream's bytes from `position` on, which is not past what has come.
    pub(super) fn handle_replayed(&mut self, position: u64, bytes: Span, client: &mut impl Client) {
        let mut bytes = bytes
            .after((self.instream.position + self.instream.held_bytes as u64 - position) as usize);
        while bytes.len > 0 {
            let stream = &mut self.instream;
            if stream.missing > 0 {
                let more = bytes.part(0, stream.missing);
                stream.advance(more.len);
                client.handle_bytes(self.peer, more);
                bytes = bytes.after(more.len);
                continue;
            }
            let more = bytes.part(0, stream.bytes_to_hold() - stream.held_bytes);
            // SAFETY: the rail lends us its bytes for this call.
            unsafe { Span::of_mut(&mut stream.held).after(stream.held_bytes).fill_from(more) };
            (stream.held_bytes, bytes) = (stream.held_bytes + more.len, bytes.after(more.len));
            if stream.held_bytes == stream.bytes_to_hold() {
                let (header, body) = (stream.held_header(), stream.held[1]);
                let body =
                    Span::of(&body).part(0, std::mem::take(&mut stream.held_bytes) - HEADER_BYTES);
                self.begin_frame(&header, body, client);
            }
        }
    }

    /// Whether a replay from `position` leaves no gap.
    pub(super) fn can_replay_from(&self, position: u64) -> bool {
        position <= self.instream.position + self.instream.held_bytes as u64
    }
}
