//! The user's secret, which is made on first use.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::random;
use crate::error::During;
use crate::{Error, Result};

const BYTES_MAX: u64 = 64 << 10;

/// Where the user's secret is kept. A cluster's shared home spreads it to all hosts.
pub fn config_folder() -> Option<PathBuf> {
    let config =
        std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let config = config.or_else(|| std::env::home_dir().map(|home| home.join(".config")));
    config.map(|config| config.join("fishplate"))
}

pub(super) fn path() -> Result<PathBuf> {
    config_folder().map(|folder| folder.join("secret")).ok_or_else(|| {
        Error::invalid("set FISHPLATE_SECRET: there is no home folder to keep a secret in")
    })
}

pub(super) fn read(path: &Path) -> Result<String> {
    let action =
        format!("use the secret in {} (FISHPLATE_SECRET would replace it)", path.display());
    let refuse = |cause: &str| Err(Error::invalid(format_args!("cannot {action}: {cause}")));
    // Opening a pipe would otherwise block.
    let open = || OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let file = match open() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            create(path, &blake3::Hash::from_bytes(random()?).to_hex(), random()?)
                .and_then(|()| open())
        }
        opened => opened,
    };
    // The file that is checked is the one that is read, whatever happens to its name.
    let mut file = file.during(&action)?;
    let status = file.metadata().during(&action)?;
    if !status.is_file() || status.len() > BYTES_MAX {
        return refuse("it is no plain file of up to 64 KiB");
    }
    if status.permissions().mode() & 0o077 != 0 {
        return refuse("others can read or write it; chmod 600 it");
    }
    let mut text = String::new();
    file.read_to_string(&mut text).during(&action)?;
    match text.trim() {
        "" => refuse("it is empty; remove it, and a new one is made"),
        secret => Ok(secret.to_owned()),
    }
}

/// All ranks may get here at once. The file appears whole, and the first one stays.
fn create(path: &Path, secret: &str, suffix: u64) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    let draft = path.with_extension(suffix.to_string());
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    // NFS has only the first way to do that, and some file systems have only the second.
    let publish = || {
        fs::hard_link(&draft, path).or_else(|cause| {
            renameat_with(CWD, &draft, CWD, path, RenameFlags::NOREPLACE).map_err(|_| cause)
        })
    };
    let published =
        writeln!(file, "{secret}").and_then(|()| file.sync_all()).and_then(|()| publish());
    let _ = fs::remove_file(&draft);
    published.or_else(|cause| if path.exists() { Ok(()) } else { Err(cause) })
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use rustix::fs::{FileType, Mode, mknodat};

    use super::*;

    fn in_new_folder(check: impl FnOnce(&Path)) {
        let folder = std::env::temp_dir().join(format!("fishplate-{}", random::<u64>().unwrap()));
        check(&folder.join("fishplate/secret"));
        fs::remove_dir_all(folder).unwrap();
    }

    fn mode_of(path: &Path) -> u32 {
        fs::metadata(path).unwrap().permissions().mode() & 0o777
    }

    #[test]
    fn all_who_come_first_at_once_get_one_private_secret() {
        in_new_folder(|path| {
            let start = Barrier::new(16);
            let secrets = std::thread::scope(|scope| {
                let read_at_once = || {
                    start.wait();
                    read(path).unwrap()
                };
                [(); 16].map(|()| scope.spawn(read_at_once)).map(|thread| thread.join().unwrap())
            });
            assert!(secrets.iter().all(|secret| *secret == secrets[0] && secret.len() == 64));
            let folder = path.parent().unwrap();
            assert_eq!((mode_of(path), mode_of(folder)), (0o600, 0o700));
            assert_eq!(fs::read_dir(folder).unwrap().count(), 1, "a draft was left");
        });
    }

    #[test]
    fn an_unfit_file_is_refused_with_the_cure() {
        in_new_folder(|path| {
            let assert_refused = |words: &str| {
                let error = read(path).unwrap_err().to_string();
                assert!(error.contains(words) && error.contains(path.to_str().unwrap()), "{error}");
            };
            read(path).unwrap();
            for mode in [0o640, 0o602] {
                fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
                assert_refused("chmod 600");
            }
            fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
            fs::write(path, "\n").unwrap();
            assert_refused("empty");
            fs::remove_file(path).unwrap();
            mknodat(CWD, path, FileType::Fifo, Mode::RUSR, 0).unwrap();
            assert_refused("no plain file");
        });
    }
}
