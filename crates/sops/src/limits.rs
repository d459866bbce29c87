//! What the metadata of one file, and the keys of one tenant, may cost.

/// Length of a value's path. Each encrypted value authenticates its whole path, so this bounds the
/// work.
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
