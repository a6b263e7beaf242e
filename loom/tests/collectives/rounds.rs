//! Each rank reads what the others posted in the same round, and nobody writes it meanwhile. The rings have 4 heads
//! and 512 bytes.

use std::model::{check, read_bytes, share, write_bytes};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use crate::Span;
use crate::board::{BOARD_BYTES, Board, Mark, Member, Place};
use crate::call::Summary;
use crate::raw::{Driver, JointMemory};

/// Where a round's data goes, and the ranks whose data is read.
type Round = (Place, Range<usize>);

/// Half of the ring, so that its bytes run out before its heads do.
const RING_PART_BYTES: usize = 256;

/// Runs each rank on a thread of its own.
fn on_boards(size: usize, rank: impl Fn(Board) + Clone + 'static) {
    let mut memories = vec![vec![0u64; BOARD_BYTES / 8]; size];
    let spans: Vec<_> = memories.iter_mut().map(|memory| Span::of_mut(memory)).collect();
    spans.iter().for_each(|span| share(span.at, span.len));
    let board = |position| {
        let member = |(rank, span): (u32, &Span)| Member {
            rank,
            memory: JointMemory(*span),
            heap: None,
            channel: (),
        };
        Board::new(position, (0..).zip(&spans).map(member).collect())
    };
    let spawn = |position| {
        let (board, rank) = (board(position), rank.clone());
        thread::spawn(move || rank(board))
    };
    let others: Vec<_> = (1..size).map(spawn).collect();
    rank(board(0));
    others.into_iter().for_each(|other| other.join().unwrap());
}

fn mark(call: u8) -> Mark {
    Mark { summary: Summary(call.into()), digest: call.into() }
}

/// As `OnHost::begin_one_round` does it.
fn take_part(board: &mut Board, call: u8, (place, sources): Round) {
    while !board.reserve(if place == Place::Ring { RING_PART_BYTES } else { 0 }) {
        thread::yield_now();
    }
    if sources.contains(&board.rank) {
        // SAFETY: the boards outlive the ranks.
        unsafe { write_bytes(board.draft(place).at, &[call, board.rank as u8]) };
    }
    board.post(&Driver, mark(call), place, None);
    let again = || {
        std::hint::spin_loop();
        true
    };
    if place != Place::Traded || !board.await_trade(|| false) {
        assert_eq!(board.await_round(sources.clone(), again, |_, _| Span::EMPTY), Ok(true));
    }
    for rank in board.others_in(sources) {
        // SAFETY: as above.
        assert_eq!(unsafe { read_bytes(board.posted(rank, place).at, 2) }, [call, rank as u8]);
    }
}

fn play(preemptions: usize, size: usize, rounds: Vec<Round>) {
    check(preemptions, move || {
        let rounds = rounds.clone();
        on_boards(size, move |mut board| {
            (1..).zip(rounds.clone()).for_each(|(call, round)| take_part(&mut board, call, round));
        });
    });
}

#[test]
fn a_root_runs_ahead_around_the_heads() {
    play(1, 2, vec![(Place::Note, 0..1); 5]);
}

#[test]
fn a_root_runs_ahead_around_the_ring() {
    play(1, 2, vec![(Place::Ring, 0..1); 3]);
}

#[test]
fn a_pair_trades_its_areas() {
    play(3, 2, vec![(Place::Area, 0..2); 3]);
}

#[test]
fn a_pair_trades_heads_that_it_may_miss() {
    play(3, 2, vec![(Place::Traded, 0..2); 3]);
}

#[test]
fn a_root_runs_ahead_between_trades() {
    let trade = || vec![(Place::Traded, 0..2)];
    play(1, 2, [trade(), vec![(Place::Note, 1..2); 3], trade()].concat());
}

#[test]
fn shelves_take_turns() {
    play(3, 2, vec![(Place::Shelf, 0..2); 3]);
}

#[test]
fn three_ranks_take_turns_with_their_areas() {
    play(0, 3, vec![(Place::Area, 0..3); 3]);
}

#[test]
fn a_round_with_all_makes_room_for_a_root() {
    play(2, 2, [vec![(Place::Note, 0..2)], vec![(Place::Note, 1..2); 4]].concat());
}

/// The read of a lent buffer may race by design, so an atomic stands for the bytes.
#[test]
fn a_read_of_a_reused_buffer_finds_it_abandoned() {
    check(4, || {
        let reused = Arc::new(AtomicBool::new(false));
        on_boards(2, move |mut board| {
            board.post(&Driver, mark(1), Place::Note, None);
            if board.rank == 1 {
                board.abandon();
                reused.store(true, Relaxed);
            } else {
                assert!(!reused.load(Relaxed) || board.has_abandoned(1));
            }
        });
    });
}
