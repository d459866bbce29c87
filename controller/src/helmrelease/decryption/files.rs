//! The content of a release's listed files, from wherever it is still to be had.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use values::paths::Root;
use values::pipeline::ValuesFile;

use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::survey::Pairing;
use crate::helmrelease::survey::listed_files::{digest_of, fetch};
use crate::runtime::{Failure, Outcome};

/// The entry of the state Secret that keeps the files: a JSON map from each listed path to its
/// content in base64.
const KEPT_ENTRY: &str = "files";
/// Larger files are not kept. The Secret holds 1 MiB, and leases too.
const KEPT_BYTES: usize = 768 << 10;

/// Leaves the download in `pairing`, for a large one counts against a limit while it is held.
pub(super) async fn read(
    reconciliation: &Reconciliation,
    pairing: &mut Pairing,
) -> Outcome<Vec<ValuesFile>> {
    if let Some(fetched) = &pairing.fetched {
        return fetched.files.clone();
    }
    let context = &reconciliation.context;
    let listed = reconciliation.release.spec.listed_files();
    let key = (
        reconciliation.release.namespace().to_owned(),
        pairing.whole.files.clone(),
    );
    if let Some(kept) = context.memory.ciphertext.get(&key).await {
        let named = listed.into_iter().zip(kept.iter());
        return Ok(named
            .map(|(name, file)| ValuesFile {
                name,
                content: file.content.clone(),
            })
            .collect());
    }
    let fetched = match &pairing.files {
        Ok(artifact) => fetch(context, artifact, &pairing.root, &listed).await,
        Err(failure) => Err(failure.clone()),
    };
    match fetched {
        Ok(fetched) if fetched.digest == pairing.whole.files => {
            pairing.fetched.insert(fetched).files.clone()
        }
        Ok(_) => Err(Failure::Stale),
        Err(failure) => read_kept(reconciliation, &pairing.whole.files)
            .await?
            .ok_or(failure),
    }
}

async fn read_kept(
    reconciliation: &Reconciliation,
    digest: &str,
) -> Outcome<Option<Vec<ValuesFile>>> {
    let Some(stored) = reconciliation.read_state(KEPT_ENTRY).await? else {
        return Ok(None);
    };
    let kept: BTreeMap<String, ByteString> =
        serde_json::from_slice(stored.expose()).unwrap_or_default();
    let file = |name: String| {
        Some(ValuesFile {
            content: kept.get(&name)?.0.clone().into(),
            name,
        })
    };
    let files: Option<Vec<ValuesFile>> = reconciliation
        .release
        .spec
        .listed_files()
        .into_iter()
        .map(file)
        .collect();
    Ok(files.filter(|files| digest_of(files) == digest))
}

/// Keeps new files, still encrypted, for a release that must decrypt them again while its
/// Kustomization stays behind the source.
pub(crate) async fn keep(
    reconciliation: &Reconciliation,
    pairing: &Pairing,
    files: &[ValuesFile],
) -> Outcome<()> {
    let can_fall_behind = pairing.whole.followed.is_some() && pairing.root == Root::Source;
    if !can_fall_behind || are_recorded(reconciliation, pairing) {
        return Ok(());
    }
    let by_name = files
        .iter()
        .map(|file| (&file.name, ByteString(file.content.to_vec())));
    match serde_json::to_vec(&by_name.collect::<BTreeMap<_, _>>()) {
        Ok(json) if json.len() <= KEPT_BYTES => reconciliation.write_state(KEPT_ENTRY, &json).await,
        _ => Ok(()),
    }
}

/// Whether these are the files that were last published.
pub(crate) fn are_recorded(reconciliation: &Reconciliation, pairing: &Pairing) -> bool {
    let recorded = reconciliation.record.as_ref().map(|record| &record.whole);
    recorded.is_some_and(|recorded| {
        recorded.selection == pairing.whole.selection && recorded.files == pairing.whole.files
    })
}
