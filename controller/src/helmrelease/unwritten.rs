//! Revisions whose status write is still in the backlog. Reconciliations go by them as if they were written.

use std::collections::HashMap;

use api::EncryptedValuesStatus;
use parking_lot::Mutex;

use crate::runtime::Key;

/// `revision`, `artifactDigest`, `publishedRevision` and `appliedRevision`.
type Revisions = [Option<String>; 4];

pub(super) fn revisions_in(status: &mut EncryptedValuesStatus) -> [&mut Option<String>; 4] {
    [&mut status.revision, &mut status.artifact_digest, &mut status.published_revision, &mut status.applied_revision]
}

struct Move {
    /// It holds only while the same values are published.
    observed_inputs: Option<String>,
    from: Revisions,
    to: Revisions,
}

#[derive(Default)]
pub(crate) struct Unwritten(Mutex<HashMap<Key, Move>>);

impl Unwritten {
    pub fn note(&self, key: Key, mut written: EncryptedValuesStatus, mut wanted: EncryptedValuesStatus) {
        let from = revisions_in(&mut written).map(Option::take);
        let to = revisions_in(&mut wanted).map(Option::take);
        self.0.lock().insert(key, Move { observed_inputs: written.observed_inputs, from, to });
    }

    pub fn forget(&self, key: &Key) {
        self.0.lock().remove(key);
    }

    /// Leaves alone any revision that has been written since.
    pub fn apply(&self, key: &Key, status: &mut EncryptedValuesStatus) {
        let moves = self.0.lock();
        let Some(pending) = moves.get(key).filter(|pending| pending.observed_inputs == status.observed_inputs) else {
            return;
        };
        for (revision, (from, to)) in revisions_in(status).into_iter().zip(pending.from.iter().zip(&pending.to)) {
            if revision == from {
                revision.clone_from(to);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Kind;

    fn status(inputs: &str, published: &str, applied: &str) -> EncryptedValuesStatus {
        EncryptedValuesStatus {
            observed_inputs: Some(inputs.into()),
            published_revision: Some(published.into()),
            applied_revision: Some(applied.into()),
            ..Default::default()
        }
    }

    #[test]
    fn a_move_holds_until_something_newer_is_written() {
        let (unwritten, key) = (Unwritten::default(), Kind::HelmRelease.key("team", "shop"));
        unwritten.note(key.clone(), status("same", "1", "1"), status("same", "2", "2"));
        for (mut written, seen) in [
            (status("same", "1", "1"), status("same", "2", "2")),
            (status("same", "1", "3"), status("same", "2", "3")),
            (status("other", "1", "1"), status("other", "1", "1")),
        ] {
            unwritten.apply(&key, &mut written);
            assert_eq!(written, seen);
        }
    }
}
