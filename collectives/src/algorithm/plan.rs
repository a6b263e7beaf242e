//! The steps that algorithms yield, and the terms in which they name ranks and memory.

use std::ops::Range;

use fishplate_transport::raw::{LINE, Span};

use crate::call::{Call, Operation};
use crate::reduce::{Form, Operand};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Send {
        to: u32,
        data: Span,
    },
    Receive {
        from: u32,
        buffer: Span,
    },
    /// Until all earlier sends and receives have ended.
    Wait,
    Copy {
        from: Span,
        to: *mut u8,
    },
    Zero(Span),
    /// `into = first op second`, or with one operand a change of form.
    Reduce {
        first: Operand,
        second: Option<Operand>,
        into: *mut u8,
        form: Form,
        count: usize,
    },
    Host(HostStage),
}

// SAFETY: the pointers are only numbers until the executor is given the call that they belong to.
unsafe impl Send for Step {}

/// A collective among the ranks of this host, on their board.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HostStage {
    pub operation: Operation,
    pub input: Span,
    pub output: Span,
    pub count: usize,
    pub root: u32,
    pub into: Form,
    /// It comes after the stage between hosts.
    pub is_closing: bool,
    /// It is all of the call, and the fields above mean nothing.
    pub is_whole: bool,
}

impl HostStage {
    /// Only shows the call's signature, so that a rank that does use the board sees the difference.
    pub const ANNOUNCEMENT: Self = Self {
        operation: Operation::Permute,
        input: Span::EMPTY,
        output: Span::EMPTY,
        count: 0,
        root: 0,
        into: Form::Element,
        is_closing: false,
        is_whole: false,
    };

    pub const WHOLE: Self = Self { is_whole: true, ..Self::ANNOUNCEMENT };

    pub fn call<'a>(&self, whole: &Call<'a>) -> Call<'a> {
        if self.is_whole {
            return *whole;
        }
        let Self { operation, input, output, count, root, into, .. } = *self;
        let (route, is_variable) = (Default::default(), false);
        let (inputs, outputs) = (&[][..], &[][..]);
        Call {
            operation,
            is_variable,
            input,
            output,
            count,
            root,
            route,
            into,
            inputs,
            outputs,
            ..*whole
        }
    }
}

/// Some values in memory.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub at: *mut u8,
    pub count: usize,
    width: usize,
    pub form: Form,
}

impl Part {
    /// Elements in a buffer of the caller's.
    pub fn of(call: &Call<'_>, span: Span) -> Self {
        Self {
            at: span.at,
            count: call.elements_in(span.len),
            width: call.width,
            form: Form::Element,
        }
    }

    /// Whatever lies past the end is cut off.
    pub fn slice(self, values: Range<usize>) -> Self {
        let (start, end) = (values.start.min(self.count), values.end.min(self.count));
        Self { at: self.at.wrapping_add(start * self.width), count: end - start, ..self }
    }

    /// The `index`th of some equal blocks.
    pub fn block(self, index: u32, count: usize) -> Self {
        self.slice(index as usize * count..(index as usize + 1) * count)
    }

    pub fn span(self) -> Span {
        Span { at: self.at, len: self.count * self.width }
    }

    fn operand(self) -> Operand {
        Operand { at: self.at, form: self.form }
    }
}

/// One part for each position of a team.
pub(super) type Blocks<'a> = &'a dyn Fn(u32) -> Part;

/// Such parts that follow each other, so that several can travel as one.
#[derive(Clone, Copy)]
pub(super) struct Packed<'a> {
    pub whole: Part,
    /// Where each starts, and the last ends.
    pub bound: &'a dyn Fn(u32) -> usize,
}

impl Packed<'_> {
    pub fn run(self, positions: Range<u32>) -> Part {
        self.whole.slice((self.bound)(positions.start)..(self.bound)(positions.end))
    }

    pub fn block(self, position: u32) -> Part {
        self.run(position..position + 1)
    }
}

/// The ranks that run an algorithm together. It knows them by their positions.
#[derive(Clone, Copy)]
pub(super) struct Team<'a> {
    pub size: u32,
    pub position: u32,
    pub rank_at: &'a dyn Fn(u32) -> u32,
}

impl Team<'_> {
    pub fn ahead(self, distance: u32) -> u32 {
        (self.position + distance) % self.size
    }

    pub fn behind(self, distance: u32) -> u32 {
        (self.position + self.size - distance % self.size) % self.size
    }

    /// The `len` positions from `first` on, in two runs if they wrap round.
    pub fn runs(self, first: u32, len: u32) -> impl Iterator<Item = Range<u32>> + Clone + use<> {
        let end = first + len;
        [first..end.min(self.size), 0..end.saturating_sub(self.size)]
            .into_iter()
            .filter(|run| !run.is_empty())
    }
}

/// Collects one segment's steps.
pub(crate) struct Plan<'a> {
    pub(super) call: &'a Call<'a>,
    steps: &'a mut Vec<Step>,
    /// What is left of the scratch.
    free: Span,
    /// The most scratch that was ever taken.
    least_free: usize,
}

impl<'a> Plan<'a> {
    pub fn new(call: &'a Call<'a>, steps: &'a mut Vec<Step>, scratch: Span) -> Self {
        Self { call, steps, free: scratch, least_free: scratch.len }
    }

    /// How much at the end of the scratch no step uses.
    pub fn unused_bytes(&self) -> usize {
        self.least_free
    }

    /// It lasts until the end of the enclosing `with_scratch`, or of the segment.
    pub(super) fn scratch(&mut self, count: usize, form: Form) -> Part {
        let (free, width) =
            (self.free.after(self.free.at.align_offset(LINE)), self.call.width_of(form));
        assert!(count * width <= free.len, "a segment is too long for its scratch");
        self.free = free.after(count * width);
        self.least_free = self.least_free.min(self.free.len);
        Part { at: free.at, count, width, form }
    }

    /// How many parts of `count` values the scratch still holds.
    pub(super) fn room_for(&self, count: usize, form: Form) -> usize {
        self.free.len / (count * self.call.width_of(form) + LINE)
    }

    /// `stage` must end with nothing under way.
    pub(super) fn with_scratch(&mut self, stage: impl FnOnce(&mut Self)) {
        let free = self.free;
        stage(self);
        self.free = free;
    }

    /// The start of `buffer`, which is at least as long, holding values as `like` does.
    pub(super) fn shaped(buffer: Part, like: Part) -> Part {
        Part { at: buffer.at, ..like }
    }

    /// `like` as it would be in another form.
    pub(super) fn in_form(&self, like: Part, form: Form) -> Part {
        Part { width: self.call.width_of(form), form, ..like }
    }

    pub(super) fn send(&mut self, team: Team<'_>, to: u32, data: Part) {
        self.steps.push(Step::Send { to: (team.rank_at)(to), data: data.span() });
    }

    pub(super) fn receive(&mut self, team: Team<'_>, from: u32, buffer: Part) {
        self.steps.push(Step::Receive { from: (team.rank_at)(from), buffer: buffer.span() });
    }

    pub(super) fn wait(&mut self) {
        self.steps.push(Step::Wait);
    }

    /// Copies what fits. The two are the same part, or apart.
    pub(super) fn copy(&mut self, from: Part, to: Part) {
        let (from, to) = (from.span().part(0, to.span().len), to.at);
        match self.steps.last_mut() {
            _ if from.len == 0 || from.at == to => {}
            // Two neighbouring copies are one, unless that would overlap itself.
            Some(Step::Copy { from: last, to: last_to })
                if (last.after(last.len).at, last_to.wrapping_add(last.len)) == (from.at, to)
                    && to.addr().abs_diff(from.at.addr()) >= last.len + from.len =>
            {
                last.len += from.len;
            }
            _ => self.steps.push(Step::Copy { from, to }),
        }
    }

    pub(super) fn zero(&mut self, part: Part) {
        self.steps.push(Step::Zero(part.span()));
    }

    /// Reducing into `Form::Element` finishes a result.
    pub(super) fn reduce(&mut self, first: Part, second: impl Into<Option<Part>>, into: Part) {
        let (first, second) = (first.operand(), second.into().map(Part::operand));
        let Part { at: into, count, form, .. } = into;
        if count > 0 {
            self.steps.push(Step::Reduce { first, second, into, form, count });
        }
    }

    pub fn on_host(&mut self, stage: HostStage) {
        self.steps.push(Step::Host(stage));
    }
}
