//! `cargo bench -p fims-benches`: the time for each call's 250 operations, and their rate.

use divan::Bencher;
use divan::counter::ItemsCount;
use fims_benches::{CASES, OPERATIONS, prepare};

fn main() {
    divan::main();
}

#[divan::bench(args = CASES, min_time = 0.3)]
fn core(bencher: Bencher<'_, '_>, case: &str) {
    bencher.counter(ItemsCount::new(OPERATIONS)).bench_local(prepare(case));
}
