//! Whether two source objects read one repository. In lockdown, a tenant has a source of its own
//! for the repository that `flux-system` applies.

use api::{Source, SourceKind};

use crate::helmrelease::pairing::view::commit_id;
use crate::helmrelease::watched::changes::{SourceNotes, served_by};
use crate::helmrelease::watched::kinds::source_kind;
use crate::runtime::Key;
use crate::runtime::cache::objects::Seen;

pub(super) type SeenSource = Seen<Source, SourceNotes>;

/// The source that holds a release's files.
pub(super) struct Repository {
    pub key: Key,
    pub source: Option<SeenSource>,
}

impl Repository {
    pub fn is_read_by(&self, key: &Key, other: Option<&SeenSource>) -> bool {
        if *key == self.key {
            return true;
        }
        let (Some(own), Some(other)) = (&self.source, other) else {
            return false;
        };
        // An ExternalArtifact has no address, and its revision can be any text.
        if key.kind != self.key.kind || source_kind(key) == Some(SourceKind::ExternalArtifact) {
            return false;
        }
        let has_same_ref = release::has_same_ref(&own.object.spec, &other.object.spec);
        if has_same_ref && release::has_same_address(&own.object.spec, &other.object.spec) {
            return true;
        }
        // Mirrors fetch a commit at different times. Two branches that once met soon part again.
        let compared = if has_same_ref { usize::MAX } else { 1 };
        let commits = |source: &SeenSource| -> Vec<String> {
            let served = served_by(source).into_iter().take(compared);
            served
                .map(|served| commit_id(&served.artifact.revision).to_owned())
                .collect()
        };
        let own_commits = commits(own);
        commits(other)
            .iter()
            .any(|commit| own_commits.contains(commit))
    }

    /// Whether a folder in our artifact is the folder in that source's.
    pub fn has_same_files_as(&self, key: &Key, other: Option<&SeenSource>) -> bool {
        let both = self.source.as_ref().zip(other);
        *key == self.key
            || both.is_some_and(|(own, other)| own.object.spec.packs_as(&other.object.spec))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;
    use crate::helmrelease::watched::changes::note_source;
    use crate::helmrelease::watched::kinds::source_key;
    use crate::runtime::watch::Succession;

    fn source(url: &str, reference: &Value, commits: &[&str]) -> SeenSource {
        let mut seen = None;
        for commit in commits {
            let status = json!({"artifact": {"revision": format!("any@sha1:{commit}")}});
            let fields =
                json!({"metadata": {}, "spec": {"url": url, "ref": reference}, "status": status});
            let object: Arc<Source> = serde_json::from_value(fields).unwrap();
            seen = Some(Seen {
                notes: note_source(seen.as_ref(), &object, Succession::Directly),
                object,
            });
        }
        seen.unwrap()
    }

    #[test]
    fn one_repository_is_told_by_its_address_or_its_commits() {
        let (main, staging) = (json!({"branch": "main"}), json!({"branch": "staging"}));
        let key = |name| source_key(SourceKind::GitRepository, "team", name);
        let own = source("ssh://git@example.com:22/fleet.git", &main, &["1", "2"]);
        let repository = Repository {
            key: key("own"),
            source: Some(own),
        };
        for (url, reference, commits, is_same) in [
            ("https://Example.com/fleet/", &main, &["3"][..], true),
            (
                "https://example.com/fleet",
                &json!({"name": "refs/heads/main"}),
                &["3"],
                true,
            ),
            ("https://example.com/fleet", &staging, &["1"], false),
            ("https://example.com/fleet", &staging, &["2"], true),
            ("https://mirror.example.com/fleet", &main, &["2", "3"], true),
            ("https://example.com/other", &main, &["3"], false),
        ] {
            let other = source(url, reference, commits);
            assert_eq!(
                repository.is_read_by(&key("other"), Some(&other)),
                is_same,
                "{url} {reference}"
            );
        }
    }
}
