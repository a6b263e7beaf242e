//! Loom's objects, found by the address of the memory that they stand for.
//!
//! Loom's own atomics are larger than the real ones, and cannot be laid over a mapping.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use loom::cell::UnsafeCell;

use crate::word::Word;

const ATOMICS_MAX: usize = 48;
const CELLS_MAX: usize = 48;
/// Plain accesses race if they touch the same cell.
const CELL_BYTES: usize = 32;

/// What one run of a model knows.
pub struct Shadow {
    pub atomics: Table<Word>,
    pub cells: Table<UnsafeCell<()>>,
    pub shared: Vec<Range<usize>>,
    pub has_membarrier: bool,
    pub now: Duration,
    pub sleep_time: Duration,
}

/// Loom counts the making of an object as a write, so all are made before the first thread starts.
pub struct Table<T> {
    spare: Vec<Rc<T>>,
    pub by_address: BTreeMap<usize, Rc<T>>,
}

impl<T: Default> Table<T> {
    fn new(capacity: usize) -> Self {
        Self { spare: (0..capacity).map(|_| Rc::default()).collect(), by_address: BTreeMap::new() }
    }

    pub fn at(&mut self, address: usize) -> Rc<T> {
        let take = || self.spare.pop().expect("the model has outgrown a table in shadow.rs");
        self.by_address.entry(address).or_insert_with(take).clone()
    }
}

thread_local! {
    /// All of a model's threads run on one real thread.
    static SHADOW: RefCell<Option<Shadow>> = const { RefCell::new(None) };
}

pub fn begin_run() {
    SHADOW.set(Some(Shadow {
        atomics: Table::new(ATOMICS_MAX),
        cells: Table::new(CELLS_MAX),
        shared: Vec::new(),
        has_membarrier: false,
        now: Duration::ZERO,
        sleep_time: Duration::ZERO,
    }));
}

/// `look` must not use an atomic, since loom may switch threads there.
pub fn with<T>(look: impl FnOnce(&mut Shadow) -> T) -> T {
    SHADOW.with_borrow_mut(|shadow| look(shadow.as_mut().expect("a model is running")))
}

/// The addresses of the cells that `len` bytes touch, if they are shared.
pub fn shared_cells(address: usize, len: usize) -> impl Iterator<Item = usize> {
    let is_shared = len > 0 && with(|it| it.shared.iter().any(|range| range.contains(&address)));
    (address / CELL_BYTES * CELL_BYTES..if is_shared { address + len } else { 0 })
        .step_by(CELL_BYTES)
}
