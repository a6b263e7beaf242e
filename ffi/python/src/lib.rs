//! `fishplate._native`: what the Python package in `../fishplate` is built on. It only translates.
//!
//! No thread takes the interpreter's lock while it holds the engine's, so either may be asked for first.

mod block;
mod checkpoints;
mod domain;
mod element;
mod error;
mod gpu;
mod group;
mod operand;
mod request;
mod waiting;
mod watcher;

#[pyo3::pymodule(name = "_native")]
mod native {
    use std::ffi::OsString;

    use fishplate::{Op, Operation};
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::checkpoints::{
        checkpoint, checkpoint_version, is_replaying, lazy_checkpoint, load_checkpoint, recovers,
    };
    #[pymodule_export]
    use crate::{
        block::Block, domain::Domain, group::Group, operand::Memory, request::Request,
        watcher::Watcher,
    };

    /// The `fishplate` command. `again` starts it in another process.
    #[pyfunction]
    fn main(words: Vec<OsString>, again: Vec<OsString>) -> u8 {
        fishplate_tools::main(words, Some(again))
    }

    #[pymodule_init]
    fn add_constants(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
        // Calls give both by their places in these lists.
        module.add("OPERATIONS", Operation::ALL.map(|operation| operation.to_string()))?;
        module.add("OPS", Op::ALL.map(|op| op.to_string()))
    }
}
