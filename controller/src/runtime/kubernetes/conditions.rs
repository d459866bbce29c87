//! Editing a status.

use std::fmt::Display;

use api::find_condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde_json::Value as Json;

/// The CRD allows a condition's message twice as much.
const MESSAGE_BYTES: usize = 16 << 10;

/// A condition's `status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    True,
    False,
    Unknown,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

/// Sets a condition. Its time moves only with its status.
pub(crate) fn set_condition(
    conditions: &mut Vec<Condition>,
    generation: Option<i64>,
    type_: &str,
    state: State,
    reason: impl Display,
    message: &str,
) {
    let unchanged = find_condition(conditions, type_).filter(|old| old.status == state.name());
    let since = unchanged.map_or_else(
        || Time(jiff::Timestamp::now()),
        |old| old.last_transition_time.clone(),
    );
    let new = Condition {
        type_: type_.into(),
        status: state.name().into(),
        reason: reason.to_string(),
        message: message[..message.floor_char_boundary(MESSAGE_BYTES)].into(),
        observed_generation: generation,
        last_transition_time: since,
    };
    match conditions.iter_mut().find(|old| old.type_ == type_) {
        Some(old) => *old = new,
        None => conditions.push(new),
    }
}

/// The JSON merge patch from `old` to `new`.
pub(crate) fn merge_patch(old: &Json, new: &Json) -> Json {
    let (Some(old), Some(new)) = (old.as_object(), new.as_object()) else {
        return new.clone();
    };
    let changed = new
        .iter()
        .filter(|(key, value)| old.get(*key) != Some(value));
    let changed = changed.map(|(key, value)| {
        (
            key.clone(),
            merge_patch(old.get(key).unwrap_or(&Json::Null), value),
        )
    });
    changed
        .chain(
            old.keys()
                .filter(|key| !new.contains_key(*key))
                .map(|key| (key.clone(), Json::Null)),
        )
        .collect()
}
