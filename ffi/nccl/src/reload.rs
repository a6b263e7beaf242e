//! Being found again after NCCL has unloaded the plugin.
//!
//! NCCL calls `dlclose` when its last communicator ends. The plugin is linked with `-z nodelete`, since threads
//! that have called it keep destructors in it. Releases 2.28.3 to 2.29.7 also forget its name then, and next ask
//! for `libnccl-net.so`. Installing it under that name would make it every program's plugin. Instead the link
//! `fishplate/libnccl-net.so` lies on its own search path alone. Opening that link teaches this process's dynamic
//! loader the name.

use std::ffi::c_void;

/// Returns whether `dlopen("libnccl-net.so")` now yields this plugin, of which `own_table` is a symbol.
pub fn answer_to_default_name(own_table: *const c_void) -> bool {
    // SAFETY: with `RTLD_NOLOAD` nothing new is loaded, and the handle is closed once.
    unsafe {
        let library = libc::dlopen(c"libnccl-net.so".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        if library.is_null() {
            return false;
        }
        let table = libc::dlsym(library, c"ncclNetPlugin_v11".as_ptr());
        libc::dlclose(library);
        table.cast_const() == own_table
    }
}
