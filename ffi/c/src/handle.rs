//! What C's opaque pointers point to. The memory is never freed, so a stale pointer can be recognised.

use std::cell::UnsafeCell;
use std::collections::{HashMap, VecDeque};
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard, OnceLock};

use fishplate::raw::lock;
use fishplate::{Error, Result};

use crate::argument::required;
use crate::cuda::CallerStream;

/// How many handles of a type must end after one before its address is given out again.
const QUARANTINE: usize = 1024;

pub(crate) struct Slot<T: 'static> {
    state: UnsafeCell<MaybeUninit<T>>,
    is_live: AtomicBool,
    /// Keeps `end` out during a `pin`.
    pin: Mutex<()>,
    /// The addresses of its views. They last as the slot does, and are stale while that is.
    views: Mutex<HashMap<CallerStream, usize>>,
    /// Set if this is a view. A view is never live itself, so calls on other handles pay nothing for views.
    viewed: OnceLock<(&'static Slot<T>, CallerStream)>,
}

// SAFETY: the state is shared while it is live, and moved in or out only while no other thread uses it.
unsafe impl<T: Send + Sync> Sync for Slot<T> {}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        let state = UnsafeCell::new(MaybeUninit::uninit());
        let (pin, views, viewed) = Default::default();
        Self { state, is_live: AtomicBool::new(false), pin, views, viewed }
    }
}

impl<T> Slot<T> {
    #[inline(always)]
    fn state(&self) -> Option<&T> {
        // SAFETY: `create` has written the state, and `end` has not taken it.
        self.is_live.load(Acquire).then(|| unsafe { (*self.state.get()).assume_init_ref() })
    }

    /// Itself, unless it is a view.
    fn original(&self) -> &Self {
        self.viewed.get().map_or(self, |(slot, _)| slot)
    }

    #[cold]
    fn viewed_state(&self, name: &str) -> Result<(&T, Option<CallerStream>)> {
        let viewed =
            self.viewed.get().and_then(|(slot, stream)| Some((slot.state()?, Some(*stream))));
        viewed.ok_or_else(|| stale(name))
    }

    #[cold]
    fn refusal(&self, name: &str) -> Error {
        match self.viewed.get() {
            Some(_) => Error::invalid(format_args!(
                "`{name}` is a view for GPU buffers, which this function does not take"
            )),
            None => stale(name),
        }
    }
}

/// Binds an opaque C type to the Rust value behind it. Implement it with `handle!`.
pub(crate) trait Handle: Sized + 'static {
    type State: 'static;
    /// What the header calls such a parameter.
    const NAME: &str;

    fn vacant() -> Self;
    fn slot(&self) -> &Slot<Self::State>;
    /// The handles that have ended, oldest first.
    fn ended() -> &'static Mutex<VecDeque<&'static Self>>;

    fn create(state: Self::State) -> &'static Self {
        let mut ended = lock(Self::ended());
        let reused = if ended.len() > QUARANTINE { ended.pop_front() } else { None };
        let handle = reused.unwrap_or_else(|| Box::leak(Box::new(Self::vacant())));
        // SAFETY: the slot is not live, so nothing reads it, and only we have taken it from the list.
        unsafe { (*handle.slot().state.get()).write(state) };
        handle.slot().is_live.store(true, Release);
        handle
    }

    /// Creates a handle in an output parameter, which is checked before `make` runs.
    fn create_in(
        output: Option<&mut MaybeUninit<*mut Self>>,
        make: impl FnOnce() -> Result<Self::State>,
    ) -> Result<()> {
        required(output, Self::NAME)?.write(Self::create(make()?).as_ptr());
        Ok(())
    }

    fn as_ptr(&self) -> *mut Self {
        std::ptr::from_ref(self).cast_mut()
    }
}

macro_rules! handle {
    ($name:ident($state:ty), $parameter:literal) => {
        impl $crate::handle::Handle for $name {
            type State = $state;
            const NAME: &str = $parameter;

            fn vacant() -> Self {
                Self(Default::default())
            }

            #[inline(always)]
            fn slot(&self) -> &$crate::handle::Slot<$state> {
                &self.0
            }

            fn ended() -> &'static std::sync::Mutex<std::collections::VecDeque<&'static Self>> {
                static ENDED: std::sync::Mutex<std::collections::VecDeque<&$name>> =
                    std::sync::Mutex::new(std::collections::VecDeque::new());
                &ENDED
            }
        }
    };
}
pub(crate) use handle;

/// The state of a handle that is neither null nor stale. The header forbids ending one during another call on it.
#[inline(always)]
pub(crate) fn live<H: Handle>(handle: Option<&H>) -> Result<&H::State> {
    let slot = required(handle, H::NAME)?.slot();
    slot.state().ok_or_else(|| slot.refusal(H::NAME))
}

/// As `live`, for a function that takes views too. A view gives the state of its handle, and its stream.
#[inline(always)]
pub(crate) fn viewed<H: Handle>(handle: Option<&H>) -> Result<(&H::State, Option<CallerStream>)> {
    let slot = required(handle, H::NAME)?.slot();
    slot.state().map_or_else(|| slot.viewed_state(H::NAME), |state| Ok((state, None)))
}

/// A handle for the same state, with GPU buffers in order with `stream`. It is null if `handle` is, or is stale.
pub(crate) fn view_of<H: Handle>(handle: Option<&'static H>, stream: CallerStream) -> *mut H {
    let Some(slot) = handle.filter(|_| viewed(handle).is_ok()).map(H::slot) else {
        return std::ptr::null_mut();
    };
    let slot = slot.original();
    let address = *lock(&slot.views).entry(stream).or_insert_with(|| {
        let view = Box::leak(Box::new(H::vacant()));
        view.slot().viewed.get_or_init(|| (slot, stream));
        view.as_ptr().expose_provenance()
    });
    std::ptr::with_exposed_provenance_mut(address)
}

/// Keeps a handle, or the one that it is a view of, from ending for as long as the result lives.
pub(crate) fn pin<H: Handle>(handle: Option<&H>) -> Result<MutexGuard<'_, ()>> {
    Ok(lock(&required(handle, H::NAME)?.slot().original().pin))
}

/// As `live`, for a short action that may race with the handle's end.
pub(crate) fn pinned<H: Handle>(handle: Option<&H>, action: impl FnOnce(&H::State)) -> Result<()> {
    let _pin = pin(handle)?;
    live(handle).map(action)
}

/// Makes a handle stale, and yields its state.
///
/// # Safety
/// It must be null or come from `create`, and no reference from `live` may be used afterwards.
pub(crate) unsafe fn end<H: Handle>(handle: *mut H) -> Result<H::State> {
    // SAFETY: handles are never freed.
    let handle: &'static H = required(unsafe { handle.as_ref() }, H::NAME)?;
    let pin = lock(&handle.slot().pin);
    // SAFETY: the slot stops being live before the pin lets anyone else in, so the state is moved out once.
    let state = unsafe { std::ptr::read(live(Some(handle))?) };
    handle.slot().is_live.store(false, Release);
    drop(pin);
    lock(H::ended()).push_back(handle);
    Ok(state)
}

#[cold]
fn stale(name: &str) -> Error {
    Error::invalid(format_args!("`{name}` is stale: it has been destroyed, left or consumed"))
}
