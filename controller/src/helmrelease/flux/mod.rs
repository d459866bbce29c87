//! `flux` delivery: publishes the values in a Secret for helm-controller, and opens the gate for
//! the spec and the chart that they belong to.

mod chart_identity;
mod clean_up;
mod delivery;
mod gate;
mod publish;
mod report;
mod secret_plan;

pub(super) use delivery::reconcile;
pub(crate) use gate::is_bound_to_its_spec;
pub(super) use report::report;
