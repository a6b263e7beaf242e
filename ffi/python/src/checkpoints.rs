//! Checkpoints, and what else goes with recovery.

use fishplate::{Error, ErrorKind};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::error::Result;
use crate::group::Group;
use crate::operand::{Access, Operand};

/// The version, the global model and the local one.
type Loaded<'py> = (u64, Bound<'py, PyBytes>, Bound<'py, PyBytes>);

#[pyfunction]
pub fn load_checkpoint<'py>(py: Python<'py>, group: &Group) -> Result<Option<Loaded<'py>>> {
    let loaded = group.block_on(py, |group| group.load_checkpoint())?;
    Ok(loaded.map(|it| (it.version(), PyBytes::new(py, it.global()), PyBytes::new(py, it.local()))))
}

#[pyfunction]
pub fn checkpoint(group: &Group, model: &Bound<'_, PyAny>, local: &Bound<'_, PyAny>) -> Result<()> {
    let operands = [Operand::new(model, Access::Read)?, Operand::new(local, Access::Read)?];
    let [global, local] = &operands;
    group.block_on(model.py(), |group| group.checkpoint(global.host_bytes()?, local.host_bytes()?))
}

/// The library calls `save` outside the engine's lock.
#[pyfunction]
pub fn lazy_checkpoint(py: Python<'_>, group: &Group, save: Py<PyAny>) -> Result<()> {
    let failure = |cause: &dyn std::fmt::Display| {
        Error::new(ErrorKind::InvalidArgument, format_args!("cannot save the model: {cause}"))
    };
    let save = move || {
        Python::try_attach(|py| {
            let model = save.bind(py).call0().map_err(|error| failure(&error))?;
            let operand =
                Operand::new(&model, Access::Read).map_err(|error| failure(&PyErr::from(error)))?;
            Ok(operand.host_bytes()?.to_vec())
        })
        .unwrap_or_else(|| Err(failure(&"the interpreter has ended")))
    };
    group.block_on(py, |group| group.lazy_checkpoint(save))
}

#[pyfunction]
pub fn checkpoint_version(group: &Group) -> Result<u64> {
    Ok(group.get()?.version())
}

#[pyfunction]
pub fn is_replaying(py: Python<'_>, group: &Group) -> Result<bool> {
    py.detach(|| Ok(group.get()?.is_replaying()))
}

#[pyfunction]
pub fn recovers(group: &Group) -> Result<bool> {
    Ok(group.get()?.recovers())
}
