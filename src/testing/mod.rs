//! The simulation and the fuzz targets. No release build contains them.

pub mod fuzz;
#[cfg(test)]
mod simulation;
