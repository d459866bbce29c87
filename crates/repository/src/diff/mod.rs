//! `diff`: what a change does to each release. It needs no key, and says more with one.

mod base;
mod change;
mod compare;
mod rendered;
mod state;

pub use change::{Change, ReleaseChanges};
pub use compare::{DiffOptions, diff};
