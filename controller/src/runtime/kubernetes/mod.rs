//! The client, and what goes into requests: conditions, Events and names.

pub mod client;
pub mod conditions;
pub mod events;
pub mod names;
