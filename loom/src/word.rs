//! The shadow of an atomic.
//!
//! Loom tries both orders of a store and a load only if that load was the last. So a thread that loads a word and then
//! stores it hides the loads of the others, and whole schedules go untried. Each load therefore leaves a mark, which
//! the next store touches.

use std::cell::RefCell;
use std::rc::Rc;

use loom::sync::Notify;
use loom::sync::atomic::AtomicU64;
use loom::thread::{self, ThreadId};

#[derive(Default)]
pub struct Word {
    pub atomic: AtomicU64,
    /// Of the threads that have loaded since the last store, the latest last. Nobody waits on them, so they order nothing.
    marks: RefCell<Vec<(ThreadId, Rc<Notify>)>>,
}

impl Word {
    pub fn for_load(&self) -> &AtomicU64 {
        let (reader, mark) = (thread::current().id(), Rc::new(Notify::new()));
        mark.notify();
        let mut marks = self.marks.borrow_mut();
        marks.retain(|(earlier, _)| *earlier != reader);
        marks.push((reader, mark));
        &self.atomic
    }

    pub fn for_store(&self) -> &AtomicU64 {
        let (writer, mut hidden) = (thread::current().id(), self.marks.take());
        hidden.pop();
        hidden.iter().filter(|(reader, _)| *reader != writer).for_each(|(_, mark)| mark.notify());
        &self.atomic
    }
}
