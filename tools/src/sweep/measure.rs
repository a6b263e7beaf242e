//! One row of the table: timed calls, then checked ones.

use anyhow::Result;
use fishplate::{Group, Op};

#[cfg(feature = "cuda")]
use super::on_gpu::GpuBuffers;
use super::options::type_name;
use super::ranks::Rank;
use super::table::{Figures, Layout, Row};
use super::{Call, Implementation, Number, Options, Shape, Values, barrier};
use crate::bench::Memory;
use crate::bench::pattern::scramble;
use crate::host;

#[derive(Clone, Copy)]
enum Placement {
    OutOfPlace,
    InPlace,
}

/// The buffers for every size of one type.
pub struct Buffers<'a, T> {
    options: &'a Options,
    world: &'a Group,
    input: Memory<T>,
    /// Also the one buffer of a call in place.
    output: Memory<T>,
    /// The elements at the start of each that go unused.
    offset: usize,
    #[cfg(feature = "cuda")]
    on_gpu: Option<GpuBuffers>,
    seed: u64,
}

impl<'a, T: Number> Buffers<'a, T> {
    pub fn new(rank: &'a Rank, options: &'a Options, elements: usize) -> Result<Self> {
        let (domain, offset) = (rank.world.domain(), options.offset_elements);
        let buffer = || {
            let memory = Memory::zeroed(domain, options.buffer_kind(), offset + elements)?;
            if options.registers_buffers() { memory.registered(domain) } else { Ok(memory) }
        };
        #[cfg(feature = "cuda")]
        let on_gpu = |gpu| GpuBuffers::new(gpu, offset * size_of::<T>(), elements * size_of::<T>());
        Ok(Self {
            options,
            world: &rank.world,
            input: buffer()?,
            output: buffer()?,
            offset,
            #[cfg(feature = "cuda")]
            on_gpu: rank.memory.gpu.as_ref().map(on_gpu).transpose()?,
            seed: 0,
        })
    }

    pub fn measure<P: Implementation>(&mut self, call: &Call, elements: usize) -> Result<Row> {
        let Call { group, collective, .. } = *call;
        let shape = Shape::new(call, elements, size_of::<T>());
        let size_bytes = shape.elements * size_of::<T>();
        let (world, timing) = (self.world, &self.options.timing);
        let layout = Layout::of(self.options);
        let mut figures = |placement| -> Result<_> {
            self.prepare(call, &shape, placement)?;
            let times =
                timing.time(world, group, &mut || self.run::<P>(call, &shape, placement))?;
            let strategy = times.strategy;
            let (seconds, spread) = timing.combine(world, times)?;
            let mut figures =
                Figures::new(size_bytes, seconds, collective.bus_factor(group.size()));
            figures.per_iteration = spread;
            figures.wrong_elements = self.count_wrong::<P>(call, &shape, placement)?;
            Ok((figures, strategy))
        };
        let (out_of_place, strategy) = figures(Placement::OutOfPlace)?;
        let in_place = call.can_be_in_place().then(|| figures(Placement::InPlace)).transpose()?;
        Ok(Row {
            size_bytes,
            count_elements: shape.count,
            data_type: collective.has_data().then(|| type_name(T::TYPE)),
            redop: collective.reduces().then(|| call.op.to_string()),
            root: collective.has_root().then_some(call.root),
            algorithm: strategy.map(|strategy| strategy.to_string()),
            out_of_place,
            in_place: in_place.map(|(figures, _)| figures),
            ended_unix_sec: host::unix_seconds(),
            layout,
        })
    }

    /// Over all ranks and checked calls, if there are any.
    fn count_wrong<P: Implementation>(
        &mut self,
        call: &Call,
        shape: &Shape,
        placement: Placement,
    ) -> Result<Option<u64>> {
        let mut own = 0;
        for _ in 0..self.options.timing.checked_iterations {
            own += self.check::<P>(call, shape, placement)?;
        }
        let mut total = [own];
        self.world.allreduce(&mut total, Op::Sum)?;
        // An allreduce that is broken must not vouch for itself.
        Ok((self.options.timing.checked_iterations > 0).then_some(total[0].max(own)))
    }

    /// Makes one call, and counts what is wrong with it on this rank.
    fn check<P: Implementation>(
        &mut self,
        call: &Call,
        shape: &Shape,
        placement: Placement,
    ) -> Result<u64> {
        let values = self.prepare(call, shape, placement)?;
        let mut run = || self.run::<P>(call, shape, placement);
        if !call.collective.has_data() {
            let late_rank = (scramble(values.seed) % u64::from(values.ranks)) as u32;
            return Ok(barrier::lets_a_rank_through(call.group, late_rank, run)?.into());
        }
        run()?;
        let output = &mut self.output[self.offset..];
        #[cfg(feature = "cuda")]
        if let Some(on_gpu) = &self.on_gpu {
            on_gpu.download(output, &shape.output)?;
        }
        let pairs = output[shape.output.clone()].iter().zip(values.expected::<T>(shape));
        Ok(pairs.filter(|(got, expected)| **got != *expected).count() as u64)
    }

    /// Writes a new input, and makes all of the output wrong that is not also input.
    fn prepare(&mut self, call: &Call, shape: &Shape, placement: Placement) -> Result<Values> {
        self.seed += 1;
        let values = Values { ranks: call.group.size(), op: call.op, seed: self.seed };
        let (input, output) = (&mut self.input[self.offset..], &mut self.output[self.offset..]);
        fill(&mut output[shape.output.clone()], values.expected(shape).map(T::spoiled));
        let source = match placement {
            Placement::OutOfPlace => &mut *input,
            Placement::InPlace => &mut *output,
        };
        fill(
            &mut source[shape.input.clone()],
            values.input(call.group.rank(), shape.input.clone()),
        );
        #[cfg(feature = "cuda")]
        if let Some(on_gpu) = &mut self.on_gpu {
            on_gpu.upload(&input[..shape.elements], &output[..shape.elements])?;
        }
        Ok(values)
    }

    fn run<P: Implementation>(
        &mut self,
        call: &Call,
        shape: &Shape,
        placement: Placement,
    ) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let Some(on_gpu) = &mut self.on_gpu {
            return match placement {
                Placement::OutOfPlace => on_gpu.run::<T>(call, shape),
                Placement::InPlace => on_gpu.run_in_place::<T>(call, shape),
            };
        }
        let (input, output) = (&self.input[self.offset..], &mut self.output[self.offset..]);
        Ok(match placement {
            Placement::OutOfPlace => {
                P::run(call, shape, &input[shape.input.clone()], &mut output[shape.output.clone()])
            }
            Placement::InPlace => P::run_in_place(call, shape, &mut output[shape.in_place()]),
        }?)
    }
}

fn fill<T>(elements: &mut [T], values: impl Iterator<Item = T>) {
    elements.iter_mut().zip(values).for_each(|(element, value)| *element = value);
}
