//! What lets one process into another.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};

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
    pub fn for_job(secret: Option<&str>, job: &str) -> Result<Self> {
        let secret = secret.map_or_else(read_secret_file, |secret| Ok(secret.to_owned()))?;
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

/// Where the user's secret is kept. A cluster's shared home spreads it to all hosts.
pub fn config_folder() -> Option<PathBuf> {
    let config =
        std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let config = config.or_else(|| std::env::home_dir().map(|home| home.join(".config")));
    config.map(|config| config.join("fishplate"))
}

fn read_secret_file() -> Result<String> {
    let folder = config_folder().ok_or_else(|| {
        Error::invalid("set FISHPLATE_SECRET: there is no home folder to keep a secret in")
    })?;
    let path = folder.join("secret");
    let action =
        format!("use the secret in {} (FISHPLATE_SECRET would replace it)", path.display());
    if !path.exists() {
        create_secret_file(&path, &blake3::Hash::from_bytes(random()?).to_hex(), random()?)
            .during(&action)?;
    }
    let is_private = fs::metadata(&path).during(&action)?.permissions().mode() & 0o077 == 0;
    match fs::read_to_string(&path).during(&action)?.trim() {
        _ if !is_private => {
            Err(Error::invalid(format_args!("cannot {action}: others can read it; chmod 600 it")))
        }
        "" => Err(Error::invalid(format_args!("cannot {action}: it is empty"))),
        secret => Ok(secret.to_owned()),
    }
}

/// All ranks may get here at once. The file appears whole, and the first one stays.
fn create_secret_file(path: &Path, secret: &str, suffix: u64) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    let draft = path.with_extension(suffix.to_string());
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    let linked = writeln!(file, "{secret}")
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::hard_link(&draft, path));
    fs::remove_file(&draft)?;
    linked.or_else(
        |cause| if cause.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(cause) },
    )
}
