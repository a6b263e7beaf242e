//! What lets one process into another.

mod secret_file;

use bytemuck::{Pod, Zeroable};
pub use secret_file::config_folder;

use crate::error::During;
use crate::{Error, Result};

/// A job's name and key. Both sides of a connection prove that they hold the same one.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Credential {
    pub(crate) job: u64,
    key: [u8; 16],
}

pub(crate) fn random<T: Pod>() -> Result<T> {
    let mut value = T::zeroed();
    // The kernel never cuts a read of this size short.
    const { assert!(size_of::<T>() <= 256) };
    rustix::rand::getrandom(
        bytemuck::bytes_of_mut(&mut value),
        rustix::rand::GetRandomFlags::empty(),
    )
    .during("get random bytes")?;
    Ok(value)
}

/// The first bytes of a hash of `text`.
pub(crate) fn digest<T: Pod>(purpose: &str, text: &[u8]) -> T {
    bytemuck::pod_read_unaligned(&blake3::derive_key(purpose, text)[..size_of::<T>()])
}

impl Credential {
    /// One that nobody else has, to travel in a handle or a unique id.
    pub fn random() -> Result<Self> {
        random()
    }

    /// The one for `job`. Without a `secret`, the user's secret file is read, and made if there is none.
    pub(crate) fn for_job(secret: Option<&str>, job: &str) -> Result<Self> {
        let secret = match secret {
            Some("") => return Err(Error::invalid("the secret in the settings is empty")),
            Some(secret) => secret.to_owned(),
            None => secret_file::read(&secret_file::path()?)?,
        };
        Ok(Self {
            job: digest("fishplate job", job.as_bytes()),
            key: digest("fishplate key", secret.as_bytes()),
        })
    }

    /// Shows that the holder of this credential wrote `message`, in the exchange with these nonces.
    pub(crate) fn sign(&self, nonces: &[[u8; 16]; 2], message: &[u8]) -> blake3::Hash {
        let key = blake3::derive_key("fishplate handshake", bytemuck::bytes_of(self));
        blake3::Hasher::new_keyed(&key).update(nonces.as_flattened()).update(message).finalize()
    }
}
