//! Fixed scenarios on the simulated host, for faults that need an exact interleaving, a failing
//! disk or minutes of time.

mod durability;
mod failures;
mod groups;
mod harness;
mod permissions;
mod suspension;
