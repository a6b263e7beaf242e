//! Lays the panels and the legend out as SVG.

use super::axis::{Axis, plain};
use super::series::{Curve, Series};
use crate::text::in_words;

const PANEL_WIDTH: f64 = 600.0;
const PANEL_HEIGHT: f64 = 400.0;
/// Around the grid of a panel.
const LEFT: f64 = 70.0;
const RIGHT: f64 = 35.0;
const TOP: f64 = 40.0;
const BOTTOM: f64 = 55.0;
const TITLE_HEIGHT: f64 = 36.0;
const LEGEND_LINE: f64 = 20.0;
const LEGEND_TEXT: f64 = LEFT + 44.0;
/// A generous mean, in parts of the font's size. No font is at hand to measure.
const CHARACTER_WIDTH: f64 = 0.6;
/// Okabe and Ito's, which the colour-blind can tell apart, without their yellow.
const COLOURS: [&str; 7] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
const DASHES: [&str; 4] = ["none", "7 4", "2 3", "9 3 2 3"];

struct Panel {
    heading: &'static str,
    unit: &'static str,
    curve: fn(&Series) -> &Curve,
    axis: fn((f64, f64)) -> Axis,
}

pub fn draw(title: Option<&str>, all: &[Series]) -> String {
    let with_bandwidth = || all.iter().filter(|it| !it.gb_per_sec.is_empty());
    let bandwidth = match with_bandwidth().filter(|it| it.is_bus_bandwidth).count() {
        0 => "Bandwidth",
        count if count == with_bandwidth().count() => "Bus bandwidth",
        _ => "Bandwidth, or a collective's bus bandwidth",
    };
    let mut panels = vec![
        Panel {
            heading: "Latency",
            unit: "µs",
            curve: |it| &it.latency_usec,
            axis: Axis::logarithmic,
        },
        Panel { heading: bandwidth, unit: "GB/s", curve: |it| &it.gb_per_sec, axis: Axis::linear },
    ];
    panels.retain(|panel| all.iter().any(|it| !(panel.curve)(it).is_empty()));

    let top = title.map_or(0.0, |_| TITLE_HEIGHT);
    let text_width =
        |text: &str, size: f64| text.chars().count() as f64 * size * CHARACTER_WIDTH + RIGHT;
    let width = (all.iter().map(|it| LEGEND_TEXT + text_width(&it.label, 13.0)))
        .chain(title.map(|title| LEFT + text_width(title, 18.0)))
        .fold(PANEL_WIDTH * panels.len() as f64, f64::max)
        .ceil();
    let height = top + PANEL_HEIGHT + LEGEND_LINE * (all.len() as f64 + 1.0);
    let mut parts = vec![
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#222">"##
        ),
        format!(r#"<rect width="{width}" height="{height}" fill="white"/>"#),
    ];
    parts.extend(
        title.map(|title| text((LEFT, 28.0), r#"font-size="18" font-weight="bold""#, title)),
    );
    for (index, panel) in panels.iter().enumerate() {
        parts.push(format!(r#"<g transform="translate({} {top})">"#, index as f64 * PANEL_WIDTH));
        parts.extend(panel.draw(all));
        parts.push("</g>".into());
    }
    for (index, series) in all.iter().enumerate() {
        let y = top + PANEL_HEIGHT + LEGEND_LINE * (index as f64 + 0.5);
        parts.push(line(&[(LEFT, y), (LEGEND_TEXT - 10.0, y)], &stroke(index)));
        parts.push(text((LEGEND_TEXT, y + 4.0), "", &series.label));
    }
    parts.join("\n") + "\n</svg>\n"
}

impl Panel {
    fn draw(&self, all: &[Series]) -> Vec<String> {
        let range = |part: fn(&(f64, f64)) -> f64| {
            let figures = all.iter().flat_map(self.curve).map(part);
            figures.fold((f64::INFINITY, 0f64), |(least, greatest), it| {
                (least.min(it), greatest.max(it))
            })
        };
        let (sizes, figures) = (Axis::of_bytes(range(|it| it.0)), (self.axis)(range(|it| it.1)));
        let (right, bottom) = (PANEL_WIDTH - RIGHT, PANEL_HEIGHT - BOTTOM);
        let x = |bytes| LEFT + sizes.place(bytes) * (right - LEFT);
        let y = |figure| bottom - figures.place(figure) * (bottom - TOP);
        let (grid, centred) = (r##"stroke="#ddd""##, r#"text-anchor="middle""#);

        let heading = format!("{} ({})", self.heading, self.unit);
        let mut parts = vec![
            text((LEFT, TOP - 14.0), r#"font-size="15" font-weight="bold""#, &heading),
            text(((LEFT + right) / 2.0, bottom + 42.0), centred, "Size"),
        ];
        for (tick, label) in &sizes.ticks {
            parts.push(line(&[(x(*tick), TOP), (x(*tick), bottom)], grid));
            parts.push(text((x(*tick), bottom + 20.0), centred, label));
        }
        for (tick, label) in &figures.ticks {
            parts.push(line(&[(LEFT, y(*tick)), (right, y(*tick))], grid));
            parts.push(text((LEFT - 8.0, y(*tick) + 4.0), r#"text-anchor="end""#, label));
        }
        for (index, series) in all.iter().enumerate() {
            let curve = (self.curve)(series);
            let points = Vec::from_iter(curve.iter().map(|&(bytes, figure)| (x(bytes), y(figure))));
            parts.extend((points.len() > 1).then(|| line(&points, &stroke(index))));
            for ((x, y), (bytes, figure)) in points.into_iter().zip(curve) {
                let hint = format!("{}: {} {}", in_words(*bytes as u64), plain(*figure), self.unit);
                let colour = COLOURS[index % COLOURS.len()];
                parts.push(format!(
                    r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{colour}"><title>{hint}</title></circle>"#
                ));
            }
        }
        parts
    }
}

fn stroke(series: usize) -> String {
    let (colour, dashes) =
        (COLOURS[series % COLOURS.len()], DASHES[series / COLOURS.len() % DASHES.len()]);
    format!(r#"stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}""#)
}

fn line(points: &[(f64, f64)], attributes: &str) -> String {
    let points = Vec::from_iter(points.iter().map(|(x, y)| format!("{x:.1},{y:.1}"))).join(" ");
    format!(r#"<polyline points="{points}" fill="none" {attributes}/>"#)
}

/// All text that a user or a file gives passes here, and so never becomes markup.
fn text((x, y): (f64, f64), attributes: &str, words: &str) -> String {
    let is_forbidden = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    let words = words.replace(is_forbidden, "\u{fffd}");
    let words = words.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!(r#"<text x="{x:.1}" y="{y:.1}" {attributes}>{words}</text>"#)
}
