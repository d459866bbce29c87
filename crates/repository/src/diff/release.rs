//! Compares one release with itself at the base.

use anyhow::Result;
use document::{Map, Value};
use release::helm::Helm;
use values::Cause;
use values::mask::Mask;

use super::base::Base;
use super::change::{Change, Presence, ReleaseChanges, changes, mark_public};
use super::envelope::Envelope;
use super::options::DiffOptions;
use super::rendered::{Rendering, masked_changes};
use super::side::Side;
use super::state::{State, View};
use super::{fate, fields};
use crate::keys::Keys;
use crate::manifests::Manifest;
use crate::workspace::Placeholders;

pub(super) struct Comparison<'a> {
    pub options: &'a DiffOptions,
    pub keys: &'a Keys,
    pub current: &'a Side,
    pub base: &'a Base,
    pub helm: Option<Helm>,
    /// Releases that were compared by their ciphertext.
    pub sealed: usize,
    pub failures: Vec<String>,
}

/// Before and after. A release that is added or removed lacks one.
type States<'a> = [Option<&'a State<'a>>; 2];

enum Failure {
    AtBase(anyhow::Error),
    Now(anyhow::Error),
}

/// Whether a key would help. A wrong MAC or a damaged file is an error with or without one.
fn is_locked(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<values::Error>();
    error.is_some_and(|error| matches!(error.cause, Cause::NoKey | Cause::UnknownVariable))
}

impl Comparison<'_> {
    pub async fn compare(
        &mut self,
        before: Option<&Manifest>,
        after: Option<&Manifest>,
    ) -> ReleaseChanges {
        let (base, current) = (&self.base.side, self.current);
        let mut secrets = Mask::default();
        for (side, manifest) in [(base, before), (current, after)] {
            for part in manifest
                .iter()
                .flat_map(|manifest| side.workspace.parts_of(manifest))
            {
                part.add_secrets_to(&mut secrets);
            }
        }
        let masked = |text: &str| secrets.apply(text);
        let mut result = ReleaseChanges::default();
        let old = before
            .map(|manifest| State::read(&base.workspace, manifest))
            .transpose();
        let new = after
            .map(|manifest| State::read(&current.workspace, manifest))
            .transpose();
        let outcome = match (old, new) {
            (_, Err(error)) => Err(Failure::Now(error)),
            // Those manifests describe the working copy, so at the base what they list may not
            // exist yet.
            (Err(_), Ok(new)) if self.options.workspace.reads_standard_input() => {
                self.compare_states([None, new.as_ref()], &masked, &mut result)
                    .await
            }
            (Err(error), _) => Err(Failure::AtBase(error)),
            (Ok(old), Ok(new)) => {
                self.compare_states([old.as_ref(), new.as_ref()], &masked, &mut result)
                    .await
            }
        };
        match (before, after) {
            (Some(before), Some(after)) => {
                let sides = [(base, before), (current, after)];
                fields::compare(sides, outcome.is_ok(), &masked, &mut result);
                fate::of_changed(sides, &mut result);
            }
            (Some(before), None) => {
                result.presence = Presence::Removed;
                fate::of_removed(base, before, current, &mut result);
            }
            (None, _) => result.presence = Presence::Added,
        }
        if let Err(failure) = outcome {
            self.report(failure, &mut result);
        }
        result
    }

    fn report(&mut self, failure: Failure, result: &mut ReleaseChanges) {
        let (Failure::AtBase(error) | Failure::Now(error)) = &failure;
        let lacks_key = is_locked(error);
        if lacks_key && !self.options.needs_keys {
            // Its fields have been compared, and so has the ciphertext of its variables.
            self.sealed += 1;
            return;
        }
        let cause = match &failure {
            Failure::AtBase(error) => self.base.in_users_words(&format!("{error:#}")),
            Failure::Now(error) => format!("{error:#}"),
        };
        let masks = [&self.base.side, self.current].map(|side| &side.workspace.secret_variables);
        let cause = masks.iter().fold(cause, |cause, mask| mask.apply(&cause));
        let first_line = cause.lines().next().unwrap_or_default();
        result
            .remarks
            .push(format!("its values cannot be compared: {first_line}"));
        if lacks_key || matches!(failure, Failure::Now(_)) {
            self.failures.push(cause);
        }
    }

    async fn compare_states(
        &mut self,
        states: States<'_>,
        masked: &dyn Fn(&str) -> String,
        result: &mut ReleaseChanges,
    ) -> Result<(), Failure> {
        if let [Some(before), Some(after)] = states {
            compare_charts(before, after, result);
        }
        let [old_envelopes, new_envelopes] =
            states.map(|state| state.map(State::envelopes).unwrap_or_default());
        let mut rotated = Vec::new();
        for (file, new) in &new_envelopes {
            let under_another_name = || {
                old_envelopes
                    .values()
                    .find(|old| old.shares_ciphertext_with(new))
            };
            let Some(old) = old_envelopes.get(file).or_else(under_another_name) else {
                continue;
            };
            if let Some(change) = new.recipient_change(old, &self.keys.keyring).await {
                result.recipients.push((file.clone(), change));
            }
            if !old.shares_ciphertext_with(new) {
                rotated.push((file, old, new));
            }
        }

        let is_opened = match self.opened_values(states).await {
            Ok([before, after]) => {
                result.values = changes(&before, &after);
                true
            }
            Err(Failure::AtBase(error) | Failure::Now(error))
                if is_locked(&error) && !self.options.needs_keys =>
            {
                let sealed = |state: Option<&State<'_>>| {
                    state.map_or(Ok(Map::new()), |state| state.sealed_values(View::Whole))
                };
                let after = sealed(states[1]).map_err(Failure::Now)?;
                result.values = changes(&sealed(states[0]).map_err(Failure::AtBase)?, &after);
                self.sealed += 1;
                for (file, old, new) in rotated {
                    result.rotated.push(file.clone());
                    mark_uncertain(&mut result.values, old, new);
                }
                false
            }
            Err(failure) => return Err(failure),
        };
        if !result.values.is_empty() {
            let public =
                states.map(|state| state.and_then(|state| state.sealed_values(View::Public).ok()));
            let [before, after] = public.map(Option::unwrap_or_default);
            mark_public(&mut result.values, [&before, &after], masked);
        }
        if let Some(helm) = self.helm.as_ref().filter(|_| is_opened) {
            let render = async |state: Option<&State<'_>>| match state {
                Some(state) => Rendering::of(state, helm, self.keys, self.placeholders()).await,
                None => Ok(Rendering::default()),
            };
            let after = render(states[1]).await.map_err(Failure::Now)?;
            let before = render(states[0]).await.map_err(Failure::AtBase)?;
            result.objects = masked_changes(&before, &after);
            for change in &mut result.objects {
                change.path = masked(&change.path);
            }
        }
        Ok(())
    }

    fn placeholders(&self) -> Placeholders {
        Placeholders::resolve_if(self.options.resolve)
    }

    /// A fault in the working copy goes before a missing key, and that before a fault at the base.
    async fn opened_values(&self, states: States<'_>) -> Result<[Map; 2], Failure> {
        let values = async |state: Option<&State<'_>>| match state {
            Some(state) => state.values(self.keys, self.placeholders()).await,
            None => Ok((Map::new(), Vec::new())),
        };
        let (after, missing) = values(states[1]).await.map_err(Failure::Now)?;
        for entry in missing {
            self.options.workspace.console.warning(&entry.to_string());
        }
        let (before, _) = values(states[0]).await.map_err(Failure::AtBase)?;
        Ok([before, after])
    }
}

fn compare_charts(before: &State<'_>, after: &State<'_>, result: &mut ReleaseChanges) {
    let states = [before, after];
    let descriptions = states.map(|state| state.chart_description.clone());
    if descriptions[0] != descriptions[1] {
        result.chart = Some(descriptions);
    }
    let files = states.map(State::listed_paths);
    if files[0] != files[1] {
        result.files = Some(files);
    }
    let [Some(old), Some(new)] = states.map(State::chart_files) else {
        return;
    };
    let mut names: Vec<&String> = old.keys().chain(new.keys()).collect();
    names.sort();
    names.dedup();
    // A listed file's changes are shown as values.
    let is_listed = |name: &str| states.iter().any(|state| state.lists_chart_file(name));
    for name in names
        .into_iter()
        .filter(|name| old.get(*name) != new.get(*name) && !is_listed(name))
    {
        result.chart_files.push(Change {
            path: name.clone(),
            before: old.get(name).map(|_| Value::Null),
            after: new.get(name).map(|_| Value::Null),
            is_public: false,
            is_uncertain: false,
        });
    }
    if !result.chart_files.is_empty() && result.chart.is_none() && after.waits_for_new_version() {
        let remark =
            "the chart's version is the same, so Flux does not release its changed files; raise it";
        result.remarks.push(remark.into());
    }
    if let [Some(old), Some(new)] = states.map(State::chart_name)
        && old != new
    {
        fate::of_renamed_chart(&after.release.manifest, result);
    }
}

/// Marks each value whose old ciphertext is in `old`, and whose new one is in `new`.
pub(super) fn mark_uncertain(changes: &mut [Change], old: &Envelope, new: &Envelope) {
    let is_from = |value: &Option<Value>, file: &Envelope| {
        let text = value.as_ref().and_then(Value::expose_str);
        text.is_some_and(|text| file.ciphertexts.contains(text))
    };
    for change in changes {
        change.is_uncertain |= is_from(&change.before, old) && is_from(&change.after, new);
    }
}
