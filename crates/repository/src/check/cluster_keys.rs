//! Finds a file that is not encrypted for the cluster. Git does not hold the cluster's key, so the
//! other files that the same key Secret opens have to tell.

use std::collections::BTreeMap;
use std::path::Path;

use values::Stage;
use values::pipeline::ValuesFile;

use super::lines::metadata_line;
use super::report::Report;
use crate::finding::{Code, Severity};
use crate::keys::recipients::{Recipients, by_rules, metadata_of, recipients};
use crate::manifests::object_id::ObjectId;
use crate::manifests::sops_file;
use crate::workspace::{UsedFile, UsedFiles};

struct Member<'a> {
    file: &'a ValuesFile,
    line: Option<u32>,
    recipients: Recipients,
}

fn key_secrets(used: &UsedFile) -> Vec<ObjectId> {
    let of_builds = used
        .builds
        .iter()
        .filter_map(|(applier, _)| applier.key_secret.clone());
    let of_releases = used.listed_by.iter().filter_map(|release| {
        let named = release
            .object
            .spec
            .decryption
            .as_ref()?
            .secret_ref
            .as_ref()?;
        Some(ObjectId::new(
            "Secret",
            release.object.namespace(),
            &named.name,
        ))
    });
    let mut secrets: Vec<ObjectId> = of_builds.chain(of_releases).collect();
    secrets.sort();
    secrets.dedup();
    secrets
}

pub(super) fn check_cluster_keys(files: &UsedFiles, report: &mut Report) {
    let mut groups = BTreeMap::<ObjectId, Vec<Member<'_>>>::new();
    for used in files
        .values()
        .filter(|used| sops_file::has_ciphertext(&used.file))
    {
        let Ok(encrypted) = sops_file::parse(&used.file) else {
            continue;
        };
        for secret in key_secrets(used) {
            groups.entry(secret).or_default().push(Member {
                file: &used.file,
                line: metadata_line(&encrypted),
                recipients: recipients(&metadata_of(&encrypted)),
            });
        }
    }
    for (secret, members) in groups.iter().filter(|(_, members)| members.len() > 1) {
        let mut counts = BTreeMap::<&String, usize>::new();
        for recipient in members.iter().flat_map(|member| &member.recipients) {
            *counts.entry(recipient).or_default() += 1;
        }
        for member in members {
            check_member(secret, member, members.len() - 1, &counts, report);
        }
    }
}

/// `counts` has for each recipient how many files of the group are encrypted for it.
fn check_member(
    secret: &ObjectId,
    member: &Member<'_>,
    others: usize,
    counts: &BTreeMap<&String, usize>,
    report: &mut Report,
) {
    let mut lacked = counts
        .iter()
        .filter(|(recipient, _)| !member.recipients.contains(**recipient));
    let Some((usual, _)) = lacked.find(|(_, count)| **count == others) else {
        return;
    };
    let shares_none = member
        .recipients
        .iter()
        .all(|recipient| counts[recipient] == 1);
    let rules = by_rules(Path::new(&member.file.name)).unwrap_or_default();
    let defies_rule = rules
        .first()
        .is_some_and(|(_, wanted)| wanted.is_disjoint(&member.recipients));
    let severity = match (shares_none, rules.is_empty()) {
        (true, _) if defies_rule => Severity::Error,
        // Of two files, either could be the odd one.
        _ if others == 1 && !shares_none => return,
        (true, _) | (false, true) => Severity::Warning,
        // The rule decides, and is checked by itself.
        (false, false) => return,
    };
    let message = format!(
        "every other file that {secret} opens is encrypted for {usual}, and this one is not; unless that Secret has a key for it, add the cluster's with `sops updatekeys`"
    );
    let error = values::Error {
        line: member.line,
        ..Stage::File.error(message).in_file(&member.file.name)
    };
    report.add(severity, Code::Recipients, error);
}
