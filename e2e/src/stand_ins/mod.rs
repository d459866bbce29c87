//! What plays the parts of Flux's controllers where a test must choose the order of their writes.

pub mod gate;
pub mod replay;
pub mod server;
pub mod sources;
