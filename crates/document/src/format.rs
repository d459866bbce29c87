//! Which syntax a file has, and whose reading of it is wanted.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Yaml,
    Json,
}

impl Format {
    /// As sops chooses: by the extension.
    pub fn of_path(path: &str) -> Self {
        if path.ends_with(".json") {
            Self::Json
        } else {
            Self::Yaml
        }
    }
}

/// sops and Helm read some plain scalars differently: `yes` is a string to one and a boolean to the
/// other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Sops,
    Helm,
}
