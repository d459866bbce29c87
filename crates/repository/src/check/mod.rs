//! `check`: finds mistakes before a merge, with no key and no cluster, and more with a key.

mod checker;
mod finding;
mod lines;

pub use checker::{CheckOptions, check};
pub use finding::{Finding, Report, Severity};
