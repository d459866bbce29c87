//! The repository that Flux syncs, with the README's release in it.

use std::path::PathBuf;

use e2e::bootstrap::sync_repository;
use e2e::docs::manual::{Steps, section};
use e2e::docs::transcript::{code_blocks, shell};
use e2e::kubernetes::cluster::{Cluster, condition, secret_entry};
use e2e::process::{command, copy_folder, run, scratch, write_file};
use e2e::repositories::git::{commit_all, git};
use e2e::tenant::{decode_revision, sops_encrypt, with_password};
use e2e::{CANARY, Json, eventually, repository};

use crate::{IMAGE, Site};

pub const NAMESPACE: &str = "default";
const FOLDER: &str = "clusters/prod/shop";

pub struct Fleet {
    cluster: Cluster,
    clone: PathBuf,
    home: PathBuf,
    readme: String,
    commits: u32,
}

impl Fleet {
    pub fn create(site: &Site) -> Self {
        let clone = sync_repository(&site.cluster, &site.origin, &site.git_server, &[]);
        copy_folder(
            &repository("fixtures/fleet/charts/shop"),
            &clone.join("charts/shop"),
        );
        copy_folder(
            &repository("charts/flux-sops"),
            &clone.join("charts/flux-sops"),
        );
        Self {
            cluster: site.cluster.clone(),
            clone,
            home: scratch("home"),
            readme: std::fs::read_to_string(repository("README.md")).unwrap(),
            commits: 0,
        }
    }

    /// Runs commands in the clone, as a user at a terminal.
    pub fn run(&self, script: &str) {
        self.follow(&Steps::of(&format!("```sh\n{script}\n```")));
    }

    pub fn follow_readme(&self, heading: &str) {
        self.follow(&Steps::of(section(&self.readme, heading)));
    }

    fn follow(&self, steps: &Steps) {
        let mut bash = shell(&self.clone, &steps.script);
        bash.env("KUBECONFIG", &self.cluster.kubeconfig)
            .env("HOME", &self.home)
            .env("IMAGE", IMAGE);
        steps.run(&mut bash);
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        write_file(&self.clone.join(path), content);
    }

    /// Saves the README's HelmRelease, with more lines in its spec.
    pub fn write_release(&self, more: &str) {
        let release = &code_blocks(&self.readme, "yaml")[0];
        self.write(
            &format!("{FOLDER}/release.yaml"),
            format!("{release}{more}"),
        );
    }

    pub fn push(&self) {
        commit_all(&self.clone);
        git(&self.clone, &["push", "--quiet"]);
    }

    /// Changes the spec and the secret together. Returns the new password.
    pub fn push_next_pair(&mut self) -> String {
        self.commits += 1;
        let greeting = format!("commit-{}", self.commits);
        let password = format!("{CANARY}-{greeting}");
        self.write_release(&format!(
            "  maxHistory: 500\n  values: {{greeting: {greeting}}}\n"
        ));
        self.write(
            &format!("{FOLDER}/secrets.enc.yaml"),
            self.encrypt(&password),
        );
        self.push();
        password
    }

    /// For the key that the README has made.
    pub fn encrypt(&self, password: &str) -> String {
        let recipient = run(command("age-keygen")
            .arg("-y")
            .arg(self.home.join("shop.agekey")));
        let mut sops = command("sops");
        sops_encrypt(
            sops.args(["encrypt", "--age", recipient.trim()]),
            &with_password(password),
        )
    }

    pub fn wait_for_release(&self, name: &str, password: &str) {
        eventually(&format!("{name} to be released with {password}"), || {
            let secret = self.cluster.get("Secret", NAMESPACE, &format!("{name}-db"));
            let released = secret.and_then(|secret| secret_entry(&secret, "password"));
            let release = self
                .cluster
                .get("HelmRelease", NAMESPACE, name)
                .unwrap_or_default();
            let is_ready = condition(&release, "Ready")["status"] == "True";
            (is_ready && released.as_deref() == Some(password))
                .then_some(())
                .ok_or_else(|| release["status"]["conditions"].to_string())
        });
    }

    pub fn installed_values(&self, name: &str) -> Json {
        let secret = self
            .cluster
            .get("Secret", NAMESPACE, &format!("{name}-db"))
            .unwrap();
        serde_json::from_str(&secret_entry(&secret, "values.json").unwrap()).unwrap()
    }

    /// Returns the number of Helm revisions since the README's.
    pub fn assert_no_revision_is_mixed(&self) -> usize {
        let mut revisions = self.cluster.list("Secret", NAMESPACE);
        revisions.retain(|secret| {
            let labels = &secret["metadata"]["labels"];
            labels["owner"] == "helm" && labels["name"] == "shop" && labels["version"] != "1"
        });
        for secret in &revisions {
            let values = &decode_revision(secret)["config"];
            let greeting = values["greeting"].as_str().unwrap_or_default();
            assert_eq!(values["db"]["password"], format!("{CANARY}-{greeting}"));
        }
        revisions.len()
    }
}
