//! What `fims record` and `fims export` share: the file, the spinner, and the last words.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use fims_tools::note;
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::SIGXFSZ;

use crate::selection::Selection;
use crate::source::{LOOK_INTERVAL, Source};
use crate::{Output, print_json};

#[derive(clap::Args)]
pub struct Destination {
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    output: Output,
}

impl Destination {
    pub fn check(&self, path: &Path, selection: &Selection) -> Result<()> {
        let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        let input = selection.recording.as_deref().and_then(identity);
        let is_input = input.is_some() && input == identity(path);
        ensure!(!is_input, "{} is the recording that is to be read", path.display());
        let is_shared = self.output.json && path == Path::new("-");
        ensure!(!is_shared, "--json and the recording cannot share standard output");
        Ok(())
    }

    /// Only its owner may read it, since it holds bodies as this client's key has opened them.
    pub fn create(&self, path: &Path) -> Result<File> {
        let create = || {
            if path == Path::new("-") {
                return io::stdout().as_fd().try_clone_to_owned().map(File::from);
            }
            let mut options = File::options();
            options.write(true).create(true).create_new(!self.force).mode(0o600);
            let file = options.open(path)?;
            let metadata = file.metadata()?;
            if self.force && metadata.is_file() {
                if metadata.permissions().mode() & 0o077 != 0 {
                    file.set_permissions(Permissions::from_mode(0o600))?;
                }
                file.set_len(0)?;
            }
            Ok(file)
        };
        create().with_context(|| format!("cannot create {}", path.display()))
    }

    /// `write` counts the messages that it has stored on the spinner that it is given.
    pub fn fill(
        &self,
        mut source: Source<'_>,
        verb: &str,
        write: impl FnOnce(&mut Source<'_>, ProgressBar) -> Result<()>,
    ) -> Result<()> {
        // So a limit on the file's size is an error like any other.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
        let template = "{spinner} {human_pos} messages in {elapsed}; Ctrl-C stops";
        let spinner =
            ProgressBar::new_spinner().with_style(ProgressStyle::with_template(template)?);
        if !spinner.is_hidden() {
            spinner.enable_steady_tick(LOOK_INTERVAL);
        }
        source.report_round(Some(spinner.clone()));
        let outcome = write(&mut source, spinner.clone());
        spinner.finish_and_clear();
        let messages = spinner.position();
        match self.output.json {
            true => {
                print_json(&serde_json::json!({ "messages": messages, "gaps": source.gaps() }))?
            }
            false => note(format_args!("fims: messages {verb}: {messages}")),
        }
        outcome.and_then(|()| source.check_gaps())
    }
}
