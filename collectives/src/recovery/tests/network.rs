//! One epoch's group, reduced to what recovery may rely on. A collective can end on a rank as soon as those whose data
//! it needs have begun it, and until then its output holds rubbish.

use std::collections::{HashMap, VecDeque};

use fishplate_transport::raw::Span;

use crate::Operation;
use crate::call::{Kept, SpareLists};
use crate::recovery::collective::Run;
use crate::recovery::member::Transfer;
use crate::reduce::{Form, Operand};

/// What one rank has given to one collective.
struct Contribution {
    signature: [u64; 2],
    /// By receiver.
    shares: Vec<Vec<u8>>,
}

pub struct Network {
    /// By rank, and then in order.
    contributions: Vec<Vec<Contribution>>,
    /// By sender and receiver.
    messages: HashMap<(u32, u32), VecDeque<Vec<u8>>>,
    pub is_broken: bool,
}

/// The member keeps `span` while its step is under way.
fn read(span: Span) -> Vec<u8> {
    let mut bytes = vec![0; span.len];
    // SAFETY: as above.
    unsafe { Span::of_mut(&mut bytes).fill_from(span) };
    bytes
}

fn write(span: Span, bytes: &[u8]) {
    assert_eq!(span.len, bytes.len());
    // SAFETY: as for `read`.
    unsafe { span.fill_from(Span::of(bytes)) };
}

fn spoil(span: Span) {
    write(span, &vec![0xee; span.len]);
}

impl Network {
    pub fn new(size: u32) -> Self {
        let contributions = (0..size).map(|_| Vec::new()).collect();
        Self { contributions, messages: HashMap::new(), is_broken: false }
    }

    pub fn begin(&mut self, rank: u32, run: &Run) -> Kept {
        let (arguments, size) = (run.arguments(), self.contributions.len());
        let call = arguments.check(rank, size as u32, None).unwrap();
        let kept = Kept::new(call, &arguments, rank, &mut SpareLists::default()).unwrap();
        let shares = (0..size).map(|to| read(kept.call().sent(to))).collect();
        let signature = [call.signature.summary.0, call.signature.rest];
        let place = self.contributions[rank as usize].len();
        for other in self.contributions.iter().filter_map(|others| others.get(place)) {
            assert_eq!(other.signature, signature, "rank {rank} runs {}", call.signature.summary);
        }
        self.contributions[rank as usize].push(Contribution { signature, shares });
        spoil(call.output);
        kept
    }

    /// Returns whether it could.
    pub fn end(&self, rank: u32, kept: &Kept) -> bool {
        let (rank, call) = (rank as usize, kept.call());
        let (place, sources) =
            (self.contributions[rank].len() - 1, call.sources(rank, self.contributions.len()));
        let share = |from: usize| Some(&self.contributions[from].get(place)?.shares[rank]);
        let Some(shares) = sources.clone().map(share).collect::<Option<Vec<_>>>() else {
            return false;
        };
        if call.operation.reduces() && !shares.is_empty() {
            let operands = Vec::from_iter(
                shares.iter().map(|it| Operand { at: it.as_ptr(), form: Form::Element }),
            );
            // SAFETY: all ranks have made the same call, so each operand is as long as the output.
            unsafe {
                call.reduce(&operands, &[call.output.at], Form::Element, call.output.len / 8)
            }
            .unwrap();
        } else if call.operation != Operation::Barrier {
            sources.zip(shares).for_each(|(from, share)| write(call.received(from), share));
        }
        true
    }

    /// Returns the receives.
    pub fn post(&mut self, rank: u32, transfers: Vec<Transfer>) -> VecDeque<Transfer> {
        let (sends, receives): (VecDeque<_>, _) = transfers.into_iter().partition(|it| it.is_send);
        for send in sends {
            self.messages.entry((rank, send.rank)).or_default().push_back(read(send.bytes));
        }
        receives.iter().for_each(|receive| spoil(receive.bytes));
        receives
    }

    /// Returns whether it could.
    pub fn receive(&mut self, rank: u32, receive: Transfer) -> bool {
        let message = self.messages.get_mut(&(receive.rank, rank)).and_then(VecDeque::pop_front);
        message.inspect(|message| write(receive.bytes, message)).is_some()
    }
}
