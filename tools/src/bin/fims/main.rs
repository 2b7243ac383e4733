//! `fims`: the operator's command.

mod connection;
mod doctor;
mod keygen;
mod last;
mod libfims;
mod listen;
mod pace;
mod record;
mod recording;
mod replay;
mod run;
mod selection;
mod send;
mod stats;
mod top;
mod wait;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use clap::{CommandFactory, Parser};
use fims_client::Frame;
use fims_tools::describe;

use self::connection::Connection;
use self::recording::json_lines;

/// Looks at a fims bus, talks on it, and records and replays it
///
/// The exit status is 0 for success, 1 for a failure and 2 for a wrong command line.
#[derive(Parser)]
#[command(name = "fims", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the broker's totals, its clients, and the requests that nobody received
    Stats(Output),
    /// Show the same live, with the slowest clients first
    Top(top::Top),
    /// Send one message
    Send(send::Outgoing),
    /// Send one request, and print the body of its reply, or of every reply
    Request(send::Request),
    /// Print messages as they come
    Listen(listen::Listen),
    /// Print the last values that the broker keeps, or drop them
    Last(last::Last),
    /// Wait until a request to a URI would have a responder
    Wait(wait::Wait),
    /// Write messages to a file, until interrupted
    Record(record::Record),
    /// Send the messages of a recording, or of what fims_listen printed
    Replay(replay::Replay),
    /// Make a key for sealing bodies
    Keygen(keygen::Keygen),
    /// Run a C++ program on this release's libfims.so
    Run(run::Run),
    /// Check this host and the socket, or a C++ program, and say how to mend what is amiss
    Doctor(doctor::Doctor),
    /// Print a shell's completions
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

fn main() -> ExitCode {
    let Arguments { command, connection } = Arguments::parse();
    fims_tools::finish("fims", || match command {
        Command::Stats(output) => stats::run(&connection, output.json),
        Command::Top(top) => top.run(&connection),
        Command::Send(message) => message.send(&connection),
        Command::Request(request) => request.run(&connection),
        Command::Listen(listen) => listen.run(&connection),
        Command::Last(last) => last.run(&connection),
        Command::Wait(wait) => wait.run(&connection),
        Command::Record(record) => record.run(&connection),
        Command::Replay(replay) => replay.run(&connection),
        Command::Keygen(keygen) => keygen.run(),
        Command::Run(run) => run.run(&connection),
        Command::Doctor(doctor) => doctor.run(&connection),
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
