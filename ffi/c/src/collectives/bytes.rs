//! The broadcast whose length only the root knows.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use fishplate::Error;

use crate::argument::{list, required};
use crate::group::fishplate_group;
use crate::handle::live;
use crate::status::{boundary, fishplate_status};

/// A blocking collective that gives every rank, the root too, a copy of the root's `in` and its length. Elsewhere
/// `in` and `in_bytes` are ignored. The copy is null if it is empty. Otherwise it is aligned as by `malloc`, and the
/// caller may use it until it passes it to `fishplate_free`, or leaves `g`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_broadcast_bytes(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    in_bytes: usize,
    root: u32,
    out: Option<&mut MaybeUninit<*mut c_void>>,
    out_bytes: Option<&mut MaybeUninit<usize>>,
) -> fishplate_status {
    boundary(|| {
        let (g, out, out_bytes) =
            (live(g)?, required(out, "out")?, required(out_bytes, "out_bytes")?);
        let mut data = Vec::new();
        if g.group.rank() == root {
            // SAFETY: the root's buffer is that long.
            let original = unsafe { list(r#in.cast::<u8>(), in_bytes, "in") }?;
            // The others are about to wait for us.
            data.try_reserve_exact(in_bytes)
                .inspect_err(|_| g.group.abort())
                .map_err(|cause| Error::system(format_args!("copy {in_bytes} bytes"), cause))?;
            data.extend_from_slice(original);
        }
        g.group.broadcast_vec(&mut data, root)?;
        out_bytes.write(data.len());
        out.write(if data.is_empty() {
            std::ptr::null_mut()
        } else {
            g.resources.buffers.lend(data)
        });
        Ok(())
    })
}
