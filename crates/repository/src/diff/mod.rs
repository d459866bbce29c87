//! `diff`: what a change does to each release and each SOPS file. It needs no key, and says more
//! with one.

mod base;
mod change;
mod compare;
mod envelope;
mod fate;
mod fields;
mod files;
mod options;
mod release;
mod rendered;
mod side;
mod state;

pub use change::{Change, DataKey, Diff, FileChanges, Presence, RecipientChange, ReleaseChanges};
pub use compare::diff;
pub use options::DiffOptions;
