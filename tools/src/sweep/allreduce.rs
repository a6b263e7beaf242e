//! Allreduce: the size is that of each rank's buffer.

use fishplate::{Element, Result};

use super::{Call, Collective, Number, Shape, Values};

pub struct Allreduce;

impl Collective for Allreduce {
    const COMMAND: &str = "allreduce";

    fn bus_factor(ranks: u32) -> f64 {
        2.0 * f64::from(ranks - 1) / f64::from(ranks)
    }

    fn shape(_: &Call, elements: usize) -> Shape {
        Shape { count: elements, root: None, input: 0..elements, output: 0..elements }
    }

    fn run<T: Element>(call: &Call, input: &[T], output: &mut [T]) -> Result<()> {
        call.group.allreduce_into(input, output, call.op)
    }

    fn run_in_place<T: Element>(call: &Call, data: &mut [T]) -> Result<()> {
        call.group.allreduce(data, call.op)
    }

    fn expected<T: Number>(_: &Call, _: &Shape, values: &Values) -> impl Iterator<Item = T> {
        values.reduced()
    }
}
