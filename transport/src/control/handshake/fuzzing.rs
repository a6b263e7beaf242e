//! The other side of a handshake, as a fuzzer plays it.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::greeting::{Arriving, Greeting};
use super::{Handshake, Next, Role};
use crate::cards::Cards;
use crate::control::keyring::Keyring;
use crate::control::local::Local;
use crate::engine::shared::Shared;
use crate::os::fork::Descriptor;
use crate::os::poller::Bell;
use crate::rail::PeerId;
use crate::simulation::fuzzing::Script;
use crate::simulation::{Network, Simulation};
use crate::{Address, Credential, RailChoice, RailKind, Result, Settings};

fn new_local(credential: Credential) -> Result<Local> {
    static CARDS: LazyLock<Result<Arc<Cards>>> = LazyLock::new(|| {
        Cards::open(&Settings { rails: vec![RailChoice::Shm], ..Settings::default() }).map(Arc::new)
    });
    let driver = Simulation::new(&[0], Network::with_only(Duration::ZERO), 0)?.into_driver();
    let mut keyring = Keyring::default();
    keyring.add(credential, Default::default());
    Ok(Local {
        shared: Arc::new(Shared::new(driver.expect("it has a rank"), Bell::new()?)),
        address: Address::new([RailKind::Shm, RailKind::Tcp].into_iter())?,
        name: String::new(),
        keyring,
        cards: CARDS.clone()?,
        bonds: Default::default(),
    })
}

/// Whatever a handshake is sent, it gets no further than the proof unless that was signed with the key.
pub fn greetings(input: &[u8]) {
    let mut script = Script(input);
    let [key, wrong_key] = ["right", "wrong"]
        .map(|secret| Credential::for_job(Some(secret), "").expect("it is no file"));
    let local = new_local(key).expect("there are descriptors");
    let (ours, theirs) = UnixStream::pair().expect("there are descriptors");
    let [ours, theirs] = [ours, theirs].map(|end| {
        Descriptor::open(|| end.set_nonblocking(true).map(|()| end)).expect("it is a socket")
    });
    let (is_dialler, is_local) = (script.below(2) == 1, script.below(2) == 1);
    let (role, credential) = match is_dialler {
        true => (Role::Dialler { peer: PeerId(0), id: local.address.id }, Some(key)),
        false => (Role::Acceptor { listener: 0 }, None),
    };
    let mut handshake =
        Handshake::new(ours, is_local, role, credential).expect("there is randomness");
    if is_dialler {
        handshake.greet(&local).expect("the socket is open");
    }
    let (mut replies, mut nonces) = (Arriving::new(), [[0; 16]; 2]);
    for step in (1 + u8::from(is_dialler)..8).step_by(2) {
        while let Ok(Some((reply, _))) = replies.read(&theirs, is_local) {
            nonces[usize::from(!is_dialler)] = reply.nonce;
        }
        let mut greeting = Greeting::new(step, "fuzzer");
        let rail = if is_local { RailKind::Shm } else { RailKind::Tcp };
        (greeting.address, greeting.job, greeting.rail) = (local.address, key.job, rail as u8);
        let bytes = bytemuck::bytes_of_mut(&mut greeting);
        for _ in 0..script.below(4) {
            let offset = (usize::from(script.byte()) + 256 * script.below(3)) % bytes.len();
            bytes[offset] = script.byte();
        }
        if step <= 2 {
            nonces[usize::from(is_dialler)] = greeting.nonce;
        }
        let is_signed = script.below(4) != 3;
        greeting.sign(if is_signed { &key } else { &wrong_key }, &nonces);
        let files = vec![theirs.as_fd(); script.pick(&[0, 0, 0, 1, 2])];
        let sent = match script.is_rare() {
            true => {
                let cut = &bytemuck::bytes_of(&greeting)[..script.byte().into()];
                rustix::io::write(&theirs, cut).is_ok()
            }
            false => greeting.send(&theirs, &files).is_ok(),
        };
        assert!(sent, "the socket has room");
        let next = handshake.advance(&local).and_then(|next| {
            assert!(is_signed || !matches!(next, Next::Proven | Next::Agreed), "a stranger got in");
            match next {
                Next::Proven => handshake.admit(&local, PeerId(0)).map(|()| Next::Wait),
                next => Ok(next),
            }
        });
        assert!(
            is_signed || step > 4 || handshake.rail().is_none(),
            "a stranger was offered a link"
        );
        match next {
            Ok(Next::Wait) => {}
            Ok(_) => break,
            Err(cause) => return handshake.turn_away(&local, Some(&cause)),
        }
    }
}
