//! The manual against the product: its links, its version, and its examples as a user types them.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use fims_testkit::{Folder, PATIENCE, built};
use rustix::process::{Pid, Signal, kill_process_group};

/// Gives the manual's `cargo` commands what the tests have built already, and refuses any other.
const CARGO: &str = r#"
PATH=$BUILT:$PATH
cargo() {
    mkdir -p target/release
    case $* in
        "install "*) ;;
        "build --release -p libfims") ln -s "$BUILT/libfims.so" target/release ;;
        "build --release -p fims-c") ln -s "$BUILT/libfims_c.so" target/release ;;
        "run -p fims-client --example "*) "$BUILT/examples/$5" ;;
        *) false ;;
    esac
}"#;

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

/// The blocks of code in this language that stand directly under a heading.
fn blocks(page: &str, heading: &str, language: &str) -> Vec<String> {
    let text = read(page);
    let section = text.split_once(&format!("# {heading}\n")).unwrap().1.split("\n## ").next();
    let blocks = section.unwrap().split("```").skip(1).step_by(2);
    blocks
        .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.into()))
        .collect()
}

/// A shell at the top of a stand-in for a clone. All that it starts ends with it.
struct Terminal {
    shell: Child,
    output: Lines<BufReader<ChildStdout>>,
    clone: Folder,
}

impl Terminal {
    fn open() -> Self {
        let clone = Folder::default();
        symlink(path("bindings"), clone.path().join("bindings")).unwrap();
        let (programs, mut command) = (built(), Command::new("timeout"));
        command.args([&PATIENCE.as_secs().to_string(), "bash", "-e"]).process_group(0);
        command.current_dir(clone.path()).env("TMPDIR", clone.path()).env("BUILT", programs);
        // Cargo sets this for a test, and it would hide a library that a user's program cannot find.
        command.env_remove("LD_LIBRARY_PATH");
        let mut shell = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(shell.stdout.take().unwrap()).lines();
        let mut terminal = Self { shell, output, clone };
        terminal.enter(CARGO);
        terminal
    }

    fn with_broker() -> Self {
        let mut terminal = Self::open();
        terminal.enter(&blocks("docs/try-it.md", "Starting a broker", "sh")[0]);
        terminal
    }

    fn enter(&mut self, commands: &str) {
        writeln!(self.shell.stdin.as_ref().unwrap(), "{commands}").unwrap();
    }

    /// Enters the commands, and gives the next line of output.
    fn ask(&mut self, commands: &str) -> String {
        self.enter(commands);
        self.output.next().expect("nothing was printed").unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.shell), Signal::KILL);
        let _ = self.shell.wait();
    }
}

/// `scripts/test-package` runs the rest, which needs the gateway's usual port.
#[test]
fn try_it_prints_what_it_says() {
    let mut terminal = Terminal::with_broker();
    let heard = terminal.ask(&blocks("docs/try-it.md", "Publishing and listening", "sh")[0]);
    assert!(heard.contains("pub /site/soc from fims send") && heard.ends_with(": 87"), "{heard}");
    let reply = terminal.ask(&blocks("docs/try-it.md", "Asking and answering", "sh")[0]);
    assert_eq!(reply, r#""run""#);
}

#[test]
fn the_readmes_rust_program_outlasts_a_get_and_any_body() {
    let [commands, programs] =
        ["sh", "rust"].map(|it| blocks("README.md", "One program in three languages", it));
    assert!(read("client/examples/commissioning.rs").ends_with(&programs[0]));
    let (mut terminal, power) = (Terminal::open(), "/components/ess_1/active_power");
    terminal.enter(&commands[0]);
    assert_eq!(terminal.ask(&format!("{} &", commands[3].trim_end())), "87");
    assert_eq!(terminal.ask(""), format!("{power} 500"));
    terminal.enter(&format!("fims_send -m get -u {power}"));
    assert_eq!(terminal.ask(&format!("fims send pub {power} off")), format!("{power} off"));
}

#[test]
fn the_rust_service_answers() {
    let [commands, programs] =
        ["sh", "rust"].map(|it| blocks("docs/client.md", "Writing a program in Rust", it));
    assert!(read("client/examples/serve.rs").ends_with(&programs[0]));
    assert_eq!(Terminal::with_broker().ask(&commands[0]), r#""standby""#);
}

#[test]
fn the_c_and_cpp_services_build_in_a_clone_and_answer() {
    for (heading, language, file) in
        [("Writing a program", "cpp", "example.cpp"), ("Writing a program in C", "c", "ess.c")]
    {
        let mut terminal = Terminal::with_broker();
        terminal.clone.file(file, &blocks("docs/libfims.md", heading, language)[0]);
        assert_eq!(terminal.ask(&blocks("docs/libfims.md", heading, "sh")[1]), "87");
    }
}
