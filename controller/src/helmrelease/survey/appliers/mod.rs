//! Whatever applies the pieces of a release: Kustomizations, and the charts of other releases.

mod kustomization;
mod parent_chart;
mod walk;

pub(super) use walk::{Chain, Step, walk_up};
