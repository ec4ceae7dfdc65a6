//! Random sequences of calls, played on leveret and on a naive model of what it promises.
//!
//! The cases are the same on every run. For a longer search, set `PROPTEST_CASES` to the number of
//! cases for each test, and `PROPTEST_RNG_SEED` to any number for other ones.

mod backlog;
mod current_values;
mod found;
mod naive;
mod queues;
mod requests;
mod routing;

use std::env;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Plays each case, and on a failure reports the smallest one that still fails.
fn check<S: Strategy>(cases: u32, strategy: S, play: impl Fn(S::Value)) {
    let mut config = Config { failure_persistence: None, max_shrink_iters: 20_000, ..Config::default() };
    if env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let outcome = TestRunner::new(config).run(&strategy, |case| {
        play(case);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}
