//! What a list of measurements comes to.

/// At least one, in rising order.
pub struct Samples<T>(Vec<T>);

impl<T: Copy + Into<f64>> Samples<T> {
    pub fn new(mut samples: Vec<T>) -> Option<Self> {
        samples.sort_unstable_by(|&one, &other| one.into().total_cmp(&other.into()));
        (!samples.is_empty()).then_some(Self(samples))
    }

    /// The least sample that this share of them does not exceed.
    pub fn quantile(&self, per_mille: usize) -> T {
        self.0[(self.0.len() * per_mille).div_ceil(1000).max(1) - 1]
    }

    /// Of an even number, the greater of the middle two.
    pub fn upper_median(&self) -> T {
        self.0[self.0.len() / 2]
    }

    pub fn mean(&self) -> f64 {
        self.mean_of(|sample| sample)
    }

    pub fn standard_deviation(&self) -> f64 {
        let mean = self.mean();
        self.mean_of(|sample| (sample - mean).powi(2)).sqrt()
    }

    fn mean_of(&self, term: impl Fn(f64) -> f64) -> f64 {
        self.0.iter().map(|&sample| term(sample.into())).sum::<f64>() / self.0.len() as f64
    }
}
