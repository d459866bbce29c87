//! A GitRepository, at the commit that source-controller would pick.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use semver::Version;

use super::cache::{Cache, Reference};
use super::version_range::VersionRange;
use crate::manifests::Manifest;
use crate::programs::git;

pub fn fetch_repository(cache: &Cache, source: &Manifest) -> Result<PathBuf> {
    let url = source.text(&["spec", "url"]).unwrap_or_default();
    if !["http://", "https://", "ssh://"]
        .iter()
        .any(|scheme| url.starts_with(scheme))
    {
        bail!(source.error_at(
            &["spec", "url"],
            "Flux takes only an http, https or ssh URL"
        ));
    }
    // In Flux's order of precedence.
    let mut fields = ["commit", "name", "semver", "tag", "branch"].into_iter();
    let (field, value) = fields
        .find_map(|field| Some((field, source.text(&["spec", "ref", field])?)))
        .unwrap_or(("branch", "master"));
    let reference = if field == "commit" {
        Reference::Pinned
    } else {
        Reference::Moving
    };
    cache.get(&format!("{url} {field} {value}"), reference, |folder| {
        let name = match field {
            "semver" => format!("refs/tags/{}", highest_tag(folder, url, value)?),
            "tag" => format!("refs/tags/{value}"),
            "branch" => format!("refs/heads/{value}"),
            _ => value.to_owned(),
        };
        git::run(git::command(folder).args(["init", "--quiet"]))?;
        git::run(git::command(folder).args([
            "fetch",
            "--quiet",
            "--depth=1",
            "--end-of-options",
            url,
            &name,
        ]))?;
        git::run(git::command(folder).args(["checkout", "--quiet", "FETCH_HEAD"])).map(drop)
    })
}

fn highest_tag(folder: &Path, url: &str, range: &str) -> Result<String> {
    let range = VersionRange::parse(range).context("its semver range cannot be read")?;
    let listed = git::run(git::command(folder).args([
        "ls-remote",
        "--tags",
        "--refs",
        "--end-of-options",
        url,
    ]))?;
    let tags = listed
        .lines()
        .filter_map(|line| Some(line.split_once("refs/tags/")?.1));
    let versions =
        tags.filter_map(|tag| Some((Version::parse(tag.trim_start_matches('v')).ok()?, tag)));
    let matching = versions.filter(|(version, _)| range.contains(version));
    Ok(matching
        .max()
        .context("no tag is in its semver range")?
        .1
        .to_owned())
}
