//! What the HelmRelease shows of helm's work, as helm-controller would show it.

pub mod progress;
pub mod report;
