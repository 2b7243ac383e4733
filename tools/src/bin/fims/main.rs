//! `fims`: the operator's command.

mod bus_flags;
mod doctor;
mod keygen;
mod last;
mod libfims;
mod listen;
mod pace;
mod parsers;
mod record;
mod recording;
mod replay;
mod run;
mod selection;
mod send;
mod stats;
mod top;
mod unseal;
mod wait;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use clap::{CommandFactory, Parser};
use fims_client::Frame;
use fims_tools::{describe, help_footer};

use self::bus_flags::BusFlags;
use self::recording::json_lines;

/// Looks at a fims bus, talks on it, and records and replays it
///
/// The exit status is 0 for success, 1 for a failure and 2 for a wrong command line. A time must
/// have a unit, as in 500ms.
#[derive(Parser)]
#[command(name = "fims", version, after_help = help_footer(&["fims listen /site", "fims help replay"]).trim().to_owned())]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    bus: BusFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the broker's totals, its clients, and the requests that nobody received
    #[command(after_help = examples(&["stats", "stats --json"]))]
    Stats(Output),
    /// Show the broker's clients live, with the slowest first
    #[command(after_help = examples(&["top --interval 500ms"]))]
    Top(top::Top),
    /// Send one message
    ///
    /// It exits with 1 if the message is denied, or if it is a command (any method but pub) that
    /// has no responder. Watchers such as fims listen hear it, but are no responders.
    #[command(after_help = examples(&["send pub /site/soc 87", "send set /site/mode -f mode.json"]))]
    Send(send::Outgoing),
    /// Send one request, and print the body of its reply, or of every reply
    #[command(after_help = examples(&["request get /site/soc", "request get /version --all --timeout 1s"]))]
    Request(send::Request),
    /// Print messages as they come
    ///
    /// It is no responder unless it is in a group. It outlasts a restart of the broker. If it has
    /// missed messages it says so at once, and exits with 1 at the end.
    #[command(after_help = examples(&["listen /site -m set,del", "listen --last '/ess/*/soc'"]))]
    Listen(listen::Listen),
    /// Print the last values that the broker keeps, or drop them
    #[command(after_help = examples(&["last /components", "last --drop /components/ess_1"]))]
    Last(last::Last),
    /// Wait until a request to a URI would have a responder
    #[command(after_help = examples(&["wait /dbi --timeout 30s"]))]
    Wait(wait::Wait),
    /// Write messages to a file, until interrupted
    ///
    /// It is no responder. If it has missed messages it marks the gap in the file, carries on, and
    /// exits with 1 at the end.
    #[command(after_help = examples(&["record site.jsonl /components /site --duration 10min"]))]
    Record(record::Record),
    /// Send the pubs of a recording, or of what fims_listen printed
    ///
    /// It exits with 1 if the recording has a gap, if a message cannot be read or is denied, or if
    /// there is nothing to send. With a key, a body that is still sealed is opened and sealed afresh.
    #[command(after_help = examples(&["replay site.jsonl --speed 10", "replay site.jsonl --commands --dry-run"]))]
    Replay(replay::Replay),
    /// Make a key for sealing bodies
    #[command(after_help = examples(&["keygen site.key"]))]
    Keygen(keygen::Keygen),
    /// Run a C++ program on this release's libfims.so
    ///
    /// The exit status is the program's, or 127 if it is not found, or 126 if it cannot be run on
    /// this library.
    #[command(after_help = examples(&["run -- ./ess_controller --config site.json"]))]
    Run(run::Run),
    /// Check this host and the socket, or a C++ program, and say how to mend what is amiss
    #[command(after_help = examples(&["doctor", "doctor ./ess_controller"]))]
    Doctor(doctor::Doctor),
    /// Print a shell's completions
    #[command(after_help = examples(&["completions bash"]))]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(clap::Args)]
struct Output {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Output {
    /// One line for a message. Only a last value has an age.
    fn write_message(
        &self,
        to: &mut impl Write,
        frame: &Frame<'_>,
        age: Option<Duration>,
    ) -> io::Result<()> {
        if self.json {
            return json_lines::write_message(to, SystemTime::now(), frame, age);
        }
        let now = jiff::ZonedDateTime::now();
        writeln!(to, "{} {}", now.strftime("%H:%M:%S.%3f"), describe(frame, age))
    }
}

fn examples(lines: &[&str]) -> String {
    format!("Examples:\n  fims {}", lines.join("\n  fims "))
}

fn main() -> ExitCode {
    let Arguments { command, bus } = Arguments::try_parse().unwrap_or_else(|error| {
        let _ = error.print();
        if error.use_stderr() {
            fims_tools::note_invisible_arguments("fims");
        }
        std::process::exit(error.exit_code())
    });
    fims_tools::finish("fims", || match command {
        Command::Stats(output) => stats::run(&bus, output.json),
        Command::Top(top) => top.run(&bus),
        Command::Send(message) => message.send(&bus),
        Command::Request(request) => request.run(&bus),
        Command::Listen(listen) => listen.run(&bus),
        Command::Last(last) => last.run(&bus),
        Command::Wait(wait) => wait.run(&bus),
        Command::Record(record) => record.run(&bus),
        Command::Replay(replay) => replay.run(&bus),
        Command::Keygen(keygen) => keygen.run(),
        Command::Run(run) => run.run(&bus),
        Command::Doctor(doctor) => doctor.run(&bus),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "fims", &mut script);
            Ok(fims_tools::print(&script)?)
        }
    })
}

fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(fims_tools::print((serde_json::to_string_pretty(value)? + "\n").as_bytes())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_of_itself_that_parses() {
        let program = Arguments::command();
        for command in program.get_subcommands().chain([&program]) {
            let (name, help) = (command.get_name(), command.clone().render_help().to_string());
            let examples = help.split_once("Examples:\n").expect(name).1;
            for line in examples.lines() {
                let words: Vec<_> =
                    line.split_whitespace().map(|it| it.trim_matches('\'')).collect();
                let error = Arguments::try_parse_from(&words).err().filter(|it| it.use_stderr());
                assert!(error.is_none() && words[..2].contains(&name), "{line}: {error:?}");
            }
        }
    }
}
