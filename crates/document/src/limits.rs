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
/// Length of a value's path. Each encrypted value authenticates its whole path, so this bounds the work.
pub const PATH_BYTES: usize = 16 << 10;
/// Key entries in a file, over all groups.
pub const KEY_ENTRIES: usize = 256;
/// Key groups in a file.
pub const KEY_GROUPS: usize = 64;
/// Size of one wrapped data key.
pub const WRAPPED_KEY_BYTES: usize = 16 << 10;
/// Private keys of one type in a key Secret.
pub const PRIVATE_KEYS: usize = 256;
/// Length of a selector pattern.
pub const PATTERN_BYTES: usize = 4 << 10;
