//! Each SOPS file that has changed, with its changed keys and the releases that it reaches.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use document::Map;
use sops::keys::Keyring;

use super::change::{FileChanges, Presence, ReleaseChanges, changes};
use super::envelope::Envelope;
use super::release::mark_uncertain;
use super::side::Side;
use crate::workspace::{UsedFile, UsedFiles};

/// Each pair is the base and the working copy.
pub(super) async fn changed_files(
    sides: [&Side; 2],
    used: &[UsedFiles; 2],
    by_release: &BTreeMap<String, ReleaseChanges>,
    keyring: &Keyring,
) -> Vec<FileChanges> {
    let mut pairs = BTreeMap::<String, [Option<&UsedFile>; 2]>::new();
    for index in [0, 1] {
        for (path, file) in &used[index] {
            pairs.entry(sides[index].name_of(path)).or_default()[index] = Some(file);
        }
    }
    let mut changed = Vec::new();
    for (name, versions) in pairs {
        let [old_content, new_content] = versions.map(|used| Some(&used?.file.content));
        if old_content == new_content {
            continue;
        }
        let Some(mut file) = compare(name, versions, keyring).await else {
            continue;
        };
        for (side, used) in sides.iter().zip(versions) {
            file.releases.extend(
                used.into_iter()
                    .flat_map(|used| side.workspace.releases_reached_by(used)),
            );
        }
        let is_only_listed = versions
            .iter()
            .flatten()
            .all(|used| used.builds.is_empty() && !used.listed_by.is_empty());
        file.is_shown_with_releases = is_only_listed
            && !file.is_plaintext_now
            && file
                .releases
                .iter()
                .all(|release| by_release.contains_key(release));
        changed.push(file);
    }
    changed
}

/// `None` unless it is a SOPS file, and something other than its ciphertext may differ.
async fn compare(
    name: String,
    versions: [Option<&UsedFile>; 2],
    keyring: &Keyring,
) -> Option<FileChanges> {
    let [old, new] = versions.map(|used| Envelope::of(&used?.file));
    old.as_ref().or(new.as_ref())?;
    let mut file = FileChanges {
        file: name,
        presence: match versions {
            [None, _] => Presence::Added,
            [_, None] => Presence::Removed,
            _ => Presence::Changed,
        },
        is_plaintext_now: versions[1].is_some() && new.is_none(),
        recipients: None,
        keys: Vec::new(),
        releases: BTreeSet::new(),
        is_shown_with_releases: false,
    };
    let (Some(old), Some(new)) = (&old, &new) else {
        if !file.is_plaintext_now {
            let [before, after] =
                [&old, &new].map(|file| file.as_ref().map_or(Map::new(), Envelope::sealed));
            file.keys = changes(&before, &after);
        }
        return Some(file);
    };
    file.recipients = new.recipient_change(old, keyring).await;
    if let (Some(before), Some(after)) = (old.opened(keyring).await, new.opened(keyring).await) {
        file.keys = changes(&before, &after);
    } else {
        file.keys = changes(&old.sealed(), &new.sealed());
        if !old.shares_ciphertext_with(new) {
            mark_uncertain(&mut file.keys, old, new);
        }
    }
    (file.recipients.is_some() || !file.keys.is_empty()).then_some(file)
}

/// A sentence for each changed SOPS file that the cluster reads on neither side.
pub(super) fn changed_other_files(sides: [&Side; 2], used: &[UsedFiles; 2]) -> Result<Vec<String>> {
    let [before, after] = [0, 1].map(|index| sides[index].workspace.other_sops_files(&used[index]));
    // The folder that is the source's root may be new.
    let (before, after) = (before.unwrap_or_default(), after?);
    let is_used = |name: &String| {
        [0, 1].into_iter().any(|index| {
            let path = sides[index]
                .workspace
                .sources
                .root
                .join(name)
                .canonicalize();
            path.is_ok_and(|path| used[index].contains_key(&path))
        })
    };
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let changed = names.into_iter().filter(|name| {
        let [old, new] = [&before, &after].map(|files| Some(&files.get(*name)?.content));
        old != new && !is_used(name)
    });
    Ok(changed
        .map(|name| format!("{name} has changed, but this cluster does not read it"))
        .collect())
}
