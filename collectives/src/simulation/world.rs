//! Simulated processes, the groups that they form, and the requests that they have under way.

use std::sync::{Arc, Once};
use std::time::Duration;

use bytemuck::Zeroable;
use fishplate_transport::raw::{Credential, Driver, RequestId, Route, Task};
use fishplate_transport::simulation::{Network, Rng, Simulation, address_of};
use fishplate_transport::{RailKind, Result};

use super::case::{Case, Role};
use super::pick;
use crate::algorithm::{Chooser, Cut, Overrides};
use crate::call::{Arguments, Call};
use crate::executor::Executor;
use crate::roster::Roster;
use crate::runner::Runner;
use crate::topology::{Fabric, Topology};
use crate::{Operation, Strategy};

/// What memory is filled with once its request has ended.
const SPOILT: u8 = 0xee;
/// A larger group opens its channels on first use, unlike a real one.
const OPENED_RANKS_MAX: u32 = 100;

pub(super) struct World {
    pub simulation: Simulation,
    pub random: Rng,
    /// The first has all processes, in order.
    pub groups: Vec<Group>,
    processes: Vec<Process>,
    hosts: Vec<u32>,
    /// Told if a test fails.
    setting: String,
    cases: Vec<Case>,
}

pub(super) struct Group {
    /// By rank: the process, and which of its runners is this group's.
    seats: Vec<(u32, usize)>,
    pub topology: Arc<Topology>,
    overrides: Overrides,
}

#[derive(Default)]
struct Process {
    runners: Vec<Runner>,
    pending: Vec<Pending>,
    ended: Vec<Ended>,
}

/// A request, and all the memory in and around its buffers.
pub(super) struct Pending {
    pub request: RequestId,
    pub memory: Vec<u8>,
    /// What the memory must hold if the request succeeds. `None` keeps what it does hold, for the test.
    pub expected: Option<Vec<u8>>,
}

pub(super) struct Ended {
    pub result: Result<()>,
    /// Empty, unless nothing was expected.
    pub found: Vec<u8>,
    spoilt: Vec<u8>,
}

impl World {
    pub fn rough(hosts: &[u32], random: &mut Rng) -> Self {
        Self::new(hosts, Network::rough(random), random)
    }

    pub fn new(hosts: &[u32], network: Network, random: &mut Rng) -> Self {
        keep_scratch_sparse();
        let mut world = Self {
            simulation: Simulation::new(hosts, network, random.u64(..)).unwrap(),
            random: random.fork(),
            groups: Vec::new(),
            processes: hosts.iter().map(|_| Process::default()).collect(),
            hosts: hosts.to_vec(),
            setting: format!(
                "{} ranks on hosts {:?}\n{network:?}",
                hosts.len(),
                &hosts[..hosts.len().min(100)]
            ),
            cases: Vec::new(),
        };
        world.add_group(&Vec::from_iter(0..hosts.len() as u32));
        world
    }

    pub fn size(&self) -> u32 {
        self.hosts.len() as u32
    }

    /// For each of `members`, its channels to the others in a new context.
    pub fn rosters(&mut self, members: &[u32]) -> Vec<Roster> {
        let seat =
            |process: &u32| (*process, self.simulation.drive(*process, Driver::open_context));
        let seats: Arc<[_]> = members.iter().map(seat).collect();
        let roster = |our_rank: u32| {
            let ((_, our_context), seats) = (seats[our_rank as usize], seats.clone());
            Roster::new(members.len() as u32, our_context, move |driver, their_rank| {
                let (process, their_context) = seats[their_rank as usize];
                let route = Route { our_context, their_context, our_rank, their_rank };
                driver.open_channel(&address_of(process), &Credential::zeroed(), route)
            })
        };
        (0..members.len() as u32).map(roster).collect()
    }

    pub fn add_group(&mut self, members: &[u32]) {
        let fabric = Fabric {
            within_hosts: RailKind::Shm,
            between_hosts: pick(&[RailKind::Tcp, RailKind::Verbs], &mut self.random),
            has_boards: false,
            cores: pick(&[None, Some(2)], &mut self.random),
        };
        let hosts = members.iter().map(|process| self.hosts[*process as usize]);
        let (topology, overrides) = (Arc::new(Topology::new(hosts, fabric)), Overrides::default());
        let (size, mut seats) = (topology.size(), Vec::new());
        for ((rank, &process), mut roster) in (0..).zip(members).zip(self.rosters(members)) {
            if size <= OPENED_RANKS_MAX {
                self.simulation.drive(process, |driver| roster.open_all(driver));
            }
            let chooser = Chooser::new(topology.clone(), overrides);
            let runners = &mut self.processes[process as usize].runners;
            seats.push((process, runners.len()));
            runners.push(Runner::new(rank, chooser, roster, Executor::new(size, None)));
        }
        self.groups.push(Group { seats, topology, overrides });
    }

    /// The group must be idle.
    pub fn set_strategy(&mut self, group: usize, operation: Operation, strategy: Option<Strategy>) {
        let Group { seats, overrides, .. } = &mut self.groups[group];
        overrides.set(operation, strategy).unwrap();
        for &(process, runner) in &*seats {
            self.processes[process as usize].runners[runner].chooser.set_overrides(*overrides);
        }
    }

    /// Shows `look` how the first group would run a case with equal shares.
    pub fn with_cut<R>(&self, case: &Case, look: impl FnOnce(&Call<'_>, &Cut) -> R) -> R {
        let Group { topology, overrides, .. } = &self.groups[0];
        let [input, output] = [1 << 40, 1 << 41].map(std::ptr::without_provenance_mut);
        let plain = Arguments::new(case.operation, input, output, case.count, case.values.items());
        let arguments = Arguments { root: case.root, ..plain };
        let call = arguments.check(0, self.size(), None).unwrap();
        look(&call, &Chooser::new(topology.clone(), *overrides).choose(&call).unwrap())
    }

    /// By rank.
    pub fn roles(&mut self, group: usize, case: &Case) -> Vec<Role> {
        self.cases.push(*case);
        case.roles(self.groups[group].topology.size())
    }

    /// If `role.expected` has been emptied, the test gets the memory to check.
    pub fn start(&mut self, group: usize, rank: u32, mut role: Role) -> RequestId {
        let (process, request) = self.call(group, rank, &role.arguments());
        let expected = Some(role.expected).filter(|expected| !expected.is_empty());
        self.watch(process, Pending { request, memory: role.memory, expected });
        request
    }

    /// Returns the rank's process too.
    fn call(&mut self, group: usize, rank: u32, arguments: &Arguments<'_>) -> (u32, RequestId) {
        let Group { seats, topology, .. } = &self.groups[group];
        let (process, runner) = seats[rank as usize];
        let runner = &mut self.processes[process as usize].runners[runner];
        let call = arguments.check(rank, topology.size(), None).unwrap();
        let request =
            self.simulation.drive(process, |driver| runner.start(driver, call, arguments));
        (process, request.unwrap())
    }

    /// From when all ranks of the first group start an allreduce or a broadcast of zeros, until the last has ended it.
    pub fn time(&mut self, case: &Case) -> Duration {
        let mut buffers = vec![vec![0u8; case.count * case.width()]; self.size() as usize];
        let start = |(rank, buffer): (u32, &mut Vec<u8>)| {
            Some(self.call(0, rank, &case.arguments_at(buffer.as_mut_ptr())).1)
        };
        let mut requests = Vec::from_iter((0..).zip(&mut buffers).map(start));
        let (start, mut step) = (self.simulation.elapsed(), step(&mut self.processes));
        self.simulation.run(|process, driver| {
            let (moved, request) = (step(process, driver), &mut requests[process as usize]);
            if let Some(completion) = request.and_then(|id| driver.take(id)) {
                completion.result.unwrap();
                *request = None;
            }
            moved
        });
        assert!(requests.iter().all(Option::is_none), "some ranks are stuck");
        self.simulation.elapsed() - start
    }

    pub fn watch(&mut self, process: u32, pending: Pending) {
        self.processes[process as usize].pending.push(pending);
    }

    pub fn is_busy(&self) -> bool {
        self.processes.iter().any(|process| !process.pending.is_empty())
    }

    pub fn run_for(&mut self, duration: Duration) {
        self.simulation.run_for(duration, step(&mut self.processes));
    }

    /// Lets some time pass: often less than a message takes, and now and then much more.
    pub fn pause(&mut self) {
        let nanoseconds = 200 << self.random.u32(..11);
        self.run_for(Duration::from_nanos(nanoseconds));
    }

    pub fn kill(&mut self, process: u32) {
        self.simulation.kill(process);
        self.processes[process as usize] = Process::default();
    }

    /// Runs until nothing moves, when no request may be left. Returns each process's, as they ended.
    pub fn finish(&mut self) -> Vec<Vec<Ended>> {
        self.simulation.run(step(&mut self.processes));
        let ended = (0..).zip(&mut self.processes).map(|(number, process)| {
            assert!(process.pending.is_empty(), "process {number} is stuck");
            for Ended { spoilt, .. } in &process.ended {
                let is_kept = *spoilt == vec![SPOILT; spoilt.len()];
                assert!(is_kept, "process {number} had its memory written after the end");
            }
            std::mem::take(&mut process.ended)
        });
        ended.collect()
    }

    /// As `finish`, where all must succeed.
    pub fn succeed(&mut self) -> Vec<Ended> {
        let ended: Vec<_> = self.finish().into_iter().flatten().collect();
        if let Some(error) = ended.iter().find_map(|ended| ended.result.as_ref().err()) {
            panic!("{error}");
        }
        self.cases.clear();
        ended
    }

    /// Starts the first group's roles in any order, and at different times.
    pub fn start_all(&mut self, roles: Vec<Role>) {
        let (size, mut roles) = (self.size(), Vec::from_iter((0..).zip(roles)));
        self.random.shuffle(&mut roles);
        while let Some((rank, role)) = roles.pop() {
            if roles.is_empty() && role.case.operation == Operation::Barrier {
                self.simulation.run(step(&mut self.processes));
                let waiting = self.processes.iter().filter(|process| !process.pending.is_empty());
                assert_eq!(waiting.count() as u32, size - 1, "a rank left the barrier early");
            } else if self.random.u32(..size) < 2 {
                self.pause();
            }
            self.start(0, rank, role);
        }
    }

    /// Runs a case on the first group, and checks every rank's memory and strategy.
    pub fn check(&mut self, case: &Case, strategy: Option<Strategy>) {
        self.set_strategy(0, case.operation, strategy);
        let roles = self.roles(0, case);
        self.start_all(roles);
        self.succeed();
        let mut used = self.processes.iter().map(|process| process.runners[0].chooser.last);
        // Some strategies cannot run a variable form, and leave it to another.
        let wanted = strategy.filter(|_| !case.form.is_variable).or_else(|| used.next()?);
        assert!(used.all(|used| used == wanted), "not all ran {case:?} with {wanted:?}");
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.setting);
            self.groups.iter().for_each(|group| println!("{}", group.overrides));
            self.cases.iter().for_each(|case| println!("{case:?}"));
        }
    }
}

/// Steps a process's runners. Memory is checked the moment that its request ends, and then spoilt, as a
/// program may do.
fn step(processes: &mut [Process]) -> impl FnMut(u32, &mut Driver) -> bool {
    |number, driver| {
        let Process { runners, pending, ended } = &mut processes[number as usize];
        let moved = runners.iter_mut().fold(false, |moved, runner| moved | runner.step(driver));
        pending.retain_mut(|pending| {
            let Some(completion) = driver.take(pending.request) else { return true };
            let mut memory = std::mem::take(&mut pending.memory);
            let found = match &pending.expected {
                Some(expected) if completion.result.is_ok() && *expected != memory => {
                    let at = memory.iter().zip(expected).position(|(found, right)| found != right);
                    panic!("process {number} has a wrong byte at {at:?} of {}", memory.len());
                }
                Some(_) => Vec::new(),
                None => memory.clone(),
            };
            memory.fill(SPOILT);
            ended.push(Ended { result: completion.result.map(drop), found, spoilt: memory });
            false
        });
        moved
    }
}

/// Thousands of ranks fit in memory only while the scratch that they leave alone takes up none. Huge pages
/// would fill it in, and so would an allocator that clears it for reuse, be it only of a large group's lists of steps.
fn keep_scratch_sparse() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        rustix::thread::disable_transparent_huge_pages(true).unwrap();
        #[cfg(target_env = "gnu")]
        // SAFETY: these only tune the allocator.
        unsafe {
            libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
            libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
        }
    });
}
