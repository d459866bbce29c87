//! `flux` delivery: publishes the values in a Secret for helm-controller, bound to their chart.

mod binding;
mod clean_up;
mod delivery;
mod hazards;
mod plan;
mod publish;
mod report;

pub(super) use delivery::reconcile;
pub(super) use report::report;
