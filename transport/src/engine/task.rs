//! State machines that an engine steps as part of its progress.

use std::marker::PhantomData;
use std::time::Instant;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::{Driver, Engine};
use crate::protocol::ContextId;

/// Work that is built on requests, such as a group's collectives. Whoever drives the engine steps it, and
/// that is the control thread while the application stays away.
pub trait Task: Send + 'static {
    /// Does what can be done now, in bounded time. Returns whether anything moved.
    fn step(&mut self, driver: &mut Driver) -> bool;

    /// Whether `step` has nothing to do, until the task is next reached through its handle.
    fn is_idle(&self) -> bool;

    /// Called, idle or not, when some context has [news](Driver::take_news), some operation has stalled or a time
    /// that was [asked for](Driver::attend_by) has come. It must leave an idle task idle.
    fn attend(&mut self, _driver: &mut Driver, _now: Instant) {}

    /// The context that it watches now, if no other task needs to hear of that.
    fn watched_context(&self) -> Option<ContextId> {
        None
    }
}

struct Entry {
    task: Box<dyn Task>,
    is_active: bool,
    /// Its key in `Tasks::by_context`.
    context: Option<ContextId>,
}

#[derive(Default)]
pub(super) struct Tasks {
    all: Slab<Entry>,
    active: Vec<usize>,
    by_context: FxHashMap<u32, usize>,
}

impl Tasks {
    #[inline(always)]
    pub fn are_idle(&self) -> bool {
        self.active.is_empty()
    }

    #[inline(always)]
    pub fn step(&mut self, driver: &mut Driver) -> bool {
        !self.are_idle() && self.step_active(driver)
    }

    /// Has those attend that are due. Returns whether there were any.
    pub fn attend(&mut self, driver: &mut Driver, now: Instant) -> bool {
        let task_wakeup = &driver.protocol.task_wakeup;
        let is_due = task_wakeup.is_due || task_wakeup.at.is_some_and(|at| at <= now);
        let has_contexts = !task_wakeup.contexts.is_empty();
        if is_due || (has_contexts && !self.attend_to_contexts(driver, now)) {
            self.attend_to_all(driver, now);
        }
        is_due || has_contexts
    }

    /// Returns false if the other tasks are due after all.
    #[cold]
    fn attend_to_contexts(&mut self, driver: &mut Driver, now: Instant) -> bool {
        while let Some(context) = driver.protocol.task_wakeup.contexts.pop() {
            match self.by_context.get(&context.0).map(|index| &mut self.all[*index].task) {
                Some(task) if task.watched_context() == Some(context) => task.attend(driver, now),
                _ if driver.protocol.is_watched(context.0) => return false,
                _ => {}
            }
            driver.flush();
        }
        !driver.protocol.task_wakeup.is_due
    }

    #[cold]
    fn attend_to_all(&mut self, driver: &mut Driver, now: Instant) {
        loop {
            driver.protocol.task_wakeup = Default::default();
            self.all.iter_mut().for_each(|(_, entry)| entry.task.attend(driver, now));
            driver.flush();
            let task_wakeup = &driver.protocol.task_wakeup;
            if !task_wakeup.is_due && task_wakeup.contexts.is_empty() {
                return;
            }
        }
    }

    /// Sees to it that none is ever stepped again.
    pub fn freeze(&mut self) {
        std::mem::forget(std::mem::take(&mut self.active));
        self.all.iter_mut().for_each(|(_, entry)| entry.is_active = true);
    }

    fn step_active(&mut self, driver: &mut Driver) -> bool {
        let mut moved = false;
        self.active.retain(|index| {
            let entry = &mut self.all[*index];
            moved |= entry.task.step(driver);
            entry.is_active = !entry.task.is_idle();
            entry.is_active
        });
        if moved {
            driver.flush();
        }
        moved
    }
}

/// A task that belongs to an engine, until this is dropped. It must be idle by then.
pub struct TaskHandle<T: Task> {
    engine: Engine,
    index: usize,
    task: PhantomData<fn() -> T>,
}

impl<T: Task> TaskHandle<T> {
    /// Gives `task` to `engine`.
    pub fn new(engine: &Engine, task: T) -> Self {
        let mut core = engine.shared().enter();
        let tasks = &mut core.tasks;
        let context = task.watched_context();
        let index = tasks.all.insert(Entry { task: Box::new(task), is_active: false, context });
        tasks.by_context.extend(context.map(|context| (context.0, index)));
        tasks.active.reserve(tasks.all.len());
        Self { engine: engine.clone(), index, task: PhantomData }
    }

    /// The task's engine.
    #[inline(always)]
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Runs `action` under the engine's lock. It must not call the engine in any other way.
    #[inline(always)]
    pub fn with<R>(&self, action: impl FnOnce(&mut T, &mut Driver) -> R) -> R {
        let core = &mut *self.engine.shared().enter();
        let entry = &mut core.tasks.all[self.index];
        // SAFETY: `new` put a `T` at this index, and only our own drop removes it.
        let task = unsafe { &mut *std::ptr::from_mut::<dyn Task>(&mut *entry.task).cast::<T>() };
        let result = action(task, &mut core.driver);
        if !task.is_idle() && !std::mem::replace(&mut entry.is_active, true) {
            core.tasks.active.push(self.index);
        }
        self.engine.shared().conclude_visit(core);
        result
    }
}

impl<T: Task> Drop for TaskHandle<T> {
    fn drop(&mut self) {
        if self.engine.is_inherited() {
            return;
        }
        let tasks = &mut self.engine.shared().enter().tasks;
        tasks.active.retain(|index| *index != self.index);
        if let Some(context) = tasks.all.remove(self.index).context {
            tasks.by_context.remove(&context.0);
        }
    }
}

#[cfg(all(test, feature = "simulation"))]
mod tests {
    use std::sync::mpsc::{Sender, channel};
    use std::time::Duration;

    use super::*;
    use crate::simulation::{Network, Simulation};

    struct Watcher(ContextId, Sender<ContextId>);

    impl Task for Watcher {
        fn step(&mut self, _: &mut Driver) -> bool {
            false
        }

        fn is_idle(&self) -> bool {
            true
        }

        fn attend(&mut self, _: &mut Driver, _: Instant) {
            self.1.send(self.0).unwrap();
        }

        fn watched_context(&self) -> Option<ContextId> {
            Some(self.0)
        }
    }

    #[test]
    fn a_new_watch_calls_on_no_other_task_unless_its_own_is_unknown() {
        let simulation = Simulation::new(&[0], Network::with_only(Duration::ZERO), 0).unwrap();
        let (mut driver, mut tasks) = (simulation.into_driver().unwrap(), Tasks::default());
        let (calls, called) = channel();
        for (is_known, expected) in [(true, 1), (true, 1), (true, 1), (false, 4)] {
            let context = driver.open_context();
            let task = Box::new(Watcher(context, calls.clone()));
            let index = tasks.all.insert(Entry { task, is_active: false, context: None });
            tasks.by_context.extend(is_known.then_some((context.0, index)));
            driver.protocol.watch_context(context, Vec::new(), 0);
            assert!(tasks.attend(&mut driver, Instant::now()));
            let called = Vec::from_iter(called.try_iter());
            assert_eq!((called.len(), called.last()), (expected, Some(&context)));
        }
    }
}
