//! A file in which rank 0 says where it listens. It holds no secret.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use fishplate_transport::{Error, ErrorKind, Result};

/// Dropping it removes the file. One that a killed job has left misleads nobody: its ports are only tried.
pub(crate) struct RootFile(PathBuf);

impl RootFile {
    pub fn post(
        folder: &Path,
        name: &str,
        sockets: impl Iterator<Item = SocketAddr>,
    ) -> Result<Self> {
        let (path, text) =
            (folder.join(name), String::from_iter(sockets.map(|it| format!("{it}\n"))));
        let draft = path.with_extension(std::process::id().to_string());
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .and_then(|()| fs::write(&draft, text))
            .and_then(|()| fs::rename(&draft, &path))
            .map_err(|cause| {
                let action =
                    format!("write {} (FISHPLATE_ROOT=HOST:PORT needs no file)", path.display());
                Error::system(action, cause)
            })?;
        Ok(Self(path))
    }
}

impl Drop for RootFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub(super) fn read(folder: &Path, name: &str) -> Result<Vec<SocketAddr>> {
    // NFS remembers that a file was missing until its folder is opened again.
    let _ = fs::File::open(folder);
    match fs::read_to_string(folder.join(name)) {
        Ok(text) => Ok(text.lines().filter_map(|line| line.parse().ok()).collect()),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            Err(Error::new(ErrorKind::Unreachable, "it has left no address there"))
        }
        Err(cause) => Err(Error::system(format_args!("read {name}"), cause)),
    }
}

/// Whether other hosts see `folder` only if this one serves it to them.
pub(super) fn is_on_own_disk(folder: &Path) -> bool {
    // ext4, XFS, Btrfs, ZFS, tmpfs and overlayfs.
    const KINDS: [u32; 6] =
        [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0x0102_1994, 0x794c_7630];
    let system = folder.ancestors().find_map(|path| rustix::fs::statfs(path).ok());
    system.is_some_and(|system| KINDS.contains(&(system.f_type as u32)))
}
