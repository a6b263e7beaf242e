//! A call with its own copies of what its caller only lent.

use fishplate_transport::raw::Span;
use fishplate_transport::{Error, Result};

use super::{Arguments, Call, Items, overlap};
use crate::reduce::Combiner;

pub(crate) struct Kept {
    call: Call<'static>,
    /// The shares of the input, then those of the output.
    shares: Vec<Span>,
    input_shares: usize,
    combiner: Option<Combiner>,
    #[cfg(feature = "cuda")]
    pub ticket: Option<Box<crate::device::Ticket>>,
}

/// Lists of finished calls, so that later ones need not allocate.
#[derive(Default)]
pub(crate) struct SpareLists(Vec<Vec<Span>>);

impl Kept {
    /// `call` is what `rank` has made of the `arguments`.
    pub fn new(
        call: Call<'static>,
        arguments: &Arguments<'_>,
        rank: u32,
        spare: &mut SpareLists,
    ) -> Result<Self> {
        let (inputs, outputs) =
            (arguments.input_side(rank).shares, arguments.output_side(rank).shares);
        let combiner = match arguments.items {
            Items::Combined(combiner) => Some(combiner.clone()),
            _ => None,
        };
        let mut kept = Self { combiner, ..Self::plain(&call) };
        if inputs.is_none() && outputs.is_none() {
            return Ok(kept);
        }
        kept.shares = spare.0.pop().unwrap_or_else(|| Vec::with_capacity(2 * call.ranks as usize));
        let outputs =
            || outputs.iter().flat_map(|shares| shares.spans(arguments.output, call.width));
        kept.shares.extend(outputs().filter(|share| share.len > 0));
        kept.shares.sort_unstable_by_key(|share| share.at);
        if kept.shares.windows(2).any(|pair| pair[0].after(pair[0].len).at > pair[1].at) {
            kept.recycle(spare);
            return Err(Error::invalid("two shares of the output overlap"));
        }
        kept.shares.clear();
        kept.shares
            .extend(inputs.iter().flat_map(|shares| shares.spans(arguments.input, call.width)));
        kept.input_shares = kept.shares.len();
        kept.shares.extend(outputs());
        let is_overwritten =
            |(owner, share): (u32, &Span)| owner != rank && overlap(*share, call.output);
        if call.operation.reduces() && (0..).zip(&kept.shares).any(is_overwritten) {
            kept.recycle(spare);
            return Err(Error::invalid("the output overlaps another rank's share of the input"));
        }
        Ok(kept)
    }

    /// For a call without lists or a user's reducer.
    #[inline(always)]
    pub fn plain(call: &Call<'static>) -> Self {
        Self {
            call: *call,
            shares: Vec::new(),
            input_shares: 0,
            combiner: None,
            #[cfg(feature = "cuda")]
            ticket: None,
        }
    }

    pub fn call(&self) -> Call<'_> {
        let (inputs, outputs) = self.shares.split_at(self.input_shares);
        Call {
            inputs,
            outputs,
            combiner: self.combiner.as_ref(),
            #[cfg(feature = "cuda")]
            ticket: self.ticket.as_deref(),
            ..self.call
        }
    }

    pub fn recycle(mut self, spare: &mut SpareLists) {
        if self.shares.capacity() > 0 {
            self.shares.clear();
            spare.0.push(self.shares);
        }
    }
}
