//! The one message that every step of the handshake uses, and how it crosses a socket.

use std::io::{IoSlice, IoSliceMut};
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{BorrowedFd, OwnedFd};

use bytemuck::{Pod, Zeroable};
use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use crate::cards::Attachment;
use crate::control::sockets::broken;
use crate::wire::CARDS_MAX;
use crate::{Address, Credential, Error, ErrorKind, Result};

/// Ends in the version of the handshake and of the frames. Every version must start in this way.
const MAGIC: [u8; 8] = *b"fishpl\x00\x02";
const VERSION_AT: usize = 6;
const OFFER_BYTES: usize = 64;
/// A ring and a heap.
const FILES_MAX: usize = 2;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Greeting {
    magic: [u8; 8],
    pub step: u8,
    /// 0, or why the sender ends the handshake.
    pub verdict: u8,
    /// A `RailKind`.
    pub rail: u8,
    pub has_membarrier: u8,
    /// The listener behind the socket that was dialled.
    pub listener: u32,
    pub job: u64,
    pub nonce: [u8; 16],
    pub address: Address,
    /// The bond that this connection is for, or 0 if it is the first. And the number of its path, or 0 for a knock.
    pub bond: u64,
    pub path: u32,
    /// Where the sender can be reached for more paths, on each of its `interfaces`.
    pub path_port: u16,
    /// The sender's RDMA device: its number, how many the dialler prefers to its own, and its address.
    pub card: u8,
    pub ordinal: u8,
    pub card_ip: [u8; 16],
    /// The ports of this connection as the sender sees them, its own first. A proxy makes them differ.
    pub ports: [u32; 2],
    /// The sender's address on this connection. Behind NAT the other side sees another.
    pub ip: [u8; 16],
    pub interfaces: [Attachment; CARDS_MAX],
    /// What the chosen rail needs the other side to know.
    pub offer: [u8; OFFER_BYTES],
    /// The sender's name, or with a verdict its reason. Zeros fill the rest.
    text: [u8; 256],
    signature: [u8; 32],
}

impl Greeting {
    pub fn new(step: u8, text: &str) -> Self {
        let mut greeting = Self { magic: MAGIC, step, ..Self::zeroed() };
        greeting.text.iter_mut().zip(text.bytes()).for_each(|(place, byte)| *place = byte);
        greeting
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.text).replace(char::is_control, "")
    }

    fn signed_part(&self) -> &[u8] {
        &bytemuck::bytes_of(self)[..offset_of!(Self, signature)]
    }

    pub fn sign(&mut self, credential: &Credential, nonces: &[[u8; 16]; 2]) {
        self.signature = credential.sign(nonces, self.signed_part()).into();
    }

    pub fn is_signed_by(&self, credential: &Credential, nonces: &[[u8; 16]; 2]) -> bool {
        // This comparison takes constant time.
        credential.sign(nonces, self.signed_part()) == self.signature
    }

    /// The two sides take turns, so the socket always has room.
    pub fn send(&self, socket: &OwnedFd, files: &[BorrowedFd<'_>]) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FILES_MAX))];
        let mut extras = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            extras.push(SendAncillaryMessage::ScmRights(files));
        }
        match net::sendmsg(
            socket,
            &[IoSlice::new(bytemuck::bytes_of(self))],
            &mut extras,
            SendFlags::NOSIGNAL,
        ) {
            Ok(sent) if sent == size_of::<Self>() => Ok(()),
            Ok(_) => Err(broken("its socket is full")),
            Err(cause) => Err(broken(cause)),
        }
    }
}

/// A greeting on its way in.
pub(super) struct Arriving {
    greeting: Greeting,
    filled: usize,
    files: Vec<OwnedFd>,
}

impl Arriving {
    pub fn new() -> Self {
        Self { greeting: Greeting::zeroed(), filled: 0, files: Vec::new() }
    }

    /// Whether what has come is of no version of fishplate.
    pub fn is_foreign(&self) -> bool {
        !MAGIC.starts_with(&self.greeting.magic[..self.filled.min(VERSION_AT)])
    }

    fn check_magic(&self) -> Result<()> {
        let version =
            |magic: [u8; 8]| u16::from_be_bytes([magic[VERSION_AT], magic[VERSION_AT + 1]]);
        let (ours, theirs) = (version(MAGIC), version(self.greeting.magic));
        let reason = if self.is_foreign() {
            "it is not fishplate; check the host and the port".to_owned()
        } else if self.filled >= MAGIC.len() && theirs != ours {
            format!(
                "it speaks version {theirs} of the protocol, and this side version {ours}; run one release of fishplate on both"
            )
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Refused, reason))
    }

    /// Reads no further than the greeting's end, since frames may follow it. Unless it `takes_files`, the kernel
    /// drops any, so that they use none of our descriptors.
    pub fn read(
        &mut self,
        socket: &OwnedFd,
        takes_files: bool,
    ) -> Result<Option<(Greeting, Vec<OwnedFd>)>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FILES_MAX))];
        let mut extras = RecvAncillaryBuffer::new(if takes_files { &mut space } else { &mut [] });
        let rest = IoSliceMut::new(&mut bytemuck::bytes_of_mut(&mut self.greeting)[self.filled..]);
        let read = match net::recvmsg(socket, &mut [rest], &mut extras, RecvFlags::CMSG_CLOEXEC) {
            Err(Errno::AGAIN) => return Ok(None),
            Ok(read) if read.bytes == 0 => return Err(broken("it closed the connection")),
            other => other.map_err(broken)?,
        };
        if read.flags.contains(ReturnFlags::CTRUNC) {
            return Err(match takes_files {
                true => Error::system("receive a peer's shared memory", Errno::MFILE),
                false => broken("it passed files out of turn"),
            });
        }
        for extra in extras.drain() {
            if let RecvAncillaryMessage::ScmRights(files) = extra {
                self.files.extend(files.take(FILES_MAX - self.files.len()));
            }
        }
        self.filled += read.bytes;
        self.check_magic()?;
        if self.filled < size_of::<Greeting>() {
            return Ok(None);
        }
        self.filled = 0;
        Ok(Some((self.greeting, std::mem::take(&mut self.files))))
    }
}
