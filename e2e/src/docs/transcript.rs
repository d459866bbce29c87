//! Transcripts: `$ ` starts a shell command, and the lines up to the next one are what it prints.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::{command, copy_folder, flux_sops, output, scratch};
use crate::repository;

/// A folder that holds copies of these folders of the repository.
pub fn checkout(folders: &[&str]) -> PathBuf {
    let copy = scratch("checkout");
    folders
        .iter()
        .for_each(|folder| copy_folder(&repository(folder), &copy.join(folder)));
    copy
}

/// Runs a script in a folder, with the binary under test first on PATH.
pub fn shell(folder: &Path, script: &str) -> Command {
    let path = std::env::var_os("PATH").unwrap();
    let path = std::iter::once(flux_sops().parent().unwrap().to_owned())
        .chain(std::env::split_paths(&path));
    let mut bash = command("bash");
    bash.current_dir(folder)
        .env("PATH", std::env::join_paths(path).unwrap())
        .args(["-o", "pipefail", "-ec", script]);
    for role in ["AUTHOR", "COMMITTER"] {
        bash.env(format!("GIT_{role}_NAME"), "test")
            .env(format!("GIT_{role}_EMAIL"), "test@example.com");
    }
    bash
}

/// The transcript as its commands give it now. `> ` continues a command, and a failure ends in
/// `[exit N]`. Each command has a shell of its own, but `cd` and `export` carry over.
pub fn replay(folder: &Path, transcript: &str) -> String {
    let (mut replayed, mut setup, mut lines) = (
        String::new(),
        String::from("exec 2>&1\n"),
        transcript.lines().peekable(),
    );
    while let Some(line) = lines.next() {
        let Some(mut script) = line.strip_prefix("$ ").map(str::to_owned) else {
            continue;
        };
        replayed += &format!("{line}\n");
        while let Some(more) = lines.next_if(|line| line.starts_with("> ")) {
            replayed += &format!("{more}\n");
            script += &format!("\n{}", &more[2..]);
        }
        let result = output(&mut shell(folder, &format!("{setup}{script}")), "");
        replayed.extend(
            String::from_utf8_lossy(&result.stdout)
                .lines()
                .map(|line| format!("{}\n", line.trim_end())),
        );
        if !result.status.success() {
            replayed += &format!("[exit {}]\n", result.status.code().unwrap());
        } else if script.starts_with("cd ") || script.starts_with("export ") {
            setup += &format!("{script}\n");
        }
    }
    replayed
}

/// The fenced blocks of one language in a Markdown text.
pub fn code_blocks<'a>(markdown: &'a str, language: &str) -> Vec<&'a str> {
    markdown
        .split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}
