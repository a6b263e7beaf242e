//! Fills a call's buffers, and checks every byte of them afterwards.

use std::ops::DerefMut;

use bytemuck::Pod;
use fishplate::{Group, Operation, Result};

use super::issue::{Buffers, Issued, Order, Part};
use super::layout::{Content, Image, Layout};
use super::{Call, Manner};
use crate::common::data::{GUARD, Memory, first_touched};
use crate::common::reference::{Reduction, Repeating, Rule};

/// One rank's part in one call, with its buffers ready. Only `verify` allocates.
pub trait Trial {
    /// Makes the call. Unless its manner is started, this blocks.
    fn issue(&mut self);

    fn cancel(&self);

    fn wait(&mut self) -> Result<()>;

    /// Fails unless the output is right, and the input and all the memory around them are unchanged.
    fn verify(&self);

    /// Overwrites the buffers, as a program may once it has them back.
    fn reuse(&mut self);

    /// Fails if anything has written to them since.
    fn assert_left_alone(&self);

    /// The call, the manner and the strategy.
    fn describe(&self) -> String;

    fn run(&mut self) -> Result<()> {
        self.issue();
        self.wait()
    }

    /// Waits for the call, which must succeed, and verifies it.
    fn conclude(&mut self) {
        self.wait().unwrap_or_else(|error| panic!("{}: {error}", self.describe()));
        self.verify();
    }

    fn check(&mut self) {
        self.issue();
        self.conclude();
    }
}

type Issue<'a, T, R> = fn(Order<'_, &'a Group, Part<T>>, R) -> Issued<'a, Part<T>>;

struct Prepared<'a, T, R> {
    group: &'a Group,
    layout: Layout,
    manner: Manner,
    op: R,
    issue: Issue<'a, T, R>,
    expected: Image,
    /// It is in `issued` from the call until the wait.
    buffers: Option<Buffers<Part<T>>>,
    issued: Option<Issued<'a, Part<T>>>,
}

pub fn prepare<'a, T: Pod + Send + Sync, R: Rule<T> + 'a>(
    group: &'a Group,
    call: Call,
    mut manner: Manner,
    op: R,
    issue: Issue<'a, T, R>,
) -> Box<dyn Trial + 'a> {
    manner.input = match (call.form.operation, call.form.is_variable) {
        (Operation::Barrier | Operation::Broadcast, _) => None,
        (Operation::Alltoall, true) => manner.input.or(Some(manner.output)),
        _ => manner.input,
    };
    let layout = Layout::new(call, group.rank(), group.size());
    let output = &layout.output.image;
    let [before, expected] = match manner.input {
        None => layout.in_place(),
        Some(_) => [Image { len: output.len, pieces: Vec::new() }, output.clone()],
    };
    let mut trial =
        Prepared { group, layout, manner, op, issue, expected, buffers: None, issued: None };
    // The input is placed otherwise, so that the two are not aligned alike.
    let input_offset = manner.offset * 5 % 16;
    trial.buffers = Some(Buffers {
        input: manner
            .input
            .map(|memory| trial.part(memory, input_offset, &trial.layout.input.image)),
        output: trial.part(manner.output, manner.offset, &before),
    });
    Box::new(trial)
}

impl<T: Pod + Send + Sync, R: Rule<T>> Prepared<'_, T, R> {
    fn part(&self, memory: Memory, offset: usize, image: &Image) -> Part<T> {
        let (domain, range) = (self.group.domain(), offset..offset + image.len);
        let buffer = memory.buffer::<T>(domain, range.end + 64usize.div_ceil(size_of::<T>()));
        let whole: Box<dyn DerefMut<Target = [T]> + Send> = if self.manner.is_registered {
            Box::new(domain.register(buffer).unwrap())
        } else {
            Box::new(buffer)
        };
        let mut part = Part { whole, range, memory };
        for (range, content) in &image.pieces {
            self.elements(*content, range.len()).write(&mut part[range.clone()]);
        }
        part
    }

    fn elements(&self, content: Content, len: usize) -> Repeating<T> {
        let reduction = |part: u32| Reduction {
            op: self.op,
            ranks: self.group.size(),
            seed: self.layout.call.seed << 8 | u64::from(part),
        };
        match content {
            Content::Input { rank, part } => reduction(part).input_of(rank, len),
            Content::Reduced { part } => reduction(part).result(len),
            Content::Zeros => Repeating::new(len, |_| T::zeroed()),
        }
    }

    fn assert_shows(&self, name: &str, part: &Part<T>, image: &Image) {
        let fail =
            |what: String| panic!("{}\nin the {name}, {what}\n{:?}", self.describe(), self.layout);
        let mut bounds = vec![0, part.whole.len()];
        for (range, content) in &image.pieces {
            if let Err(difference) =
                self.elements(*content, range.len()).compare(&part[range.clone()])
            {
                fail(format!("at {range:?}, which should be {content:?}, {difference}"));
            }
            bounds.extend([range.start, range.end].map(|bound| part.range.start + bound));
        }
        bounds.sort_unstable();
        for gap in bounds.chunks(2) {
            if let Some(byte) = first_touched(bytemuck::cast_slice(&part.whole[gap[0]..gap[1]])) {
                let index = (gap[0] + byte / size_of::<T>()) as isize - part.range.start as isize;
                fail(format!("which has {} elements, element {index} was overwritten", image.len));
            }
        }
    }

    fn assert_both_show(&self, input: &Image, output: &Image) {
        let buffers = self.buffers.as_ref().unwrap();
        self.assert_shows("output", &buffers.output, output);
        buffers.input.iter().for_each(|part| self.assert_shows("input", part, input));
    }
}

impl<T: Pod + Send + Sync, R: Rule<T>> Trial for Prepared<'_, T, R> {
    fn issue(&mut self) {
        let (buffers, is_started) = (self.buffers.take().unwrap(), self.manner.is_started);
        let order = Order { group: self.group, layout: &self.layout, buffers, is_started };
        self.issued = Some((self.issue)(order, self.op));
    }

    fn cancel(&self) {
        self.issued.as_ref().unwrap().cancel();
    }

    fn wait(&mut self) -> Result<()> {
        let (result, buffers) = self.issued.take().unwrap().wait();
        self.buffers = Some(buffers);
        result
    }

    fn verify(&self) {
        self.assert_both_show(&self.layout.input.image, &self.expected);
    }

    fn reuse(&mut self) {
        let Buffers { input, output } = self.buffers.as_mut().unwrap();
        for part in input.iter_mut().chain([output]) {
            bytemuck::cast_slice_mut(part).fill(GUARD);
        }
    }

    fn assert_left_alone(&self) {
        self.assert_both_show(&Image::default(), &Image::default());
    }

    fn describe(&self) -> String {
        let Self { group, layout, manner, .. } = self;
        let strategy = group.last_strategy().map_or("none".to_owned(), |last| last.to_string());
        format!(
            "{:?} of {} as rank {} of {}, {manner:?}, latest strategy {strategy}",
            layout.call,
            std::any::type_name::<T>(),
            group.rank(),
            group.size()
        )
    }
}
