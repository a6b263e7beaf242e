//! Any collective in any form, with buffers whose contents are known before and after.
//!
//! All ranks make the same [`Call`], each in a [`Manner`] of its own. That gives a [`Trial`].

mod issue;
mod layout;
#[cfg(feature = "cuda")]
pub mod on_gpu;
mod trial;

use bytemuck::Pod;
use fishplate::{Algorithm, ErrorKind, Group, Op, Operation, Reduce, Strategy};
pub use trial::Trial;

use super::data::{Memory, Random};
use super::errors::assert_names;
use super::reference::{Reducible, Rule};

/// An operation, with equal shares or with a list of counts.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Form {
    pub operation: Operation,
    pub is_variable: bool,
}

impl From<Operation> for Form {
    fn from(operation: Operation) -> Self {
        Self { operation, is_variable: false }
    }
}

impl Form {
    pub fn all() -> impl Iterator<Item = Self> {
        Operation::ALL.into_iter().flat_map(Self::all_of)
    }

    pub fn all_of(operation: Operation) -> impl Iterator<Item = Self> {
        let fixed = Self::from(operation);
        std::iter::once(fixed)
            .chain(fixed.splits().then_some(Self { operation, is_variable: true }))
    }

    pub fn reducing() -> impl Iterator<Item = Self> {
        Self::all().filter(|form| form.reduces())
    }

    pub fn reduces(self) -> bool {
        matches!(
            self.operation,
            Operation::Allreduce | Operation::Reduce | Operation::ReduceScatter
        )
    }

    /// Whether some buffer holds a share for each rank.
    pub fn splits(self) -> bool {
        self.splits_input() || self.splits_output()
    }

    /// Whether only its sender and its receiver know the length of a share.
    pub fn has_private_counts(self) -> bool {
        self.is_variable
            && !matches!(self.operation, Operation::Allgather | Operation::ReduceScatter)
    }

    fn splits_input(self) -> bool {
        matches!(
            self.operation,
            Operation::ReduceScatter | Operation::Alltoall | Operation::Scatter
        )
    }

    fn splits_output(self) -> bool {
        matches!(self.operation, Operation::Allgather | Operation::Alltoall | Operation::Gather)
    }
}

/// What all ranks agree on.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub form: Form,
    /// The elements in a share. In a variable form, that is the most, and some shares are empty.
    pub count: usize,
    pub root: u32,
    /// It decides the data, the lists of counts and offsets, and the targets.
    pub seed: u64,
}

impl Call {
    pub fn new(form: impl Into<Form>, count: usize) -> Self {
        Self { form: form.into(), count, root: 0, seed: count as u64 }
    }

    /// With any root and seed. All ranks must have the same `plan`.
    pub fn drawn(form: impl Into<Form>, count: usize, group: &Group, plan: &mut Random) -> Self {
        let root = plan.below(group.size() as usize) as u32;
        Self { root, seed: plan.below(1 << 32) as u64, ..Self::new(form, count) }
    }

    /// A trial in which `count` is bytes. The seed picks a type and a reduction.
    pub fn trial(self, group: &Group, manner: Manner) -> Box<dyn Trial + '_> {
        let of_words = Self { count: self.count.div_ceil(4), ..self };
        let mut plan = Random(self.seed);
        match (self.form.reduces(), plan.one_in(2)) {
            (false, false) => self.moving::<u8>(group, manner),
            (false, true) => of_words.moving::<u32>(group, manner),
            (true, false) => {
                self.reducing::<u8, _>(group, manner, plan.pick(&[Op::Sum, Op::Avg, Op::BitXor]))
            }
            (true, true) => of_words.reducing::<f32, _>(group, manner, plan.pick(f32::OPS)),
        }
    }

    /// A trial of an operation that reduces nothing.
    pub fn moving<T: Reducible>(self, group: &Group, manner: Manner) -> Box<dyn Trial + '_> {
        trial::prepare::<T, _>(group, self, manner, Op::Sum, issue::moving)
    }

    /// A trial of any operation, on GPU buffers.
    #[cfg(feature = "cuda")]
    pub fn on_gpu<T: Reducible>(
        self,
        group: &Group,
        manner: Manner,
        op: Op,
    ) -> Box<dyn Trial + '_> {
        // The other ranks work their data out from this.
        let op = if self.form.reduces() { op } else { Op::Sum };
        trial::prepare::<T, _>(group, self, manner, op, on_gpu::issue)
    }

    /// A trial of an operation that reduces.
    pub fn reducing<'a, T: Pod + Send + Sync, R: Rule<T> + Reduce<T> + 'a>(
        self,
        group: &'a Group,
        manner: Manner,
        op: R,
    ) -> Box<dyn Trial + 'a> {
        trial::prepare(group, self, manner, op, issue::reducing)
    }
}

/// What each rank chooses for itself.
#[derive(Clone, Copy, Debug)]
pub struct Manner {
    /// `None` is in place. An operation that has only one of the two forms takes that.
    pub input: Option<Memory>,
    pub output: Memory,
    /// How many elements into their allocations the buffers start.
    pub offset: usize,
    /// Whether it is the `start_` form, and not the one that blocks.
    pub is_started: bool,
    /// Whether the buffers go through `Domain::register`.
    pub is_registered: bool,
}

impl Manner {
    pub const PLAIN: Self = Self::in_place(Memory::Plain);

    pub const fn in_place(output: Memory) -> Self {
        Self { input: None, output, offset: 0, is_started: false, is_registered: false }
    }

    /// Any manner at all.
    pub fn drawn(own: &mut Random) -> Self {
        Self {
            input: own.pick(&[None, None, Some(Memory::Plain), Some(Memory::Shared)]),
            output: own.pick(&Memory::ALL),
            offset: own.length(4),
            is_started: own.one_in(2),
            is_registered: false,
        }
    }

    pub fn started(self) -> Self {
        Self { is_started: true, ..self }
    }

    pub fn all_in(self, memory: Memory) -> Self {
        Self { input: self.input.and(Some(memory)), output: memory, ..self }
    }
}

/// The random numbers of one rank of a test.
pub struct Dice {
    /// The same on all ranks.
    pub plan: Random,
    pub own: Random,
}

impl Dice {
    pub fn new(seed: u64, rank: u32) -> Self {
        Self { plan: Random(seed), own: Random(seed << 8 | u64::from(rank)) }
    }

    /// A trial of `form` with any root, in any manner.
    pub fn trial<'a>(
        &mut self,
        group: &'a Group,
        form: impl Into<Form>,
        bytes: usize,
    ) -> Box<dyn Trial + 'a> {
        let manner = self.manner();
        Call::drawn(form, bytes, group, &mut self.plan).trial(group, manner)
    }

    /// Any manner. Half of the time, all ranks have one kind of memory.
    pub fn manner(&mut self) -> Manner {
        let manner = Manner::drawn(&mut self.own);
        let memory = self.plan.pick(&[None, None, Some(Memory::Plain), Some(Memory::Shared)]);
        memory.map_or(manner, |memory| manner.all_in(memory))
    }

    pub fn form(&mut self) -> Form {
        self.plan.pick(&Vec::from_iter(Form::all()))
    }
}

/// Runs and checks every form once, with shares of `bytes`.
pub fn check_every_form(group: &Group, bytes: usize) {
    let mut dice = Dice::new(bytes as u64, group.rank());
    Form::all().for_each(|form| dice.trial(group, form, bytes).check());
}

/// Runs `check` with each strategy that `group` has for `operation`, and then with the cost model's choice.
pub fn with_each_strategy(
    group: &Group,
    operation: Operation,
    mut check: impl FnMut(Option<Strategy>),
) {
    for strategy in operation.strategies().map(Some).chain([None]) {
        match group.set_strategy(operation, strategy) {
            Ok(()) => check(strategy),
            // Only a group on one host's shared memory has a board.
            Err(error) => {
                assert!(strategy.unwrap().algorithm == Algorithm::Shared, "{error}");
                assert_names(&error, ErrorKind::InvalidArgument, &["shared"]);
            }
        }
    }
}

/// A group of the same ranks, for a test that will ruin it.
pub fn twin(group: &Group) -> Group {
    group.split(0, 0).unwrap().unwrap()
}
