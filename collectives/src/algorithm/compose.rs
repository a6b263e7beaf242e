//! Builds each operation out of the algorithms: within the hosts, between them, and within them again.
//!
//! With one level, each rank is a host of its own, and the first and last stages fall away.

use std::ops::Range;

use super::cut::{Cut, is_staged};
use super::plan::{HostStage, Packed, Part, Plan, Team};
use super::tree::{Shape, Tree};
use super::within_host::Host;
use super::{Algorithm, binomial, bruck, direct, doubling, in_order, ring, tree};
use crate::call::{Call, Operation};
use crate::host::fits_board;
use crate::reduce::Form;
use crate::topology::Topology;

/// Who plans.
#[derive(Clone, Copy)]
pub(crate) struct Planner<'a> {
    pub topology: &'a Topology,
    pub rank: u32,
    /// Our host has a board.
    pub has_board: bool,
}

/// One segment, as one rank sees it.
struct Segment<'a> {
    call: &'a Call<'a>,
    algorithm: Algorithm,
    is_two_level: bool,
    /// What it covers of each share.
    elements: Range<usize>,
    /// How long that is in the longest share.
    count: usize,
    strands: u32,
    host: Host<'a>,
    /// One rank of each host: the leaders, or those of our strand.
    across: Team<'a>,
    /// The position of the root among those.
    root: u32,
    /// The ranks host after host, and where each host starts in that order.
    rank_in_order: &'a dyn Fn(u32) -> u32,
    start: &'a dyn Fn(u32) -> u32,
}

impl Planner<'_> {
    /// Whether the call has work for our host's board.
    pub fn uses_board(self, call: &Call<'_>, cut: &Cut) -> bool {
        let Self { topology, rank, has_board } = self;
        (has_board || cut.lacks_board)
            && (cut.strategy.is_two_level || cut.strategy.algorithm == Algorithm::Shared)
            && fits_board(call, topology.ranks_on(topology.host_of(rank)).len())
    }

    /// Adds the steps of one segment. They end with nothing under way.
    pub fn plan(self, plan: &mut Plan<'_>, cut: &Cut, segment: usize) {
        let (Self { topology, rank, has_board }, call) = (self, plan.call);
        let (algorithm, is_two_level) = (cut.strategy.algorithm, cut.strategy.is_two_level);
        let uses_board = self.uses_board(call, cut);
        let is_by_messages = cut.is_on_gpus || cut.lacks_board;
        if algorithm == Algorithm::Shared && !is_by_messages {
            return plan.on_host(HostStage::WHOLE);
        }
        if has_board && !uses_board && segment == 0 {
            plan.on_host(HostStage::ANNOUNCEMENT);
        }
        // A ring that goes host after host crosses between them least often.
        let is_by_host = is_two_level || algorithm == Algorithm::Ring;
        let rank_in_order =
            |place: u32| if is_by_host { topology.order[place as usize] } else { place };
        let host_of = |rank: u32| match (is_two_level, is_by_host) {
            (true, _) => topology.host_of(rank),
            (false, true) => topology.places[rank as usize],
            (false, false) => rank,
        };
        let start = |host: u32| if is_two_level { topology.starts[host as usize] } else { host };
        let (own_host, position) =
            (host_of(rank), if is_two_level { topology.position_of(rank) } else { 0 });
        let delegate = |host: u32| match is_two_level {
            true if cut.strands > 1 => topology.ranks_on(host)[position as usize],
            true => topology.leader_of(host, call.root),
            false => rank_in_order(host),
        };
        let neighbour = |position: u32| rank_in_order(start(own_host) + position);
        let host = Host {
            team: Team {
                size: start(own_host + 1) - start(own_host),
                position,
                rank_at: &neighbour,
            },
            leader: if is_two_level {
                topology.position_of(topology.leader_of(own_host, call.root))
            } else {
                0
            },
            has_board: uses_board && !is_by_messages,
            mimics_board: uses_board && is_by_messages,
            shape: if algorithm == Algorithm::Direct { Shape::Star } else { Shape::Binary },
        };
        let hosts = if is_two_level { topology.host_count() } else { topology.size() };
        let elements = cut.elements(segment);
        let segment = Segment {
            call,
            algorithm,
            is_two_level,
            count: elements.end.min(call.count).saturating_sub(elements.start),
            elements,
            strands: cut.strands,
            host,
            across: Team { size: hosts, position: own_host, rank_at: &delegate },
            root: host_of(call.root),
            rank_in_order: &rank_in_order,
            start: &start,
        };
        match call.operation {
            _ if algorithm == Algorithm::Shared => segment.like_a_board(plan),
            Operation::Barrier | Operation::Allreduce => segment.allreduce(plan),
            Operation::Reduce => segment.reduce(plan),
            Operation::Broadcast => segment.broadcast(plan),
            _ if is_staged(call, cut.strategy) => segment.staged(plan),
            _ => segment.unstaged(plan),
        }
    }
}

impl Segment<'_> {
    /// What this segment has of the input for the rank `to`.
    fn sent(&self, to: u32) -> Part {
        Part::of(self.call, self.call.sent(to as usize)).slice(self.elements.clone())
    }

    fn received(&self, from: u32) -> Part {
        Part::of(self.call, self.call.received(from as usize)).slice(self.elements.clone())
    }

    fn tree(&self) -> Tree {
        Tree { shape: self.algorithm.shape(), size: self.across.size, root: self.root }
    }

    /// Reduces `input` at the leader, without finishing it.
    fn pool(&self, plan: &mut Plan<'_>, input: Part) -> Part {
        if !self.is_two_level {
            return input;
        }
        let pooled = plan.scratch(input.count, Form::Partial);
        self.host.reduce(plan, input, pooled);
        pooled
    }

    fn allreduce(&self, plan: &mut Plan<'_>) {
        let (input, output) = (self.sent(0), self.received(0));
        if self.strands == 1 {
            let pooled = self.pool(plan, input);
            if self.host.is_led_by_us() {
                self.allreduce_across(plan, pooled, output);
            }
            return self.host.broadcast(plan, output);
        }
        let (count, strand) =
            (input.count.div_ceil(self.strands as usize), self.host.team.position);
        let result = output.block(strand, count);
        let pooled = plan.scratch(result.count, Form::Partial);
        self.host.reduce_scatter(plan, input, count, pooled);
        if strand < self.strands {
            self.allreduce_across(plan, pooled, result);
        }
        self.host.allgather(plan, output, count);
    }

    fn allreduce_across(&self, plan: &mut Plan<'_>, input: Part, output: Part) {
        let team = self.across;
        let bound = |position: u32| input.count * position as usize / team.size as usize;
        let [inputs, outputs] = [input, output].map(|whole| Packed { whole, bound: &bound });
        match self.algorithm {
            Algorithm::Doubling => doubling::allreduce(plan, team, input, output),
            Algorithm::Bruck | Algorithm::Ring => {
                self.reduce_scatter_across(plan, inputs, outputs.block(team.position));
                self.allgather_across(plan, outputs);
            }
            _ => {
                tree::reduce(plan, team, self.tree(), input, output);
                tree::broadcast(plan, team, self.tree(), output);
            }
        }
    }

    fn reduce_scatter_across(&self, plan: &mut Plan<'_>, inputs: Packed<'_>, result: Part) {
        if self.algorithm == Algorithm::Bruck {
            return bruck::reduce_scatter(plan, self.across, inputs, result);
        }
        let longest = (0..self.across.size).map(|position| inputs.block(position).count).max();
        ring::reduce_scatter(
            plan,
            self.across,
            &|at| inputs.block(at),
            longest.unwrap_or(0),
            result,
        );
    }

    /// Our own block is in `data` already.
    fn allgather_across(&self, plan: &mut Plan<'_>, data: Packed<'_>) {
        let (team, own) = (self.across, data.block(self.across.position));
        match self.algorithm {
            Algorithm::Bruck => bruck::allgather(plan, team, data),
            Algorithm::Ring => ring::allgather(plan, team, own, &|position| data.block(position)),
            _ => direct::alltoall(plan, team, &|_| own, &|position| data.block(position)),
        }
    }

    fn reduce(&self, plan: &mut Plan<'_>) {
        let (input, output) = (self.sent(0), self.received(0));
        let pooled = self.pool(plan, input);
        if self.host.is_led_by_us() {
            tree::reduce(plan, self.across, self.tree(), pooled, output);
        }
    }

    fn broadcast(&self, plan: &mut Plan<'_>) {
        let data = self.received(0);
        if self.host.is_led_by_us() {
            tree::broadcast(plan, self.across, self.tree(), data);
        }
        self.host.broadcast(plan, data);
    }

    /// For a group on one host whose buffers are on GPUs, or that has lost its board.
    fn like_a_board(&self, plan: &mut Plan<'_>) {
        let (team, root) = (self.across, self.root);
        let (input, output) = (self.sent(team.position), self.received(team.position));
        match self.call.operation {
            Operation::Allreduce => in_order::allreduce(plan, team, input, output),
            Operation::Reduce => in_order::reduce(plan, team, root, input, output),
            Operation::Broadcast => in_order::broadcast(plan, team, root, output),
            Operation::ReduceScatter => {
                in_order::reduce_scatter(plan, team, &|to| self.sent(to), output)
            }
            _ => self.unstaged(plan),
        }
    }

    /// Moves shares from buffer to buffer, with one level.
    fn unstaged(&self, plan: &mut Plan<'_>) {
        let (team, call) = (self.across, self.call);
        let inputs = |position| self.sent((team.rank_at)(position));
        let outputs = |position| self.received((team.rank_at)(position));
        let (input, output) = (inputs(team.position), outputs(team.position));
        match (call.operation, self.algorithm) {
            (Operation::Allgather, Algorithm::Bruck) => {
                plan.copy(input, output);
                let bound = |position: u32| position as usize * call.count;
                bruck::allgather(
                    plan,
                    team,
                    Packed { whole: Part::of(call, call.output), bound: &bound },
                );
            }
            (Operation::Allgather, Algorithm::Ring) => ring::allgather(plan, team, input, &outputs),
            (Operation::ReduceScatter, _) => {
                ring::reduce_scatter(plan, team, &inputs, self.count, output)
            }
            (Operation::Gather, _) => direct::gather(plan, team, self.root, input, &outputs),
            (Operation::Scatter, _) => direct::scatter(plan, team, self.root, &inputs, output),
            (Operation::Permute, _) => direct::permute(plan, team, call.route, input, output),
            _ => direct::alltoall(plan, team, &inputs, &outputs),
        }
    }

    /// Moves shares in scratch, where they lie host after host and all are as long as the longest.
    fn staged(&self, plan: &mut Plan<'_>) {
        let Self { call, host, across, count, .. } = *self;
        if call.operation == Operation::Alltoall {
            return self.staged_alltoall(plan);
        }
        let rank = (host.team.rank_at)(host.team.position);
        let bound = |host: u32| (self.start)(host) as usize * count;
        let stage =
            Packed { whole: plan.scratch(bound(across.size), Form::Element), bound: &bound };
        let (hosts_blocks, is_leader) = (stage.block(across.position), host.is_led_by_us());
        let (own, is_root) = (hosts_blocks.block(host.team.position, count), rank == call.root);
        if call.operation.splits_output() {
            plan.copy(self.sent(rank), own);
            host.gather(plan, hosts_blocks, count);
        } else if is_root || call.operation == Operation::ReduceScatter {
            self.pack(plan, stage.whole);
        }
        let blocks = |position| stage.block(position);
        match (call.operation, self.algorithm) {
            (Operation::ReduceScatter, _) => {
                let pooled = Packed { whole: self.pool(plan, stage.whole), bound: &bound };
                if is_leader {
                    self.reduce_scatter_across(plan, pooled, hosts_blocks);
                }
            }
            _ if !is_leader => {}
            (Operation::Allgather, _) => self.allgather_across(plan, stage),
            (Operation::Gather, Algorithm::Tree) => {
                binomial::gather(plan, across, self.root, stage)
            }
            (Operation::Gather, _) => {
                direct::gather(plan, across, self.root, hosts_blocks, &blocks)
            }
            (_, Algorithm::Tree) => binomial::scatter(plan, across, self.root, stage),
            _ => direct::scatter(plan, across, self.root, &blocks, hosts_blocks),
        }
        if call.operation.splits_input() {
            host.scatter(plan, hosts_blocks, count);
            return plan.copy(own, self.received(rank));
        }
        if call.operation == Operation::Allgather {
            host.broadcast(plan, stage.whole);
        }
        if is_root || call.operation == Operation::Allgather {
            self.unpack(plan, |place| stage.whole.block(place, count));
        }
    }

    fn staged_alltoall(&self, plan: &mut Plan<'_>) {
        let Self { host, across, count, .. } = *self;
        if !self.is_two_level {
            let (inputs, outputs) = (|to| self.sent(to), |from| self.received(from));
            return bruck::alltoall(plan, across, &inputs, &outputs, count);
        }
        let (row_count, neighbours) = ((self.start)(across.size) as usize * count, host.team.size);
        // Our host's inputs by sender, the same by the host that they go to, and its outputs by sender.
        let [rows, outgoing, incoming] =
            [(); 3].map(|()| plan.scratch(neighbours as usize * row_count, Form::Element));
        self.pack(plan, rows.block(host.team.position, row_count));
        host.gather(plan, rows, row_count);
        if host.is_led_by_us() {
            let bound_in_row = |host: u32| (self.start)(host) as usize * count;
            let bound = |host: u32| neighbours as usize * bound_in_row(host);
            let [outgoing, incoming] =
                [outgoing, incoming].map(|whole| Packed { whole, bound: &bound });
            for (other, sender) in
                (0..across.size).flat_map(|other| (0..neighbours).map(move |at| (other, at)))
            {
                let piece = Packed { whole: rows.block(sender, row_count), bound: &bound_in_row }
                    .block(other);
                plan.copy(piece, outgoing.block(other).block(sender, piece.count));
            }
            direct::alltoall(plan, across, &|to| outgoing.block(to), &|from| incoming.block(from));
        }
        host.broadcast(plan, incoming);
        self.unpack(plan, |place| incoming.block(place * neighbours + host.team.position, count));
    }

    fn pack(&self, plan: &mut Plan<'_>, stage: Part) {
        for place in 0..(self.start)(self.across.size) {
            plan.copy(self.sent((self.rank_in_order)(place)), stage.block(place, self.count));
        }
    }

    fn unpack(&self, plan: &mut Plan<'_>, staged: impl Fn(u32) -> Part) {
        for place in 0..(self.start)(self.across.size) {
            plan.copy(staged(place), self.received((self.rank_in_order)(place)));
        }
    }
}
