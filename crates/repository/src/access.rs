//! `access`: what one key can open. It needs no private key.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use document::leaves::for_each_leaf;
use serde::Serialize;
use values::pipeline::ValuesFile;

use crate::WorkspaceOptions;
use crate::keys::recipients::{by_rules, is_named, metadata_of, recipients};
use crate::keys::{Keys, Reach};
use crate::manifests::{ciphertext, sops_file};
use crate::sources::Sources;
use crate::workspace::Workspace;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    pub files: Vec<OpenFile>,
    /// Each `.sops.yaml` that would give the key those files again.
    pub rules: BTreeSet<String>,
    /// How many SOPS files were looked at.
    pub examined: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenFile {
    pub file: String,
    /// The key holds only a share of the data key.
    pub needs_other_keys: bool,
    pub releases: BTreeSet<String>,
    /// The paths of its encrypted values.
    pub values: Vec<String>,
    /// The shell command that locks the key out. `None` if it is the file's only one.
    pub lock_out: Option<String>,
}

/// Looks at every SOPS file of the repository. Each of `clusters` tells which releases they reach.
pub async fn access(recipient: &str, clusters: &[WorkspaceOptions]) -> Result<Access> {
    let mut files = BTreeMap::<_, (ValuesFile, BTreeSet<String>)>::new();
    for options in clusters {
        let keys = Keys::load(&options.keys, Reach::AtHand)?;
        let workspace = Workspace::load(options, Sources::new(options), &keys).await?;
        for finding in &workspace.findings {
            options.console.warning(&finding.sentence());
        }
        let used = workspace.used_files();
        for file in workspace.other_sops_files(&used)?.into_values() {
            files
                .entry(Path::new(&file.name).canonicalize()?)
                .or_insert((file, BTreeSet::new()));
        }
        for (path, used) in used
            .iter()
            .filter(|(_, used)| sops_file::is_encrypted(&used.file))
        {
            let (_, releases) = files
                .entry(path.clone())
                .or_insert((used.file.clone(), BTreeSet::new()));
            let reached = workspace.releases_reached_by(used).into_iter();
            releases.extend(reached.map(|release| workspace.secret_variables.apply(&release)));
        }
    }
    let mut access = Access {
        examined: files.len(),
        ..Access::default()
    };
    let here = std::env::current_dir()?.canonicalize()?;
    for (file, releases) in files.into_values() {
        let Some(open) = opened_by(recipient, &file, releases) else {
            continue;
        };
        for (config, wanted) in by_rules(Path::new(&file.name))? {
            if wanted.iter().any(|known| is_named(known, recipient)) {
                access.rules.insert(
                    config
                        .strip_prefix(&here)
                        .unwrap_or(&config)
                        .display()
                        .to_string(),
                );
            }
        }
        access.files.push(open);
    }
    Ok(access)
}

fn opened_by(recipient: &str, file: &ValuesFile, releases: BTreeSet<String>) -> Option<OpenFile> {
    let mut open = OpenFile {
        file: file.name.clone(),
        needs_other_keys: false,
        releases,
        values: Vec::new(),
        lock_out: None,
    };
    let mut is_open = false;
    for encrypted in sops_file::parts(file)
        .iter()
        .filter_map(|part| sops_file::parse(part).ok())
    {
        let all = recipients(&metadata_of(&encrypted));
        let Some(matching) = all.iter().find(|known| is_named(known, recipient)) else {
            continue;
        };
        is_open = true;
        open.needs_other_keys |= encrypted.metadata().groups.len() > 1;
        open.lock_out = lock_out(matching, &file.name).filter(|_| all.len() > 1);
        for document in encrypted
            .documents_without_verifying_mac(None)
            .unwrap_or_default()
        {
            for_each_leaf(&document, &mut |path, leaf| {
                let text = leaf.expose_str().unwrap_or_default();
                if sops::looks_encrypted(text) && !ciphertext::is_comment(text) {
                    open.values.push(path.to_owned());
                }
            });
        }
    }
    is_open.then_some(open)
}

/// `sops updatekeys` would keep the data key, which the removed key can read from an old commit.
fn lock_out(recipient: &str, file: &str) -> Option<String> {
    let (kind, name) = recipient.split_once(' ')?;
    let flag = match kind {
        "hc_vault" => "--rm-hc-vault-transit".to_owned(),
        _ => format!("--rm-{}", kind.replace('_', "-")),
    };
    let path = if file.starts_with('-') {
        format!("./{file}")
    } else {
        file.to_owned()
    };
    shlex::try_join(["sops", "rotate", "--in-place", &flag, name, &path]).ok()
}
