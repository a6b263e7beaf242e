//! A registrar that pins nothing and keeps books.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use fishplate_mr_cache::{Access, Registrar};

#[derive(Clone, Default)]
pub struct Mock(Arc<Books>);

#[derive(Default)]
struct Books {
    made: AtomicUsize,
    live: AtomicUsize,
    locked_bytes: AtomicUsize,
    locked_bytes_max: Mutex<Option<usize>>,
    refused_address: Mutex<Option<usize>>,
}

pub struct Registration {
    /// How many registrations were made before this one.
    pub serial: usize,
    pub pages: Range<usize>,
    pub access: Access,
    books: Arc<Books>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MockError {
    #[error("out of locked memory")]
    OutOfLockedMemory,
    #[error("refused")]
    Refused,
}

impl Mock {
    pub fn made(&self) -> usize {
        self.0.made.load(SeqCst)
    }

    pub fn live(&self) -> usize {
        self.0.live.load(SeqCst)
    }

    pub fn limit_locked_bytes(&self, bytes: usize) {
        *self.0.locked_bytes_max.lock().unwrap() = Some(bytes);
    }

    pub fn refuse(&self, address: usize) {
        *self.0.refused_address.lock().unwrap() = Some(address);
    }
}

impl Registrar for Mock {
    type Registration = Registration;
    type Error = MockError;

    fn register(&self, pages: Range<usize>, access: Access) -> Result<Registration, MockError> {
        let books = Arc::clone(&self.0);
        if books.refused_address.lock().unwrap().is_some_and(|address| pages.contains(&address)) {
            return Err(MockError::Refused);
        }
        let needed = books.locked_bytes.load(SeqCst) + pages.len();
        if books.locked_bytes_max.lock().unwrap().is_some_and(|limit| needed > limit) {
            return Err(MockError::OutOfLockedMemory);
        }
        books.locked_bytes.fetch_add(pages.len(), SeqCst);
        books.live.fetch_add(1, SeqCst);
        Ok(Registration { serial: books.made.fetch_add(1, SeqCst), pages, access, books })
    }

    fn is_out_of_locked_memory(&self, error: &MockError) -> bool {
        *error == MockError::OutOfLockedMemory
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.books.locked_bytes.fetch_sub(self.pages.len(), SeqCst);
        self.books.live.fetch_sub(1, SeqCst);
    }
}
