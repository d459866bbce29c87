//! Real Git repositories, and a server for them.

use std::path::{Path, PathBuf};

use axum::Router;
use axum::body::Bytes;
use axum::http::{StatusCode, Uri, header};

use crate::process::{command, run};
use crate::stand_ins::server::Server;

pub fn git(folder: &Path, arguments: &[&str]) -> String {
    run(command("git")
        .current_dir(folder)
        .args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
        .args(arguments))
}

/// Commits all of a folder, and returns the commit.
pub fn commit_all(folder: &Path) -> String {
    if !folder.join(".git").exists() {
        git(folder, &["init", "--quiet", "--initial-branch=main"]);
    }
    git(folder, &["add", "--all"]);
    git(
        folder,
        &["commit", "--quiet", "--allow-empty", "--message=change"],
    );
    git(folder, &["rev-parse", "HEAD"]).trim().to_owned()
}

/// Serves a repository over Git's smart HTTP protocol, through the real `git upload-pack`.
pub fn serve_git(folder: PathBuf) -> Server {
    Server::start(
        Router::new().fallback(move |uri: Uri, body: Bytes| async move {
            let is_advertisement = uri.path().ends_with("/info/refs");
            if !is_advertisement && !uri.path().ends_with("/git-upload-pack") {
                return Err(StatusCode::NOT_FOUND);
            }
            let mut upload = command("git");
            upload
                .args(["upload-pack", "--stateless-rpc"])
                .args(is_advertisement.then_some("--advertise-refs"))
                .arg(folder);
            let pack = tokio::task::spawn_blocking(move || {
                crate::process::output(&mut upload, str::from_utf8(&body).unwrap()).stdout
            });
            let (kind, preamble) = if is_advertisement {
                ("advertisement", "001e# service=git-upload-pack\n0000")
            } else {
                ("result", "")
            };
            let headers = [(
                header::CONTENT_TYPE,
                format!("application/x-git-upload-pack-{kind}"),
            )];
            Ok((
                headers,
                [preamble.as_bytes(), &pack.await.unwrap()].concat(),
            ))
        }),
    )
}
