//! One row of the table: timed calls, then checked ones.

use std::time::Instant;

use anyhow::Result;
use fishplate::{Group, Op, Strategy};

#[cfg(feature = "cuda")]
use super::on_gpu::GpuBuffers;
use super::options::type_name;
use super::table::{Figures, Row};
use super::{Call, Number, Options, Performer, Shape, Values, barrier};
use crate::bench::{Memory, scramble};

#[derive(Clone, Copy)]
enum Placement {
    OutOfPlace,
    InPlace,
}

/// The buffers for every size of one type.
pub struct Bench<'a, T> {
    options: &'a Options,
    input: Memory<T>,
    /// Also the one buffer of a call in place.
    output: Memory<T>,
    #[cfg(feature = "cuda")]
    on_gpu: Option<GpuBuffers>,
    seed: u64,
}

impl<'a, T: Number> Bench<'a, T> {
    pub fn new(group: &Group, options: &'a Options, elements: usize) -> Result<Self> {
        let buffer = || Memory::zeroed(group.domain(), options.common.buffers, elements);
        Ok(Self {
            options,
            input: buffer()?,
            output: buffer()?,
            #[cfg(feature = "cuda")]
            on_gpu: options
                .common
                .gpu()?
                .map(|gpu| GpuBuffers::new(&gpu, elements * size_of::<T>()))
                .transpose()?,
            seed: 0,
        })
    }

    pub fn measure<P: Performer>(&mut self, call: &Call, elements: usize) -> Result<Row> {
        let Call { group, collective, .. } = *call;
        let shape = Shape::new(call, elements, size_of::<T>());
        let size_bytes = shape.elements * size_of::<T>();
        let mut figures = |placement| -> Result<_> {
            let (seconds, strategy) = self.time::<P>(call, &shape, placement)?;
            let wrong = self.count_wrong::<P>(call, &shape, placement)?;
            let bus_factor = collective.bus_factor(group.size());
            Ok((Figures::new(size_bytes, seconds, bus_factor, wrong), strategy))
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
        })
    }

    /// The seconds that a call takes, as a mean over calls and ranks, and how it was run.
    fn time<P: Performer>(
        &mut self,
        call: &Call,
        shape: &Shape,
        placement: Placement,
    ) -> Result<(f64, Option<Strategy>)> {
        let Options { warm_up_iterations, iterations, .. } = *self.options;
        self.prepare(call, shape, placement)?;
        (0..warm_up_iterations).try_for_each(|_| self.run::<P>(call, shape, placement))?;
        call.group.barrier()?;
        let start = Instant::now();
        (0..iterations).try_for_each(|_| self.run::<P>(call, shape, placement))?;
        let mut seconds = [start.elapsed().as_secs_f64() / iterations as f64];
        let strategy = call.group.last_strategy();
        call.group.allreduce(&mut seconds, Op::Avg)?;
        Ok((seconds[0], strategy))
    }

    /// Over all ranks and checked calls, if there are any.
    fn count_wrong<P: Performer>(
        &mut self,
        call: &Call,
        shape: &Shape,
        placement: Placement,
    ) -> Result<Option<u64>> {
        let mut own = 0;
        for _ in 0..self.options.checked_iterations {
            own += self.check::<P>(call, shape, placement)?;
        }
        let mut total = [own];
        call.group.allreduce(&mut total, Op::Sum)?;
        // An allreduce that is broken must not vouch for itself.
        Ok((self.options.checked_iterations > 0).then_some(total[0].max(own)))
    }

    /// Makes one call, and counts what is wrong with it on this rank.
    fn check<P: Performer>(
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
        #[cfg(feature = "cuda")]
        if let Some(on_gpu) = &self.on_gpu {
            on_gpu.download(&mut self.output, &shape.output)?;
        }
        let pairs = self.output[shape.output.clone()].iter().zip(values.expected::<T>(shape));
        Ok(pairs.filter(|(got, expected)| **got != *expected).count() as u64)
    }

    /// Writes a new input, and makes all of the output wrong that is not also input.
    fn prepare(&mut self, call: &Call, shape: &Shape, placement: Placement) -> Result<Values> {
        self.seed += 1;
        let values = Values { ranks: call.group.size(), op: call.op, seed: self.seed };
        fill(&mut self.output[shape.output.clone()], values.expected(shape).map(T::spoiled));
        let input = match placement {
            Placement::OutOfPlace => &mut self.input,
            Placement::InPlace => &mut self.output,
        };
        fill(&mut input[shape.input.clone()], values.input(call.group.rank(), shape.input.clone()));
        #[cfg(feature = "cuda")]
        if let Some(on_gpu) = &mut self.on_gpu {
            on_gpu.upload(&self.input[..shape.elements], &self.output[..shape.elements])?;
        }
        Ok(values)
    }

    fn run<P: Performer>(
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
        Ok(match placement {
            Placement::OutOfPlace => P::run(
                call,
                shape,
                &self.input[shape.input.clone()],
                &mut self.output[shape.output.clone()],
            ),
            Placement::InPlace => P::run_in_place(call, shape, &mut self.output[shape.in_place()]),
        }?)
    }
}

fn fill<T>(elements: &mut [T], values: impl Iterator<Item = T>) {
    elements.iter_mut().zip(values).for_each(|(element, value)| *element = value);
}
