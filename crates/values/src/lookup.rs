//! Finds a listed file in what was kept of an artifact, or says why it is not there.

use crate::archive::{Found, Snapshot};
use crate::paths::Root;
use crate::pipeline::ValuesFile;
use crate::{Error, Stage};

impl Root {
    pub fn find(&self, listed: &str, snapshot: &Snapshot) -> Result<ValuesFile, Error> {
        let refuse = |message: String| Stage::File.error(message).in_file(listed);
        let candidates = self.candidates(listed);
        if candidates.is_empty() {
            return Err(refuse(
                "a path must be relative and free of `..`; for a file outside the chart, set valuesFilesSourceRef"
                    .into(),
            ));
        }
        let found: Vec<_> = candidates
            .iter()
            .filter_map(|name| snapshot.get(name))
            .collect();
        match found[..] {
            [Found::File(content)] => Ok(ValuesFile {
                name: listed.to_owned(),
                content: content.clone(),
            }),
            [Found::Refused(cause)] => Err(refuse(cause.clone())),
            [] => Err(refuse(self.not_found(&candidates, snapshot))),
            _ => Err(refuse(format!(
                "the path is ambiguous: the chart has both {} and {}; list the one you mean by a path that fits only it",
                candidates[0], candidates[1]
            ))),
        }
    }

    fn not_found(&self, candidates: &[String], snapshot: &Snapshot) -> String {
        let near = near_misses(&candidates[candidates.len() - 1], snapshot);
        let near = if near.is_empty() {
            "no similar names".to_owned()
        } else {
            format!("similar: {}", near.join(", "))
        };
        match self {
            Self::Chart { .. } => format!(
                "not found in the chart ({near}). Paths start at the chart root. Check that neither .helmignore nor \
                 .sourceignore excludes the file; for a file outside the chart, set valuesFilesSourceRef"
            ),
            Self::Source => format!(
                "not found in the source ({near}). With valuesFilesSourceRef, paths start at the source's root. \
                 Check that neither .sourceignore nor the source's `ignore` excludes the file"
            ),
        }
    }
}

fn near_misses<'a>(path: &str, snapshot: &'a Snapshot) -> Vec<&'a str> {
    let base_name = |path: &str| {
        path.rsplit('/')
            .next()
            .unwrap_or(path)
            .chars()
            .take(64)
            .collect::<String>()
            .to_lowercase()
    };
    let wanted = base_name(path);
    let scored = snapshot
        .names()
        .map(|name| (strsim::jaro_winkler(&wanted, &base_name(name)), name));
    let mut near: Vec<_> = scored.filter(|(likeness, _)| *likeness > 0.8).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    near.into_iter().take(5).map(|(_, name)| name).collect()
}
