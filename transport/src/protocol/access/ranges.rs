//! The ranges that accesses have yet to move, as lists in one table.

use slab::Slab;

use crate::Span;

/// Bytes here, and where they lie in the region.
#[derive(Clone, Copy)]
pub(super) struct Range {
    pub local: Span,
    pub remote_offset: usize,
}

impl Range {
    /// Whether `next` follows it on both sides.
    fn runs_into(&self, next: &Self) -> bool {
        self.local.after(self.local.len).at == next.local.at
            && self.remote_offset + self.local.len == next.remote_offset
    }

    pub fn first(self, bytes_max: usize) -> Self {
        Self { local: self.local.part(0, bytes_max), ..self }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct List(Option<u32>);

impl List {
    pub fn is_empty(self) -> bool {
        self.0.is_none()
    }
}

#[derive(Default)]
pub(super) struct Ranges(Slab<(Range, List)>);

impl Ranges {
    pub fn reserve(&mut self, ranges: usize) {
        self.0.reserve(ranges);
    }

    pub fn front(&self, list: List) -> Option<Range> {
        Some(self.0[list.0? as usize].0)
    }

    pub fn push_front(&mut self, list: &mut List, range: Range) {
        match list.0.map(|index| &mut self.0[index as usize].0) {
            Some(front) if range.runs_into(front) => {
                let len = range.local.len + front.local.len;
                *front = Range { local: Span { len, ..range.local }, ..range };
            }
            _ => *list = List(Some(self.0.insert((range, *list)) as u32)),
        }
    }

    /// Drops up to `bytes` of the first range.
    pub fn advance(&mut self, list: &mut List, bytes: usize) {
        let Some(index) = list.0 else { return };
        match &mut self.0[index as usize].0 {
            front if bytes < front.local.len => {
                (front.local, front.remote_offset) =
                    (front.local.after(bytes), front.remote_offset + bytes);
            }
            _ => *list = self.0.remove(index as usize).1,
        }
    }

    pub fn clear(&mut self, list: &mut List) {
        while !list.is_empty() {
            self.advance(list, usize::MAX);
        }
    }
}
