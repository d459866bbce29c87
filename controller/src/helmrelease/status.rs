//! Edits to a HelmRelease's status.

use api::conditions::VALUES_DECRYPTED;
use api::{EncryptedValuesStatus, Status};

use crate::Delivery;
use crate::runtime::conditions::{State, set_condition};
use crate::runtime::{Failure, Severity};

/// A status being edited.
pub(crate) struct Edit<'a> {
    pub status: &'a mut Status,
    pub generation: Option<i64>,
}

impl Edit<'_> {
    pub fn set(&mut self, type_: &str, state: State, reason: &str, message: &str) {
        set_condition(&mut self.status.conditions, self.generation, type_, state, reason, message);
    }

    pub fn remove(&mut self, types: &[&str]) {
        self.status.conditions.retain(|condition| !types.contains(&condition.type_.as_str()));
    }

    pub fn ours(&mut self) -> &mut EncryptedValuesStatus {
        self.status.encrypted_values.get_or_insert_default()
    }

    /// Reports a failure in `ValuesDecrypted`, and keeps the record of the last good values.
    pub fn fail_decryption(&mut self, delivery: Delivery, failure: &Failure) {
        self.ours().delivery = Some(delivery.name().into());
        self.set(VALUES_DECRYPTED, state_of(failure), failure.reason, &failure.message);
    }
}

pub(super) fn state_of(failure: &Failure) -> State {
    if failure.severity == Severity::Wait { State::Unknown } else { State::False }
}
