//! `check`: finds mistakes before a merge, with no key and no cluster, and more with a key.

mod admission;
mod checker;
mod exported;
mod file;
mod lines;
mod options;
mod pairing;
mod render;
mod report;
mod unfinished;
mod values_from;
mod wiring;

pub use checker::check;
pub use options::CheckOptions;
pub use report::Report;

pub use crate::finding::{Code, Finding, Severity};
