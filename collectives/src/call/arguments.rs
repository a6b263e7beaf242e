//! A collective as its caller describes it, and the checks that make a `Call` of that.

use fishplate_transport::raw::Span;
use fishplate_transport::{Error, Result};

use super::shares::span_of;
use super::{Call, Lists, Operation, PermuteRoute, Shares, Signature};
use crate::reduce::{Combiner, Form, Kernel};
use crate::{DataType, Op};

/// The longest buffer. No address space is larger.
pub(super) const BYTES_MAX: usize = 1 << 56;

/// What the elements are, and what happens to them.
#[derive(Clone, Copy)]
pub enum Items<'a> {
    /// They only move.
    Moved(DataType),
    /// The library reduces them.
    Reduced(DataType, Op),
    /// The user's code reduces them.
    Combined(&'a Combiner),
}

impl Items<'_> {
    #[inline(always)]
    pub(crate) fn width(self) -> usize {
        match self {
            Self::Moved(data_type) | Self::Reduced(data_type, _) => data_type.bytes(),
            Self::Combined(combiner) => combiner.element_bytes(),
        }
    }
}

/// One rank's call of a collective. Nothing in it has been checked.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    /// What to do.
    pub operation: Operation,
    /// A broadcast passes its buffer both here and as the output.
    pub input: *const u8,
    /// It is in place if this rank's share lies at the same address in both buffers.
    pub output: *mut u8,
    /// The elements of one share: in a variable-count form, of this rank's. All-to-all with lists ignores it.
    pub count: usize,
    /// What the elements are.
    pub items: Items<'a>,
    /// Ignored where there is none.
    pub root: u32,
    /// For a permutation. Its hash is compared in every operation.
    pub route: PermuteRoute,
    /// Makes it a variable-count form.
    pub lists: Option<Lists<'a>>,
}

/// How many elements the caller's input and output hold.
pub(crate) type Lengths = [usize; 2];

/// One of a call's two buffers.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    name: &'static str,
    base: *const u8,
    is_used: bool,
    is_split: bool,
    pub shares: Option<Shares<'a>>,
}

impl<'a> Arguments<'a> {
    /// A call with no root, route or lists.
    #[inline(always)]
    pub fn new(
        operation: Operation,
        input: *const u8,
        output: *mut u8,
        count: usize,
        items: Items<'a>,
    ) -> Self {
        let route = PermuteRoute::default();
        Self { operation, input, output, count, items, root: 0, route, lists: None }
    }

    /// A barrier.
    #[inline(always)]
    pub fn barrier() -> Self {
        let nowhere = std::ptr::null_mut();
        Self::new(Operation::Barrier, nowhere, nowhere, 0, Items::Moved(DataType::U8))
    }

    /// Whether all of it fits in a `Call`, with nothing to copy.
    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        self.lists.is_none() && !matches!(self.items, Items::Combined(_))
    }

    #[inline(always)]
    pub(super) fn input_side(&self, rank: u32) -> Side<'a> {
        let (is_used, is_split) =
            (rank == self.root || !self.operation.is_from_root(), self.operation.splits_input());
        let shares =
            if is_used && is_split { self.lists.as_ref().map(|lists| lists.inputs) } else { None };
        Side { name: "input", base: self.input, is_used, is_split, shares }
    }

    #[inline(always)]
    pub(super) fn output_side(&self, rank: u32) -> Side<'a> {
        let (is_used, is_split) =
            (rank == self.root || !self.operation.is_to_root(), self.operation.splits_output());
        let shares =
            if is_used && is_split { self.lists.as_ref().map(|lists| lists.outputs) } else { None };
        Side { name: "output", base: self.output, is_used, is_split, shares }
    }

    /// The call lacks its lists and a user's reducer, which `Kept` adds.
    #[inline(always)]
    pub(crate) fn check(
        &self,
        rank: u32,
        size: u32,
        lengths: Option<Lengths>,
    ) -> Result<Call<'static>> {
        let (&Self { operation, items, route, .. }, lists) = (self, self.lists.as_ref());
        let (kernel, width) = (kernel_for(operation, items)?, items.width());
        let root = if operation.has_root() { self.root } else { 0 };
        if root >= size {
            return Err(no_such_root(root, size));
        }
        if lists.is_some() && !operation.splits_input() && !operation.splits_output() {
            return Err(refusal(operation, "has no variable-count form"));
        }
        let (input, output) = (self.input_side(rank), self.output_side(rank));
        let spans = [
            input.extent(self.count, size, width, lengths.map(|lengths| lengths[0]))?,
            output.extent(self.count, size, width, lengths.map(|lengths| lengths[1]))?,
        ];
        if lists.is_some() {
            check_own_share(rank, self.count, input, output)?;
        }
        if overlap(spans[0], spans[1]) {
            self.check_in_place(rank, input, output)?;
        }
        let is_list_shared = matches!(operation, Operation::Allgather | Operation::ReduceScatter);
        let shared = input.shares.or(output.shares).filter(|_| is_list_shared);
        let signature = Signature::new(
            operation,
            items,
            root,
            lists.is_none().then_some(self.count),
            shared.map_or(route.hash, Shares::hash),
        );
        Ok(Call {
            operation,
            is_variable: lists.is_some(),
            input: spans[0],
            output: spans[1],
            count: if lists.is_none() { self.count } else { shared.map_or(0, Shares::longest) },
            width,
            root,
            route,
            kernel,
            combiner: None,
            #[cfg(feature = "cuda")]
            ticket: None,
            ranks: size,
            into: Form::Element,
            inputs: &[],
            outputs: &[],
            signature,
        })
    }

    /// For buffers that overlap.
    #[inline(always)]
    fn check_in_place(&self, rank: u32, input: Side<'_>, output: Side<'_>) -> Result<()> {
        let (count, width) = (self.count, self.items.width());
        let are_both_listed = input.shares.is_some() && output.shares.is_some();
        if input.share_at(rank, count, width) == output.share_at(rank, count, width)
            && !are_both_listed
        {
            return Ok(());
        }
        Err(refusal(
            self.operation,
            "has an input and an output that overlap, and not as they do in place",
        ))
    }
}

impl Side<'_> {
    /// The bytes that the collective may touch.
    #[inline(always)]
    fn extent(self, count: usize, size: u32, width: usize, length: Option<usize>) -> Result<Span> {
        if !self.is_used {
            return Ok(Span::EMPTY);
        }
        let elements = match self.shares {
            Some(shares) => shares.check(size, width)?,
            None => 0..count.saturating_mul(if self.is_split { size as usize } else { 1 }),
        };
        let fits =
            |length| length == elements.end || (self.shares.is_some() && length > elements.end);
        if let Some(length) = length.filter(|length| !fits(*length)) {
            return Err(wrong_length(self.name, length, elements.end));
        }
        if elements.end.saturating_mul(width) > BYTES_MAX {
            return Err(too_long(count));
        }
        if elements.end > 0 && self.base.is_null() {
            return Err(null(self.name));
        }
        Ok(span_of(self.base, elements, width))
    }

    /// Where `rank`'s share starts.
    #[inline(always)]
    fn share_at(self, rank: u32, count: usize, width: usize) -> *const u8 {
        let start = match self.shares {
            Some(shares) => shares.ranges().nth(rank as usize).unwrap_or_default().start,
            None if self.is_split => rank as usize * count,
            None => 0,
        };
        self.base.wrapping_add(start * width)
    }
}

#[inline(always)]
pub(crate) fn overlap(first: Span, second: Span) -> bool {
    let end = |span: Span| span.at.addr().saturating_add(span.len);
    first.at.addr().max(second.at.addr()) < end(first).min(end(second))
}

#[inline(always)]
fn kernel_for(operation: Operation, items: Items<'_>) -> Result<Option<Kernel>> {
    match (items, operation.reduces()) {
        (Items::Moved(_), false) | (Items::Combined(_), true) => Ok(None),
        (Items::Reduced(data_type, op), true) => match Kernel::new(data_type, op) {
            None => Err(undefined(data_type, op)),
            kernel => Ok(kernel),
        },
        (_, true) => Err(refusal(operation, "needs a reduction")),
        (_, false) => Err(refusal(operation, "takes no reduction")),
    }
}

/// What a rank sends to itself must be as long as what it receives from itself.
fn check_own_share(rank: u32, count: usize, input: Side<'_>, output: Side<'_>) -> Result<()> {
    let [sent, received] =
        [input, output].map(|side| side.shares.map_or(count, |shares| shares.count_of(rank)));
    if sent == received {
        return Ok(());
    }
    Err(Error::invalid(format_args!(
        "the share of rank {rank} itself has {sent} elements in the input and {received} in the output"
    )))
}

#[cold]
fn no_such_root(root: u32, size: u32) -> Error {
    Error::invalid(format_args!(
        "the root is {root}, but there is no rank {root} in a group of {size}"
    ))
}

#[cold]
fn wrong_length(buffer: &str, length: usize, needed: usize) -> Error {
    Error::invalid(format_args!("the {buffer} has {length} elements, and the call needs {needed}"))
}

#[cold]
fn too_long(count: usize) -> Error {
    Error::invalid(format_args!("a count of {count} is above the limit of {BYTES_MAX} bytes"))
}

#[cold]
fn null(buffer: &str) -> Error {
    Error::invalid(format_args!("the {buffer} is null, and the count is not 0"))
}

#[cold]
fn refusal(operation: Operation, why: &str) -> Error {
    Error::invalid(format_args!("{operation} {why}"))
}

#[cold]
fn undefined(data_type: DataType, op: Op) -> Error {
    Error::invalid(format_args!("{op} is not defined for {data_type}"))
}
