//! `fims doctor`

mod cpp;
mod go;
mod host;
mod node;
mod original;

use std::ffi::{OsStr, OsString};

use anyhow::{Context, ensure};
use fims_tools::print;
use serde::Serialize;

use crate::libfims::Library;
use crate::{BusFlags, Output, print_json};

#[derive(clap::Args)]
pub struct Doctor {
    /// Say instead whether this C++ program, Go program or Node script uses our library, how to move it, and how to go back
    program: Option<OsString>,
    #[command(flatten)]
    library: Library,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// The bus works, but not at its best.
    Warning,
    Failure,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    found: String,
    fix: Option<String>,
}

impl Doctor {
    pub fn run(&self, bus: &BusFlags) -> anyhow::Result<()> {
        let findings = match &self.program {
            Some(program) => self.findings_on(program)?,
            None => host::findings(bus)?,
        };
        if self.output.json {
            print_json(&findings)?;
        } else {
            for Finding { check, status, found, fix } in &findings {
                let status = ["ok", "warning", "FAILURE"][*status as usize];
                let fix =
                    fix.as_ref().map(|fix| format!("{:22}Fix: {fix}\n", "")).unwrap_or_default();
                print(format!("{status:9}{check:13}{found}\n{fix}").as_bytes())?;
            }
        }
        let has_failed = findings.iter().any(|finding| finding.status == Status::Failure);
        ensure!(!has_failed, "a check has failed");
        Ok(())
    }

    fn findings_on(&self, name: &OsStr) -> anyhow::Result<Vec<Finding>> {
        if let Some(findings) = node::findings(name, &self.library)? {
            return Ok(findings);
        }
        let cannot_check = || format!("cannot check {name:?}");
        let program = which::which(name).with_context(cannot_check)?;
        let bytes = std::fs::read(&program).with_context(cannot_check)?;
        go::findings(&bytes).map_or_else(|| cpp::findings(&program, &self.library), Ok)
    }
}

fn fine(check: &'static str, found: impl Into<String>) -> Finding {
    Finding { check, status: Status::Ok, found: found.into(), fix: None }
}

fn warning(check: &'static str, found: impl Into<String>, fix: &str) -> Finding {
    Finding { status: Status::Warning, fix: Some(fix.into()), ..fine(check, found) }
}

fn warning_if(is_amiss: bool, check: &'static str, found: String, fix: &str) -> Finding {
    if is_amiss { warning(check, found, fix) } else { fine(check, found) }
}

fn failure(check: &'static str, found: String, fix: Option<&str>) -> Finding {
    Finding { check, status: Status::Failure, found, fix: fix.map(Into::into) }
}
