//! The helm program, and what must be known of a chart before it runs.

mod program;
pub mod schema;

pub use program::{Helm, Invocation, ValuesInput};
