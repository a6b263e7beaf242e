//! Ranks that take turns at random, one small step each, and can be killed between any two.

use std::collections::VecDeque;
use std::sync::Arc;

use fishplate_transport::simulation::Rng;
use fishplate_transport::{RailKind, Result};

use super::network::Network;
use super::program::{Program, Script};
use crate::call::Kept;
use crate::recovery::member::{Member, Step, Transfer};
use crate::recovery::placement::replicas_of;
use crate::topology::{Fabric, Topology};

enum State {
    Computing,
    Polling,
    Running(Box<Kept>),
    Receiving(VecDeque<Transfer>),
    Enrolled,
    /// The tracker has sent its table.
    Assembling,
    Departing,
    Gone,
}

struct Process {
    // The member points into the program.
    member: Member,
    program: Program,
    state: State,
    /// The last that it was in.
    epoch: usize,
}

pub struct World {
    script: Script,
    topology: Arc<Topology>,
    random: Rng,
    processes: Vec<Process>,
    epochs: Vec<Network>,
    has_finished: bool,
    /// Some rank and all its replicas have been without their models at once.
    pub may_have_lost_a_model: bool,
    pub steps: u64,
}

pub fn topology_of(hosts: impl IntoIterator<Item = u32>) -> Topology {
    let (within_hosts, between_hosts) = (RailKind::Shm, RailKind::Tcp);
    Topology::new(hosts, Fabric { within_hosts, between_hosts, has_boards: false, cores: None })
}

impl Process {
    fn new(script: Script, rank: u32) -> Self {
        let (program, member) = Program::new(script, rank);
        Self { member, program, state: State::Computing, epoch: 0 }
    }
}

impl World {
    pub fn new(script: Script, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let hosts = random.u32(1..=script.size);
        Self {
            script,
            topology: Arc::new(topology_of((0..script.size).map(|_| random.u32(..hosts)))),
            random,
            processes: (0..script.size).map(|rank| Process::new(script, rank)).collect(),
            epochs: Vec::new(),
            has_finished: false,
            may_have_lost_a_model: false,
            steps: 0,
        }
    }

    /// Starts the rank again at once, which is no different from later: it need not be given a turn.
    pub fn kill(&mut self, rank: u32) {
        if self.has_finished {
            return;
        }
        self.processes[rank as usize] = Process::new(self.script, rank);
        self.break_epoch();
        let is_blank = |rank: u32| !self.processes[rank as usize].program.has_joined();
        self.may_have_lost_a_model |= (0..self.script.size)
            .any(|owner| is_blank(owner) && replicas_of(&self.topology, owner, 2).all(is_blank));
    }

    /// As when a link breaks and nobody dies.
    pub fn break_epoch(&mut self) {
        self.epochs.last_mut().into_iter().for_each(|epoch| epoch.is_broken = true);
    }

    /// Runs until `steps` have been taken in all. Returns whether the job goes on.
    pub fn run_until(&mut self, steps: u64) -> Result<bool> {
        let size = self.script.size;
        let mut first = 0;
        while self.steps < steps {
            // A rank keeps its turn for a while, so that some get far ahead.
            if self.random.u8(..3) == 0 {
                first = self.random.u32(..size);
            }
            let mut turns = (0..size).map(|offset| self.step((first + offset) % size));
            if turns.find(|moved| !matches!(moved, Ok(false))).transpose()?.is_none() {
                assert!(
                    self.processes.iter().all(|it| matches!(it.state, State::Gone)),
                    "the job hangs"
                );
                return Ok(false);
            }
            self.steps += 1;
        }
        Ok(true)
    }

    pub fn results(&mut self) -> Result<Vec<[u64; 2]>> {
        assert!(!self.run_until(self.steps + 1_000_000)?, "the job never ends");
        Ok(self.processes.iter().map(|it| it.program.result.unwrap()).collect())
    }

    /// Returns whether the rank could do anything.
    fn step(&mut self, rank: u32) -> Result<bool> {
        let are_all = |is_so: fn(&State) -> bool| self.processes.iter().all(|it| is_so(&it.state));
        if are_all(|state| matches!(state, State::Enrolled)) {
            self.epochs.push(Network::new(self.script.size));
            for process in &mut self.processes {
                (process.state, process.epoch) = (State::Assembling, self.epochs.len() - 1);
            }
            return Ok(true);
        }
        let is_whole = self.epochs.last().is_some_and(|epoch| !epoch.is_broken);
        self.has_finished |= is_whole && are_all(|state| matches!(state, State::Departing));
        let Process { member, program, state, epoch } = &mut self.processes[rank as usize];
        let is_broken =
            self.epochs.get(*epoch).is_some_and(|epoch| epoch.is_broken) && !self.has_finished;
        // In an epoch that has ended, a step that could succeed may or may not.
        let may_succeed = !is_broken || self.random.u8(..4) > 0;
        let has_succeeded = match state {
            State::Gone | State::Enrolled => return Ok(false),
            State::Computing => {
                *state = if program.resume(member) { State::Polling } else { State::Gone };
                return Ok(true);
            }
            State::Polling => {
                *state = match member.poll()? {
                    Some(Step::Finish(_)) | None => State::Computing,
                    Some(Step::Warn(text)) => panic!("{text}"),
                    Some(Step::Run(run)) => {
                        State::Running(Box::new(self.epochs[*epoch].begin(rank, &run)))
                    }
                    Some(Step::Transfer(all)) => {
                        State::Receiving(self.epochs[*epoch].post(rank, all))
                    }
                    Some(Step::Regroup) => State::Enrolled,
                    Some(Step::Save(model)) => model.save().map(|()| State::Polling)?,
                    Some(Step::Depart) => State::Departing,
                };
                return Ok(true);
            }
            State::Running(kept) => may_succeed && self.epochs[*epoch].end(rank, kept),
            State::Receiving(receives) => match receives.front() {
                Some(first) if may_succeed && self.epochs[*epoch].receive(rank, *first) => {
                    return Ok(receives.pop_front().is_some());
                }
                first => may_succeed && first.is_none(),
            },
            State::Assembling => {
                member.handle_epoch(self.topology.clone());
                may_succeed
            }
            State::Departing => self.has_finished,
        };
        if !has_succeeded && is_broken {
            member.handle_break();
        }
        if has_succeeded || is_broken {
            *state = State::Polling;
        }
        Ok(has_succeeded || is_broken)
    }
}
