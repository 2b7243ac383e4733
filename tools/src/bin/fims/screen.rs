//! The whole terminal, for a live table.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::Paragraph;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// Dropping it gives the terminal back.
pub struct Screen {
    pub terminal: DefaultTerminal,
    /// The first row that is shown.
    pub scrolled: usize,
    is_ended: Arc<AtomicBool>,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        // The screen says when the broker is away, and a warning would tear it.
        log::set_max_level(log::LevelFilter::Off);
        let is_ended = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, is_ended.clone())?;
        }
        let terminal = ratatui::try_init().inspect_err(|_| ratatui::restore())?;
        Ok(Self { terminal, scrolled: 0, is_ended })
    }

    pub fn is_ended(&self) -> bool {
        self.is_ended.load(Ordering::Relaxed)
    }

    /// Waits this long for the first. Says whether any came, or the window changed.
    pub fn take_keys(&mut self, wait: Duration, rows: usize) -> io::Result<bool> {
        let mut has_come = false;
        while !self.is_ended() && event::poll(if has_come { Duration::ZERO } else { wait })? {
            has_come = true;
            let Event::Key(key) = event::read()? else { continue };
            let page = usize::from(self.terminal.size()?.height / 2);
            let is_control = key.modifiers.contains(KeyModifiers::CONTROL);
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => self.is_ended.store(true, Ordering::Relaxed),
                KeyCode::Char('c') if is_control => self.is_ended.store(true, Ordering::Relaxed),
                KeyCode::Down => self.scrolled += 1,
                KeyCode::PageDown => self.scrolled += page,
                KeyCode::Up => self.scrolled = self.scrolled.saturating_sub(1),
                KeyCode::PageUp => self.scrolled = self.scrolled.saturating_sub(page),
                _ => {}
            }
            self.scrolled = self.scrolled.min(rows.saturating_sub(1));
        }
        Ok(has_come)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        ratatui::restore();
    }
}

/// The top line, which sums the table up.
pub fn verdict(text: &str, colour: Color) -> Paragraph<'static> {
    Paragraph::new(format!(" {text}")).style(Style::new().fg(colour).reversed().bold())
}

pub fn key_help() -> Line<'static> {
    Line::from("q quits; the arrows and the page keys scroll").dim()
}
