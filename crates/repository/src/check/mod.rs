//! `check`: finds mistakes before a merge, with no key and no cluster, and more with a key.

mod admission;
mod applied_files;
mod chart_only;
mod cluster_keys;
mod exported;
mod file;
mod flux_objects;
mod flux_schema;
mod lines;
mod options;
mod pairing;
mod releases;
mod render;
mod report;
mod run;
mod unfinished;
mod unlisted;
mod values_from;
mod wiring;

pub use options::CheckOptions;
pub use report::Report;
pub use run::check;
pub(crate) use run::check_workspace;

pub use crate::finding::{Code, Finding, Severity};
