//! `diff`: what a change does to each release. It needs no key, and says more with one.

mod base;
mod change;
mod compare;
mod envelope;
mod rendered;
mod state;

pub use change::{Change, DataKey, RecipientChange, ReleaseChanges};
pub use compare::{DiffOptions, diff};
