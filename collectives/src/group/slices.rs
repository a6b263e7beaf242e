//! Collectives on slices: counts come from their lengths, and in place both buffers are parts of one.

use fishplate_transport::raw::Span;
use fishplate_transport::{Error, Request, Result};

use super::Group;
use crate::call::{Arguments, Items, Lengths, Lists, Operation, PermuteRoute, Shares};

/// A collective without its buffers.
#[derive(Clone, Copy)]
pub struct Form<'a> {
    operation: Operation,
    root: u32,
    lists: Option<Lists<'a>>,
    targets: &'a [Option<u32>],
}

impl<'a> Form<'a> {
    /// With no root, shares or targets.
    #[inline(always)]
    pub fn of(operation: Operation) -> Self {
        Self { operation, root: 0, lists: None, targets: &[] }
    }

    /// With a root.
    #[inline(always)]
    pub fn at(self, root: u32) -> Self {
        Self { root, ..self }
    }

    /// For whichever buffer the operation splits.
    pub fn split(self, shares: impl Into<Shares<'a>>) -> Self {
        let shares = shares.into();
        self.split_both(shares, shares)
    }

    /// For the input and the output.
    pub fn split_both(self, inputs: impl Into<Shares<'a>>, outputs: impl Into<Shares<'a>>) -> Self {
        Self { lists: Some(Lists { inputs: inputs.into(), outputs: outputs.into() }), ..self }
    }

    /// With a permutation's targets.
    #[inline(always)]
    pub fn to(self, targets: &'a [Option<u32>]) -> Self {
        Self { targets, ..self }
    }
}

/// The slices of a call.
#[derive(Clone, Copy)]
pub enum Slices {
    /// One buffer, of which the input and the output are parts.
    InPlace(Span),
    /// Two buffers.
    Apart {
        /// It is only read.
        input: Span,
        /// It gets the result.
        output: Span,
    },
}

impl Group {
    /// For language bindings whose buffers know their lengths: arguments that stay within `slices`.
    #[doc(hidden)]
    pub fn bind_raw<'a>(
        &self,
        form: Form<'a>,
        items: Items<'a>,
        slices: Slices,
    ) -> Result<Arguments<'a>> {
        let (arguments, lengths) = self.bind(form, items, slices)?;
        arguments.check(self.rank, self.size(), Some(lengths)).map(|_| arguments)
    }

    /// # Safety
    /// The slices must hold `items`, and stay borrowed during the call.
    #[inline(always)]
    pub(super) unsafe fn run_on(
        &self,
        form: Form<'_>,
        items: Items<'_>,
        slices: Slices,
    ) -> Result<()> {
        let (arguments, lengths) = self.bind(form, items, slices)?;
        // SAFETY: passed on from the caller.
        unsafe { self.run(&arguments, Some(lengths)) }
    }

    /// # Safety
    /// The slices must hold `items`, and be valid for as long as `buffers` is kept.
    pub(super) unsafe fn start_on<B>(
        &self,
        form: Form<'_>,
        items: Items<'_>,
        slices: Slices,
        buffers: B,
    ) -> Request<'_, B> {
        let bound = self.bind(form, items, slices);
        // SAFETY: the request keeps the buffers.
        let started =
            bound.and_then(|(arguments, lengths)| unsafe { self.start(&arguments, Some(lengths)) });
        let id = started.unwrap_or_else(|error| self.engine().drive(|driver| driver.refuse(error)));
        Request::from_raw(self.engine(), id, buffers)
    }

    /// `Arguments::check` sees to it that the call stays within the lengths.
    #[inline(always)]
    pub(super) fn bind<'a>(
        &self,
        form: Form<'a>,
        items: Items<'a>,
        slices: Slices,
    ) -> Result<(Arguments<'a>, Lengths)> {
        let (Form { operation, root, lists, targets }, width) = (form, items.width());
        let (input, output) = match slices {
            Slices::Apart { input, output } => (input, output),
            Slices::InPlace(data) => {
                let side =
                    |is_split| if is_split { Ok(data) } else { self.own_share(form, data, width) };
                (side(operation.splits_input())?, side(operation.splits_output())?)
            }
        };
        let lengths = [input.len / width, output.len / width];
        let count = match (operation.splits_input(), operation.splits_output()) {
            (false, _) => lengths[0],
            (true, false) => lengths[1],
            (true, true) if lists.is_some() => 0,
            (true, true) => self.share_of(lengths[0])?,
        };
        let route = match operation {
            Operation::Permute => {
                PermuteRoute::new(self.rank, self.size(), targets.iter().copied())?
            }
            _ => PermuteRoute::default(),
        };
        Ok((
            Arguments {
                root,
                route,
                lists,
                ..Arguments::new(operation, input.at, output.at, count, items)
            },
            lengths,
        ))
    }

    /// The part of `data` that is this rank's own, which is all of it unless the rank splits it.
    #[inline(always)]
    fn own_share(&self, form: Form<'_>, data: Span, width: usize) -> Result<Span> {
        let Form { operation, root, lists, .. } = form;
        if !(operation.splits_input() || operation.splits_output())
            || (operation.has_root() && root != self.rank)
        {
            return Ok(data);
        }
        let elements = match lists {
            Some(lists) => lists.inputs.ranges().nth(self.rank as usize).unwrap_or_default(),
            None => {
                let count = self.share_of(data.len / width)?;
                self.rank as usize * count..(self.rank as usize + 1) * count
            }
        };
        Ok(data.part(elements.start.saturating_mul(width), elements.len().saturating_mul(width)))
    }

    #[inline(always)]
    fn share_of(&self, length: usize) -> Result<usize> {
        let size = self.size() as usize;
        if !length.is_multiple_of(size) {
            return Err(Error::invalid(format_args!(
                "{length} elements do not split evenly among {size} ranks"
            )));
        }
        Ok(length / size)
    }
}
