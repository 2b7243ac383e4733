//! `fims uris`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;
use fims_client::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::Layout;
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

use crate::screen::{Screen, key_help, verdict};
use crate::selection::Selection;
use crate::source::{LOOK_INTERVAL, LastValues, Sink, Source, Wishes};
use crate::time::{Now, shown};
use crate::traffic::{self, Row, Traffic};
use crate::{BusFlags, Output, print_json, print_lines};

/// How long it watches for a table that is printed once.
const USUAL_DURATION: Duration = Duration::from_secs(5);

const DRAW_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Uris {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
}

#[derive(serde::Serialize)]
struct Report {
    uris: Vec<Row>,
    unlisted_messages: u64,
}

struct LiveTable {
    traffic: Traffic,
    screen: Screen,
    last_notice: Option<String>,
    row_count: usize,
    /// When the keys are next looked at, and when it is next drawn.
    keys_due: Duration,
    draw_due: Duration,
}

impl Uris {
    pub fn run(mut self, bus: &BusFlags) -> Result<()> {
        if self.selection.is_endless() && (self.output.json || !io::stdout().is_terminal()) {
            self.selection.duration = Some(USUAL_DURATION.into());
        }
        let wishes = Wishes { last_values: LastValues::IfGranted, ..Wishes::default() };
        let mut source = Source::open(&self.selection, bus, "uris", wishes)?;
        if self.selection.is_endless() {
            source.report_round(None);
            let (traffic, screen) = (Traffic::with_recent_rates(), Screen::open()?);
            let (last_notice, row_count, keys_due, draw_due) = Default::default();
            source.follow(&mut LiveTable {
                traffic,
                screen,
                last_notice,
                row_count,
                keys_due,
                draw_due,
            })?;
            return source.check_gaps();
        }
        let mut traffic = Traffic::default();
        let end = source.follow(&mut traffic)?;
        let (rows, unlisted_messages) = (traffic.rows(end, 0), traffic.unlisted_messages);
        match self.output.json {
            true => print_json(&Report { uris: rows.collect(), unlisted_messages })?,
            false => print_lines(traffic::lines(rows).into_iter().chain(traffic.overflow()))?,
        }
        source.check_gaps()
    }
}

impl LiveTable {
    fn draw(&mut self, now: Now) -> io::Result<()> {
        let (traffic, scrolled, overdue);
        (traffic, scrolled) = (&self.traffic, self.screen.scrolled);
        (self.row_count, overdue) = traffic.counts(now);
        let summary = match (self.row_count, overdue) {
            (0, _) => verdict("Nothing has been heard yet", Color::Yellow),
            (all, 0) => verdict(&format!("None of {all} is overdue"), Color::Green),
            (all, _) => verdict(&format!("Overdue: {overdue} of {all}"), Color::Red),
        };
        let warnings = traffic.overflow().into_iter().chain(self.last_notice.clone());
        let foot: Vec<_> = warnings.map(|it| Line::from(it).yellow()).chain([key_help()]).collect();
        let draw = |frame: &mut ratatui::Frame<'_>| {
            let heights = [Length(1), Fill(1), Length(foot.len() as u16)];
            let [top, middle, bottom] = Layout::vertical(heights).areas(frame.area());
            let lines = traffic::lines(traffic.rows(now, scrolled).take(middle.height.into()));
            let styled = |(place, text): (usize, String)| match place {
                0 => Line::from(text).bold(),
                _ if scrolled + place <= overdue => Line::from(text).red().bold(),
                _ => Line::from(text),
            };
            let lines: Vec<_> = lines.into_iter().enumerate().map(styled).collect();
            frame.render_widget(summary, top);
            frame.render_widget(Paragraph::new(lines), middle);
            frame.render_widget(Paragraph::new(foot), bottom);
        };
        self.screen.terminal.draw(draw).map(drop)
    }
}

impl Sink for LiveTable {
    fn message(&mut self, now: Now, frame: &Frame<'_>, age: Option<Duration>) -> Result<bool> {
        self.traffic.message(now, frame, age)
    }

    fn gap(&mut self, now: Now, notice: &str) -> Result<()> {
        self.last_notice = Some(format!("{} {notice}", shown(now.time, false)));
        Ok(())
    }

    fn tick(&mut self, now: Now) -> Result<()> {
        if now.elapsed >= self.keys_due {
            self.keys_due = now.elapsed + LOOK_INTERVAL / 2;
            if self.screen.take_keys(Duration::ZERO, self.row_count)?
                || now.elapsed >= self.draw_due
            {
                self.draw_due = now.elapsed + DRAW_INTERVAL;
                self.draw(now)?;
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.screen.is_ended()
    }
}
