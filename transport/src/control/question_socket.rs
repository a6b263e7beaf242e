//! A connection that carries one question and its answer, each behind its length.

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use super::sockets::broken;
use crate::Result;
use crate::os::fork::Descriptor;
use crate::protocol::ContextId;

/// A question starts with the number of the context that it is for. No context has this one, which asks for the
/// labels of all that are watched.
pub(super) const INDEX: ContextId = ContextId(0);
/// The longest question, and the longest answer between ranks.
pub(super) const QUESTION_BYTES_MAX: usize = 256 << 10;

pub(super) struct QuestionSocket {
    pub socket: Descriptor,
    input: Vec<u8>,
    output: Vec<u8>,
    written: usize,
}

impl QuestionSocket {
    pub fn new(socket: Descriptor) -> Self {
        Self { socket, input: Vec::new(), output: Vec::new(), written: 0 }
    }

    pub fn queue_question(&mut self, context: ContextId, bytes: &[u8]) {
        self.queue(&[&context.0.to_le_bytes(), bytes].concat());
    }

    pub fn queue(&mut self, bytes: &[u8]) {
        self.output = [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
    }

    /// Returns whether all that was queued has left.
    pub fn write(&mut self) -> Result<bool> {
        while self.written < self.output.len() {
            match net::send(&self.socket, &self.output[self.written..], SendFlags::NOSIGNAL) {
                Ok(sent) => self.written += sent,
                Err(Errno::AGAIN) => return Ok(false),
                Err(cause) => return Err(broken(cause)),
            }
        }
        Ok(true)
    }

    /// What the other end has to say, once all of it has come. Memory is taken only for bytes that have.
    pub fn read(&mut self, bytes_max: usize) -> Result<Option<Vec<u8>>> {
        let mut chunk = [0; 4096];
        loop {
            if let Some((len, rest)) = self.input.split_first_chunk() {
                let len = u32::from_le_bytes(*len) as usize;
                if len > bytes_max {
                    return Err(broken("it has too much to say"));
                } else if let Some(whole) = rest.get(..len) {
                    return Ok(Some(whole.to_vec()));
                }
            }
            match net::recv(&self.socket, &mut chunk, RecvFlags::empty()) {
                Ok((0, _)) => return Err(broken("it closed the connection")),
                Ok((read, _)) => self.input.extend(&chunk[..read]),
                Err(Errno::AGAIN) => return Ok(None),
                Err(cause) => return Err(broken(cause)),
            }
        }
    }
}
