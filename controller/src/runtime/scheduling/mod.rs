//! Which object is reconciled when.

pub mod backoff;
pub mod queue;
pub mod turn;
