//! Every kind of operation for a long time, while two rails take turns to fail. Nothing that a rank holds may grow.
//!
//! In each cycle one link fails and returns under checked traffic. The ranks then rest, and read their gauges.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use fishplate::{Group, Op, Operation, RegionKey};

use crate::common::Rank;
use crate::common::allocations::held_bytes;
use crate::common::calls::{Call, Dice, Form, with_each_strategy};
use crate::common::data::{KIB, MIB, Memory, Random, assert_pattern, pattern, test_seed};
use crate::common::outages::{Fault, Site, TwoHosts, Watch};
use crate::common::usage::{open_descriptors, status_field};

const LINKS: usize = 2;
/// Fewer would show no trend.
const CYCLES_MIN: usize = 8;

struct Gauge {
    name: &'static str,
    read: fn() -> usize,
    /// The C library keeps some of what is freed, and a heap that reaches a new height is mapped once more.
    slack: usize,
}

const GAUGES: [Gauge; 7] = [
    Gauge { name: "resident KiB", read: resident_kib, slack: 2048 },
    Gauge { name: "allocated KiB", read: || held_bytes() / KIB, slack: 64 },
    Gauge { name: "KiB in memory files", read: memory_files_kib, slack: 1024 },
    Gauge { name: "KiB of page tables", read: || status_field("VmPTE"), slack: 256 },
    Gauge { name: "descriptors", read: open_descriptors, slack: 0 },
    Gauge { name: "mappings", read: mappings, slack: 4 },
    Gauge { name: "threads", read: || status_field("Threads"), slack: 0 },
];

fn resident_kib() -> usize {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only returns free pages to the system.
    let _ = unsafe { libc::malloc_trim(0) };
    status_field("VmRSS")
}

/// Their pages would stay, though nobody had them mapped.
fn memory_files_kib() -> usize {
    let paths = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let ours = paths.filter(|path| {
        path.read_link().is_ok_and(|file| file.to_string_lossy().starts_with("/memfd:fishplate"))
    });
    ours.filter_map(|path| Some(path.metadata().ok()?.blocks() as usize / 2)).sum()
}

fn mappings() -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

impl Gauge {
    /// Compares the second quarter of the run with the last, each at its lowest: a leak lifts even that.
    fn assert_flat(&self, readings: &[usize]) -> String {
        let quarter = readings.len() / 4;
        let [early, late] = [quarter, readings.len() - quarter]
            .map(|start| *readings[start..][..quarter].iter().min().unwrap());
        assert!(late <= early + self.slack, "{} grew from {early} to {late}", self.name);
        format!("{}: {early}, then {late}", self.name)
    }
}

/// Mostly short, and now and then long enough to be striped.
fn any_bytes(plan: &mut Random) -> usize {
    if plan.one_in(6) { plan.below(MIB / 2) } else { plan.length(15) }
}

/// Several are under way at once, and end in any order. A blocking one may come among them.
fn collectives(group: &Group, dice: &mut Dice) {
    let issue = |_| {
        let (form, bytes) = (dice.form(), any_bytes(&mut dice.plan));
        let mut trial = Call::drawn(form, bytes, group, &mut dice.plan).trial(group, dice.manner());
        trial.issue();
        trial
    };
    let trials = Vec::from_iter((0..4).map(issue));
    dice.own.shuffled(trials).iter_mut().for_each(|trial| trial.conclude());
}

/// A rank to send to, and the one that picks us.
fn any_partners(group: &Group, plan: &mut Random) -> [u32; 2] {
    let distance = plan.below(group.size() as usize) as u32;
    [distance, group.size() - distance].map(|ahead| (group.rank() + ahead) % group.size())
}

/// They share a tag, so one that is lost, repeated or overtaken shows.
fn messages(group: &Group, Dice { plan, own }: &mut Dice) {
    let ([to, from], tag) = (any_partners(group, plan), plan.0);
    let lengths = Vec::from_iter((0..8).map(|_| any_bytes(plan)));
    let seed = |sender: u32, index: usize| tag ^ (index << 8) as u64 ^ u64::from(sender);
    let mut start = |(index, bytes): (usize, &usize)| {
        let memory = own.pick(&Memory::ALL);
        group.start_send(memory.pattern(group.domain(), *bytes, seed(group.rank(), index)), to, tag)
    };
    let sends = Vec::from_iter(lengths.iter().enumerate().map(&mut start));
    for (index, bytes) in lengths.into_iter().enumerate() {
        let mut buffer = own.pick(&Memory::ALL).buffer::<u8>(group.domain(), bytes);
        let received = group.recv(&mut buffer, own.pick(&[Some(from), None]), tag).unwrap();
        assert_eq!((received.from, received.bytes), (from, bytes));
        assert_pattern(&buffer, seed(from, index));
    }
    sends.into_iter().for_each(|send| send.wait().0.unwrap());
}

/// Each rank reads a new region of another, and writes over it.
fn accesses(group: &Group, Dice { plan, own }: &mut Dice) {
    let ([owner, writer], bytes, tag) = (any_partners(group, plan), 1 + any_bytes(plan), plan.0);
    let seed = |rank: u32| tag ^ u64::from(rank);
    let contents = own.pick(&Memory::ALL).pattern(group.domain(), bytes, seed(group.rank()));
    let (region, mut key) = (group.domain().expose(contents).unwrap(), [0u8; RegionKey::BYTES]);
    let telling = group.start_send(region.key().to_bytes().to_vec(), writer, tag);
    group.recv(&mut key, owner, tag).unwrap();
    telling.wait().0.unwrap();

    let remote = group.remote(owner, &RegionKey::from_bytes(&key).unwrap()).unwrap();
    let mut found = own.pick(&Memory::ALL).buffer::<u8>(group.domain(), bytes);
    remote.read(&mut found, 0).unwrap();
    assert_pattern(&found, seed(owner));
    remote.write(&pattern(bytes, !seed(group.rank())), 0).unwrap();
    group.barrier().unwrap();
    assert_pattern(&region.withdraw(), !seed(writer));
}

fn operations(group: &Group, dice: &mut Dice) {
    collectives(group, dice);
    messages(group, dice);
    accesses(group, dice);
}

/// Operations on the group, and then on parts of it that live for just that long.
fn round(group: &Group, dice: &mut Dice) {
    operations(group, dice);
    let (colour, key) = (dice.own.below(2) as u32, dice.own.below(4) as i64);
    let part = group.split(colour, key).unwrap().unwrap();
    // Parts of different sizes draw different amounts.
    operations(&part, &mut Dice::new(dice.plan.below(1 << 32) as u64, group.rank()));
}

/// Touches the scratch and the boards now. A rare call would otherwise do so late, which looks like a leak.
fn warm_up(group: &Group, dice: &mut Dice) {
    for form in Operation::ALL.map(Form::from) {
        let bytes = if form.splits() { 300 * KIB } else { 2 * MIB };
        with_each_strategy(group, form.operation, |_| dice.trial(group, form, bytes).check());
    }
}

/// Makes all code, rings and tables resident, so that what becomes so later is new. Heaps stay sparse.
fn touch_what_is_set_aside() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    for line in maps.lines().filter(|line| !line.contains("fishplate-heap")) {
        let mut fields = line.split(['-', ' ']);
        let [start, end] =
            [(); 2].map(|()| usize::from_str_radix(fields.next().unwrap(), 16).unwrap());
        let is_writable = fields.next().unwrap().starts_with("rw");
        let advice = if is_writable { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
        // SAFETY: it changes no byte, and fails on what cannot be touched.
        unsafe { libc::madvise(std::ptr::without_provenance_mut(start), end - start, advice) };
    }
}

fn on_any_rank(group: &Group, holds: bool) -> bool {
    let mut flag = [u8::from(holds)];
    group.allreduce(&mut flag, Op::Max).unwrap();
    flag != [0]
}

/// One link fails until the traffic has left it. Now and then the other is out for a moment too.
fn flap(watch: &Watch, link: usize, plan: &mut Random) {
    let (site, rail, fault) = (watch.site, watch.site.rail_on(link), plan.pick(&Fault::ALL));
    let failovers = watch.failovers(&rail);
    site.cause(fault, link);
    watch.await_that(&format!("{rail} fails over"), || watch.failovers(&rail) > failovers);
    let second = plan.one_in(5).then(|| plan.pick(&Fault::ALL));
    second.into_iter().for_each(|fault| site.cause(fault, 1 - link));
    std::thread::sleep(Duration::from_millis(plan.length(11) as u64));
    second.into_iter().for_each(|fault| site.repair(fault, 1 - link));
    site.repair(fault, link);
    watch.await_striping(LINKS);
}

fn endure(site: &Site, rank: &Rank, duration: Duration) {
    let (group, seed) = (site.join(), test_seed());
    let (watch, mut dice) = (Watch::new(site, &group), Dice::new(seed, site.rank));
    warm_up(&group, &mut dice);
    let (mut outages, mut rounds, start) = (Random(!seed), 0, Instant::now());
    let mut readings =
        GAUGES.map(|_| Vec::with_capacity(CYCLES_MIN + 10 * duration.as_secs() as usize));
    let mut cycles = 0;
    while on_any_rank(&group, cycles < CYCLES_MIN || start.elapsed() < duration) {
        std::thread::scope(|scope| {
            let flapping = scope.spawn(|| {
                watch.await_striping(LINKS);
                flap(&watch, cycles % LINKS, &mut outages);
            });
            while on_any_rank(&group, !flapping.is_finished()) {
                round(&group, &mut dice);
                rounds += 1;
            }
        });
        // It takes the place of all the freed buffers that the library keeps, which differ from cycle to cycle.
        drop(group.alloc::<u8>(8 * MIB).unwrap());
        rank.settle(&group);
        if cycles == 0 {
            touch_what_is_set_aside();
        }
        readings.iter_mut().zip(&GAUGES).for_each(|(list, gauge)| list.push((gauge.read)()));
        cycles += 1;
    }
    let failovers = [0, 1].map(|link| watch.failovers(&site.rail_on(link)) as usize);
    assert!(failovers.iter().all(|count| *count >= cycles / LINKS), "{failovers:?} in {cycles}");
    GAUGES.iter().zip(&readings).for_each(|(gauge, list)| println!("{}: {list:?}", gauge.name));
    let trends = GAUGES.iter().zip(&readings).map(|(gauge, list)| gauge.assert_flat(list));
    let totals = format!("{rounds} rounds in {:.0?}, failovers {failovers:?}", start.elapsed());
    for (note, line) in [totals].into_iter().chain(trends).enumerate() {
        if site.rank == 0 {
            rank.board.post(note, line.as_bytes());
        }
    }
    site.meet();
}

#[test]
#[ignore = "it takes 20 minutes, or FISHPLATE_TEST_SECONDS"]
fn soak_nothing_grows_under_mixed_operations_on_flapping_rails() {
    let seconds = std::env::var("FISHPLATE_TEST_SECONDS").map_or(1200, |it| it.parse().unwrap());
    let duration = Duration::from_secs(seconds);
    let hosts = TwoHosts {
        ranks: 4,
        megabits: vec![1000; LINKS],
        rails: "shm,tcp:rail0,tcp:rail1".into(),
        time_limit: duration + Duration::from_secs(300),
        ..TwoHosts::with_links(LINKS)
    };
    let running = hosts.start_with_rank(|site, rank| endure(site, rank, duration));
    let board = running.board();
    running.wait();
    for note in 0..=GAUGES.len() {
        println!("rank 0, {}", String::from_utf8_lossy(&board.read(note)));
    }
}
