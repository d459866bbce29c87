//! Requests to the API server, as the controller and as a tenant.

pub mod client;
pub mod conditions;
pub mod events;
pub mod names;
pub mod secrets;
pub mod tenant;
