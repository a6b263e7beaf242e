//! Atomics of the real size, which pass each operation on to their shadows. All start as zero.

use std::cell::Cell;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use crate::shadow;
use crate::word::Word;

/// Where a model has `membarrier`, that makes a real fence of this.
pub fn compiler_fence(order: Ordering) {
    if shadow::with(|shadow| shadow.has_membarrier) {
        loom::sync::atomic::fence(order);
    }
}

macro_rules! atomic {
    ($name:ident, $value:ty, $narrow:expr $(, $change:ident)*) => {
        /// It holds what was stored last, for a plain read.
        #[derive(Default)]
        #[repr(transparent)]
        pub struct $name(Cell<$value>);

        // SAFETY: all of a model's threads run on one real thread.
        unsafe impl Sync for $name {}

        impl $name {
            pub const fn new(value: $value) -> Self {
                assert!(value as u64 == 0, "shadows start as zero");
                Self(Cell::new(value))
            }

            /// # Safety
            /// As in the standard library.
            pub unsafe fn from_ptr<'a>(at: *mut $value) -> &'a Self {
                // SAFETY: passed on from the caller.
                unsafe { &*at.cast() }
            }

            fn shadow(&self) -> Rc<Word> {
                shadow::with(|shadow| shadow.atomics.at(self.0.as_ptr().addr()))
            }

            #[track_caller]
            pub fn load(&self, order: Ordering) -> $value {
                $narrow(self.shadow().for_load().load(order))
            }

            #[track_caller]
            pub fn store(&self, value: $value, order: Ordering) {
                self.shadow().for_store().store(value as u64, order);
                self.0.set(value);
            }

            #[track_caller]
            pub fn compare_exchange_weak(
                &self,
                old: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                let before = self.shadow().for_store().compare_exchange(old as u64, new as u64, success, failure);
                before.map($narrow).map_err($narrow)
            }

            #[track_caller]
            pub fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut update: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let mut old = self.load(failure);
                loop {
                    match self.compare_exchange_weak(old, update(old).ok_or(old)?, success, failure) {
                        Err(current) => old = current,
                        done => return done,
                    }
                }
            }

            $(
                #[track_caller]
                pub fn $change(&self, value: $value, order: Ordering) -> $value {
                    $narrow(self.shadow().for_store().$change(value as u64, order))
                }
            )*
        }
    };
}

macro_rules! integers {
    ($($name:ident: $value:ty),*) => {
        $(atomic!($name, $value, |wide| wide as $value, swap, fetch_add, fetch_sub, fetch_and, fetch_or, fetch_max);)*
    };
}

atomic!(AtomicBool, bool, |wide| wide != 0, swap);
integers!(AtomicU8: u8, AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize);

pub struct AtomicPtr<T>(AtomicUsize, PhantomData<fn() -> T>);

impl<T> AtomicPtr<T> {
    pub const fn new(value: *mut T) -> Self {
        assert!(value.is_null(), "shadows start as zero");
        Self(AtomicUsize::new(0), PhantomData)
    }

    #[track_caller]
    pub fn load(&self, order: Ordering) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0.load(order))
    }

    #[track_caller]
    pub fn store(&self, value: *mut T, order: Ordering) {
        self.0.store(value.expose_provenance(), order);
    }
}

impl<T> Default for AtomicPtr<T> {
    fn default() -> Self {
        Self::new(std::ptr::null_mut())
    }
}
