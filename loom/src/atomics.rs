//! Atomics of the real size, which pass each operation on to their shadows. All start as zero.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use crate::shadow;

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

            fn shadow(&self) -> Rc<loom::sync::atomic::AtomicU64> {
                shadow::with(|shadow| shadow.atomics.at(self.0.as_ptr().addr()))
            }

            #[track_caller]
            pub fn load(&self, order: Ordering) -> $value {
                $narrow(self.shadow().load(order))
            }

            #[track_caller]
            pub fn store(&self, value: $value, order: Ordering) {
                self.shadow().store(value as u64, order);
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
                let before = self.shadow().compare_exchange(old as u64, new as u64, success, failure);
                before.map($narrow).map_err($narrow)
            }

            #[track_caller]
            pub fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut update: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let update = |old| update($narrow(old)).map(|new| new as u64);
                self.shadow().fetch_update(success, failure, update).map($narrow).map_err($narrow)
            }

            $(
                #[track_caller]
                pub fn $change(&self, value: $value, order: Ordering) -> $value {
                    $narrow(self.shadow().$change(value as u64, order))
                }
            )*
        }
    };
}

macro_rules! integers {
    ($($name:ident: $value:ty),*) => {
        $(atomic!($name, $value, |wide| wide as $value, swap, fetch_add, fetch_sub, fetch_and, fetch_or);)*
    };
}

atomic!(AtomicBool, bool, |wide| wide != 0, swap);
integers!(AtomicU8: u8, AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize);
