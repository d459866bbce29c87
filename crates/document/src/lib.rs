//! Values as a tree, the types that keep secrets from being printed, and YAML and JSON in and out.
//!
//! [`parse`] gives [`Node`]s, which keep order, lines and comments. A node becomes a [`Value`],
//! which is merged as Helm merges, and [`emit`] writes it.

pub mod edit;
pub mod emit;
mod error;
mod format;
pub mod leaves;
pub mod limits;
mod read;
mod scalar;
mod secret;
mod time;
mod tree;
mod value;

pub use error::{Error, ErrorKind};
pub use format::{Dialect, Format};
pub use read::{decode_text, parse, parse_encrypted, parse_first_document, parse_plain_values};
pub use scalar::Scalar;
pub use secret::{SecretBytes, SecretText};
pub use time::Time;
pub use tree::{Content, Entry, Node};
pub use value::{Map, Value};
