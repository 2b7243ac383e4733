//! `fims top`.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytesize::ByteSize;
use fims_client::Stats;
use fims_wire::stats::{ClientStats, Outbound};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Min};
use ratatui::layout::Layout;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Cell, Paragraph, Row, Table};

use crate::screen::{self, Screen};
use crate::table::grouped;
use crate::{BusFlags, stats};

/// With their widths. A narrow terminal has only the first of them, and the last takes what is left.
const COLUMNS: [(&str, u16); 12] = [
    ("NAME", 16),
    ("PID", 7),
    ("LAG", 6),
    ("BACKLOG", 15),
    ("LOST/s", 7),
    ("SHED", 9),
    ("EXPIRED", 7),
    ("UNREAD", 6),
    ("SENT/s", 9),
    ("GIVEN/s", 9),
    ("LANE", 4),
    ("SUBSCRIPTIONS", 8),
];

/// A client that keeps up is also caught with a message that it has yet to read.
const HARMLESS_LAG_MS: u64 = 250;

const BAR_CELLS: u64 = 5;

const INTERVAL_MIN: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Top {
    /// How often to look, at most ten times a second
    #[arg(long, value_name = "TIME", default_value = "1s")]
    interval: humantime::Duration,
}

/// A client, with its rates a second since the last look.
struct Activity {
    client: ClientStats,
    sent: u64,
    delivered: u64,
    lost: u64,
}

#[derive(Default)]
struct View {
    stats: Stats,
    /// The worst first.
    clients: Vec<Activity>,
    failure: Option<String>,
}

impl Top {
    pub fn run(&self, bus: &BusFlags) -> anyhow::Result<()> {
        ensure!(
            std::io::stdout().is_terminal(),
            "top needs a terminal; fims stats --json is for scripts"
        );
        let client = stats::connect(bus, "top")?;
        let mut view = View { stats: client.stats()?, ..View::default() };
        let mut screen = Screen::open()?;
        let (mut looked_at, mut interval) = (Instant::now(), INTERVAL_MIN);
        while !screen.is_ended() {
            let wait = interval.saturating_sub(looked_at.elapsed()).min(INTERVAL_MIN);
            screen.take_keys(wait, view.clients.len())?;
            if looked_at.elapsed() >= interval {
                match client.stats() {
                    Ok(stats) => view.update(stats, looked_at.elapsed()),
                    Err(error) => view.failure = Some(error.to_string()),
                }
                (looked_at, interval) = (Instant::now(), INTERVAL_MIN.max(*self.interval));
            }
            screen.terminal.draw(|frame| view.draw(frame, screen.scrolled))?;
        }
        Ok(())
    }
}

impl View {
    fn update(&mut self, stats: Stats, elapsed: Duration) {
        let counts = |client @ ClientStats { inbound, outbound, .. }: &ClientStats| {
            [inbound.received - inbound.control, outbound.written, stats::lost(client)]
        };
        let rate = |count: u64| (count as f64 / elapsed.as_secs_f64()).ceil() as u64;
        let activity = |client: &ClientStats| {
            let place = self.stats.clients.binary_search_by_key(&client.id, |before| before.id);
            let before = place.map_or([0; 3], |place| counts(&self.stats.clients[place]));
            let [sent, delivered, lost] =
                [0, 1, 2].map(|index| rate(counts(client)[index].saturating_sub(before[index])));
            Activity { client: client.clone(), sent, delivered, lost }
        };
        self.clients = stats.clients.iter().map(activity).collect();
        self.clients.sort_by_key(|Activity { client, sent, delivered, lost }| {
            let lag_ms = if client.lag_ms > HARMLESS_LAG_MS { client.lag_ms } else { 0 };
            std::cmp::Reverse((*lost, lag_ms, client.outbound.queued_bytes, sent + delivered))
        });
        (self.stats, self.failure) = (stats, None);
    }

    fn draw(&self, frame: &mut Frame<'_>, scrolled: usize) {
        let mut foot = Vec::new();
        if !self.stats.unheard.is_empty() {
            foot.push(Line::from("Requests that nobody received").bold());
        }
        let unheard = self.stats.unheard.iter().take(usize::from(frame.area().height / 6));
        foot.extend(unheard.map(stats::unheard).map(Line::from));
        foot.push(screen::key_help());
        let sums = stats::totals(&self.stats);
        let heights =
            [Length(1), Length(sums.len() as u16 + 1), Fill(1), Length(foot.len() as u16)];
        let [verdict, totals, clients, rest] = Layout::vertical(heights).areas(frame.area());
        frame.render_widget(self.verdict(), verdict);
        frame.render_widget(Paragraph::new(sums.join("\n")), totals);
        frame.render_widget(self.table(scrolled, clients.width), clients);
        frame.render_widget(Paragraph::new(foot), rest);
    }

    fn verdict(&self) -> Paragraph<'_> {
        let worst = self.clients.first().and_then(|worst| Some((worst, worst.colour()?)));
        let (text, colour) = match (&self.failure, worst) {
            (Some(failure), _) => (format!("The figures are old: {failure}"), Color::Red),
            (None, None) => {
                (format!("All {} clients keep up", self.stats.clients.len()), Color::Green)
            }
            (None, Some((Activity { client, delivered, lost, .. }, colour))) => {
                let waiting = client.outbound.queued_bytes;
                // Without a backlog, what it is given says nothing of what it reads.
                let state = match (waiting, delivered) {
                    (0, _) => "is behind",
                    (_, 0) => "is not reading",
                    _ => "is too slow",
                };
                let harm = match (lost, waiting) {
                    (0, 0) => "messages wait for it".into(),
                    (0, _) => format!("{} waits for it", ByteSize(waiting)),
                    _ => format!("it loses {} messages a second", grouped(*lost)),
                };
                let (name, pid, lag) = (&client.name, client.pid, stats::lag(client));
                (format!("{name:.40} (pid {pid}) {state}: {harm}, and it lags by {lag}"), colour)
            }
        };
        screen::verdict(&text, colour)
    }

    fn table(&self, scrolled: usize, width: u16) -> Table<'_> {
        let row = |[name, figures @ .., uris]: [String; 12]| {
            let figures = figures.map(|figure| Cell::from(Line::from(figure).right_aligned()));
            Row::new([Cell::from(name)].into_iter().chain(figures).chain([Cell::from(uris)]))
        };
        let client_row = |activity @ Activity { client, sent, delivered, lost }: &Activity| {
            let waiting = client.outbound.queued_bytes;
            let cells =
                (waiting * BAR_CELLS).div_ceil(self.stats.backlog_bytes_max.max(1)).min(BAR_CELLS);
            let backlog = if waiting > 0 {
                format!("{} {}", "█".repeat(cells as usize), ByteSize(waiting))
            } else {
                "0".into()
            };
            let Outbound { shed, expired, unread, .. } = client.outbound;
            let [sent, delivered, lost, shed, expired, unread] =
                [*sent, *delivered, *lost, shed.total(), expired, unread].map(grouped);
            let (name, lane) =
                (client.name.clone(), if client.has_lane { "yes" } else { "no" }.into());
            let (pid, lag, uris) =
                (client.pid.to_string(), stats::lag(client), stats::subscriptions(client));
            row([name, pid, lag, backlog, lost, shed, expired, unread, sent, delivered, lane, uris])
                .style(
                    activity.colour().map_or(Style::new(), |colour| Style::new().fg(colour).bold()),
                )
        };
        let rows = self.clients.iter().skip(scrolled).take(500).map(client_row);
        let fitting = COLUMNS.iter().scan(width.saturating_add(1), |left, &(head, width)| {
            *left = left.checked_sub(width + 1)?;
            Some(if head == "SUBSCRIPTIONS" { Min(width) } else { Length(width) })
        });
        Table::new(rows, fitting).header(row(COLUMNS.map(|(head, _)| head.into())).reversed())
    }
}

impl Activity {
    fn colour(&self) -> Option<Color> {
        let is_behind = self.client.outbound.queued > 0 || self.client.lag_ms > HARMLESS_LAG_MS;
        if self.lost > 0 { Some(Color::Red) } else { is_behind.then_some(Color::Yellow) }
    }
}
