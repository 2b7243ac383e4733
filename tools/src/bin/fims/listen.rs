//! `fims listen`.

use std::io::{self, BufWriter, StdoutLock, Write};

use fims_client::{Error, Incoming, Subscription};
use fims_tools::note;

use crate::selection::{Selection, Sink};
use crate::{BusFlags, Output};

#[derive(clap::Args)]
pub struct Listen {
    #[command(flatten)]
    selection: Selection,
    /// Begin with the last values that the broker keeps
    #[arg(long)]
    last: bool,
    /// Be a responder in this queue group, of whose members only one gets each message
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Do not count as a responder, which is the default without --group
    #[arg(long, conflicts_with = "group")]
    passive: bool,
    #[command(flatten)]
    output: Output,
}

struct Printer<'a>(&'a Output, BufWriter<StdoutLock<'a>>);

impl Listen {
    pub fn run(&self, bus: &BusFlags) -> anyhow::Result<()> {
        let mut options = Subscription::to("/");
        (options.wants_last_values, options.group) =
            (self.last, self.group.as_deref().map(str::as_bytes));
        options.is_passive = self.group.is_none();
        let output = BufWriter::with_capacity(64 << 10, io::stdout().lock());
        let mut subscribed = self.selection.subscribe(bus, "listen", options)?;
        subscribed.follow(&mut Printer(&self.output, output))?;
        subscribed.check_gaps()
    }
}

impl Sink for Printer<'_> {
    fn message(&mut self, message: &Incoming<'_>) -> io::Result<()> {
        self.0.write_message(&mut self.1, message, message.last_value_age())
    }

    fn notice(&mut self, notice: &Error) -> io::Result<()> {
        self.flush().map(|()| note(format_args!("fims: {notice}")))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}
