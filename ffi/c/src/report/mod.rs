//! What `fishplate doctor` and `fishplate status` show, as plain structs.

mod activity;
mod survey;

use std::any::Any;
use std::ffi::c_char;
use std::fmt::Display;
use std::mem::MaybeUninit;

use fishplate::Result;

use crate::argument::{c_text, required};
use crate::handle::{Handle, Slot, end, handle};
use crate::status::{boundary, fishplate_status};

/// Owns the lists and texts of a `fishplate_survey` or a `fishplate_activity`.
pub struct fishplate_report(Slot<Keeper>);
handle!(fishplate_report(Keeper), "report");

/// Keeps what C has been given pointers to.
#[derive(Default)]
pub(crate) struct Keeper(Vec<Box<dyn Any>>);

// SAFETY: it holds plain data, whose pointers lead to the rest of it, and changes no more once it is shared.
unsafe impl Send for Keeper {}
// SAFETY: as above.
unsafe impl Sync for Keeper {}

impl Keeper {
    fn list<T, C: 'static>(
        &mut self,
        items: &[T],
        mut translate: impl FnMut(&mut Self, &T) -> C,
    ) -> *const C {
        let list = Vec::from_iter(items.iter().map(|item| translate(self, item)));
        let at = list.as_ptr();
        self.0.push(Box::new(list));
        if items.is_empty() { std::ptr::null() } else { at }
    }

    fn text(&mut self, text: impl Display) -> *const c_char {
        self.list(c_text(&text.to_string()).as_bytes_with_nul(), |_, byte| *byte).cast()
    }

    fn text_if(&mut self, text: Option<impl Display>) -> *const c_char {
        text.map_or(std::ptr::null(), |text| self.text(text))
    }

    fn texts(&mut self, texts: &[impl Display]) -> *const *const c_char {
        self.list(texts, |keeper, text| keeper.text(text))
    }
}

fn publish<T>(
    (contents, name): (Option<&mut MaybeUninit<T>>, &str),
    report: Option<&mut MaybeUninit<*mut fishplate_report>>,
    gather: impl FnOnce(&mut Keeper) -> Result<T>,
) -> fishplate_status {
    boundary(|| {
        fishplate_report::create_in(report, || {
            let mut keeper = Keeper::default();
            required(contents, name)?.write(gather(&mut keeper)?);
            Ok(keeper)
        })
    })
}

/// Frees the lists and texts of a report, which no other thread may be reading, and ends the handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_report_destroy(
    report: *mut fishplate_report,
) -> fishplate_status {
    // SAFETY: the pointer is null or a handle, and no other function takes one.
    boundary(|| unsafe { end(report) }.map(drop))
}
