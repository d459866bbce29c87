//! What Git knows about a working copy. Outside a repository, or without git, it knows nothing.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

/// A hook has these set for the repository that it runs in. They would override the folder that
/// we name.
const REPOSITORY_VARIABLES: [&str; 7] = [
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
];

/// A git that works on the repository which `folder` is in.
pub fn command(folder: &Path) -> Command {
    let mut git = Command::new("git");
    for name in REPOSITORY_VARIABLES {
        git.env_remove(name);
    }
    git.arg("-C").arg(folder);
    git
}

fn ask(folder: &Path, arguments: &[&str]) -> Option<String> {
    let output = command(folder).args(arguments).output().ok()?;
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

/// For a step that cannot do without git.
pub fn run(git: &mut Command) -> Result<String> {
    let output = git.output().context("cannot run git; install it")?;
    if !output.status.success() {
        bail!("git: {}", String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout)
        .trim_end()
        .to_owned())
}

/// The root of the working copy that a folder is in, from the current folder if that is in it too.
pub fn root(folder: &Path) -> Option<PathBuf> {
    let top = |folder: &Path| {
        ask(folder, &["rev-parse", "--show-toplevel"]).map(|path| PathBuf::from(path.trim_end()))
    };
    let root = top(folder)?;
    if top(Path::new(".")).as_ref() != Some(&root) {
        return Some(root);
    }
    Some(Path::new(".").join(ask(Path::new("."), &["rev-parse", "--show-cdup"])?.trim_end()))
}

/// The first 12 digits of the commit that a folder has checked out.
pub fn head_commit(folder: &Path) -> Option<String> {
    ask(folder, &["rev-parse", "--verify", "HEAD"])?
        .get(..12)
        .map(str::to_owned)
}

/// The untracked files under a folder that Git ignores, such as decrypted copies and keys.
pub fn ignored_files(folder: &Path) -> Vec<String> {
    // A folder that is ignored whole is some other source, unpacked inside this repository.
    let is_inner = ask(folder, &["rev-parse", "--show-prefix"])
        .is_some_and(|prefix| !prefix.trim().is_empty());
    if is_inner && ask(folder, &["check-ignore", "--quiet", "."]).is_some() {
        return Vec::new();
    }
    let listed = ask(
        folder,
        &[
            "ls-files",
            "-z",
            "--others",
            "--ignored",
            "--exclude-standard",
        ],
    )
    .unwrap_or_default();
    listed.split_terminator('\0').map(str::to_owned).collect()
}
