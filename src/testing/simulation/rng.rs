//! The only source of randomness in a run. It is thread-local, because each run has its own thread.

use std::cell::RefCell;
use std::ops::Range;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

thread_local! {
    static RNG: RefCell<Xoshiro256PlusPlus> = RefCell::new(SeedableRng::seed_from_u64(0));
}

pub fn set_seed(seed: u64) {
    RNG.set(SeedableRng::seed_from_u64(seed));
}

pub fn random_range(range: Range<usize>) -> usize {
    RNG.with_borrow_mut(|rng| rng.random_range(range))
}

pub fn one_in(denominator: usize) -> bool {
    random_range(0..denominator) == 0
}

pub fn choose<T: Copy>(choices: &[T]) -> T {
    choices[random_range(0..choices.len())]
}

pub fn random_millis(range: Range<usize>) -> Duration {
    Duration::from_millis(random_range(range) as u64)
}
