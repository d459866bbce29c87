//! A packaged chart. helm picks the version from a range, with the library that Flux uses for it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::cache::{Cache, Reference};
use crate::manifests::Manifest;

const ARCHIVE: &str = "chart.tgz";
const DIGEST: &str = "digest";

pub struct RemoteChart {
    /// A Helm repository, or in a registry the chart itself.
    url: String,
    /// Only for a Helm repository.
    name: Option<String>,
    /// A version or a range. `None` if the URL has a tag or a digest.
    version: Option<String>,
    is_plain_http: bool,
    reference: Reference,
}

pub struct FetchedChart {
    pub archive: PathBuf,
    /// Of its manifest in a registry, in hexadecimal.
    pub digest: Option<String>,
}

fn reference_of(version: &str) -> Reference {
    if semver::Version::parse(version.trim_start_matches('v')).is_ok() {
        Reference::Pinned
    } else {
        Reference::Moving
    }
}

impl RemoteChart {
    pub fn in_repository(url: &str, name: &str, version: &str, is_plain_http: bool) -> Self {
        let url = url.trim_end_matches('/');
        let (url, name) = if url.starts_with("oci://") {
            (format!("{url}/{name}"), None)
        } else {
            (url.to_owned(), Some(name.to_owned()))
        };
        let version = if version.is_empty() { "*" } else { version };
        Self {
            url,
            name,
            version: Some(version.to_owned()),
            is_plain_http,
            reference: reference_of(version),
        }
    }

    /// `spec` is where the manifest has the OCIRepository's spec.
    pub fn of_oci_repository(source: &Manifest, spec: &[&str]) -> Result<Self> {
        let url = source.text(&[spec, &["url"]].concat()).unwrap_or_default();
        let field = |name| source.text(&[spec, &["ref", name]].concat());
        let (url, version, reference) = match (
            field("digest"),
            field("semver"),
            field("tag").unwrap_or("latest"),
        ) {
            (Some(digest), ..) => (format!("{url}@{digest}"), None, Reference::Pinned),
            (None, Some(_), _) if field("semverFilter").is_some() => {
                bail!(source.error_at(
                    &[spec, &["ref", "semverFilter"]].concat(),
                    "helm cannot filter tags; pass the chart with --chart"
                ))
            }
            (None, Some(range), _) => (url.to_owned(), Some(range.to_owned()), reference_of(range)),
            (None, None, tag) => (format!("{url}:{tag}"), None, reference_of(tag)),
        };
        Ok(Self {
            url,
            name: None,
            version,
            is_plain_http: source.is_true(&[spec, &["insecure"]].concat()),
            reference,
        })
    }

    /// Fetches it into an empty folder, past the cache, and returns the archive. helm gets no other
    /// environment.
    pub fn pull_with(
        &self,
        helm: &Path,
        environment: &[(OsString, OsString)],
        folder: &Path,
    ) -> Result<PathBuf> {
        let program = from_any_folder(helm)?;
        let helm = || {
            let mut helm = Command::new(&program);
            helm.env_clear().envs(environment.iter().cloned());
            helm
        };
        self.pull(&helm, folder).map(|()| folder.join(ARCHIVE))
    }

    fn pull(&self, helm: &dyn Fn() -> Command, folder: &Path) -> Result<()> {
        if !["oci://", "http://", "https://"]
            .iter()
            .any(|scheme| self.url.starts_with(scheme))
        {
            bail!("the URL must start with http, https or oci");
        }
        let mut pull = helm();
        // A relative name must not be taken for a folder of the working copy.
        pull.current_dir(folder).arg("pull").args(
            self.version
                .iter()
                .map(|version| format!("--version={version}")),
        );
        pull.args(self.is_plain_http.then_some("--plain-http"));
        match &self.name {
            None => pull.args(["--", &self.url]),
            // helm uses a repository's login only under the name that the user has given it.
            Some(name) => match known_repository(helm, &self.url) {
                Some(known) => {
                    run(helm().args(["repo", "update", "--", &known]))?;
                    pull.args(["--", &format!("{known}/{name}")])
                }
                None => pull.arg(format!("--repo={}", self.url)).args(["--", name]),
            },
        };
        let printed = run(&mut pull)?;
        let archive = std::fs::read_dir(folder)?
            .next()
            .context("helm has written no file")??;
        std::fs::rename(archive.path(), folder.join(ARCHIVE))?;
        if let Some(digest) = printed
            .lines()
            .find_map(|line| line.strip_prefix("Digest: sha256:"))
        {
            std::fs::write(folder.join(DIGEST), digest)?;
        }
        Ok(())
    }
}

/// helm runs in another folder than ours.
fn from_any_folder(program: &Path) -> Result<PathBuf> {
    Ok(if program.components().count() > 1 {
        std::path::absolute(program)?
    } else {
        program.to_owned()
    })
}

/// Returns all that it prints.
fn run(helm: &mut Command) -> Result<String> {
    let output = helm
        .output()
        .context("cannot run helm; install it, or name it with --helm")?;
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if !output.status.success() {
        bail!("helm: {}", printed.trim().trim_start_matches("Error: "));
    }
    Ok(printed)
}

fn known_repository(helm: &dyn Fn() -> Command, url: &str) -> Option<String> {
    let listed = helm()
        .args(["repo", "list", "--output=json"])
        .output()
        .ok()?;
    let listed: Vec<serde_json::Value> = serde_json::from_slice(&listed.stdout).ok()?;
    let known = listed.iter().find(|known| {
        known["url"]
            .as_str()
            .is_some_and(|known| known.trim_end_matches('/') == url)
    })?;
    known["name"].as_str().map(str::to_owned)
}

pub fn fetch_chart(cache: &Cache, helm: &Path, chart: &RemoteChart) -> Result<FetchedChart> {
    let words: Vec<&str> = [
        Some(&chart.url),
        chart.name.as_ref(),
        chart.version.as_ref(),
    ]
    .into_iter()
    .flatten()
    .map(String::as_str)
    .collect();
    let program = from_any_folder(helm)?;
    let folder = cache.get(&words.join(" "), chart.reference, |folder| {
        chart.pull(&|| Command::new(&program), folder)
    })?;
    Ok(FetchedChart {
        archive: folder.join(ARCHIVE),
        digest: std::fs::read_to_string(folder.join(DIGEST)).ok(),
    })
}
