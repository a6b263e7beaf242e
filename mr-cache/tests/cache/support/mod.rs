//! What the tests share.

mod memory;
mod mock;
mod process;

pub use memory::{Pages, page};
pub use mock::{Mock, MockError};
pub use process::{Filter, in_child, reader_thread, spawn_child, wait_for};

use fishplate_mr_cache::{Access, Cache, Config, Handle, WatchError};

/// The kernel feature that a test lacks.
pub struct Skip(pub String);

pub type Outcome = Result<(), Skip>;

pub const READ: Access = Access::LOCAL_READ;

/// Skips, naming the last system error, unless `feature` is `present`.
pub fn require(present: bool, feature: &str) -> Outcome {
    let error = std::io::Error::last_os_error();
    if present { Ok(()) } else { Err(Skip(format!("no {feature}: {error}"))) }
}

/// Settings that do not depend on the limits under which the tests run.
pub fn unlimited() -> Config {
    Config { bytes_max: usize::MAX, regions_max: usize::MAX, ..Config::default() }
}

pub fn watching_cache() -> Result<Cache<Mock>, Skip> {
    watching_cache_with(unlimited())
}

pub fn watching_cache_with(config: Config) -> Result<Cache<Mock>, Skip> {
    let cache = Cache::with_config(Mock::default(), config);
    match cache.watching() {
        Ok(()) => Ok(cache),
        Err(reason @ (WatchError::Forbidden | WatchError::Unsupported)) => {
            Err(Skip(reason.to_string()))
        }
        Err(error) => panic!("{error}"),
    }
}

pub fn get(cache: &Cache<Mock>, bytes: std::ops::Range<usize>, access: Access) -> Handle<Mock> {
    let handle = cache.get(bytes.start, bytes.len(), access).unwrap();
    assert!(handle.pages.start <= bytes.start && bytes.end <= handle.pages.end);
    assert!(handle.access.contains(access));
    assert_eq!((handle.pages(), handle.access()), (handle.pages.clone(), handle.access));
    handle
}

/// Which registration serves `bytes`.
pub fn serial(cache: &Cache<Mock>, bytes: std::ops::Range<usize>) -> usize {
    get(cache, bytes, READ).serial
}

/// Whether two uses in a row share a registration.
pub fn is_kept(cache: &Cache<Mock>, bytes: std::ops::Range<usize>) -> bool {
    serial(cache, bytes.clone()) == serial(cache, bytes)
}
