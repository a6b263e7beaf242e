//! The bytes of a TCP connection.

use super::Script;
use crate::rail::tcp::Inbound;
use crate::rail::{PathId, Sink, Token};
use crate::wire::{BODY_BYTES_MAX, HEADER_BYTES, Header};
use crate::{Error, Span};

/// Puts the stream together again from what is reported.
#[derive(Default)]
struct Echo {
    bytes: Vec<u8>,
    missing: usize,
    /// Where bytes may be put directly.
    room: Vec<u8>,
}

impl Sink<PathId> for Echo {
    fn handle_frame(&mut self, path: PathId, header: &Header, payload: Span) {
        assert_eq!(self.missing, 0, "a frame began within another");
        self.missing = header.len as usize;
        assert!(
            self.missing > BODY_BYTES_MAX || payload.len == self.missing,
            "a short frame was cut"
        );
        self.bytes.extend(bytemuck::bytes_of(header));
        self.handle_bytes(path, payload);
    }

    fn handle_bytes(&mut self, _: PathId, bytes: Span) {
        self.missing = self.missing.checked_sub(bytes.len).expect("a frame ran over its length");
        // SAFETY: the rail lends us its bytes for this call.
        self.bytes.extend(unsafe { std::slice::from_raw_parts(bytes.at, bytes.len) });
    }

    fn landing(&self, _: PathId) -> Span {
        Span::of(&self.room)
    }

    fn handle_landed(&mut self, path: PathId, bytes: usize) {
        self.handle_bytes(path, Span::of(&self.room[..bytes]));
    }

    fn handle_written(&mut self, _: PathId, _: u32, _: usize) {
        unreachable!("a stream has no writes");
    }

    fn handle_sent(&mut self, _: Token) {
        unreachable!("nothing was sent");
    }

    fn handle_failure(&mut self, _: PathId, cause: Error) {
        unreachable!("a stream has no errors of its own: {cause}");
    }
}

/// Any bytes in any pieces come out as frames that hold each of them once.
pub fn stream(input: &[u8]) {
    let (mut script, mut sent) = (Script(input), Vec::new());
    let (mut inbound, mut echo) = (Inbound::new(), Echo { room: vec![0; 3000], ..Echo::default() });
    while !script.is_over() && sent.len() < 200_000 {
        let (start, len) = (sent.len(), script.length());
        let header = Header { len: script.or_any(len as u64) as u32, ..Header::default() };
        sent.extend(bytemuck::bytes_of(&header));
        sent.resize(sent.len() + len, script.byte());
        let (mut rest, piece_bytes) = (Span::of(&sent[start..]), script.length().max(len / 16) + 1);
        while rest.len > 0 {
            let (piece, mut moved) = (rest.part(0, piece_bytes), 0);
            for target in inbound.spans(PathId(0), &echo) {
                // SAFETY: both are live buffers of ours.
                unsafe { target.fill_from(piece.after(moved)) };
                moved = piece.len.min(moved + target.len);
            }
            assert!(moved > 0, "there is no room to read into");
            inbound.advance(moved, PathId(0), &mut echo);
            rest = rest.after(moved);
        }
    }
    assert!(sent.starts_with(&echo.bytes), "the frames are not what was sent");
    assert!(sent.len() - echo.bytes.len() < HEADER_BYTES + BODY_BYTES_MAX, "bytes were held back");
}
