//! Times a hit: `get`, reading the key, and dropping the handle. `compare` runs it beside UCX.
//!
//! All contenders serve the same requests, at random offsets inside random regions, in short
//! interleaved batches. Each batch has new requests, and the keys that come back are checked.

use std::convert::Infallible;
use std::ffi::c_void;
use std::ops::Range;
use std::time::{Duration, Instant};

use fishplate_mr_cache::{Access, Cache, Config, Registrar};
use libloading::Library;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

const REGION_PAGES: usize = 4;
const BATCH_REQUESTS: usize = 20_000;
const TIME_PER_CASE: Duration = Duration::from_secs(2);
const TARGET_RATIO: f64 = 2.0;
const ACCESS: Access = Access::LOCAL_WRITE.union(Access::REMOTE_WRITE);

#[repr(C)]
struct Request {
    address: usize,
    len: usize,
}

/// Serves requests, and returns the sum of their regions' keys.
type Contender<'a> = Box<dyn Fn(&[Request]) -> usize + 'a>;

/// A region's key is its first address.
struct Keys;

impl Registrar for Keys {
    type Registration = usize;
    type Error = Infallible;

    fn register(&self, pages: Range<usize>, _: Access) -> Result<usize, Infallible> {
        Ok(pages.start)
    }
}

fn fishplate(cache: &Cache<Keys>) -> Contender<'_> {
    Box::new(|requests| {
        let key = |request: &Request| *cache.get(request.address, request.len, ACCESS).unwrap();
        requests.iter().map(key).fold(0, usize::wrapping_add)
    })
}

/// The functions of ucx_hits.c.
struct Ucx {
    open: extern "C" fn() -> *mut c_void,
    serve: unsafe extern "C" fn(*mut c_void, *const Request, usize) -> usize,
    registrations: extern "C" fn() -> usize,
}

impl Ucx {
    fn load() -> Option<Self> {
        let path = std::env::var_os("UCX_HITS_LIBRARY")?;
        // SAFETY: the library is built from ucx_hits.c, has these signatures, and stays loaded.
        unsafe {
            let library = Box::leak(Box::new(Library::new(path).unwrap()));
            Some(Self {
                open: *library.get(b"ucx_open").unwrap(),
                serve: *library.get(b"ucx_serve").unwrap(),
                registrations: *library.get(b"ucx_registrations").unwrap(),
            })
        }
    }

    fn contender(&self) -> Contender<'_> {
        let cache = (self.open)();
        assert!(!cache.is_null(), "UCX could not create a cache");
        // SAFETY: the cache is never destroyed, and the slice is valid during the call.
        Box::new(move |requests| unsafe { (self.serve)(cache, requests.as_ptr(), requests.len()) })
    }
}

/// Regions a page apart in one mapping that is never touched or unmapped. Requests are made one
/// batch at a time, so that they do not crowd the contenders out of the processor's caches.
#[derive(Clone)]
struct Layout {
    base: usize,
    count: usize,
    page: usize,
    random_state: u64,
}

impl Layout {
    fn new(count: usize) -> Self {
        let page = rustix::param::page_size();
        let len = count * (REGION_PAGES + 1) * page;
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel chooses a free address.
        let base = unsafe { mmap_anonymous(std::ptr::null_mut(), len, protection, flags) };
        Self { base: base.unwrap().addr(), count, page, random_state: 1 }
    }

    fn region(&self, index: usize) -> Request {
        let address = self.base + index * (REGION_PAGES + 1) * self.page;
        Request { address, len: REGION_PAGES * self.page }
    }

    fn random_below(&mut self, bound: usize) -> usize {
        self.random_state =
            self.random_state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (((self.random_state >> 32) * bound as u64) >> 32) as usize
    }

    /// Returns requests and the sum of the keys that they should find.
    fn next_batch(&mut self) -> (Vec<Request>, usize) {
        let mut keys = 0usize;
        let requests = (0..BATCH_REQUESTS).map(|_| {
            let index = self.random_below(self.count);
            let Request { address, len } = self.region(index);
            let offset = self.random_below(len);
            keys = keys.wrapping_add(address);
            Request { address: address + offset, len: 1 + self.random_below(len - offset) }
        });
        (requests.collect(), keys)
    }
}

/// Each contender's nanoseconds per hit, batch by batch, sorted.
fn race(layout: &Layout, contenders: &[Contender<'_>]) -> Vec<Vec<f64>> {
    const TIMED_BATCHES: usize = 20;
    // After another's turn, five requests a region win back the processor's caches.
    let warm_up_batches = (5 * layout.count).div_ceil(BATCH_REQUESTS);
    let mut layouts = vec![layout.clone(); contenders.len()];
    let mut times = vec![Vec::new(); contenders.len()];
    let deadline = Instant::now() + TIME_PER_CASE;
    while Instant::now() < deadline {
        for ((serve, layout), times) in contenders.iter().zip(&mut layouts).zip(&mut times) {
            for batch in 0..warm_up_batches + TIMED_BATCHES {
                let (requests, keys) = layout.next_batch();
                let start = Instant::now();
                assert_eq!(serve(&requests), keys, "a request got the wrong region");
                if batch >= warm_up_batches {
                    times.push(start.elapsed().as_nanos() as f64 / BATCH_REQUESTS as f64);
                }
            }
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    times
}

/// A `Figure` of benches/figures.py.
fn figure_line(memory: &str, count: usize, ours_ns: f64, theirs_ns: f64) -> String {
    let names = format!(r#""where": "{memory} memory", "work": "among {count} regions""#);
    let times = format!(r#""ours": {ours_ns}, "reference": {theirs_ns}, "unit": "ns""#);
    let row = format!(r#""row": "a hit on {memory} memory, beside UCX""#);
    format!("{{{names}, {times}, {row}, \"target\": {TARGET_RATIO}}}\n")
}

fn main() {
    let ucx = Ucx::load();
    println!("Registration cache, nanoseconds per hit: median batch (best batch)");
    println!(
        "leased:  the owner vouches for the memory, as for `alloc` and `register`; no system call"
    );
    println!(
        "watched: any other heap memory; each hit asks the kernel whether an unmap is under way"
    );
    println!(
        "UCX does the same in both rows: it patches libc to hear of unmaps, with no system call"
    );
    println!("{:<28} {:>16} {:>16} {:>16}", "", "fishplate", "UCX", "UCX/fishplate");
    let mut json = String::new();
    for (is_leased, count) in [(true, 10), (true, 100_000), (false, 10), (false, 100_000)] {
        let memory = if is_leased { "leased" } else { "watched" };
        let label = format!("{memory}, {count} regions");
        let config = Config { bytes_max: usize::MAX, regions_max: count, watch: true };
        let cache = Cache::with_config(Keys, config);
        if !is_leased && let Err(reason) = cache.watching() {
            println!("{label:<28} skipped: {reason}");
            continue;
        }
        let layout = Layout::new(count);
        // SAFETY: the layout is never unmapped.
        let _lease =
            is_leased.then(|| unsafe { cache.vouch(layout.base..layout.region(count).address) });
        let regions: Vec<_> = (0..count).map(|index| layout.region(index)).collect();
        let mut contenders = vec![fishplate(&cache)];
        contenders.extend(ucx.as_ref().map(Ucx::contender));
        for serve in &contenders {
            serve(&regions);
        }

        let misses = || (cache.stats().misses, ucx.as_ref().map(|ucx| (ucx.registrations)()));
        let misses_before = misses();
        let times = race(&layout, &contenders);
        assert_eq!(misses(), misses_before, "a timed request was not a hit");

        let figures: Vec<_> =
            times.iter().map(|times| (times[times.len() / 2], times[0])).collect();
        print!("{label:<28}");
        for (median, best) in &figures {
            print!(" {:>16}", format!("{median:.1} ({best:.1})"));
        }
        if let [ours, theirs] = figures[..] {
            print!(" {:>16}", format!("{:.2}x ({:.2}x)", theirs.0 / ours.0, theirs.1 / ours.1));
            json += &figure_line(memory, count, ours.0, theirs.0);
        }
        println!();
    }
    if let Some(path) = std::env::var_os("HITS_JSON") {
        std::fs::write(path, json).unwrap();
    }
}
