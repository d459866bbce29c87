//! What the controller keeps of the cluster, and what it remembers between reconciliations.

pub mod changes;
pub mod context;
pub mod inputs;
pub mod kinds;
pub mod memory;
mod observation;
pub mod sources;
