//! What `/proc` says that a process uses.

use std::fs;

use crate::process::Process;

impl Process {
    /// This file of each thread.
    pub fn threads(&self, file: &str) -> Vec<String> {
        let tasks = fs::read_dir(self.proc_path("task")).unwrap();
        tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join(file)).ok()).collect()
    }

    /// Its resident memory.
    pub fn resident_kib(&self) -> u64 {
        status_number(&fs::read_to_string(self.proc_path("status")).unwrap(), "VmRSS:")
    }

    /// How many it has open.
    pub fn descriptors(&self) -> usize {
        fs::read_dir(self.proc_path("fd")).unwrap().count()
    }

    /// How often its threads have given up a CPU, willingly or not.
    pub fn context_switches(&self) -> u64 {
        let both = |status: &String| {
            status_number(status, "voluntary_ctxt_switches:")
                + status_number(status, "nonvoluntary_ctxt_switches:")
        };
        self.threads("status").iter().map(both).sum()
    }

    /// In hundredths of a second.
    pub fn cpu_ticks(&self) -> u64 {
        let stat = fs::read_to_string(self.proc_path("stat")).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    }

    fn proc_path(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.pid())
    }
}

fn status_number(status: &str, key: &str) -> u64 {
    let value = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    value.split_whitespace().next().unwrap().parse().unwrap()
}
