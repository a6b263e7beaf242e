//! How busy this host's processors are.

/// Of all processors together, since boot.
#[derive(Clone, Copy)]
pub struct Ticks {
    idle: u64,
    all: u64,
}

impl Ticks {
    pub fn now() -> Option<Self> {
        let text = std::fs::read_to_string("/proc/stat").ok()?;
        // User, nice, system, idle, waiting for a disk, two kinds of interrupts, and stolen.
        let numbers = text.split_whitespace().skip(1).take(8).map(|word| word.parse().ok());
        let ticks: Vec<u64> = numbers.collect::<Option<_>>()?;
        Some(Self { idle: ticks.get(3..5)?.iter().sum(), all: ticks.iter().sum() })
    }

    /// `None` if less than a tick has passed.
    pub fn busy_percent_since(self) -> Option<f64> {
        let now = Self::now()?;
        let (idle, all) = (now.idle.saturating_sub(self.idle), now.all.checked_sub(self.all)?);
        (all > 0).then(|| 100.0 * all.saturating_sub(idle) as f64 / all as f64)
    }
}
