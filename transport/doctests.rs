// What the hidden lines of this crate's doc examples include. Both ends of an example run in one process.

pub use fishplate_transport::*;

/// It listens on no network.
pub fn domain() -> Result<Domain> {
    let mut settings = Settings::default();
    settings.rails = vec![RailChoice::Shm];
    Domain::new(settings)
}

pub fn connect(from: &Domain, to: &Domain) -> Result<(SendComm, RecvComm)> {
    let listener = to.listen()?;
    Ok((from.connect(&listener.handle()).wait()?, listener.accept()?))
}

pub fn comms() -> Result<(SendComm, RecvComm)> {
    connect(&domain()?, &domain()?)
}
