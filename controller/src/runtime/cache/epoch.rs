//! Whether the stores of all kinds show the same cluster.
//!
//! While the API server is away, etcd may be restored. Each watch then lists again at a time of its
//! own, and until the last has, a restored HelmRelease could meet a commit that was lost.

use std::collections::HashSet;

use parking_lot::Mutex;

use crate::runtime::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Epoch(u64);

#[derive(Default)]
pub(crate) struct Epochs(Mutex<State>);

#[derive(Default)]
struct State {
    outages: u64,
    /// Their watch has met an outage, and has not listed since.
    outdated: HashSet<Kind>,
}

impl Epochs {
    /// `None` while a store may be outdated.
    pub fn current(&self) -> Option<Epoch> {
        let state = self.0.lock();
        state.outdated.is_empty().then_some(Epoch(state.outages))
    }

    pub fn note_outage(&self, kind: Kind) {
        let mut state = self.0.lock();
        state.outages += 1;
        state.outdated.insert(kind);
    }

    /// Returns whether a new epoch has begun.
    pub fn note_listed(&self, kind: Kind) -> bool {
        let mut state = self.0.lock();
        state.outdated.remove(&kind) && state.outdated.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_epoch_begins_when_the_last_kind_is_listed() {
        let epochs = Epochs::default();
        let before = epochs.current();
        [Kind::SECRET, Kind::CONFIG_MAP]
            .into_iter()
            .for_each(|kind| epochs.note_outage(kind));
        assert!(!epochs.note_listed(Kind::SECRET));
        assert_eq!(epochs.current(), None);
        assert!(epochs.note_listed(Kind::CONFIG_MAP));
        assert!(before.is_some() && epochs.current().is_some_and(|after| Some(after) != before));
    }
}
