//! What a bond makes of frames that no peer of ours sends.

use super::memory::Memory;
use super::traffic::{Lane, Traffic};
use super::{MICROSECOND, MILLISECOND, SECOND, simulation_on, stream_rail};
use crate::rail::LinkId;
use crate::rail::simulated::Cargo;
use crate::wire::{Header, Kind};

const LONG: Lane = Lane { from: 0, capacity: 600_000 };

/// Has rank 0 hear `header` while its link still reads all of a long message.
fn interject(header: Header, memory: &mut Memory) -> Traffic<'_> {
    let mut rail = stream_rail(1e6, MICROSECOND);
    (rail.framing.borrowed_percent, rail.framing.head_bytes) = (100, 0);
    let mut traffic = Traffic::new(simulation_on(&[rail]), memory);
    traffic.pass(LONG);
    traffic.run_for(MILLISECOND);
    let payload = vec![0; header.len as usize];
    traffic.simulation.rank(0).rail().hear(LinkId(0), Cargo::Frame(header), payload);
    traffic.simulation.wake(0);
    traffic
}

/// With a true acknowledgement, which is that of the announcement.
fn frame(kind: Kind, note: u32, tag: u64) -> Header {
    Header { note, tag, acknowledged: 1, ..Header::new(kind) }
}

#[test]
fn a_false_count_fails_the_peer_and_is_named() {
    let mut memory = Memory::new();
    for (header, cause) in [
        (Header { acknowledged: 2, ..frame(Kind::REPORT, 0, 0) }, "what was never sent"),
        (frame(Kind::REPORT, 0, u64::MAX), "data that was never sent"),
        (frame(Kind::RETIRE, 0, u64::MAX), "data that was never sent"),
        (frame(Kind::REPLAY, 1, u64::MAX), "a gap in its stream"),
        (Header { len: 8, ..frame(Kind::DATA, 0, u64::MAX) }, "data that no receive expects"),
    ] {
        let mut traffic = interject(header, &mut memory);
        traffic.may_fail = true;
        traffic.run_for(MILLISECOND);
        let error = traffic.errors(0).next().expect(cause).to_string();
        assert!(error.contains(cause), "{error}");
        traffic.check();
    }
}

#[test]
fn the_rest_of_a_refused_frame_is_not_taken_for_more_of_the_one_before() {
    let mut memory = Memory::new();
    let mut traffic = interject(Header { len: 8, ..frame(Kind::EAGER, 0, 0) }, &mut memory);
    let refused = Header { len: 100, acknowledged: 2, ..frame(Kind::EAGER, 0, 0) };
    let rail = traffic.simulation.rank(0).rail();
    rail.hear(LinkId(0), Cargo::Frame(refused), Vec::new());
    rail.hear(LinkId(0), Cargo::More, vec![0; 100]);
    rail.polls_unevenly = false;
    traffic.may_fail = true;
    traffic.run_for(MILLISECOND);
    assert!(traffic.errors(0).any(|error| error.to_string().contains("broke the protocol")));
}

#[test]
fn an_early_report_frees_no_buffer_that_a_link_still_reads() {
    let mut memory = Memory::new();
    let mut traffic = interject(frame(Kind::REPORT, 0, LONG.capacity as u64), &mut memory);
    traffic.run_for(MILLISECOND);
    assert_eq!(traffic.pending().count(), 2);
    traffic.finish(SECOND);
    traffic.check();
}
