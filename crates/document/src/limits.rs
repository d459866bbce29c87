//! What one file may cost. Files come from tenants, and one controller serves them all.

/// Size of a values file.
pub const FILE_BYTES: usize = 16 << 20;
/// Levels of maps and lists, aliases expanded.
pub const NESTING: usize = 256;
/// How many times its own size a file may grow through aliases.
pub const ALIAS_FACTOR: usize = 100;
/// Size of any file with its aliases expanded.
pub const EXPANDED_BYTES: usize = 64 << 20;
/// Keys and values in a file, aliases expanded.
pub const NODES: usize = 1_000_000;
