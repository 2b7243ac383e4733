//! The manual against the product: its links, its version and its Rust program.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use fims_client::Message;
use fims_testkit::{Bus, PATIENCE, Process, built};

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

/// The lines outside blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().chars();
        kept.filter(|it| it.is_alphanumeric() || " -_".contains(*it))
            .collect::<String>()
            .replace(' ', "-")
            .to_lowercase()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn no_link_is_broken_and_the_readme_leads_to_every_page() {
    let files = path("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages: Vec<_> = files.filter(|file| file.extension().unwrap() == "md").collect();
    let mut broken = Vec::new();
    for page in pages.iter().chain(&["README.md", "CHANGELOG.md"].map(path)) {
        for link in prose(page).split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            if !target.exists()
                || !anchor.is_empty() && !anchors(&target).iter().any(|it| it == anchor)
            {
                broken.push(format!("{}: {link}", page.file_name().unwrap().display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    let readme = read("README.md");
    for page in pages {
        assert!(
            readme.contains(&format!("(docs/{}", page.file_name().unwrap().display())),
            "{page:?}"
        );
    }
}

#[test]
fn there_is_one_version() {
    let version = env!("CARGO_PKG_VERSION");
    assert!(read("bindings/browser/package.json").contains(&format!("\"version\": \"{version}\"")));
    assert!(read("CHANGELOG.md").contains(&format!("\n## {version}\n")));
    let folders = ["", "bindings", "testing"].map(|folder| path(folder).read_dir().unwrap());
    let manifests =
        folders.into_iter().flatten().map(|entry| entry.unwrap().path().join("Cargo.toml"));
    for manifest in manifests.filter(|it| it.exists() && !it.ends_with("fuzz/Cargo.toml")) {
        assert!(
            fs::read_to_string(&manifest).unwrap().contains("\nversion.workspace = true"),
            "{manifest:?}"
        );
    }
}

#[test]
fn the_readmes_rust_program_runs() {
    let readme = read("README.md");
    let program = readme.split_once("```rust\n").unwrap().1.split_once("```").unwrap().0;
    assert!(read("client/examples/commissioning.rs").ends_with(program));
    let bus = Bus::start_with(|config, _| config.retain = vec!["/components".into()]);
    let client = bus.client();
    let _responders = ["/ess/1/soc", "/site/mode"].map(|uri| {
        let responder =
            Process::start(&mut bus.command(built().join("fims_echo"), &["-u", uri, "-b", "87"]));
        client.wait_for_responder(uri, PATIENCE).unwrap();
        responder
    });
    client.send(&Message::new("pub", "/components/ess_1/active_power").body("500")).unwrap();
    let (output, writer) = std::io::pipe().unwrap();
    let _example =
        Process::start(bus.command(built().join("examples/commissioning"), &[]).stdout(writer));
    let lines: Vec<_> = BufReader::new(output).lines().take(2).map(Result::unwrap).collect();
    assert_eq!(lines, ["87", "/components/ess_1/active_power 500"]);
}
