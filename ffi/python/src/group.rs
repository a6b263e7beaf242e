//! A group, with one method for all collectives.

use std::sync::{Arc, Mutex};

use fishplate::raw::{Form, Label, RequestId, Slices, Span, lock};
use fishplate::{Op, Operation, ShrinkOptions};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::block::Block;
use crate::element::Element;
use crate::error::{Result, invalid};
use crate::operand::{Access, Operand, Place};
use crate::request::{Operands, Pending, Request};
use crate::waiting::{duration, run_or_abandon, run_or_give_up};

/// The counts of the input's shares, and of the output's.
type Counts = (Vec<usize>, Vec<usize>);

/// Ranks that have joined each other.
#[pyclass(frozen, module = "fishplate._native")]
pub struct Group {
    #[pyo3(get)]
    rank: u32,
    #[pyo3(get)]
    size: u32,
    /// `None` once it has been left.
    joined: Mutex<Option<Arc<fishplate::Group>>>,
}

impl Group {
    pub fn new(group: fishplate::Group) -> Self {
        Self { rank: group.rank(), size: group.size(), joined: Mutex::new(Some(Arc::new(group))) }
    }

    pub fn get(&self) -> Result<Arc<fishplate::Group>> {
        let group = lock(&self.joined).clone();
        group.ok_or_else(|| invalid("this rank has left the group"))
    }

    /// Runs a call that cannot be started, and aborts the group on Ctrl-C.
    pub fn block_on<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&fishplate::Group) -> fishplate::Result<T> + Send,
    ) -> Result<T> {
        let group = self.get()?;
        run_or_give_up(py, || group.abort(), || call(&group))
    }

    /// Python's ranks may be negative, which deserves our own error.
    fn member(&self, rank: i64) -> Result<u32> {
        u32::try_from(rank).map_err(|_| {
            invalid(format_args!("there is no rank {rank} in a group of {}", self.size))
        })
    }

    /// What a call in place does to this rank's buffer.
    fn access_in_place(&self, operation: Operation, root: u32) -> Result<Access> {
        let only_sends = match operation {
            Operation::Broadcast | Operation::Scatter => root == self.rank,
            Operation::Reduce | Operation::Gather => root != self.rank,
            _ => false,
        };
        // A replay writes the result even on the rank that it came from.
        Ok(if only_sends && !self.get()?.recovers() { Access::Read } else { Access::Write })
    }

    /// Starts a request that keeps `operands`, and fails after `limit` seconds. Gives that, or if the call `blocks`
    /// the bytes and the sender of a receive.
    fn issue<'py>(
        &self,
        py: Python<'py>,
        operands: Operands,
        blocks: bool,
        limit: Option<f64>,
        start: impl FnOnce(&fishplate::Group) -> fishplate::Result<RequestId> + Send,
    ) -> Result<Bound<'py, PyAny>> {
        let limit = limit.map(duration).transpose()?;
        let (pending, received) = py.detach(|| -> Result<_> {
            // A thread that waits must not keep another from leaving.
            let pending = {
                let group = self.get()?;
                Pending::new(group.engine(), start(&group)?, operands)
            };
            limit.inspect(|limit| pending.limit(*limit));
            let received = blocks.then(|| pending.conclude());
            Ok((pending, received))
        })?;
        Ok(match received.transpose()? {
            Some(received) => (received.bytes, received.from).into_bound_py_any(py)?,
            None => Request::new(pending).into_bound_py_any(py)?,
        })
    }
}

#[pymethods]
impl Group {
    /// Without `output` it works in place. An input or output that this rank does not use may be `None`.
    #[pyo3(signature = (operation, input, output, op, root, blocks, limit=None, counts=None, targets=None))]
    #[expect(clippy::too_many_arguments)]
    fn collective<'py>(
        &self,
        py: Python<'py>,
        operation: usize,
        input: Option<&Bound<'py, PyAny>>,
        output: Option<&Bound<'py, PyAny>>,
        op: Option<usize>,
        root: i64,
        blocks: bool,
        limit: Option<f64>,
        mut counts: Option<Counts>,
        targets: Option<Vec<Option<u32>>>,
    ) -> Result<Bound<'py, PyAny>> {
        let operation = listed(&Operation::ALL, operation)?;
        let (op, root) = (op.map(|op| listed(&Op::ALL, op)).transpose()?, self.member(root)?);
        let input_access =
            if output.is_some() { Access::Read } else { self.access_in_place(operation, root)? };
        let operands = [
            input.map(|input| Operand::new(input, input_access)).transpose()?,
            output.map(|output| Operand::new(output, Access::Write)).transpose()?,
        ];
        let [input, output] = operands.each_ref().map(|it| it.as_ref().map(|it| it.place));
        if let (Some(input), Some(output)) = (input, output) {
            check_alike(input, output)?;
        }
        let element = input.or(output).map_or(Element::Opaque(1), |place| place.element);
        let stream = input.or(output).and_then(|place| place.stream);
        for count in counts.iter_mut().flat_map(|(sent, received)| sent.iter_mut().chain(received))
        {
            *count = count.saturating_mul(element.parts().1);
        }
        let mut form = Form::of(operation).at(root).to(targets.as_deref().unwrap_or_default());
        if let Some((sent, received)) = &counts {
            form = form.split_both(sent, received);
        }
        self.issue(py, operands, blocks, limit, |group| {
            let input = input.map_or(Span::EMPTY, Place::span);
            let slices = output
                .map_or(Slices::InPlace(input), |it| Slices::Apart { input, output: it.span() });
            let arguments = group.bind_raw(form, element.items(op)?, slices)?;
            // SAFETY: the arguments stay within the operands, which the request keeps, and which are writable where
            // it writes. The stream's owner is in this call.
            unsafe {
                match stream {
                    None => group.start_raw(&arguments),
                    Some(stream) => stream.collective(group, &arguments),
                }
            }
        })
    }

    #[pyo3(signature = (data, to, tag, blocks))]
    fn send<'py>(
        &self,
        data: &Bound<'py, PyAny>,
        to: i64,
        tag: u64,
        blocks: bool,
    ) -> Result<Bound<'py, PyAny>> {
        let (operand, to) = (Operand::new(data, Access::Read)?, self.member(to)?);
        let place = operand.place;
        self.issue(data.py(), [Some(operand), None], blocks, None, |group| {
            let (to, label, data) = (group.channel(to)?, Label::tag(tag), place.span());
            // SAFETY: the request keeps the operand. The stream's owner is in this call.
            unsafe {
                match place.stream {
                    None => Ok(group.engine().drive(|driver| driver.send(to, label, data))),
                    Some(stream) => stream.send(group, to, label, data),
                }
            }
        })
    }

    #[pyo3(signature = (buffer, source, tag, blocks))]
    fn recv<'py>(
        &self,
        buffer: &Bound<'py, PyAny>,
        source: Option<i64>,
        tag: u64,
        blocks: bool,
    ) -> Result<Bound<'py, PyAny>> {
        let operand = Operand::new(buffer, Access::Write)?;
        let (place, source) = (operand.place, source.map(|it| self.member(it)).transpose()?);
        self.issue(buffer.py(), [Some(operand), None], blocks, None, |group| {
            let (from, buffer) = (group.source(source)?, place.span());
            // SAFETY: the request keeps the operand, which is writable. The stream's owner is in this call.
            unsafe {
                match place.stream {
                    None => Ok(group.engine().drive(|driver| driver.recv(from, tag, buffer))),
                    Some(stream) => stream.recv(group, from, tag, buffer),
                }
            }
        })
    }

    fn alloc(&self, bytes: usize) -> Result<Block> {
        Ok(Block::new(self.get()?.alloc(bytes)?))
    }

    fn split(&self, py: Python<'_>, colour: Option<u32>, key: i64) -> Result<Option<Self>> {
        Ok(self.block_on(py, |group| group.split(colour, key))?.map(Self::new))
    }

    fn subgroup(&self, py: Python<'_>, ranks: Vec<u32>) -> Result<Option<Self>> {
        Ok(self.block_on(py, |group| group.subgroup(&ranks))?.map(Self::new))
    }

    fn shrink(
        &self,
        py: Python<'_>,
        without: Vec<u32>,
        wait: Option<f64>,
        allows_minority: bool,
    ) -> Result<Self> {
        let mut options = ShrinkOptions::default();
        options.wait = wait.map(duration).transpose()?;
        (options.without, options.allows_minority) = (without, allows_minority);
        self.block_on(py, |group| group.shrink_with(&options)).map(Self::new)
    }

    fn hosts(&self) -> Result<Vec<u32>> {
        Ok(self.get()?.hosts().to_vec())
    }

    fn parent_ranks(&self) -> Result<Vec<u32>> {
        Ok(self.get()?.parent_ranks().to_vec())
    }

    fn awaited_ranks(&self) -> Vec<u32> {
        self.get().map_or(Vec::new(), |group| group.awaited_ranks())
    }

    fn rail_to(&self, rank: u32) -> Result<Option<String>> {
        Ok(self.get()?.rail_to(rank))
    }

    /// Raises why the group is of no more use, if it is.
    fn check(&self) -> Result<()> {
        self.get()?.failure().map_or(Ok(()), |error| Err(error.into()))
    }

    fn abort(&self, py: Python<'_>) {
        py.detach(|| self.get().ok().inspect(|group| group.abort()).map(drop));
    }

    /// With recovery it waits for all ranks, unless this one `has_failed` and is to be started again.
    #[pyo3(signature = (has_failed=false))]
    fn leave(&self, py: Python<'_>, has_failed: bool) -> Result<()> {
        let Some(group) = lock(&self.joined).take() else { return Ok(()) };
        match Arc::try_unwrap(group) {
            // Another thread is in a call, and leaves once that has ended.
            Err(shared) => py.detach(move || shared.abort()),
            Ok(group) if has_failed => py.detach(|| group.desert()),
            Ok(group) if group.recovers() => run_or_abandon(py, || group.try_leave())?,
            Ok(group) => py.detach(|| group.leave()),
        }
        Ok(())
    }
}

fn listed<T: Copy>(all: &[T], index: usize) -> Result<T> {
    all.get(index).copied().ok_or_else(|| invalid(format_args!("nothing has the number {index}")))
}

fn check_alike(input: Place, output: Place) -> Result<()> {
    if input.element != output.element {
        let (input, output) = (input.element, output.element);
        return Err(invalid(format_args!("the input holds {input}, and the output {output}")));
    }
    if input.stream != output.stream {
        return Err(invalid(
            "the input and the output must both be host memory, or on one CUDA stream",
        ));
    }
    Ok(())
}
