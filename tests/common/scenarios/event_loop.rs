//! The engine inside an event loop of the caller's. No test here calls a wait or a `test`.

use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use fishplate::{Engine, ErrorKind, Op};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use crate::common::data::{Memory, Random};
use crate::common::reference::Reduction;
use crate::common::{Job, Rail};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Timers {
    Honoured,
    /// A deadline would end a sleep whose wake-up was lost, and so hide the loss.
    Ignored,
}

struct EventLoop<'a> {
    engine: &'a Engine,
    epoll: OwnedFd,
    patience: Duration,
    sleeps: usize,
}

impl<'a> EventLoop<'a> {
    fn new(engine: &'a Engine, rail: Rail) -> Self {
        let epoll = epoll::create(CreateFlags::CLOEXEC).unwrap();
        epoll::add(&epoll, engine, EventData::new_u64(0), EventFlags::IN).unwrap();
        Self { engine, epoll, patience: rail.hang_time() / 3, sleeps: 0 }
    }

    /// Goes round until a callback has reported.
    fn run<T>(&mut self, reported: &Receiver<T>, timers: Timers) -> T {
        loop {
            self.engine.progress();
            if let Ok(report) = reported.try_recv() {
                return report;
            }
            if self.engine.arm() {
                self.sleep(self.engine.next_deadline().filter(|_| timers == Timers::Honoured));
            }
        }
    }

    fn sleep(&mut self, deadline: Option<Instant>) {
        self.sleeps += 1;
        let time =
            deadline.map_or(self.patience, |at| at.saturating_duration_since(Instant::now()));
        let mut events = [std::mem::MaybeUninit::uninit()];
        match epoll::wait(&self.epoll, &mut events, Some(&time.try_into().unwrap())) {
            Ok((events, _)) => {
                assert!(!events.is_empty() || deadline.is_some(), "a wake-up was lost")
            }
            Err(cause) => assert_eq!(cause, rustix::io::Errno::INTR),
        }
    }
}

/// Ranks come at random moments, so that they wake each other from every stage of going to sleep.
pub fn allreduce_needs_only_the_descriptor(rail: Rail) {
    for size in [2, 3] {
        Job::new(rail, size).run(|rank| {
            let group = rank.join();
            let mut event_loop = EventLoop::new(group.engine(), rail);
            let (mut plan, mut own) = (Random(2), Random(rank.number.into()));
            for seed in 0..rail.scaled(500) as u64 {
                let (reduction, (report, reported)) =
                    (Reduction { op: Op::Sum, ranks: size, seed }, mpsc::channel());
                let mut data =
                    Memory::ALL[plan.below(2)].buffer::<f32>(group.domain(), plan.length(19));
                reduction.fill(&mut data, rank.number);
                if seed % 8 == 0 {
                    std::thread::sleep(Duration::from_micros(own.length(14) as u64));
                }
                let request = group.start_allreduce(data, Op::Sum);
                request.on_complete(move |result, data| report.send((result, data)).unwrap());
                let timers = if seed % 10 == 0 { Timers::Honoured } else { Timers::Ignored };
                let (result, data) = event_loop.run(&reported, timers);
                result.unwrap();
                reduction.assert_result(&data);
            }
            assert!(event_loop.sleeps > 0, "the loop was never allowed to sleep");
        });
    }
}

/// With no traffic at all, the loop sleeps, and wakes for a request's deadline and for a cancellation.
pub fn deadlines_and_cancellations_wake_the_loop(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let (group, delay) = (rank.join(), Duration::from_millis(100));
        let mut event_loop = EventLoop::new(group.engine(), rail);
        let (report, reported) = mpsc::channel();
        let receive = |deadline| {
            let (request, report) = (group.start_recv(vec![0u8], rank.next(), 0), report.clone());
            request
                .with_deadline(deadline)
                .on_complete(move |result, _| report.send(result).unwrap())
        };

        let deadline = Instant::now() + delay;
        receive(deadline);
        assert!(group.engine().next_deadline().is_none_or(|next| next <= deadline));
        assert_eq!(
            event_loop.run(&reported, Timers::Honoured).unwrap_err().kind(),
            ErrorKind::TimedOut
        );

        let canceller = receive(Instant::now() + rail.hang_time());
        std::thread::spawn(move || {
            std::thread::sleep(delay);
            canceller.cancel();
        });
        assert_eq!(
            event_loop.run(&reported, Timers::Ignored).unwrap_err().kind(),
            ErrorKind::Cancelled
        );
        assert!(
            event_loop.sleeps < 100,
            "the descriptor stayed readable: {} rounds",
            event_loop.sleeps
        );
        rank.meet();
    });
}
