//! What NCCL calls a request: one send, or a group of receives.

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use fishplate_transport::raw::{Driver, RequestId, lock};
use fishplate_transport::{Engine, Error, Result};

use crate::memory::MemoryId;

/// All that a comm will ever have, so that starting one allocates nothing.
pub struct Requests {
    all: Box<[Request]>,
    /// They end roughly in order, so the one after the last is likely to be free.
    next: AtomicUsize,
}

pub struct Request {
    engine: Engine,
    /// Taken only inside the engine's lock.
    state: Mutex<State>,
}

struct State {
    /// None while the request is free.
    parts: Vec<Part>,
    /// A request that has failed is never free again.
    failure: Option<Error>,
}

pub struct Part {
    pending: Option<RequestId>,
    /// A receive's are known once it has ended.
    bytes: Option<usize>,
    memory: MemoryId,
}

impl Part {
    pub fn send(id: RequestId, bytes: usize, memory: MemoryId) -> Self {
        Self { pending: Some(id), bytes: Some(bytes), memory }
    }

    pub fn receive(id: RequestId, memory: MemoryId) -> Self {
        Self { pending: Some(id), bytes: None, memory }
    }
}

impl Requests {
    pub fn new(engine: &Engine, count: usize, parts_max: usize) -> Self {
        let state = || State { parts: Vec::with_capacity(parts_max), failure: None };
        let request = |_| Request { engine: engine.clone(), state: Mutex::new(state()) };
        Self { all: (0..count).map(request).collect(), next: AtomicUsize::new(0) }
    }

    /// Has `start` fill a free request. `None` means that all are in use.
    #[inline]
    pub fn start(&self, start: impl FnOnce(&mut Driver, &mut Vec<Part>)) -> Option<&Request> {
        self.engine().drive(|driver| {
            let next = self.next.load(Relaxed);
            let (index, mut state) = (next..self.all.len())
                .chain(0..next)
                .map(|index| (index, lock(&self.all[index].state)))
                .find(|(_, state)| state.parts.is_empty())?;
            start(driver, &mut state.parts);
            self.next.store(index + 1, Relaxed);
            Some(&self.all[index])
        })
    }

    /// Cancels the parts whose memory is `is_meant`, and returns once nothing can touch that on their behalf.
    pub fn abandon(&self, is_meant: impl Fn(MemoryId) -> bool) {
        self.engine().wait_until(|driver| {
            let mut is_over = true;
            for request in &self.all {
                let mut state = lock(&request.state);
                state.collect(driver);
                let parts = state.parts.iter().filter(|part| is_meant(part.memory));
                for id in parts.filter_map(|part| part.pending) {
                    driver.cancel(id);
                }
                state.collect(driver);
                is_over &=
                    state.parts.iter().all(|it| it.pending.is_none() || !is_meant(it.memory));
            }
            is_over.then_some(())
        });
    }

    fn engine(&self) -> &Engine {
        &self.all[0].engine
    }
}

impl Request {
    /// Whether it has ended, after one round of progress if need be. If so it is free again, and `report` has had
    /// each part's place and size.
    #[inline]
    pub fn test(&self, mut report: impl FnMut(usize, c_int)) -> Result<bool> {
        let mut look =
            || self.engine.drive(|driver| lock(&self.state).conclude(driver, &mut report));
        if look()? {
            return Ok(true);
        }
        self.engine.progress();
        look()
    }
}

impl State {
    /// Takes the outcomes of the parts that have ended.
    #[inline]
    fn collect(&mut self, driver: &mut Driver) {
        for part in &mut self.parts {
            let Some(completion) = part.pending.and_then(|id| driver.take(id)) else { continue };
            part.pending = None;
            match completion.result {
                Ok(received) => _ = part.bytes.get_or_insert(received.bytes),
                Err(error) => _ = self.failure.get_or_insert(error),
            }
        }
    }

    #[inline]
    fn conclude(
        &mut self,
        driver: &mut Driver,
        mut report: impl FnMut(usize, c_int),
    ) -> Result<bool> {
        if self.parts.is_empty() {
            return Err(Error::invalid("a request was tested again after it was done"));
        }
        self.collect(driver);
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let is_done = self.parts.iter().all(|part| part.pending.is_none());
        if is_done {
            for (place, part) in self.parts.drain(..).enumerate() {
                report(place, part.bytes.unwrap_or(0) as c_int);
            }
        }
        Ok(is_done)
    }
}
