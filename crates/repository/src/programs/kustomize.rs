//! Runs the real kustomize. Its kustomization can hold secrets, so that goes through a pipe.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use document::{Map, SecretBytes};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

pub struct Kustomize {
    program: PathBuf,
    command: &'static str,
}

impl Kustomize {
    pub fn find(named: Option<&Path>) -> Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let on_path = |name: &str| {
            std::env::split_paths(&path)
                .map(|folder| folder.join(name))
                .find(|file| file.is_file())
        };
        let program = named
            .map(Path::to_owned)
            .or_else(|| on_path("kustomize"))
            .or_else(|| on_path("kubectl"));
        let program = program.context(
            "neither kustomize nor kubectl is on PATH; install one, or name it with --kustomize",
        )?;
        let command = if program.ends_with("kubectl") {
            "kustomize"
        } else {
            "build"
        };
        Ok(Self { program, command })
    }

    /// `folder` is a temporary one, with no kustomization of its own.
    pub async fn build(&self, folder: &Path, kustomization: &Map) -> Result<SecretBytes> {
        symlink("/dev/stdin", folder.join("kustomization.yaml"))?;
        let mut command = Command::new(&self.program);
        command
            .args([self.command, "--load-restrictor=LoadRestrictionsNone"])
            .arg(folder);
        // A build is short, and much of it would go to collecting garbage.
        command
            .env("GOGC", "400")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot run {}; check --kustomize", self.program.display()))?;
        let mut stdin = child
            .stdin
            .take()
            .context("kustomize has no standard input")?;
        let text = document::emit::yaml(kustomization);
        // If kustomize stops reading, its exit status says why.
        let feed = async move { _ = stdin.write_all(text.expose().as_bytes()).await };
        let output = tokio::join!(feed, child.wait_with_output()).1?;
        if !output.status.success() {
            let message = String::from_utf8_lossy(&output.stderr);
            let lines: Vec<&str> = message
                .lines()
                .filter(|line| !line.starts_with("# Warning"))
                .collect();
            bail!(
                "kustomize failed: {}",
                lines
                    .join(" ")
                    .trim_start_matches("Error: ")
                    .trim_start_matches("error: ")
            );
        }
        Ok(output.stdout.into())
    }
}
