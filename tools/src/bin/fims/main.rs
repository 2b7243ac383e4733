//! `fims`: the operator's command.

mod bus_flags;
mod destination;
mod doctor;
mod export;
mod fields;
mod info;
mod keygen;
mod last;
mod libfims;
mod listen;
mod pace;
mod parsers;
mod record;
mod recording;
mod replay;
mod requests;
mod run;
mod screen;
mod selection;
mod send;
mod source;
mod spreadsheet;
mod stats;
mod table;
mod time;
mod top;
mod traffic;
mod unseal;
mod uris;
mod wait;
mod who;

use std::io::{self, BufWriter, StdoutLock};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use fims_tools::help_footer;

use self::bus_flags::BusFlags;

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
    /// Show each URI's rate, bytes, age and sender, and mark those that are overdue
    ///
    /// On a terminal the table is live. Otherwise, or with --json, it is printed once, after five
    /// seconds or what --duration says.
    #[command(after_help = examples(&["uris /components", "uris -r /var/lib/fims-black-box --from 03:10 --to 03:12"]))]
    Uris(uris::Uris),
    /// Show who hears a URI, and who sends to it
    ///
    /// It watches for senders for three seconds, or for what --duration says.
    #[command(after_help = examples(&["who /components/ess_1", "who /site/mode -m set --duration 1min"]))]
    Who(who::Who),
    /// Pair each request with its reply and the time that took, and show those that got none
    ///
    /// A request is a message with a replyto. It hears the whole bus, since a reply can go anywhere.
    #[command(after_help = examples(&["requests /components", "requests --unanswered --timeout 1s"]))]
    Requests(requests::Requests),
    /// Send one message
    ///
    /// It exits with 1 if the message is denied, or if it is a command (any method but pub) that
    /// has no responder. Watchers such as fims listen hear it, but are no responders.
    #[command(after_help = examples(&["send pub /site/soc 87", "send set /site/mode -f mode.json"]))]
    Send(send::Outgoing),
    /// Send one request, and print the body of its reply, or of every reply
    #[command(after_help = examples(&["request get /site/soc", "request get /version --all --timeout 1s"]))]
    Request(send::Request),
    /// Print messages as they come, or some of their fields
    ///
    /// It is no responder unless it is in a group. It outlasts a restart of the broker. If it has
    /// missed messages it says so at once, and exits with 1 at the end.
    #[command(after_help = examples(&["listen /site -m set,del", "listen --last '/ess/*/soc'", "listen /ess -f soc -f cells.0.voltage --changes", "listen /ess -f soc --csv -r site.jsonl"]))]
    Listen(listen::Listen),
    /// Print the last values that the broker keeps, or drop them
    #[command(after_help = examples(&["last /components", "last --drop /components/ess_1"]))]
    Last(last::Last),
    /// Wait until a request to a URI would have a responder
    #[command(after_help = examples(&["wait /dbi --timeout 30s"]))]
    Wait(wait::Wait),
    /// Write messages to a file, or keep a black box in a folder, until interrupted
    ///
    /// A path that is a folder or ends in /, or any of --keep and the --rotate flags, makes it a black
    /// box: it compresses, begins new files and removes the oldest. It is no responder. If it has
    /// missed messages it marks the gap in the recording, carries on, and exits with 1 at the end.
    #[command(after_help = examples(&["record site.jsonl /components /site --duration 10min", "record black-box/ --keep 20GiB", "record trip.jsonl -r black-box --from 03:10 --to 03:15"]))]
    Record(record::Record),
    /// Say what is in recordings
    ///
    /// It exits with 1 if one is damaged.
    #[command(after_help = examples(&["info /var/lib/fims-black-box site.jsonl"]))]
    Info(info::Info),
    /// Write messages as CSV for a spreadsheet, or as MCAP for Foxglove or PlotJuggler
    #[command(after_help = examples(&["export trip.mcap -r black-box --from 03:10 --to 03:15", "export soc.csv /ess -f soc --duration 1min"]))]
    Export(export::Export),
    /// Send the pubs of a recording, or of what fims_listen printed
    ///
    /// It exits with 1 if the recording has a gap, if a message cannot be read or is denied, or if
    /// there is nothing to send. With a key, a body that is still sealed is opened and sealed afresh.
    #[command(after_help = examples(&["replay site.jsonl --speed 10", "replay black-box /ess --from 03:10 --commands --dry-run"]))]
    Replay(replay::Replay),
    /// Make a key for sealing bodies
    #[command(after_help = examples(&["keygen site.key"]))]
    Keygen(keygen::Keygen),
    /// Run a C++ or Node program on this release's libraries
    ///
    /// The exit status is the program's, or 127 if it is not found, or 126 if it cannot be run on
    /// this library.
    #[command(after_help = examples(&["run -- ./ess_controller --config site.json", "run -- node app.js"]))]
    Run(run::Run),
    /// Check this host and the socket, or a C++, Go or Node program, and say how to mend what is amiss
    #[command(after_help = examples(&["doctor", "doctor ./ess_controller", "doctor app.js"]))]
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
        Command::Uris(uris) => uris.run(&bus),
        Command::Who(who) => who.run(&bus),
        Command::Requests(requests) => requests.run(&bus),
        Command::Send(message) => message.send(&bus),
        Command::Request(request) => request.run(&bus),
        Command::Listen(listen) => listen.run(&bus),
        Command::Last(last) => last.run(&bus),
        Command::Wait(wait) => wait.run(&bus),
        Command::Record(record) => record.run(&bus),
        Command::Info(info) => info.run(),
        Command::Export(export) => export.run(&bus),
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

/// For lines that are safe on a terminal. It holds little, since what it holds for a blocked reader
/// counts as read, and would hide the lag.
fn lines_output() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(libc::PIPE_BUF, io::stdout().lock())
}

fn print_lines(lines: impl IntoIterator<Item = String>) -> io::Result<()> {
    fims_tools::print(lines.into_iter().map(|line| line + "\n").collect::<String>().as_bytes())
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
