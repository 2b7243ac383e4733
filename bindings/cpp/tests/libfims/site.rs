//! `fims run` and `fims doctor`, on programs whose `RPATH` names the original's library.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use fims_testkit::{Bus, Embedded, finish};

use fims_testkit::built;

use crate::compiled::{self, SOURCE, compiler, output_of};

/// Its folder holds the original's library in `lib`.
struct Site(Bus<Embedded>);

impl Site {
    fn new() -> Self {
        let site = Self(Bus::start());
        fs::create_dir(site.path("lib")).unwrap();
        site.compile("original", "lib/libfims.so", &["-shared", "-fPIC"]);
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.folder.path().canonicalize().unwrap().join(name)
    }

    fn compile(&self, source: &str, output: &str, flags: &[&str]) {
        let mut command = compiler();
        command.arg(format!("{SOURCE}/tests/site/{source}.cpp")).args(["-o", output]).args(flags);
        output_of(command.current_dir(self.path("")));
    }

    fn link_service(&self, output: &str, flags: &[&str]) {
        self.link("service", output, flags);
    }

    fn link(&self, source: &str, output: &str, flags: &[&str]) {
        let rpath = format!("-Wl,--disable-new-dtags,-rpath,{}", self.path("lib").display());
        self.compile(source, output, &[&["-Llib", "-lfims", &rpath], flags].concat());
    }

    fn fims(&self, arguments: &[&str]) -> (i32, String, String) {
        // Cargo puts our library's folder on it.
        let mut command = self.0.command(built().join("fims"), arguments);
        finish(command.env_remove("LD_LIBRARY_PATH").spawn().unwrap())
    }

    fn assert_publishes(&self, program: &Path, arguments: &[&str]) {
        let mut listener = self.0.listener("/a");
        let outcome = self.0.run(program, &[arguments, &["--87"]].concat());
        assert_eq!(outcome, (0, String::new(), String::new()));
        let message = listener.receive(Some(fims_testkit::PATIENCE)).unwrap();
        assert_eq!((message.process_name, message.body), (&b"service"[..], &b"--87"[..]));
    }

    fn install(&self, from: &Path, to: &str) -> PathBuf {
        let to = self.path(to);
        // By another process, since a file that this one has open for writing cannot be run.
        output_of(Command::new("install").arg("-D").arg(from).arg(&to));
        to
    }
}

#[test]
fn run_puts_our_library_ahead_of_the_rpath() {
    let (site, fims) = (Site::new(), &built().join("fims"));
    site.link_service("service", &[]);
    assert_eq!(site.0.run(site.path("service"), &["87"]).0, 3);
    site.assert_publishes(fims, &["run", "--", "./service"]);
    site.assert_publishes(fims, &["run", "./service"]);
    site.assert_publishes(fims, &["run", "--", "sh", "-c", "./service \"$0\"; exit $?"]);
    let elsewhere = site.fims(&["--socket", "none", "run", "--", "./service", "87"]);
    assert!(elsewhere.0 == 3 && elsewhere.2.contains(site.path("none").to_str().unwrap()));

    site.compile("service", "service", &[site.path("lib/libfims.so").to_str().unwrap()]);
    site.assert_publishes(fims, &["run", "--", "./service"]);
}

#[test]
fn run_starts_a_program_that_is_built_with_address_sanitizer() {
    let (site, fims) = (Site::new(), &built().join("fims"));
    site.link_service("service", &["-fsanitize=address"]);
    site.assert_publishes(fims, &["run", "--", "./service"]);
    site.assert_publishes(fims, &["run", "--", "sh", "-c", "./service \"$0\"; exit $?"]);
    let own = ["ASAN_OPTIONS=help=1", fims.to_str().unwrap(), "run", "./service", "87"];
    let (code, _, errors) = site.0.run("env", &own);
    assert!(code == 0 && errors.contains("Available flags for AddressSanitizer"), "{errors}");
}

#[test]
fn doctor_says_that_the_originals_server_needs_its_own_library() {
    let site = Site::new();
    site.link("server", "fims_server", &[]);
    let starts = || {
        let mut server = site.0.command(site.path("fims_server"), &["once"]);
        finish(server.env_remove("LD_LIBRARY_PATH").spawn().unwrap())
    };
    let doctor = || {
        let mut doctor = site.0.command(built().join("fims"), &["doctor"]);
        doctor.env("PATH", format!("{}:/usr/bin:/bin", site.path("").display()));
        finish(doctor.env_remove("LD_LIBRARY_PATH").spawn().unwrap()).1
    };
    assert!(starts().0 == 0 && doctor().contains("so replace that only after the server"));
    let (code, output, _) = site.fims(&["doctor", "./fims_server"]);
    assert!(code == 1 && output.contains("move to our broker before"), "{output}");

    let library = site.path("lib/libfims.so");
    fs::rename(&library, site.path("lib/original-libfims.so.saved")).unwrap();
    symlink(compiled::library(), &library).unwrap();
    assert!(starts().2.contains("undefined symbol: g_aesKey"));
    let output = doctor();
    assert!(output.contains(&format!("cannot start, as {library:?} is ours")), "{output}");
    let fix = output.split("before starting that server, ").nth(1).unwrap().lines().next().unwrap();
    assert_eq!([site.0.run("sh", &["-c", fix]).0, starts().0], [0, 0]);
}

#[test]
fn run_finds_the_installed_library_whatever_its_folder_is_called() {
    let site = Site::new();
    site.link_service("service", &[]);
    for prefix in ["usr", "my site: $LIB"] {
        let fims = site.install(&built().join("fims"), &format!("{prefix}/bin/fims"));
        let (code, _, errors) = site.0.run(&fims, &["run", "--", "./service", "87"]);
        assert!(code == 1 && errors.contains("there is no libfims.so at"), "{errors}");
        site.assert_publishes(
            &fims,
            &["run", "--library", compiled::library().to_str().unwrap(), "./service"],
        );
        site.install(&compiled::library(), &format!("{prefix}/lib/fims-uring/libfims.so"));
        site.assert_publishes(&fims, &["run", "--", "./service"]);
        assert!(site.0.run(&fims, &["doctor", "./service"]).1.contains("has all that it needs"));
    }
    let (code, _, errors) = site.fims(&["run", "--library", "lib/libfims.so", "./service", "87"]);
    assert!(code == 1 && errors.contains("is not the libfims.so of fims-uring"), "{errors}");
}

#[test]
fn run_keeps_the_pid_the_signals_and_the_exit_status() {
    let (bus, fims) = (Bus::start(), built().join("fims"));
    let in_shell = |script| bus.command(&fims, &["run", "--", "sh", "-c", script]).spawn().unwrap();
    let child = in_shell("echo $$; exit 42");
    let pid = format!("{}\n", child.id());
    assert_eq!(finish(child), (42, pid, String::new()));
    assert_eq!(in_shell("kill -TERM $$").wait().unwrap().signal(), Some(15));

    let signals = |flag, through: &[&str]| {
        let shown = ["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"];
        bus.run("env", &[&[flag], through, &shown].concat())
    };
    let through = [fims.to_str().unwrap(), "run", "--"];
    let flags = ["--default-signal", "--ignore-signal=PIPE,INT", "--block-signal=USR1,PIPE"];
    let direct = flags.map(|flag| signals(flag, &[]));
    assert!(direct[0] != direct[1] && direct[0] != direct[2]);
    assert_eq!(flags.map(|flag| signals(flag, &through)), direct);

    bus.folder.file("text", "");
    for (program, expected) in [("no-such-program", 127), ("./text", 126)] {
        let (code, _, errors) = bus.run(&fims, &["run", "--", program]);
        assert!(code == expected && errors.contains("cannot run"), "{errors}");
    }
}

#[test]
fn doctor_says_which_library_a_program_loads() {
    let site = Site::new();
    site.link_service("service", &[]);
    let says = |text: &str| {
        let (code, output, _) = site.fims(&["doctor", "./service"]);
        assert!(code == 0 && output.contains(text), "{output}");
        assert!(output.contains("has all that it needs"), "{output}");
    };
    let original = site.path("lib/libfims.so");
    says(&format!("it loads {original:?}, which is not ours"));
    fs::remove_file(&original).unwrap();
    says("the loader finds no libfims.so");
    site.install(&compiled::library(), "lib/libfims.so");
    says(&format!("it loads {original:?}, which is ours"));
    site.assert_publishes(&site.path("service"), &[]);

    assert!(
        site.fims(&["doctor", "sh", "--json"]).1.contains(r#""found": "it loads no libfims.so""#)
    );
    let script = site.0.folder.file("script", "#!/bin/sh\ntouch ran\n");
    fs::set_permissions(script, PermissionsExt::from_mode(0o755)).unwrap();
    for (program, said) in
        [("./script", "for a script, name the program"), ("./none", "cannot check")]
    {
        let (code, _, errors) = site.fims(&["doctor", program]);
        assert!(code == 1 && errors.contains(said) && !site.path("ran").exists(), "{errors}");
    }
}

#[test]
fn doctor_names_the_symbols_that_we_lack() {
    let site = Site::new();
    site.link_service("by-name", &["-DNEEDS_MORE"]);
    site.compile(
        "service",
        "by-path",
        &["-DNEEDS_MORE", site.path("lib/libfims.so").to_str().unwrap()],
    );
    for program in ["./by-name", "./by-path"] {
        let (code, output, _) = site.fims(&["doctor", program]);
        let said = "ours lacks _Z16send_raw_messagei, which is send_raw_message(int)\n";
        assert!(
            code == 1 && output.contains(said) && output.matches("lacks").count() == 1,
            "{output}"
        );
    }
}

#[test]
fn both_warn_of_a_program_that_ignores_preloading() {
    let site = Site::new();
    site.link_service("service", &[]);
    if chown(site.path("service"), None, Some(12345)).is_err() {
        return fims_testkit::skip("a setgid program, which only root can make");
    }
    fs::set_permissions(site.path("service"), PermissionsExt::from_mode(0o2755)).unwrap();
    let said = "the loader will not preload our library";
    assert!(site.fims(&["doctor", "./service"]).1.contains(said));
    assert!(site.fims(&["run", "--", "./service"]).2.contains(said));
}
