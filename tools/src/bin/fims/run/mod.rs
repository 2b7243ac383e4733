//! `fims run`. This process becomes the program, so its pid, signals and exit status are the program's.

pub mod node;
#[allow(unsafe_code)]
mod sigpipe;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use fims_tools::note;

use crate::BusFlags;
use crate::libfims::{self, Library};

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    library: Library,
    /// The program, and then its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Run {
    /// Returns only if the library cannot be used.
    pub fn run(&self, bus: &BusFlags) -> anyhow::Result<()> {
        let (program, arguments) = (&self.command[0], &self.command[1..]);
        let mut command = Command::new(program);
        command.args(arguments);
        // The program may change its folder before it connects.
        let whole = |path| std::path::absolute(path).unwrap_or_default();
        command.envs(bus.flags.variables().map(|(name, path)| (name, whole(path))));
        let library = self.library.find()?;
        let _open = libfims::preload(&mut command, &library)?;
        // AddressSanitizer refuses to start behind a preloaded library, though ours replaces none of
        // the functions that it must see.
        prepend(&mut command, "ASAN_OPTIONS", "verify_asan_link_order=0".into());
        // The command may be a script that starts Node.
        match node::find_preload(&library) {
            Ok(preload) => prepend(&mut command, "NODE_OPTIONS", node::option_for(&preload)),
            Err(error) if node::is_node(program) => return Err(error),
            Err(_) => {}
        }
        if let Some(why) =
            which::which(program).ok().and_then(|it| libfims::why_preloading_fails(&it))
        {
            // The original's library would ignore the key, and send plain bodies.
            note(format_args!("fims: cannot run {program:?}: {why}"));
            std::process::exit(126);
        }
        sigpipe::pass_on(&mut command);
        let error = command.exec();
        note(format_args!("fims: cannot run {program:?}: {error}"));
        // As a shell does.
        std::process::exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
    }
}

/// Puts an option ahead of those that the variable has already.
fn prepend(command: &mut Command, variable: &str, mut options: OsString) {
    options.extend(std::env::var_os(variable).into_iter().flat_map(|own| [" ".into(), own]));
    command.env(variable, options);
}
