//! A collective of the program's, and how it runs so that it can be repeated.
//!
//! If all ranks get the same result, it is *shared*: it runs into the log, and the program's buffers change only once
//! it has ended. Any other runs from a copy of its input in the log. Either way a failure destroys no input.

use fishplate_transport::Result;
use fishplate_transport::raw::Span;

use crate::algorithm::Overrides;
use crate::call::{
    Arguments, Call, Items, Kept, Lists, PermuteRoute, Signature, SpareLists, mix, overlap,
};
use crate::reduce::Combiner;
use crate::{DataType, Op, Operation};

const BLOCK_BYTES: usize = 64 << 10;

/// A call without its buffers, in which shares follow each other.
#[derive(Clone)]
pub(super) struct Recipe {
    operation: Operation,
    count: usize,
    items: OwnedItems,
    root: u32,
    route: PermuteRoute,
    /// The counts of the input's shares and of the output's.
    lists: Option<[Vec<usize>; 2]>,
    pub overrides: Overrides,
}

#[derive(Clone)]
enum OwnedItems {
    Builtin(Items<'static>),
    Combined(Combiner),
}

/// What an epoch's group is to run.
#[derive(Clone)]
pub(super) struct Run {
    pub recipe: Recipe,
    pub input: Span,
    pub output: Span,
}

impl Run {
    /// One of recovery's own collectives, in place on `words`. No call of the program's matches its `purpose`.
    pub fn on_words(operation: Operation, count: usize, words: Span, purpose: u64) -> Self {
        let items = match operation.reduces() {
            true => Items::Reduced(DataType::U64, Op::Max),
            false => Items::Moved(DataType::U64),
        };
        let recipe = Recipe {
            operation,
            count,
            items: OwnedItems::Builtin(items),
            root: 0,
            route: PermuteRoute { hash: mix(1, purpose), ..Default::default() },
            lists: None,
            overrides: Overrides::default(),
        };
        Self { recipe, input: words, output: words }
    }

    pub fn arguments(&self) -> Arguments<'_> {
        let &Recipe { operation, count, root, route, .. } = &self.recipe;
        let items = match &self.recipe.items {
            OwnedItems::Builtin(items) => *items,
            OwnedItems::Combined(combiner) => Items::Combined(combiner),
        };
        let lists = self.recipe.lists.as_ref();
        let lists =
            lists.map(|[inputs, outputs]| Lists { inputs: inputs.into(), outputs: outputs.into() });
        Arguments {
            operation,
            input: self.input.at,
            output: self.output.at,
            count,
            items,
            root,
            route,
            lists,
        }
    }
}

pub(crate) struct Collective {
    /// The program's buffers.
    kept: Kept,
    recipe: Recipe,
    pub(super) is_shared: bool,
    /// It runs in place in the log, on a copy of its input.
    is_staged: bool,
    /// Of the log's memory, for a shared result or else for the input.
    pub(super) slot_bytes: usize,
    /// Where this rank's part of a shared result begins.
    offset: usize,
}

impl Collective {
    /// `call` is what `rank` has made of the `arguments`.
    pub fn new(
        call: Call<'static>,
        arguments: &Arguments<'_>,
        rank: u32,
        overrides: Overrides,
    ) -> Result<Self> {
        use Operation::*;
        let kept = Kept::new(call, arguments, rank, &mut SpareLists::default())?;
        let call = kept.call();
        let counts = |shares: &[Span]| Vec::from_iter(shares.iter().map(|it| it.len / call.width));
        let mut recipe = Recipe {
            operation: call.operation,
            count: arguments.count,
            items: match arguments.items {
                Items::Moved(data_type) => OwnedItems::Builtin(Items::Moved(data_type)),
                Items::Reduced(data_type, op) => OwnedItems::Builtin(Items::Reduced(data_type, op)),
                Items::Combined(combiner) => OwnedItems::Combined(combiner.clone()),
            },
            root: call.root,
            route: call.route,
            lists: call.is_variable.then(|| [counts(call.inputs), counts(call.outputs)]),
            overrides,
        };
        let [input_bytes, output_bytes] = [inputs(&call), outputs(&call)].map(total_bytes);
        let (mut slot_bytes, mut offset) = (input_bytes, 0);
        if matches!(call.operation, Broadcast | Allgather) {
            slot_bytes = output_bytes;
        } else if call.combiner.is_some() && call.operation != Allreduce {
            // A user's reducer may be gone by the time of a recovery. So all ranks get, and log, the whole result.
            let Signature { summary, rest } = call.signature;
            recipe.route.hash = mix(summary.0, rest);
            (recipe.operation, recipe.count, recipe.lists) =
                (Allreduce, input_bytes / call.width, None);
            if call.operation == ReduceScatter {
                offset = (0..rank as usize).map(|before| call.sent(before).len).sum();
            }
        }
        Ok(Self {
            is_shared: matches!(recipe.operation, Barrier | Allreduce | Broadcast | Allgather),
            is_staged: matches!(call.operation, Broadcast | ReduceScatter),
            kept,
            recipe,
            slot_bytes,
            offset,
        })
    }

    pub(super) fn signature(&self) -> Signature {
        self.kept.call().signature
    }

    /// Copies the input into a fresh `slot`, if it runs from there.
    ///
    /// # Safety
    /// The program's buffers must be valid, and `slot` writable for `slot_bytes`.
    pub(super) unsafe fn fill(&self, slot: Span) {
        if self.is_staged || !self.is_shared {
            let mut rest = slot;
            for share in inputs(&self.kept.call()) {
                // SAFETY: passed on from the caller.
                unsafe { rest.fill_from(*share) };
                rest = rest.after(share.len);
            }
        }
    }

    /// What to run once `slot` has been filled.
    pub(super) fn run_with(&self, slot: Span) -> Run {
        let (call, recipe) = (self.kept.call(), self.recipe.clone());
        match self.is_shared {
            true => {
                Run { recipe, input: if self.is_staged { slot } else { call.input }, output: slot }
            }
            false => Run { recipe, input: slot, output: call.output },
        }
    }

    /// Whether a result that is not shared must come through `deliver` too: its shares lie apart, or it is the root's
    /// own share in place.
    pub(super) fn needs_delivery(&self) -> bool {
        let call = self.kept.call();
        let shares = || outputs(&call).iter().filter(|share| share.len > 0);
        (call.operation.is_from_root() && overlap(call.input, call.output))
            || shares()
                .zip(shares().skip(1))
                .any(|(share, next)| share.after(share.len).at != next.at)
    }

    pub(super) fn output_bytes(&self) -> usize {
        total_bytes(outputs(&self.kept.call()))
    }

    /// Copies this rank's part of `result` to the program's output.
    ///
    /// # Safety
    /// The program's buffers must be valid, and `result` readable.
    pub(super) unsafe fn deliver(&self, result: Span) {
        let (call, mut rest) = (self.kept.call(), result.after(self.offset));
        // The root's buffer may be read-only. It differs only in a restarted rank that has drawn other data.
        if call.operation.is_from_root() && overlap(call.input, call.output) {
            // SAFETY: passed on from the caller. Neither is empty, so neither is null.
            let [ours, logged] = [call.output, result]
                .map(|it| unsafe { std::slice::from_raw_parts(it.at, it.len) });
            if ours == logged {
                return;
            }
        }
        for share in outputs(&call) {
            // What was written last is still in the cache, and what we write last will be for the program.
            for at in (0..share.len).step_by(BLOCK_BYTES).rev() {
                // SAFETY: passed on from the caller.
                unsafe { share.part(at, BLOCK_BYTES).fill_from(rest.after(at)) };
            }
            rest = rest.after(share.len);
        }
    }
}

fn inputs<'a>(call: &'a Call<'_>) -> &'a [Span] {
    if call.inputs.is_empty() { std::slice::from_ref(&call.input) } else { call.inputs }
}

fn outputs<'a>(call: &'a Call<'_>) -> &'a [Span] {
    if call.outputs.is_empty() { std::slice::from_ref(&call.output) } else { call.outputs }
}

fn total_bytes(shares: &[Span]) -> usize {
    shares.iter().map(|share| share.len).fold(0, usize::saturating_add)
}
