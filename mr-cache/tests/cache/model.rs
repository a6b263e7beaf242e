//! Random sequences of requests, unmaps and leases, checked against what is known of each page.

use std::ops::Range;

use fishplate_mr_cache::{Access, Cache, Config, Handle, Lease};
use proptest::prelude::*;
use proptest::test_runner::{Config as RunnerConfig, RngSeed, TestRunner};

use crate::support::*;

crate::tests![random_sequences_agree_with_a_model];

const PAGES: usize = 24;

#[derive(Clone, Debug)]
enum Step {
    Get { pages: Range<usize>, access: Access, hold: bool },
    Release,
    MapPrivate(Range<usize>),
    MapShared(Range<usize>),
    Discard(Range<usize>),
    Vouch(Range<usize>),
    EndLease,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let pages = || (0..PAGES, 1..7usize).prop_map(|(start, len)| start..PAGES.min(start + len));
    let (write, remote) = (Access::LOCAL_WRITE, Access::REMOTE_READ);
    let access = proptest::sample::select(vec![READ, write, remote, write | remote]);
    let step = prop_oneof![
        12 => (pages(), access, proptest::bool::weighted(0.2))
            .prop_map(|(pages, access, hold)| Step::Get { pages, access, hold }),
        2 => Just(Step::Release),
        2 => pages().prop_map(Step::MapPrivate),
        1 => pages().prop_map(Step::MapShared),
        1 => pages().prop_map(Step::Discard),
        2 => pages().prop_map(Step::Vouch),
        1 => Just(Step::EndLease),
    ];
    proptest::collection::vec(step, 1..60)
}

#[derive(Clone, Copy, Default)]
struct Page {
    /// Registrations with a lower serial pin what was here before.
    valid_from: usize,
    asked: Access,
    shared: bool,
}

struct World {
    leases: Vec<(Range<usize>, Lease)>,
    held: Vec<Handle<Mock>>,
    cache: Cache<Mock>,
    config: Config,
    memory: Pages,
    model: [Page; PAGES],
}

impl World {
    fn apply(&mut self, step: Step) {
        match step {
            Step::Get { pages, access, hold } => {
                let handle = self.checked_get(pages, access);
                self.held.extend(hold.then_some(handle));
            }
            Step::Release => drop(self.held.pop()),
            Step::MapPrivate(pages) => {
                self.lose(&pages, Some(false));
                self.memory.replace(pages);
            }
            Step::MapShared(pages) => {
                self.lose(&pages, Some(true));
                let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
                assert!(self.memory.map(pages, libc::PROT_READ, flags, -1));
            }
            Step::Discard(pages) => {
                self.lose(&pages, None);
                self.memory.advise(pages, libc::MADV_DONTNEED);
            }
            Step::Vouch(pages) => {
                // SAFETY: `lose` ends the lease before any of its pages changes.
                let lease = unsafe { self.cache.vouch(self.memory.at(pages.clone())) };
                self.leases.push((pages, lease));
            }
            Step::EndLease => drop(self.leases.pop()),
        }
    }

    fn lose(&mut self, pages: &Range<usize>, now_shared: Option<bool>) {
        self.leases.retain(|(leased, _)| leased.end <= pages.start || pages.end <= leased.start);
        let valid_from = self.cache.registrar().made();
        for page in &mut self.model[pages.clone()] {
            *page = Page { valid_from, asked: READ, shared: now_shared.unwrap_or(page.shared) };
        }
    }

    fn checked_get(&mut self, pages: Range<usize>, access: Access) -> Handle<Mock> {
        self.model[pages.clone()].iter_mut().for_each(|page| page.asked |= access);
        let bytes = self.memory.at(pages.clone());
        let handle = get(&self.cache, bytes.start + 1..bytes.end - 1, access);
        for address in handle.pages().step_by(page()) {
            let page = self.model[(address - self.memory.all().start) / page()];
            assert!(handle.serial >= page.valid_from, "stale");
            assert!(page.asked.contains(handle.access), "widened access");
        }

        let leased = |number| self.leases.iter().any(|(leased, _)| leased.contains(&number));
        let keepable = pages.clone().all(leased) || pages.clone().all(|n| !self.model[n].shared);
        let made = self.cache.registrar().made();
        let kept = get(&self.cache, bytes.clone(), access).serial < made;
        let has_room = self.held.is_empty() && bytes.len() <= self.config.bytes_max;
        assert!(!kept || keepable, "kept what cannot be watched");
        assert!(kept || !(keepable && has_room), "did not keep what it could");

        let stats = self.cache.stats();
        assert!(stats.bytes <= self.config.bytes_max && stats.regions <= self.config.regions_max);
        handle
    }
}

fn random_sequences_agree_with_a_model() -> Outcome {
    // Saves starting and stopping the reader for every case.
    let _watcher = watching_cache()?;
    let mut runner = TestRunner::new(RunnerConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..RunnerConfig::default()
    });
    let outcome =
        runner.run(&(steps(), 4..60usize, 1..12usize), |(steps, pages_max, regions_max)| {
            let config = Config { bytes_max: pages_max * page(), regions_max, ..unlimited() };
            let mut world = World {
                leases: Vec::new(),
                held: Vec::new(),
                cache: Cache::with_config(Mock::default(), config.clone()),
                config,
                memory: Pages::new(PAGES),
                model: [Page::default(); PAGES],
            };
            steps.into_iter().for_each(|step| world.apply(step));

            world.held.clear();
            let (stats, mock) = (world.cache.stats(), world.cache.registrar().clone());
            assert_eq!((mock.live(), mock.made() as u64), (stats.regions, stats.misses));
            drop(world);
            assert_eq!(mock.live(), 0);
            Ok(())
        });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    Ok(())
}
