//! Connections to a test's own listeners, from something that is no peer.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixStream};
use std::time::{Duration, Instant};

use fishplate::{ErrorKind, Group, Rendezvous};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::common::allocations::held_bytes;
use crate::common::data::{MIB, pattern};
use crate::common::errors::assert_names;
use crate::common::scenarios::allreduce::check_sum;
use crate::common::usage::open_descriptors;
use crate::common::{Job, Rail, own_log, sleep_until};

const HTTP: &[u8] = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
const FUTURE_VERSION: &[u8] = b"fishpl\x01\x00";
/// Half of the time that a silent connection is given.
const PROMPT: Duration = Duration::from_secs(5);

trait Connection: Read + Write {}
impl<T: Read + Write> Connection for T {}

/// A socket that this process listens on.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Door {
    Tcp(SocketAddr),
    Unix(Vec<u8>),
}

impl Door {
    fn all() -> BTreeSet<Self> {
        let describe = |entry: std::fs::DirEntry| {
            let number = entry.file_name().to_str()?.parse().ok()?;
            // SAFETY: if another thread has closed it meanwhile, the calls fail.
            let socket = unsafe { std::os::fd::BorrowedFd::borrow_raw(number) };
            rustix::net::sockopt::socket_acceptconn(socket).ok()?.then_some(())?;
            let address = rustix::net::getsockname(socket).ok()?;
            Some(match rustix::net::SocketAddrUnix::try_from(address.clone()) {
                Ok(local) => Self::Unix(local.abstract_name()?.to_vec()),
                Err(_) => Self::Tcp(address.try_into().ok()?),
            })
        };
        std::fs::read_dir("/proc/self/fd").unwrap().flatten().filter_map(describe).collect()
    }

    fn open(&self) -> Box<dyn Connection> {
        match self {
            Self::Tcp(address) => {
                assert!(address.ip().is_loopback(), "a job on one host listens at {address}");
                Box::new(TcpStream::connect(address).unwrap())
            }
            Self::Unix(name) => {
                let address = net::SocketAddr::from_abstract_name(name).unwrap();
                Box::new(UnixStream::connect_addr(&address).unwrap())
            }
        }
    }

    /// What it answers to `request`, before it hangs up.
    fn answer_to(&self, request: &[u8]) -> Vec<u8> {
        let (mut connection, mut answer) = (self.open(), Vec::new());
        let _ = connection.write_all(request);
        let _ = connection.read_to_end(&mut answer);
        answer
    }

    /// Is a nuisance in every way. Returns the connections that are still open: a silent one and a slow one.
    fn pester(&self) -> [Box<dyn Connection>; 2] {
        let (silent, mut slow) = (self.open(), self.open());
        slow.write_all(b"fish").unwrap();
        drop(self.open());
        for request in [HTTP, &pattern(100_000, 1)] {
            assert_eq!(self.answer_to(request), [], "a stranger learnt something");
        }
        let answer = self.answer_to(FUTURE_VERSION);
        // The socket for `fishplate status` has no handshake, so this is nonsense there too.
        if matches!(self, Self::Unix(name) if name.starts_with(b"fishplate-status-")) {
            assert_eq!(answer, []);
            return [silent, slow];
        }
        assert!(answer.starts_with(b"fishpl"), "another version is not told ours");
        // Our own version, and then nonsense.
        self.answer_to(&[&answer[..8], &pattern(answer.len(), 2)].concat());
        [silent, slow]
    }
}

/// Rank 0 pesters its own listeners while it waits for the others, and again once there are ports for mending.
#[test]
fn ranks_join_promptly_beside_an_http_request_a_close_and_silence() {
    for rail in [Rail::Chosen, Rail::Tcp] {
        Job::new(rail, 3).run(|rank| {
            let root = Door::Tcp(std::env::var("FISHPLATE_ROOT").unwrap().parse().unwrap());
            if rank.number > 0 {
                rank.meet();
                let group = Group::join().unwrap();
                return (0..2).for_each(|_| check_sum(&group, 1000));
            }
            let joining =
                Group::start_join(&rank.domain(), Rendezvous::from_env().unwrap()).unwrap();
            sleep_until(|| Door::all().contains(&root));
            let during_join = Door::all();
            let _left_open = Vec::from_iter(during_join.iter().map(Door::pester));
            rank.meet();
            let start = Instant::now();
            let group = joining.wait().unwrap();
            check_sum(&group, 1000);
            assert!(start.elapsed() < PROMPT);
            // The registry's own listeners close in the background.
            std::thread::sleep(Duration::from_millis(300));
            let later = Door::all();
            assert!(rail != Rail::Tcp || !later.is_subset(&during_join), "no port for mending");
            let _left_open = Vec::from_iter(later.iter().map(Door::pester));
            check_sum(&group, 1000);
        });
    }
}

/// Rank 1 opens more silent connections than the server may have descriptors, and then connects for real.
#[test]
fn a_crowd_of_strangers_costs_little_and_keeps_nobody_out() {
    const DESCRIPTORS: usize = 128;
    Job::new(Rail::Tcp, 2).env("FISHPLATE_LOG", "warn").run(|rank| {
        let domain = rank.domain();
        if rank.number == 1 {
            let address = String::from_utf8(rank.board.read(0)).unwrap();
            let door = Door::Tcp(address.parse().unwrap());
            (0..300).for_each(|_| drop(door.answer_to(HTTP)));
            let _crowd = Vec::from_iter((0..3 * DESCRIPTORS).map(|_| door.open()));
            let start = Instant::now();
            let _sender = domain.connect_to(&address).unwrap().wait().unwrap();
            assert!(start.elapsed() < PROMPT);
            return rank.meet();
        }
        let limit = Some(DESCRIPTORS as u64);
        setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit }).unwrap();
        let listener = domain.listen_at("127.0.0.1:0").unwrap();
        let (descriptors, bytes) = (open_descriptors(), held_bytes());
        rank.board.post(0, listener.local_address().unwrap().to_string().as_bytes());
        let _receiver = listener.accept().unwrap();
        assert!(open_descriptors() < descriptors + DESCRIPTORS / 4 + 8);
        // Nearly all of this is for the real peer.
        assert!(held_bytes() < bytes + 4 * MIB);
        let log = own_log();
        assert!((16..25).contains(&log.matches("it is not fishplate").count()), "{log}");
        rank.meet();
    });
}

#[test]
#[ignore = "it is part of `make soak`"]
fn soak_a_slow_connection_is_dropped() {
    Job::new(Rail::Tcp, 1).run(|rank| {
        let listener = rank.domain().listen_at("127.0.0.1:0").unwrap();
        let start = Instant::now();
        Door::Tcp(listener.local_address().unwrap()).answer_to(b"fish");
        assert!((PROMPT..6 * PROMPT).contains(&start.elapsed()));
    });
}

/// The test listens where the root should be, and answers as something else would.
#[test]
fn a_rank_is_told_what_answers_at_the_root() {
    Job::new(Rail::Tcp, 1).run(|rank| {
        let cases = [
            (
                &b"HTTP/1.1 400 Bad Request\r\n\r\n"[..],
                ["not fishplate", "check the host and the port"],
            ),
            (FUTURE_VERSION, ["version 256", "one release"]),
        ];
        for (answer, words) in cases {
            let root = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            let rendezvous = Rendezvous::at_root(root.local_addr().unwrap().to_string(), 1, 2);
            let joining = Group::start_join(&rank.domain(), rendezvous).unwrap();
            let (mut connection, _) = root.accept().unwrap();
            connection.write_all(answer).unwrap();
            assert_names(&joining.wait().err().unwrap(), ErrorKind::Refused, &words);
        }
    });
}
