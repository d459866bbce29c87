//! Runs the commands that the docs show.

pub mod manual;
pub mod transcript;
