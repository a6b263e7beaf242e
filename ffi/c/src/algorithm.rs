//! Choosing a collective's algorithm, by name.

use std::ffi::c_char;

use fishplate::{Operation, Result, Strategy};

use crate::argument::{required_text, text, write_name};
use crate::group::{fishplate_group, group_of};
use crate::status::{boundary, fishplate_status};

/// # Safety
/// As for `text`.
unsafe fn operation_named(operation: *const c_char) -> Result<Operation> {
    // SAFETY: passed on from the caller.
    unsafe { required_text(operation, "operation") }?.parse()
}

fn name_of(strategy: Option<Strategy>) -> String {
    strategy.map(|strategy| strategy.to_string()).unwrap_or_default()
}

/// A blocking collective that makes `operation`, such as `"reduce-scatter"`, run with `algorithm`, such as `"ring"`
/// or `"two-level-ring"`. A null `algorithm` leaves the choice to the cost model again. `"shared"` needs all ranks on
/// one host, with a domain each and shared memory. Subgroups that are made later inherit the choice.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_set_algorithm(
    g: Option<&fishplate_group>,
    operation: *const c_char,
    algorithm: *const c_char,
) -> fishplate_status {
    boundary(|| {
        // SAFETY: the caller's texts end in zeros.
        let (operation, algorithm) =
            unsafe { (operation_named(operation)?, text(algorithm, "algorithm")?) };
        group_of(g)?.set_strategy(operation, algorithm.map(str::parse::<Strategy>).transpose()?)
    })
}

/// Writes the algorithm that the latest collective ran with into the caller's `name`. That is empty if none has run.
/// Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_last_algorithm(
    g: Option<&fishplate_group>,
    name: *mut c_char,
    capacity: usize,
) -> fishplate_status {
    // SAFETY: the caller has room for `capacity` bytes.
    boundary(|| unsafe { write_name(&name_of(group_of(g)?.last_strategy()), name, capacity) })
}

/// Writes one of the algorithms of `operation`, counting from 0, into the caller's `name`. That is empty past the
/// last. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_algorithm_name(
    operation: *const c_char,
    index: usize,
    name: *mut c_char,
    capacity: usize,
) -> fishplate_status {
    // SAFETY: the caller's text ends in a zero, and it has room for `capacity` bytes.
    boundary(|| unsafe {
        write_name(&name_of(operation_named(operation)?.strategies().nth(index)), name, capacity)
    })
}
