//! One row of the table: timed calls, then checked ones.

use std::time::Instant;

use anyhow::Result;
use fishplate::{Group, Op};

use super::options::type_name;
use super::table::{Figures, Row};
use super::{Call, Collective, Number, Options, Shape, Values};
use crate::bench::Memory;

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
    seed: u64,
}

impl<'a, T: Number> Bench<'a, T> {
    pub fn new(group: &Group, options: &'a Options, elements: usize) -> Result<Self> {
        let buffer = || Memory::zeroed(group.domain(), options.common.buffers, elements);
        Ok(Self { options, input: buffer()?, output: buffer()?, seed: 0 })
    }

    pub fn measure<C: Collective>(&mut self, call: &Call, elements: usize) -> Result<Row> {
        let shape = C::shape(call, elements);
        let size_bytes = shape.elements() * size_of::<T>();
        let mut figures = |placement| -> Result<Figures> {
            let seconds = self.time::<C>(call, &shape, placement)?;
            let wrong = self.count_wrong::<C>(call, &shape, placement)?;
            Ok(Figures::new(size_bytes, seconds, C::bus_factor(call.group.size()), wrong))
        };
        Ok(Row {
            size_bytes,
            count_elements: shape.count,
            data_type: type_name(T::TYPE),
            redop: call.op.to_string(),
            root: shape.root,
            out_of_place: figures(Placement::OutOfPlace)?,
            in_place: figures(Placement::InPlace)?,
        })
    }

    /// The seconds that a call takes, as a mean over calls and ranks.
    fn time<C: Collective>(
        &mut self,
        call: &Call,
        shape: &Shape,
        placement: Placement,
    ) -> Result<f64> {
        let Options { warm_up_iterations, iterations, .. } = *self.options;
        self.prepare::<C>(call, shape, placement);
        (0..warm_up_iterations).try_for_each(|_| self.run::<C>(call, shape, placement))?;
        call.group.barrier()?;
        let start = Instant::now();
        (0..iterations).try_for_each(|_| self.run::<C>(call, shape, placement))?;
        let mut seconds = [start.elapsed().as_secs_f64() / iterations as f64];
        call.group.allreduce(&mut seconds, Op::Avg)?;
        Ok(seconds[0])
    }

    /// Over all ranks and checked calls, if there are any.
    fn count_wrong<C: Collective>(
        &mut self,
        call: &Call,
        shape: &Shape,
        placement: Placement,
    ) -> Result<Option<u64>> {
        let mut own = 0;
        for _ in 0..self.options.checked_iterations {
            let values = self.prepare::<C>(call, shape, placement);
            self.run::<C>(call, shape, placement)?;
            let pairs =
                self.output[shape.output.clone()].iter().zip(C::expected(call, shape, &values));
            own += pairs.filter(|(got, expected)| **got != *expected).count() as u64;
        }
        let mut total = [own];
        call.group.allreduce(&mut total, Op::Sum)?;
        // An allreduce that is broken must not vouch for itself.
        Ok((self.options.checked_iterations > 0).then_some(total[0].max(own)))
    }

    /// Writes a new input, and makes all of the output wrong that is not also input.
    fn prepare<C: Collective>(
        &mut self,
        call: &Call,
        shape: &Shape,
        placement: Placement,
    ) -> Values {
        self.seed += 1;
        let values = Values { ranks: call.group.size(), op: call.op, seed: self.seed };
        let spoiled = C::expected(call, shape, &values).map(T::spoiled);
        fill(&mut self.output[shape.output.clone()], spoiled);
        let input = match placement {
            Placement::OutOfPlace => &mut self.input,
            Placement::InPlace => &mut self.output,
        };
        fill(&mut input[shape.input.clone()], values.input(call.group.rank()));
        values
    }

    fn run<C: Collective>(
        &mut self,
        call: &Call,
        shape: &Shape,
        placement: Placement,
    ) -> fishplate::Result<()> {
        match placement {
            Placement::OutOfPlace => C::run(
                call,
                &self.input[shape.input.clone()],
                &mut self.output[shape.output.clone()],
            ),
            Placement::InPlace => C::run_in_place(call, &mut self.output[..shape.elements()]),
        }
    }
}

fn fill<T>(elements: &mut [T], values: impl Iterator<Item = T>) {
    elements.iter_mut().zip(values).for_each(|(element, value)| *element = value);
}
