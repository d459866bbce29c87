//! What users see, pinned. `FLUX_SOPS_BLESS=1` rewrites the transcripts; read the diff before you
//! commit it.

use e2e::docs::transcript::{checkout, code_blocks, replay, shell};
use e2e::process::{files_under, run};
use e2e::repository;

/// Replays the `console` blocks of each Markdown file, in a committed copy of the example
/// repository.
fn assert_transcripts(files: Vec<String>) {
    let mut blocks = 0;
    for file in files {
        let (text, folder) = (
            std::fs::read_to_string(repository(&file)).unwrap(),
            checkout(&["fixtures/fleet", "fixtures/keys", "fixtures/monorepo"]),
        );
        let dates = "GIT_AUTHOR_DATE='2026-01-01T00:00Z' GIT_COMMITTER_DATE='2026-01-01T00:00Z'";
        let commit = format!("git init -q -b main && git add . && {dates} git commit -q -m start");
        run(&mut shell(
            &folder,
            &format!(
                "(cd fixtures/monorepo && {commit}) && echo fixtures/monorepo >.gitignore && {commit}"
            ),
        ));
        let mut blessed = text.clone();
        for block in code_blocks(&text, "console") {
            let replayed = replay(&folder, block);
            blessed = blessed.replacen(block, &replayed, 1);
            blocks += 1;
            if std::env::var_os("FLUX_SOPS_BLESS").is_some() {
                std::fs::write(repository(&file), &blessed).unwrap();
            } else {
                assert!(
                    replayed == block,
                    "{file} has:\n{block}\nbut the commands give:\n{replayed}"
                );
            }
        }
    }
    assert!(blocks > 0);
}

fn markdown_in(folder: &str) -> Vec<String> {
    files_under(&repository(folder))
        .into_iter()
        .map(|(name, _)| format!("{folder}/{name}"))
        .collect()
}

#[test]
fn help_and_messages() {
    assert_transcripts(markdown_in("cli/tests/transcripts"));
}

#[test]
fn the_readme_and_the_docs() {
    assert_transcripts([vec!["README.md".into()], markdown_in("docs")].concat());
}

#[test]
fn generated_files_are_current() {
    for (script, file) in [
        (
            "flux-sops crd patch -o kustomize",
            "deploy/kustomize/kustomization.yaml",
        ),
        (
            "flux-sops crd patch -o flux-instance",
            "deploy/flux-instance.yaml",
        ),
        (
            "flux-sops crd patch -o kustomize --require-reference",
            "deploy/require-reference/kustomization.yaml",
        ),
        (
            "flux-sops crd patch -o flux-instance --require-reference",
            "deploy/require-reference/flux-instance.yaml",
        ),
        (
            "flux-sops crd schema",
            "deploy/schemas/helmrelease-helm-v2.json",
        ),
        ("deploy/render", "deploy/manifests.yaml"),
    ] {
        let generated = run(&mut shell(&repository(""), script));
        assert!(
            generated == std::fs::read_to_string(repository(file)).unwrap(),
            "{file} is stale; run `make generate`"
        );
    }
}

#[test]
fn links_in_the_docs_lead_somewhere() {
    let at_root = ["README.md", "CONTRIBUTING.md", "SECURITY.md"].map(String::from);
    for file in [at_root.to_vec(), markdown_in("docs")].concat() {
        let (path, text) = (
            repository(&file),
            std::fs::read_to_string(repository(&file)).unwrap(),
        );
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.contains("://"))
        {
            let (target, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if target.is_empty() {
                path.clone()
            } else {
                path.with_file_name(target)
            };
            let slug = |heading: &str| {
                heading
                    .trim()
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(['`', '\'', ',', '.'], "")
            };
            let has_anchor = || {
                let page = std::fs::read_to_string(&target).unwrap();
                page.lines().any(|line| {
                    line.starts_with('#') && slug(line.trim_start_matches('#')) == anchor
                })
            };
            assert!(
                target.exists() && (anchor.is_empty() || has_anchor()),
                "{file} links to {link}"
            );
        }
    }
}
