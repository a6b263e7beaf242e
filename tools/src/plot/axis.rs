//! Scales that end on round numbers.

use crate::text::in_words;

const TICKS_MAX: usize = 9;

pub struct Axis {
    is_logarithmic: bool,
    /// At least two, rising, with their labels. The first and the last are its ends.
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    /// Powers of two. These three take the least and the greatest figure, both over 0.
    pub fn of_bytes((least, greatest): (f64, f64)) -> Self {
        Self::of_powers(2.0, least, greatest, |bytes| in_words(bytes as u64))
    }

    /// Powers of ten, or 1, 2 and 5 times them where there is room.
    pub fn logarithmic((least, greatest): (f64, f64)) -> Self {
        let powers = Self::of_powers(10.0, least, greatest, plain);
        if powers.ticks.len() > 4 {
            return powers;
        }
        let all = Vec::from_iter(
            powers.ticks.iter().flat_map(|(power, _)| [1.0, 2.0, 5.0].map(|it| it * power)),
        );
        let first = all.iter().rposition(|&tick| tick <= least).unwrap_or(0);
        let last = all.iter().position(|&tick| tick >= greatest).unwrap_or(0).max(first + 1);
        Self {
            ticks: all[first..=last].iter().map(|&tick| (tick, plain(tick))).collect(),
            ..powers
        }
    }

    /// From 0.
    pub fn linear((_, greatest): (f64, f64)) -> Self {
        let power = 10f64.powf(greatest.log10().floor());
        let steps = [0.2, 0.5, 1.0].map(|it| it * power);
        let step = steps.into_iter().find(|step| greatest / step <= 7.0).unwrap_or(2.0 * power);
        let ticks = (0..=(greatest / step).ceil() as u32).map(|index| f64::from(index) * step);
        Self { is_logarithmic: false, ticks: ticks.map(|tick| (tick, plain(tick))).collect() }
    }

    fn of_powers(base: f64, least: f64, greatest: f64, label: fn(f64) -> String) -> Self {
        // A whole power's logarithm may be a hair off.
        let first = (least.log(base) + 1e-9).floor() as i32;
        let span = ((greatest.log(base) - 1e-9).ceil() as i32 - first).max(1) as usize;
        let step = span.div_ceil(TICKS_MAX - 1);
        let ticks = (0..=span.div_ceil(step)).map(|index| base.powi(first + (index * step) as i32));
        Self { is_logarithmic: true, ticks: ticks.map(|tick| (tick, label(tick))).collect() }
    }

    /// 0 at its start, and 1 at its end.
    pub fn place(&self, figure: f64) -> f64 {
        let ends = [self.ticks[0].0, self.ticks[self.ticks.len() - 1].0, figure];
        let [start, end, figure] = ends.map(|it| if self.is_logarithmic { it.ln() } else { it });
        (figure - start) / (end - start)
    }
}

/// Without the noise in its last digits.
pub fn plain(figure: f64) -> String {
    format!("{figure:.3e}").parse::<f64>().unwrap_or(figure).to_string()
}

#[cfg(test)]
mod tests {
    use super::Axis;

    fn labels(axis: Axis) -> String {
        Vec::from_iter(axis.ticks.into_iter().map(|(_, label)| label)).join(",")
    }

    #[test]
    fn ticks_are_round() {
        assert_eq!(labels(Axis::of_bytes((512.0, 2048.0))), "512 B,1 KiB,2 KiB");
        assert_eq!(labels(Axis::logarithmic((0.3, 7.0))), "0.2,0.5,1,2,5,10");
        assert_eq!(labels(Axis::logarithmic((0.3, 700.0))), "0.1,1,10,100,1000");
        assert_eq!(labels(Axis::linear((0.1, 0.31))), "0,0.05,0.1,0.15,0.2,0.25,0.3,0.35");
    }

    #[test]
    fn every_figure_has_a_place() {
        for range in [(1.0, 1.0), (1000.0, 1000.0), (3.0, 3.0), (2.0, 9.9e14), (9.99, 10.0)] {
            for axis in [Axis::of_bytes(range), Axis::logarithmic(range), Axis::linear(range)] {
                let places = [range.0, range.1].map(|figure| axis.place(figure));
                assert!(places.iter().all(|it| (-1e-6..=1.000001).contains(it)), "{range:?}");
            }
        }
    }
}
