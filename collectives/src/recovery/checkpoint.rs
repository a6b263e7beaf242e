//! A checkpoint, as one rank holds it.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock};

use fishplate_transport::{Error, ErrorKind, Result};

use super::memory::Blob;
use crate::algorithm::Overrides;
use fishplate_transport::raw::lock;

type Save = Box<dyn FnOnce() -> Result<Vec<u8>> + Send>;

/// A model's bytes, or the user's way to make them.
pub(crate) struct Model {
    bytes: OnceLock<Result<Blob>>,
    save: Mutex<Option<Save>>,
}

impl Model {
    pub fn of(blob: Blob) -> Arc<Self> {
        Arc::new(Self { bytes: Ok(blob).into(), save: Mutex::default() })
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Arc<Self>> {
        Blob::copy_of(bytes).map(Self::of)
    }

    pub fn lazy(save: impl FnOnce() -> Result<Vec<u8>> + Send + 'static) -> Arc<Self> {
        Arc::new(Self { bytes: OnceLock::new(), save: Mutex::new(Some(Box::new(save))) })
    }

    pub fn is_saved(&self) -> bool {
        self.bytes.get().is_some()
    }

    /// This may run the user's code, so the engine must not be locked.
    pub fn save(&self) -> Result<()> {
        let run = || {
            let save = lock(&self.save).take().expect("a model has bytes or a way to make them");
            let saved = catch_unwind(AssertUnwindSafe(save))
                .unwrap_or_else(|_| Err(Error::invalid("it panicked")));
            saved.map(Blob::Heap).map_err(|cause| {
                let message = format_args!("cannot save the model of a lazy checkpoint: {cause}");
                Error::new(ErrorKind::System, message)
            })
        };
        self.bytes.get_or_init(run).as_ref().map(drop).map_err(Error::clone)
    }

    /// Empty until it has been saved.
    pub fn bytes(&self) -> &[u8] {
        self.bytes.get().and_then(|saved| saved.as_deref().ok()).unwrap_or_default()
    }
}

/// The models that [`Group::load_checkpoint`](crate::Group::load_checkpoint) has found. Clones share them.
#[derive(Clone)]
pub struct Checkpoint {
    pub(crate) version: u64,
    pub(crate) global: Arc<Model>,
    pub(crate) is_lazy: bool,
    /// The rank that holds this.
    pub(crate) rank: u32,
    /// Its own and those that it is a replica for, by owner. There are none if no rank has one.
    pub(crate) locals: BTreeMap<u32, Arc<Model>>,
    /// The strategies in force, which a restarted rank does not set again.
    pub(crate) overrides: Overrides,
}

impl Checkpoint {
    /// How many checkpoints the job had taken with this one.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The model that is the same on all ranks.
    pub fn global(&self) -> &[u8] {
        self.global.bytes()
    }

    /// This rank's own model.
    pub fn local(&self) -> &[u8] {
        self.locals.get(&self.rank).map_or(&[], |model| model.bytes())
    }
}
