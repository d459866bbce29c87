//! Edits to a HelmRelease's status.

use std::fmt::Display;

use api::conditions::VALUES_DECRYPTED;
use api::{EncryptedValuesStatus, Status};

use crate::runtime::Failure;
use crate::runtime::kubernetes::conditions::{State, set_condition};

/// A status being edited.
pub(crate) struct Edit<'a> {
    pub status: &'a mut Status,
    pub generation: Option<i64>,
    /// For `status.encryptedValues`. A CRD that is not patched drops it, so it is never compared
    /// with what is there. It goes out with any other change.
    pub shown: Option<EncryptedValuesStatus>,
    /// It goes out even with no other change.
    pub is_shown_new: bool,
}

impl Edit<'_> {
    pub fn set(&mut self, type_: &str, state: State, reason: impl Display, message: &str) {
        set_condition(
            &mut self.status.conditions,
            self.generation,
            type_,
            state,
            reason,
            message,
        );
    }

    pub fn remove(&mut self, types: &[&str]) {
        self.status
            .conditions
            .retain(|condition| !types.contains(&condition.type_.as_str()));
    }

    pub fn set_failure(&mut self, type_: &str, failure: &Failure) {
        self.set(
            type_,
            state_of(failure),
            failure.reason(),
            failure.message(),
        );
    }

    /// For a HelmRelease that is no longer ours.
    pub fn remove_ours(&mut self) {
        self.status.encrypted_values = None;
        self.remove(&[VALUES_DECRYPTED]);
    }
}

pub(crate) fn state_of(failure: &Failure) -> State {
    if failure.is_waiting() {
        State::Unknown
    } else {
        State::False
    }
}
