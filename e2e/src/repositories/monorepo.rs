//! The example repository in `fixtures/monorepo`, with its Git server and its registry on loopback.

use std::path::PathBuf;
use std::process::Command;

use crate::flux::{serve_folder, upload};
use crate::process::{command, copy_folder, files_under, flux_sops, scratch, write_file};
use crate::repositories::git::{commit_all, serve_git};
use crate::stand_ins::server::Server;
use crate::stand_ins::sources::package_chart;
use crate::{Json, parse_yaml, repository};

pub struct Monorepo {
    pub folder: PathBuf,
    pub registry: Option<Server>,
    pub git: Server,
    cache: PathBuf,
}

impl Monorepo {
    /// Its chart is there in the versions 1.0.0, 1.1.0 and 2.0.0.
    pub fn serve() -> Self {
        let (folder, packages) = (scratch("monorepo"), scratch("packages"));
        let (registry, git) = (serve_folder(packages.clone()), serve_git(folder.clone()));
        for version in ["1.0.0", "1.1.0", "2.0.0"] {
            upload(
                &packages,
                &registry.url,
                version,
                &package_chart(&repository("fixtures/fleet/charts/shop"), version),
            );
        }
        copy_folder(&repository("fixtures/monorepo"), &folder);
        let address = registry.url.replace("http:", "oci:");
        let monorepo = Self {
            folder,
            registry: Some(registry),
            git,
            cache: scratch("cache"),
        };
        monorepo.replace(
            "oci://registry.example.com",
            &format!("{address}\n  PLAIN_HTTP: 'true'"),
        );
        monorepo.replace("https://git.example.com", &monorepo.git.url);
        commit_all(&monorepo.folder);
        monorepo
    }

    /// In all its files.
    pub fn replace(&self, old: &str, new: &str) {
        for (name, content) in files_under(&self.folder)
            .into_iter()
            .filter(|(name, _)| !name.starts_with(".git/"))
        {
            write_file(
                &self.folder.join(name),
                String::from_utf8(content).unwrap().replace(old, new),
            );
        }
    }

    pub fn manifests(&self, path: &str) -> Vec<Json> {
        parse_yaml(&std::fs::read_to_string(self.folder.join(path)).unwrap())
    }

    pub fn key() -> String {
        std::fs::read_to_string(repository("fixtures/keys/team-a.agekey")).unwrap()
    }

    /// flux-sops in its root, with its key.
    pub fn cli(&self, words: &str) -> Command {
        let mut cli = command(flux_sops());
        cli.current_dir(&self.folder)
            .args(words.split(' '))
            .env("SOPS_AGE_KEY", Self::key())
            .env("XDG_CACHE_HOME", &self.cache);
        cli
    }
}
