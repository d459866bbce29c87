//! What the watches have seen.

pub mod epoch;
pub mod objects;
pub mod store;
