//! What the status and the Events say of a success, a failure or a wait. Both deliveries share
//! this.

pub mod alerts;
pub mod stall;
pub mod success;
