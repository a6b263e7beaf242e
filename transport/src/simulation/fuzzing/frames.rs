//! A peer that has the key, and then sends anything: over the paths of a bond, or through shared memory.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use super::Script;
use super::victim::{TICKET, Victim};
use crate::Span;
use crate::links::Link;
use crate::os::fork::Descriptor;
use crate::os::poller::Poller;
use crate::rail::shm::{self, Counterpart, Heap, Shm};
use crate::rail::simulated::{Cargo, Ending};
use crate::rail::{LinkId, PeerId, Rail, Token};
use crate::simulation::{BondFigures, Network, RailFigures, Simulation, address_of};
use crate::wire::{Advert, Announcement, BODY_BYTES_MAX, Fetch, Header, Kind, Port, RemoteKey};

const MICROSECOND: Duration = Duration::from_micros(1);
/// What payloads consist of.
const FILLING: u8 = 0x11;

/// A frame that is mostly in turn, and has the body that its kind calls for.
fn draw_frame(script: &mut Script<'_>, sequence: u16) -> (Header, Vec<u8>) {
    let kind: Kind = bytemuck::cast(script.byte() % 40);
    let key = |script: &mut Script<'_>| RemoteKey {
        address: script.number(),
        key: script.number() as u32,
    };
    let length = |script: &mut Script<'_>| {
        let usual = script.length();
        script.or_any(usual as u64)
    };
    let body = match kind {
        _ if script.is_rare() => vec![script.byte(); script.length()],
        Kind::EAGER | Kind::HEAD | Kind::DATA | Kind::PLACE => vec![FILLING; script.length()],
        Kind::ANNOUNCE => {
            let (bytes, send, source) = (length(script), script.number() as u32, key(script));
            bytemuck::bytes_of(&Announcement { bytes, send, source }).to_vec()
        }
        Kind::ADVERTISE | Kind::ADVERTISE_PART => {
            let (offset, bytes, target) = (script.or_any(0), length(script), key(script));
            bytemuck::bytes_of(&Advert { offset, bytes, receive: 0, target }).to_vec()
        }
        Kind::FETCH => {
            let (region, len) = (script.or_any(1 << 31 | 1) as u32, length(script) as u32);
            bytemuck::bytes_of(&Fetch { region, len, is_bulk: script.below(2) as u32 }).to_vec()
        }
        Kind::KEYS => vec![script.byte(); BODY_BYTES_MAX],
        Kind::REPLAY if script.below(2) == 0 => {
            let (header, body) = draw_frame(script, sequence);
            [bytemuck::bytes_of(&header), &body].concat()
        }
        _ => Vec::new(),
    };
    let ports = [(1, 1), (1, 2), (2, 3), (2, 4), (1, 7), (1, u32::MAX), (2, u32::MAX)];
    let port = match script.pick(&ports) {
        _ if matches!(kind, Kind::PLACE | Kind::FETCH | Kind::DATA) => {
            bytemuck::cast(script.or_any(TICKET))
        }
        (context, source) => Port { context, source },
    };
    let header = Header {
        len: script.or_any(body.len() as u64) as u32,
        sequence: script.or_any(sequence.into()) as u16,
        acknowledged: script.or_any(0) as u16,
        credit: script.or_any(0) as u16,
        note: script.number() as u32,
        tag: script.number(),
        port,
        ..Header::new(kind)
    };
    (header, body)
}

/// Lets the victim and its peer take turns, until the script ends or the victim has given the peer up.
fn play(
    mut victim: Victim,
    mut script: Script<'_>,
    mut attack: impl FnMut(&mut Victim, &mut Script<'_>),
) {
    while !script.is_over() && victim.has_peer() {
        let choice = script.byte();
        if choice & 1 == 0 {
            victim.act(&mut script)
        } else {
            attack(&mut victim, &mut script)
        }
        // Otherwise it finds several things at once.
        if choice < 192 {
            victim.run_for(10 * MICROSECOND);
        }
    }
    (0..4).for_each(|_| victim.act(&mut script));
    victim.finish();
}

/// Any frames on the paths of a bond touch only what was offered to that peer, and hold nothing up.
pub fn bond(input: &[u8]) {
    let mut script = Script(input);
    let network = Network::with_only(MICROSECOND);
    let rails = Vec::from_iter((0..=script.below(2)).map(|_| {
        let mut framing = network.framing;
        (framing.eager_bytes_max, framing.head_bytes) = (700, script.pick(&[0, 600]));
        (framing.borrowed_percent, framing.window_bytes) = script.pick(&[(100, 1 << 20), (0, 1)]);
        let (link, write_bytes_max) = (network.between_hosts, script.pick(&[0, 0, 4096]));
        RailFigures {
            link,
            framing,
            write_bytes_max,
            unregistered_percent: 0,
            patience: Duration::MAX,
        }
    }));
    let figures = BondFigures { jitter: Duration::ZERO, kept_bytes: 1 << 20, first_count: 0 };
    let mut simulation = Simulation::on_rails(&rails, figures, 0).expect("there are descriptors");
    simulation.run_for(Duration::from_millis(40) * (rails.len() as u32 - 1), |_, _| false);
    // From here on the script speaks for it.
    simulation.rank(1).is_dead = true;
    let (mut sequence, mut missing) = (0, [0; 2]);
    play(Victim::new(simulation), script, |victim, script| {
        let index = script.below(rails.len());
        let (link, missing) = (LinkId(index as u32), &mut missing[index]);
        let rail = victim.simulation.rank(0).rail();
        let is_device = rails[index].write_bytes_max > 0;
        // A rail reports frames one after another, and short ones whole.
        match script.below(16) {
            13 if is_device => rail.complete(link),
            14 if is_device && *missing == 0 => {
                let (receive, bytes) = (script.number() as u32, script.length());
                let key = rail.register(link.0 as u8, Span::EMPTY, 0);
                let write =
                    Cargo::Write(RemoteKey { address: 0, key }, Ending::Report { receive, bytes });
                rail.hear(link, write, Vec::new());
            }
            15 if script.is_rare() => drop(rail.hear(link, Cargo::Hangup, Vec::new())),
            _ if *missing > 0 => {
                let len = script.length().clamp(1, *missing);
                *missing -= len;
                rail.hear(link, Cargo::More, vec![FILLING; len]);
            }
            _ => {
                let (header, mut body) = draw_frame(script, sequence);
                let len = header.len as usize;
                let start = script.or_any(body.len() as u64).min(body.len() as u64) as usize;
                body.resize(if len <= BODY_BYTES_MAX { len } else { start.min(len) }, 0);
                *missing = len - body.len();
                let is_counted =
                    !matches!(header.kind, Kind::DATA | Kind::PROBE | Kind::REPORT | Kind::RETIRE);
                sequence += u16::from(is_counted && (index == 0 || header.kind == Kind::REPLAY));
                rail.hear(link, Cargo::Frame(header), body);
            }
        }
    });
}

/// The same for a peer that writes anything anywhere in the rings that it shares with us.
pub fn rings(input: &[u8]) {
    let mut simulation =
        Simulation::new(&[0], Network::with_only(MICROSECOND), 0).expect("there are descriptors");
    let heap = Arc::new(Heap::new().expect("there is memory"));
    let lent = heap.alloc(64 << 10, |_| None).expect("there is memory");
    let mut theirs =
        Shm::new(heap.clone(), Arc::new(Poller::new().expect("there are descriptors")));
    let files = [(); 2].map(|()| shm::create_ring().expect("there is memory"));
    let (one, other) = UnixStream::pair().expect("there are descriptors");
    let counterpart = |socket: UnixStream, side: usize, heap: &Heap| {
        let copy = |file: &OwnedFd| file.try_clone().expect("there are descriptors");
        let Ok(socket) = Descriptor::open(|| Ok::<_, std::convert::Infallible>(socket));
        let (ring, heap) = (copy(&files[side]), copy(heap.file()));
        Some(Counterpart { socket, ring, heap, has_membarrier: false, is_second: side == 0 })
    };
    let driver = &mut simulation.rank(0).driver;
    let peer = driver.peer_named(address_of(1).id, String::new);
    let victim = counterpart(other, 0, driver.rails.shm.heap());
    let link = theirs.attach(PeerId(0), &files[1], victim).expect("the rings are sound");
    let id = driver.rails.shm.attach(peer, &files[0], counterpart(one, 1, &heap));
    let id = id.expect("the rings are sound");
    driver.protocol.use_link(peer, Link { is_shm: true, id }, String::new());
    driver.rails.shm.heap().alloc(1, |_| None).expect("there is memory");
    let (mut sequence, file_bytes) =
        (0, rustix::fs::fstat(&files[0]).map_or(0, |it| it.st_size as usize));
    play(Victim::new(simulation), Script(input), |_, script| match script.below(16) {
        // The first slots, or the pages at the end, which hold the flags, the positions and the mail.
        14 => {
            let line = script.below(12);
            let start = if line < 9 { 64 * line } else { file_bytes - 4096 * (12 - line) };
            let (value, len) = (script.number().to_le_bytes(), script.pick(&[1, 4, 8]));
            let (file, offset) = (&files[script.below(2)], start + script.below(40));
            rustix::io::pwrite(file, &value[..len], offset as u64).expect("it is within the file");
        }
        // It reports a write, whose bytes go to the start of the victim's heap. No buffer lies there.
        15 => {
            let (source, receive) = (lent.part(0, script.length()), script.number() as u32);
            let target = RemoteKey { address: 0, key: 0 };
            // SAFETY: the heap outlives the rail.
            unsafe { theirs.write(link, source, source, target, receive, Token(0)) };
        }
        _ => {
            let (header, body) = draw_frame(script, sequence);
            sequence += 1;
            // SAFETY: this rail copies the payload.
            unsafe { theirs.send(link, &header, Span::of(&body).part(0, 100_000), None) };
        }
    });
}
