//! One collective: each rank's memory and arguments, and what that memory must hold in the end.

use std::ops::Range;
use std::rc::Rc;

use fishplate_transport::simulation::Rng;

use super::pick;
use super::values::Values;
use crate::call::{Arguments, Lists, PermuteRoute};
use crate::{Operation, Shares};

/// Lies before, between and after the buffers. It is odd, so that they are not aligned.
const GUARD_BYTES: usize = 19;

#[derive(Clone, Copy, Debug)]
pub(super) struct Case {
    pub operation: Operation,
    pub form: Form,
    /// In a variable form, the most that a share has.
    pub count: usize,
    pub values: Values,
    pub root: u32,
    /// Decides the data, the lists and the targets.
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Form {
    pub is_variable: bool,
    pub is_in_place: bool,
}

/// One rank's part in a case.
pub(super) struct Role {
    pub case: Case,
    rank: u32,
    /// `None` where the rank has no such buffer.
    input: Option<Buffer>,
    output: Option<Buffer>,
    targets: Rc<[Option<u32>]>,
    pub memory: Vec<u8>,
    pub expected: Vec<u8>,
}

/// A buffer in a rank's memory.
#[derive(Clone)]
struct Buffer {
    /// In bytes. All else is in elements.
    start: usize,
    len: usize,
    split: Split,
}

#[derive(Clone)]
enum Split {
    Whole,
    Equal(usize),
    Listed { counts: Vec<usize>, offsets: Vec<usize>, is_packed: bool },
}

impl Form {
    pub fn all_of(operation: Operation) -> Vec<Self> {
        let exists = |form: &Self| match operation {
            Operation::Broadcast => form.is_in_place && !form.is_variable,
            Operation::Barrier => !form.is_in_place && !form.is_variable,
            Operation::Alltoall => !(form.is_in_place && form.is_variable),
            _ => !form.is_variable || operation.splits_input() || operation.splits_output(),
        };
        let form = |bits: u8| Self { is_in_place: bits & 1 != 0, is_variable: bits & 2 != 0 };
        (0..4).map(form).filter(exists).collect()
    }
}

impl Case {
    /// With any root and values.
    pub fn new(
        operation: Operation,
        form: Form,
        count: usize,
        size: u32,
        random: &mut Rng,
    ) -> Self {
        let root = pick(&[0, size - 1, random.u32(..size), random.u32(..size)], random);
        let values = pick(Values::exact_for(operation), random);
        let count = if operation == Operation::Barrier { 0 } else { count };
        Self { operation, form, count, values, root, seed: random.u64(..) }
    }

    /// In the operation's first form, which has equal shares.
    pub fn plain(operation: Operation, count: usize, size: u32, random: &mut Rng) -> Self {
        Self::new(operation, Form::all_of(operation)[0], count, size, random)
    }

    pub fn any(size: u32, random: &mut Rng) -> Self {
        let operation = pick(&Operation::ALL, random);
        let (form, count) =
            (pick(&Form::all_of(operation), random), pick(&[0, 1, 7, 1025], random));
        Self::new(operation, form, count, size, random)
    }

    /// For an allreduce or a broadcast, in place.
    pub fn arguments_at(&self, data: *mut u8) -> Arguments<'static> {
        let plain = Arguments::new(self.operation, data, data, self.count, self.values.items());
        Arguments { root: self.root, ..plain }
    }

    pub fn width(&self) -> usize {
        self.values.items().width()
    }

    /// How many elements of the input of `from` are for `to`.
    fn count_between(&self, from: u32, to: u32) -> usize {
        if !self.form.is_variable {
            return self.count;
        }
        let from = if self.operation.splits_output() { u64::from(from) } else { 0 };
        let to = if self.operation.splits_input() { u64::from(to) } else { 0 };
        let random = &mut Rng::with_seed(self.seed ^ from << 32 ^ to);
        pick(&[0, self.count, random.usize(..=self.count)], random)
    }

    /// By rank.
    pub fn roles(&self, size: u32) -> Vec<Role> {
        self.roles_in_forms(size, |_| self.form)
    }

    pub fn roles_in_forms(&self, size: u32, form_of: impl Fn(u32) -> Form) -> Vec<Role> {
        let random = &mut Rng::with_seed(self.seed);
        let mut targets: Vec<_> = (0..size).map(|to| (random.u8(..5) > 0).then_some(to)).collect();
        random.shuffle(&mut targets);
        let targets = Rc::from(targets);
        let mut roles: Vec<_> = (0..size)
            .map(|rank| Self { form: form_of(rank), ..*self }.role(rank, &targets, random))
            .collect();
        let mut reduced = None;
        for rank in 0..size {
            let mut expected = roles[rank as usize].memory.clone();
            self.work_out(&roles, rank, &mut expected, &mut reduced);
            roles[rank as usize].expected = expected;
        }
        roles
    }

    fn role(&self, rank: u32, targets: &Rc<[Option<u32>]>, random: &mut Rng) -> Role {
        let (operation, width, size) = (self.operation, self.width(), targets.len() as u32);
        let mut buffer = |is_used: bool, is_split: bool, count_of: &dyn Fn(u32) -> usize| {
            is_used.then(|| match is_split {
                true if self.form.is_variable => {
                    Buffer::listed((0..size).map(count_of).collect(), random)
                }
                true => Buffer::new(size as usize * self.count, Split::Equal(self.count)),
                false => Buffer::new(count_of(rank), Split::Whole),
            })
        };
        let [has_input, has_output] = [operation.is_from_root(), operation.is_to_root()]
            .map(|only| !only || rank == self.root);
        let mut input =
            buffer(has_input, operation.splits_input(), &|to| self.count_between(rank, to));
        let mut output =
            buffer(has_output, operation.splits_output(), &|from| self.count_between(from, rank));
        if let (Some(input), Some(output)) = (&mut input, &mut output) {
            let [given, taken] = [&input, &output].map(|it| it.share(rank, width).start);
            match self.form.is_in_place {
                true if given < taken => input.start = taken,
                true if taken < given => output.start = given,
                true => {}
                false => output.start = input.bytes(width).end + GUARD_BYTES,
            }
        }
        let end = input.iter().chain(&output).map(|buffer| buffer.bytes(width).end).max();
        let mut memory = vec![0; end.unwrap_or(0) + GUARD_BYTES];
        random.fill(&mut memory);
        if let Some(input) = &input {
            self.values.fill(&mut memory[input.bytes(width)], random);
        }
        let targets = targets.clone();
        Role { case: *self, rank, input, output, targets, memory, expected: Vec::new() }
    }

    /// The serial reference: puts the output of `rank` in `memory`. `reduced` keeps a result that all share.
    fn work_out(
        &self,
        roles: &[Role],
        rank: u32,
        memory: &mut [u8],
        reduced: &mut Option<Vec<u8>>,
    ) {
        let (Role { output: Some(output), targets, .. }, width) =
            (&roles[rank as usize], self.width())
        else {
            return;
        };
        let given = |from: u32| {
            let Role { input, memory, .. } = &roles[from as usize];
            &memory[input.as_ref().expect("a source has an input").share(rank, width)]
        };
        let (ranks, whole) = (0..roles.len() as u32, &mut memory[output.bytes(width)]);
        match self.operation {
            Operation::Barrier => {}
            Operation::Broadcast | Operation::Scatter => whole.copy_from_slice(given(self.root)),
            Operation::Permute => match targets.iter().position(|to| *to == Some(rank)) {
                Some(from) => whole.copy_from_slice(given(from as u32)),
                None => whole.fill(0),
            },
            Operation::Allgather | Operation::Alltoall | Operation::Gather => {
                ranks.for_each(|from| {
                    memory[output.share(from, width)].copy_from_slice(given(from))
                });
            }
            Operation::Allreduce | Operation::Reduce | Operation::ReduceScatter => {
                reduced.take_if(|_| self.operation == Operation::ReduceScatter);
                let reduce = || self.values.reduce(&Vec::from_iter(ranks.map(given)));
                whole.copy_from_slice(reduced.get_or_insert_with(reduce));
            }
        }
    }
}

impl Role {
    pub fn arguments(&mut self) -> Arguments<'_> {
        let memory = self.memory.as_mut_ptr();
        let Self { case, rank, input, output, targets, .. } = &*self;
        let operation = case.operation;
        let place = |buffer: &Option<Buffer>| match buffer {
            Some(buffer) => memory.wrapping_add(buffer.start),
            None if case.form.is_in_place => memory.wrapping_add(GUARD_BYTES),
            None => std::ptr::null_mut(),
        };
        let (count, items) = (case.count_between(*rank, *rank), case.values.items());
        let [inputs, outputs] =
            [input, output].map(|it| it.as_ref().map(Buffer::shares).unwrap_or_default());
        let route = match operation {
            Operation::Permute => {
                PermuteRoute::new(*rank, targets.len() as u32, targets.iter().copied()).unwrap()
            }
            _ => PermuteRoute::default(),
        };
        Arguments {
            root: case.root,
            route,
            lists: case.form.is_variable.then_some(Lists { inputs, outputs }),
            ..Arguments::new(operation, place(input), place(output), count, items)
        }
    }

    /// Where the output lies in the memory.
    pub fn output_bytes(&self) -> Range<usize> {
        self.output.as_ref().map_or(0..0, |output| output.bytes(self.case.width()))
    }
}

impl Buffer {
    fn new(len: usize, split: Split) -> Self {
        Self { start: GUARD_BYTES, len, split }
    }

    /// Packed, or else in any order and with gaps.
    fn listed(counts: Vec<usize>, random: &mut Rng) -> Self {
        let (is_packed, mut order) = (random.u8(..3) == 0, Vec::from_iter(0..counts.len()));
        if !is_packed {
            random.shuffle(&mut order);
        }
        let (mut offsets, mut len) = (vec![0; counts.len()], 0);
        for rank in order {
            offsets[rank] = len + if is_packed { 0 } else { random.usize(..3) };
            len = offsets[rank] + counts[rank];
        }
        Self::new(len, Split::Listed { counts, offsets, is_packed })
    }

    fn bytes(&self, width: usize) -> Range<usize> {
        self.start..self.start + self.len * width
    }

    fn share(&self, rank: u32, width: usize) -> Range<usize> {
        let (offset, count) = match &self.split {
            Split::Whole => (0, self.len),
            Split::Equal(count) => (rank as usize * count, *count),
            Split::Listed { counts, offsets, .. } => {
                (offsets[rank as usize], counts[rank as usize])
            }
        };
        self.start + offset * width..self.start + (offset + count) * width
    }

    fn shares(&self) -> Shares<'_> {
        match &self.split {
            Split::Listed { counts, is_packed: true, .. } => counts.into(),
            Split::Listed { counts, offsets, .. } => Shares::at(counts, offsets),
            _ => Shares::default(),
        }
    }
}
