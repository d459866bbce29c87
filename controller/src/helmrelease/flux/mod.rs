//! `flux` delivery: publishes the values in a Secret for helm-controller, bound to their chart.

mod binding;
mod clean_up;
mod delivery;
mod hazards;
mod plan;

pub(super) use delivery::reconcile;
