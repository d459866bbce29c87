//! `.sourceignore` and `.helmignore`, as source-controller applies them.

use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use values::{Error, Stage};

const VERSION_CONTROL: &str = ".git/ .gitignore .gitmodules .gitattributes";
/// Flux leaves these out only while the source has no pattern of its own.
const DEFAULTS: &str = "*.jpg *.jpeg *.gif *.png *.wmv *.flv *.tar.gz *.zip .github/ .circleci/ .travis.yml \
    .gitlab-ci.yml appveyor.yml .drone.yml cloudbuild.yaml codeship-services.yml codeship-steps.yml \
    **/.goreleaser.yml **/.sops.yaml **/.flux.yaml";

/// Unlike in Git, the last pattern that matches a file or any of its folders decides.
pub(super) struct SourceIgnore {
    /// Each pattern with the folder that it applies in.
    patterns: Vec<(String, Gitignore)>,
}

impl SourceIgnore {
    /// `files` holds the folder and text of each `.sourceignore`, outer ones first, then the
    /// source's `ignore`.
    pub(super) fn new(files: &[(String, String)]) -> Self {
        let own = files
            .iter()
            .flat_map(|(folder, text)| text.lines().map(move |line| (folder.as_str(), line)));
        let own: Vec<_> = own
            .filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'))
            .collect();
        let defaults = if own.is_empty() { DEFAULTS } else { "" };
        let built_in = VERSION_CONTROL
            .split(' ')
            .chain(defaults.split_whitespace());
        Self::compile(built_in.map(|line| ("", line)).chain(own.iter().copied()))
    }

    pub(super) fn without_defaults(text: &str) -> Self {
        Self::compile(text.lines().map(|line| ("", line)))
    }

    fn compile<'a>(lines: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let compile = |(folder, line): (&str, &str)| {
            let line = line.replace('{', "\\{").replace('}', "\\}");
            Some((
                folder.to_owned(),
                GitignoreBuilder::new("")
                    .add_line(None, &line)
                    .ok()?
                    .build()
                    .ok()?,
            ))
        };
        Self {
            patterns: lines.filter_map(compile).collect(),
        }
    }

    pub(super) fn excludes(&self, file: &str) -> bool {
        let verdicts = self.patterns.iter().rev().filter_map(|(folder, pattern)| {
            Some(
                pattern
                    .matched_path_or_any_parents(Path::new(file).strip_prefix(folder).ok()?, false),
            )
        });
        verdicts
            .into_iter()
            .find(|verdict| !verdict.is_none())
            .is_some_and(|verdict| verdict.is_ignore())
    }
}

struct HelmRule {
    glob: GlobMatcher,
    whole_path: bool,
    folders_only: bool,
    negated: bool,
}

pub(super) struct HelmIgnore(Vec<HelmRule>);

impl HelmIgnore {
    pub(super) fn new(text: &str) -> Result<Self, Error> {
        let lines = text
            .trim_start_matches('\u{feff}')
            .lines()
            .map(str::trim)
            .zip(1..)
            .chain([("templates/.?*", 0)]);
        let compile = |(line, number): (&str, u32)| {
            let rule = line.strip_prefix('!').unwrap_or(line);
            let pattern = rule.strip_suffix('/').unwrap_or(rule);
            let glob = pattern
                .trim_start_matches('/')
                .replace('{', "\\{")
                .replace('}', "\\}");
            let glob = match GlobBuilder::new(&glob).literal_separator(true).build() {
                Ok(glob) if !line.contains("**") => glob,
                _ => {
                    let invalid =
                        Stage::Artifact.error("Helm refuses this pattern (it has no `**`)");
                    return Err(Error {
                        line: Some(number),
                        ..invalid.in_file(".helmignore")
                    });
                }
            };
            Ok(HelmRule {
                glob: glob.compile_matcher(),
                whole_path: pattern.contains('/'),
                folders_only: rule.ends_with('/'),
                negated: line.starts_with('!'),
            })
        };
        lines
            .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
            .map(compile)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub(super) fn excludes(&self, file: &str) -> bool {
        let folders = file.match_indices('/').map(|(end, _)| (&file[..end], true));
        folders.chain([(file, false)]).any(|(path, is_folder)| {
            self.0.iter().any(|rule| {
                let subject = if rule.whole_path {
                    path
                } else {
                    path.rsplit('/').next().unwrap_or(path)
                };
                let matches = (is_folder || !rule.folders_only) && rule.glob.is_match(subject);
                // In Helm, `!` excludes whatever the pattern does not match.
                if rule.negated { !matches } else { matches }
            })
        })
    }
}
