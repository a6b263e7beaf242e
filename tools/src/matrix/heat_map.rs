//! Draws a rail's pairs as two grids. The marks say all that the colours do.

use super::options::Limits;
use super::results::{Figures, Host, RailResults};
use super::verdict::Typical;
use crate::host;
use crate::text::significant;

/// With more hosts, a cell is one character.
const HOSTS_WITH_FIGURES_MAX: usize = 10;
const HOSTS_MAX: usize = 160;
/// Backgrounds among a terminal's 256 colours, from pale blue to orange, and then red.
const SHADES: [u8; 4] = [153, 230, 222, 215];
const FAULT_SHADE: u8 = 203;
const SHADE_MARKS: [char; 4] = ['.', ':', 'o', 'O'];

enum Cell {
    Blank,
    Failed,
    /// `heat` is 0 for what is typical, and 1 at the limit.
    Measured {
        figure: f64,
        heat: f64,
        is_slow: bool,
    },
}

pub fn draw(hosts: &[Host], rail: &RailResults, typical: Typical) -> String {
    let has_colour =
        host::is_capable_terminal(std::io::stdout()) && host::variable("NO_COLOR").is_none();
    draw_with(hosts, rail, typical, has_colour)
}

fn draw_with(hosts: &[Host], rail: &RailResults, typical: Typical, has_colour: bool) -> String {
    let Typical { gbit_per_sec, latency_usec, limits, .. } = typical;
    let least_percent = limits.min_bandwidth_percent.unwrap_or(Limits::BANDWIDTH_PERCENT);
    let most_percent = limits.max_latency_percent.unwrap_or(Limits::LATENCY_PERCENT);
    let heat =
        |share: f64, limit_percent: usize| (share - 1.0) / (limit_percent as f64 / 100.0 - 1.0);
    let bandwidth = |figures: &Figures, way: usize| {
        let figure = figures.ways[way].gbit_per_sec;
        let heat = heat(figure / gbit_per_sec, least_percent);
        Cell::Measured { figure, heat, is_slow: typical.is_narrow(&figures.ways[way]) }
    };
    let latency = |figures: &Figures, _| {
        let heat = heat(figures.latency_usec / latency_usec, most_percent);
        Cell::Measured { figure: figures.latency_usec, heat, is_slow: typical.is_late(figures) }
    };
    let [name, typical_rate, typical_latency] =
        [rail.name.clone(), significant(gbit_per_sec, 3), significant(latency_usec, 3)];
    if hosts.len() > HOSTS_MAX {
        return format!("\n{name}: typically {typical_rate} Gb/s and {typical_latency} us\n");
    }
    let key = match hosts.len() {
        ..=HOSTS_WITH_FIGURES_MAX => "",
        _ => "  . is typical, : o O are ever worse, * is slow, and X failed\n",
    };
    format!(
        "\n{name}: bandwidth in Gb/s from row to column, typically {typical_rate}\n{}\
         \n{name}: latency in us, typically {typical_latency}\n{}{key}",
        grid(hosts, rail, &bandwidth, has_colour),
        grid(hosts, rail, &latency, has_colour),
    )
}

fn grid(
    hosts: &[Host],
    rail: &RailResults,
    cell: &dyn Fn(&Figures, usize) -> Cell,
    has_colour: bool,
) -> String {
    let (width, has_figures) = (Host::label_width(hosts), hosts.len() <= HOSTS_WITH_FIGURES_MAX);
    let heading = |end: usize| match has_figures {
        true => format!("{end:8} "),
        false if end.is_multiple_of(5) => format!("{end:<5}"),
        false => String::new(),
    };
    let headings = String::from_iter((0..hosts.len()).map(heading));
    let mut lines = vec![format!("{:5}{:width$} {headings}", "", "")];
    for (from, host) in hosts.iter().enumerate() {
        let cells =
            (0..hosts.len()).map(|to| match rail.pairs.get(&[from.min(to), from.max(to)]) {
                None => Cell::Blank,
                Some(Err(_)) => Cell::Failed,
                Some(Ok(figures)) => cell(figures, usize::from(from > to)),
            });
        let cells = String::from_iter(cells.map(|cell| cell.show(has_figures, has_colour)));
        lines.push(format!("{from:4} {:width$} {cells}", host.label));
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}

impl Cell {
    fn show(&self, has_figures: bool, has_colour: bool) -> String {
        let (text, mark, shade) = match *self {
            Self::Blank => ("- ".into(), ' ', None),
            Self::Failed => ("failed*".into(), 'X', Some(FAULT_SHADE)),
            Self::Measured { figure, is_slow: true, .. } => {
                (short(figure) + "*", '*', Some(FAULT_SHADE))
            }
            Self::Measured { figure, heat, .. } => {
                let step = ((heat * SHADES.len() as f64) as usize).min(SHADES.len() - 1);
                (short(figure) + " ", SHADE_MARKS[step], Some(SHADES[step]))
            }
        };
        let text = if has_figures { format!("{text:>9}") } else { mark.into() };
        match shade.filter(|_| has_colour) {
            Some(shade) => format!("\x1b[38;5;16;48;5;{shade}m{text}\x1b[0m"),
            None => text,
        }
    }
}

/// In seven characters at most.
fn short(figure: f64) -> String {
    let text = significant(figure, 3);
    if text.len() <= 7 { text } else { format!("{figure:.1e}") }
}

#[cfg(test)]
mod tests {
    use super::super::verdict::tests::{LIMITS, cluster};
    use super::*;

    fn drawn(count: usize, has_colour: bool) -> String {
        let (hosts, rail) = cluster(count, |from, to| match (from, to) {
            (1, 0) => 5.0,
            (1, 2) => 75.0,
            (0, 11) => 0.0,
            _ => 100.0,
        });
        draw_with(&hosts, &rail, Typical::of(&rail, LIMITS).unwrap(), has_colour)
    }

    #[test]
    fn a_slow_way_is_marked_in_its_senders_row() {
        assert!(
            drawn(3, false).contains("\n   1 n1       5.00*       -     75.0\n"),
            "{}",
            drawn(3, false)
        );
        assert!(drawn(3, true).contains("48;5;203m    5.00*\x1b[0m"));
        let large = drawn(12, false);
        assert!(large.contains("\n   0 n0    ..........X\n   1 n1   * o.........\n"), "{large}");
    }
}
