//! The rates as an SVG bar chart: a panel for each scenario, each on its own linear scale.

use super::{Report, Summary, short};
use crate::systems::System;

const COLUMNS: usize = 2;
const PANEL_WIDTH: usize = 440;
const LABEL_WIDTH: usize = 150;
const BAR_WIDTH_MAX: f64 = 225.0;
const LINE_HEIGHT: usize = 18;
const TOP: usize = 44;

/// Every word in it is the program's own, so none needs escaping.
pub fn chart(report: &Report) -> String {
    let is_a_race = |rows: &&[Summary]| {
        !rows[0].scenario.is_about_latency() && rows.iter().any(|row| row.system == System::Relay)
    };
    let mut panels: Vec<_> = report.scenarios().filter(is_a_race).collect();
    if panels.is_empty() {
        panels = report.scenarios().collect();
    }
    let panel_height = LINE_HEIGHT * (2 + panels.iter().map(|rows| rows.len()).max().unwrap_or(0));
    let (width, height) =
        (COLUMNS * PANEL_WIDTH, TOP + panels.len().div_ceil(COLUMNS) * panel_height);
    let placed = panels.iter().enumerate().map(|(index, rows)| {
        let (x, y) = (index % COLUMNS * PANEL_WIDTH, TOP + index / COLUMNS * panel_height);
        format!("<g transform=\"translate({x} {y})\">\n{}</g>\n", panel(rows))
    });
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         viewBox=\"0 0 {width} {height}\" font-family=\"sans-serif\" font-size=\"12\" fill=\"#222\">\n\
         <rect width=\"{width}\" height=\"{height}\" fill=\"#fff\"/>\n\
         <text x=\"12\" y=\"24\" font-size=\"15\">Deliveries a second (longer is better; each panel has its own scale)</text>\n\
         {}</svg>\n",
        placed.collect::<String>()
    )
}

fn panel(rows: &[Summary]) -> String {
    let fastest = rows.iter().map(|row| row.median.per_second).fold(1.0, f64::max);
    let bars = rows.iter().enumerate().map(|(index, row)| {
        let baseline = (index + 2) * LINE_HEIGHT - 6;
        let length = (BAR_WIDTH_MAX * row.median.per_second / fastest).max(1.0);
        let colour = match row.system {
            System::Json | System::JsonEncrypted | System::Relay => "#9aa0a6",
            System::Nats | System::Redis | System::Iceoryx2 => "#e69f00",
            System::Lane | System::LaneSealed | System::LaneBusyPoll | System::LaneRetaining => "#0b5394",
            System::Batched | System::BatchedSealed | System::Bridged => "#3d85c6",
            System::Broker | System::Sealed | System::Defaults | System::BusyPoll | System::Retaining => "#9fc5e8",
        };
        format!(
            "<text x=\"{}\" y=\"{baseline}\" text-anchor=\"end\">{}</text>\
             <rect x=\"{LABEL_WIDTH}\" y=\"{}\" width=\"{length:.1}\" height=\"13\" fill=\"{colour}\"/>\
             <text x=\"{:.1}\" y=\"{baseline}\">{}</text>\n",
            LABEL_WIDTH - 6,
            row.system.label(),
            baseline - 11,
            LABEL_WIDTH as f64 + length + 5.0,
            short(row.median.per_second)
        )
    });
    format!(
        "<text x=\"12\" y=\"12\" font-weight=\"bold\">{}</text>\n{}",
        rows[0].scenario,
        bars.collect::<String>()
    )
}
