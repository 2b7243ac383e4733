//! `fims top`.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytesize::ByteSize;
use fims_client::{Client, Stats};
use fims_wire::stats::ClientStats;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::Constraint::{self, Fill, Length, Max};
use ratatui::layout::Layout;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Cell, Paragraph, Row, Table};
use ratatui::{DefaultTerminal, Frame};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::BusFlags;
use crate::stats::{self, grouped};

const COLUMNS: [(&str, Constraint); 11] = [
    ("NAME", Max(20)),
    ("PID", Length(7)),
    ("UID", Length(5)),
    ("LANE", Length(4)),
    ("SENT/s", Length(9)),
    ("READ/s", Length(9)),
    ("BACKLOG", Length(15)),
    ("LAG", Length(6)),
    ("SHED/s", Length(9)),
    ("SHED", Length(11)),
    ("SUBSCRIPTIONS", Fill(1)),
];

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
    shed: u64,
}

#[derive(Default)]
struct View {
    stats: Stats,
    /// The worst first.
    clients: Vec<Activity>,
    failure: Option<String>,
    scrolled: usize,
}

impl Top {
    pub fn run(&self, bus: &BusFlags) -> anyhow::Result<()> {
        ensure!(
            std::io::stdout().is_terminal(),
            "top needs a terminal; fims stats --json is for scripts"
        );
        let mut client = stats::connect(bus, "top")?;
        let mut view = View { stats: client.stats()?, ..View::default() };
        // The screen says when the broker is away, and a warning would tear it.
        log::set_max_level(log::LevelFilter::Off);
        let outcome = ratatui::try_init()
            .and_then(|mut terminal| self.watch(&mut terminal, &mut client, &mut view));
        ratatui::restore();
        Ok(outcome?)
    }

    fn watch(
        &self,
        terminal: &mut DefaultTerminal,
        client: &mut Client,
        view: &mut View,
    ) -> std::io::Result<()> {
        let is_ended = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, is_ended.clone())?;
        }
        let (mut looked_at, mut interval) = (Instant::now(), INTERVAL_MIN);
        while !is_ended.load(Ordering::Relaxed) {
            if event::poll(interval.saturating_sub(looked_at.elapsed()).min(INTERVAL_MIN))? {
                let Event::Key(key) = event::read()? else { continue };
                match key.code {
                    KeyCode::Char('q') | KeyCode::Esc => break,
                    KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => break,
                    KeyCode::Down => {
                        view.scrolled += usize::from(view.scrolled + 1 < view.clients.len())
                    }
                    KeyCode::Up => view.scrolled = view.scrolled.saturating_sub(1),
                    _ => {}
                }
            }
            if looked_at.elapsed() >= interval {
                match client.stats() {
                    Ok(stats) => view.update(stats, looked_at.elapsed()),
                    Err(error) => view.failure = Some(error.to_string()),
                }
                (looked_at, interval) = (Instant::now(), INTERVAL_MIN.max(*self.interval));
            }
            terminal.draw(|frame| view.draw(frame))?;
        }
        Ok(())
    }
}

impl View {
    fn update(&mut self, stats: Stats, elapsed: Duration) {
        let counts = |ClientStats { inbound, outbound, .. }: &ClientStats| {
            [inbound.received - inbound.control, outbound.written, outbound.shed.total()]
        };
        let rate = |count: u64| (count as f64 / elapsed.as_secs_f64()).ceil() as u64;
        let activity = |client: &ClientStats| {
            let place = self.stats.clients.binary_search_by_key(&client.id, |before| before.id);
            let before = place.map_or([0; 3], |place| counts(&self.stats.clients[place]));
            let [sent, delivered, shed] =
                [0, 1, 2].map(|index| rate(counts(client)[index].saturating_sub(before[index])));
            Activity { client: client.clone(), sent, delivered, shed }
        };
        self.clients = stats.clients.iter().map(activity).collect();
        self.clients.sort_by_key(|Activity { client, sent, delivered, shed }| {
            std::cmp::Reverse((*shed, client.outbound.queued_bytes, sent + delivered))
        });
        (self.stats, self.failure) = (stats, None);
    }

    fn draw(&self, frame: &mut Frame<'_>) {
        let mut foot = Vec::new();
        if !self.stats.unheard.is_empty() {
            foot.push(Line::from("Requests that nobody received").bold());
        }
        let unheard = self.stats.unheard.iter().take(usize::from(frame.area().height / 6));
        foot.extend(unheard.map(stats::unheard).map(Line::from));
        foot.push(Line::from("q quits, the arrows scroll").dim());
        let heights = [Length(1), Length(3), Fill(1), Length(foot.len() as u16)];
        let [verdict, totals, clients, rest] = Layout::vertical(heights).areas(frame.area());
        frame.render_widget(self.verdict(), verdict);
        frame.render_widget(Paragraph::new(stats::totals(&self.stats).join("\n")), totals);
        frame.render_widget(self.table(), clients);
        frame.render_widget(Paragraph::new(foot), rest);
    }

    fn verdict(&self) -> Paragraph<'_> {
        let worst = self.clients.first().and_then(|worst| Some((worst, worst.colour()?)));
        let (text, colour) = match (&self.failure, worst) {
            (Some(failure), _) => (format!("The figures are old: {failure}"), Color::Red),
            (None, None) => {
                (format!("All {} clients keep up", self.stats.clients.len()), Color::Green)
            }
            (None, Some((Activity { client, delivered, shed, .. }, colour))) => {
                let state = if *delivered == 0 { "is not reading" } else { "is too slow" };
                let harm = match shed {
                    0 => format!("{} waits for it", ByteSize(client.outbound.queued_bytes)),
                    _ => format!("it loses {} messages a second", grouped(*shed)),
                };
                let (name, pid, lag) = (&client.name, client.pid, stats::lag(client));
                (format!("{name:.40} (pid {pid}) {state}: {harm}, and it lags by {lag}"), colour)
            }
        };
        Paragraph::new(format!(" {text}")).style(Style::new().fg(colour).reversed().bold())
    }

    fn table(&self) -> Table<'_> {
        let row = |[name, figures @ .., uris]: [String; 11]| {
            let figures = figures.map(|figure| Cell::from(Line::from(figure).right_aligned()));
            Row::new([Cell::from(name)].into_iter().chain(figures).chain([Cell::from(uris)]))
        };
        let client_row = |activity @ Activity { client, sent, delivered, shed }: &Activity| {
            let waiting = client.outbound.queued_bytes;
            let cells =
                (waiting * BAR_CELLS).div_ceil(self.stats.backlog_bytes_max.max(1)).min(BAR_CELLS);
            let backlog = if waiting > 0 {
                format!("{} {}", "█".repeat(cells as usize), ByteSize(waiting))
            } else {
                "0".into()
            };
            let [sent, delivered, shed, in_all] =
                [*sent, *delivered, *shed, client.outbound.shed.total()].map(grouped);
            let [pid, uid] = [client.pid, client.uid].map(|id| id.to_string());
            let (name, lane) = (client.name.clone(), if client.has_lane { "yes" } else { "no" });
            let (lag, uris) = (stats::lag(client), stats::subscriptions(client));
            row([name, pid, uid, lane.into(), sent, delivered, backlog, lag, shed, in_all, uris])
                .style(
                    activity.colour().map_or(Style::new(), |colour| Style::new().fg(colour).bold()),
                )
        };
        let rows = self.clients.iter().skip(self.scrolled).take(500).map(client_row);
        Table::new(rows, COLUMNS.map(|(_, width)| width))
            .header(row(COLUMNS.map(|(head, _)| head.into())).reversed())
    }
}

impl Activity {
    fn colour(&self) -> Option<Color> {
        match (self.shed, self.client.outbound.queued) {
            (0, 0) => None,
            (0, _) => Some(Color::Yellow),
            _ => Some(Color::Red),
        }
    }
}
