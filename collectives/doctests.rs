// What the hidden lines of this crate's doc examples include. The ranks of an example are threads.

pub use fishplate_collectives::*;
pub use fishplate_transport::*;

/// They listen on no network.
pub fn settings() -> Settings {
    let mut settings = Settings::default();
    settings.rails = vec![RailChoice::Shm];
    settings
}

pub fn on_ranks(size: u32, run: impl Fn(Group) -> Result<()> + Sync) -> Result<()> {
    let id = UniqueId::with_settings(settings())?;
    let rank =
        |rank| run(Group::join_on(&Domain::new(settings())?, Rendezvous::by_id(id, rank, size))?);
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..size).map(|number| scope.spawn(move || rank(number))));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a rank has panicked"))
    })
}
