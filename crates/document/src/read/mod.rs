//! From a file's bytes to a tree of nodes.

mod encoding;
mod json;
mod parse;
mod separators;
mod yaml;

pub use encoding::decode_text;
pub use parse::{parse, parse_encrypted, parse_first_document, parse_plain_values};
