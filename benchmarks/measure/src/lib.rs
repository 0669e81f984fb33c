//! How the benchmarks load a library, check its answers and sum up the rounds.
//!
//! It depends on none of the libraries, so its tests build in seconds.

mod client;
pub mod load;
pub mod once;
mod spread;

pub use client::Client;
pub use spread::Spread;
