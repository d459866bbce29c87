//! Which names in an artifact a listed path can mean.

/// Where listed paths start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Root {
    /// A chart. One from Git or a Bucket has a `folder` in its source, and paths may also start
    /// with that.
    Chart { folder: Option<String> },
    /// The source that `valuesFilesSourceRef` names.
    Source,
}

/// Drops `.` and empty segments. `None` if the path is absolute, climbs with `..`, or names
/// nothing.
pub fn normalize(path: &str) -> Option<String> {
    let segments: Vec<&str> = path
        .split('/')
        .filter(|segment| !matches!(*segment, "" | "."))
        .collect();
    let is_inside = !path.starts_with('/') && !segments.contains(&"..") && !path.contains('\0');
    (is_inside && !segments.is_empty()).then(|| segments.join("/"))
}

impl Root {
    /// The names under the root that a listed path can mean.
    pub fn candidates(&self, listed: &str) -> Vec<String> {
        let Some(path) = normalize(listed) else {
            return Vec::new();
        };
        let folder = match self {
            Self::Chart { folder } => folder
                .as_deref()
                .and_then(|folder| normalize(folder.trim_start_matches('/'))),
            Self::Source => None,
        };
        let below_folder = folder
            .and_then(|folder| Some(path.strip_prefix(&folder)?.strip_prefix('/')?.to_owned()));
        [Some(path), below_folder].into_iter().flatten().collect()
    }
}
