//! What Git knows about a working copy. Outside a repository, or without git, it knows nothing.

use std::path::Path;
use std::process::Command;

fn ask(folder: &Path, arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").arg("-C").arg(folder).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The first 12 digits of the commit that a folder has checked out.
pub fn head_commit(folder: &Path) -> Option<String> {
    ask(folder, &["rev-parse", "--verify", "HEAD"])?.get(..12).map(str::to_owned)
}

/// The untracked files under a folder that Git ignores, such as decrypted copies and keys.
pub fn ignored_files(folder: &Path) -> Vec<String> {
    // A folder that is ignored whole is some other source, unpacked inside this repository.
    let is_inner = ask(folder, &["rev-parse", "--show-prefix"]).is_some_and(|prefix| !prefix.trim().is_empty());
    if is_inner && ask(folder, &["check-ignore", "--quiet", "."]).is_some() {
        return Vec::new();
    }
    let listed = ask(folder, &["ls-files", "-z", "--others", "--ignored", "--exclude-standard"]).unwrap_or_default();
    listed.split_terminator('\0').map(str::to_owned).collect()
}
