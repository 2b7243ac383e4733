//! The real broker logic, on several workers, over a fake driver that a seed makes awkward: full
//! sockets, passing shortages, cut packets, late completions, resets, reused keys and stalls.
//!
//! `FIMS_SIM_SEEDS=10000` runs more seeds, and `FIMS_SIM_SEED=123` replays one.
#![allow(clippy::disallowed_methods, reason = "a run needs a time to start from")]

mod ages;
mod audit;
mod backlogs;
mod client;
mod driver;
mod interest;
mod lane;
mod model;
mod reader;
mod store;
mod takeover;
mod turns;
mod world;

use world::{Coverage, World};

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a whole number"))
}

#[test]
fn every_seed_agrees_with_the_model() {
    run_seeds(World::new);
}

#[test]
fn every_seed_agrees_with_the_model_across_takeovers() {
    run_seeds(World::with_takeovers);
}

fn run_seeds(world: fn(u64) -> World) {
    let seeds = setting("FIMS_SIM_SEED")
        .map_or(0..setting("FIMS_SIM_SEEDS").unwrap_or(1000), |seed| seed..seed + 1);
    let mut coverage = Coverage::new();
    for seed in seeds.clone() {
        let Ok(seen) = std::panic::catch_unwind(|| world(seed).run()) else {
            panic!("replay this with FIMS_SIM_SEED={seed}");
        };
        seen.into_iter().for_each(|(event, count)| *coverage.entry(event).or_default() += count);
    }
    println!("seeds {seeds:?}: {coverage:#?}");
    if seeds.count() >= 100 {
        assert!(
            coverage.iter().all(|(&event, &count)| count > 0 || event == "cut off"),
            "the seeds miss something: {coverage:?}"
        );
    }
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(World::new(7).run(), World::new(7).run());
}
