//! Compares each release of the working copy with itself at the base.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, bail};
use document::{Map, Value};
use release::helm::Helm;
use values::Cause;

use super::base::Base;
use super::change::{Change, ReleaseChanges, changes};
use super::envelope::Envelope;
use super::rendered::{Rendering, masked_changes};
use super::state::State;
use crate::WorkspaceOptions;
use crate::keys::{Keys, Reach};
use crate::workspace::{Placeholders, Workspace};

pub struct DiffOptions {
    pub workspace: WorkspaceOptions,
    /// The Git revision to compare with.
    pub base: String,
    /// Compare what placeholders resolve to.
    pub resolve: bool,
    /// Compare the rendered objects too.
    pub rendered: bool,
    /// Fail at a file that no key opens, and do not compare its ciphertext.
    pub needs_keys: bool,
}

struct Comparison<'a> {
    options: &'a DiffOptions,
    keys: &'a Keys,
    base: &'a Base,
    helm: Option<Helm>,
    /// Releases that were compared by their ciphertext.
    sealed: usize,
}

/// The changes of each release that has any, by namespace and name.
pub async fn diff(options: &DiffOptions) -> Result<Vec<(String, ReleaseChanges)>> {
    let keys = &Keys::load(&options.workspace.keys, Reach::Everything)?;
    let current = &Workspace::open(&options.workspace, keys).await?;
    let base = &Base::of(current, &options.base, keys).await?;
    let masked = |text: &str| {
        current
            .secret_variables
            .apply(&base.workspace.secret_variables.apply(text))
    };
    let mut by_release = compare_all(options, keys, current, base).await?;
    for changes in by_release.values_mut() {
        changes.mask_names(masked);
    }
    Ok(by_release
        .into_iter()
        .map(|(label, changes)| (masked(&label), changes))
        .collect())
}

async fn compare_all(
    options: &DiffOptions,
    keys: &Keys,
    current: &Workspace,
    base: &Base,
) -> Result<BTreeMap<String, ReleaseChanges>> {
    let helm = if options.rendered {
        Some(Helm::find(&options.workspace.programs.helm, None).await?)
    } else {
        None
    };
    let mut comparison = Comparison {
        options,
        keys,
        base,
        helm,
        sealed: 0,
    };

    let mut labels = BTreeSet::new();
    for workspace in [current, &base.workspace] {
        labels.extend(
            workspace
                .selected_manifests()?
                .into_iter()
                .map(|manifest| workspace.inventory.id_of(manifest)),
        );
    }
    if labels.is_empty() {
        bail!(options.workspace.no_release_message());
    }
    let console = options.workspace.console;
    if options.workspace.reads_standard_input() {
        console.warning(
            "manifests from standard input have no past, so only changes to the files that they list are shown",
        );
    }
    let mut by_release = BTreeMap::new();
    for id in labels {
        // The release is looked up among all, since on one side it may get its secrets without our
        // fields.
        let after = current
            .inventory
            .find(&id)
            .map(|manifest| State::read(current, manifest))
            .transpose()?;
        let at_base = base
            .workspace
            .inventory
            .find(&id)
            .map(|manifest| State::read(&base.workspace, manifest));
        let before = match at_base.transpose() {
            Ok(before) => before,
            // Those manifests describe the working copy, so at the base what they list may not
            // exist yet.
            Err(_) if options.workspace.reads_standard_input() => None,
            Err(error) => return Err(comparison.at_base(error)),
        };
        let changes = comparison.compare(before.as_ref(), after.as_ref()).await?;
        if !changes.is_empty() {
            by_release.insert(format!("{}/{}", id.namespace, id.name), changes);
        }
    }
    if comparison.sealed > 0 {
        console.note(&format!(
            "no key for {} HelmRelease(s), so their ciphertext was compared",
            comparison.sealed
        ));
    }
    Ok(by_release)
}

/// Whether a key would help. A wrong MAC or a damaged file is an error with or without one.
fn is_locked(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<values::Error>();
    error.is_some_and(|error| matches!(error.cause, Cause::NoKey | Cause::UnknownVariable))
}

impl Comparison<'_> {
    fn at_base(&self, error: anyhow::Error) -> anyhow::Error {
        anyhow!(
            self.base
                .in_users_words(&self.options.base, &format!("{error:#}"))
        )
    }

    async fn compare(
        &mut self,
        before: Option<&State<'_>>,
        after: Option<&State<'_>>,
    ) -> Result<ReleaseChanges> {
        let mut result = ReleaseChanges::default();
        let [old_envelopes, new_envelopes] =
            [before, after].map(|state| state.map(State::envelopes).unwrap_or_default());
        if let (Some(before), Some(after)) = (before, after) {
            if before.chart != after.chart {
                result.chart = Some([before.chart.clone(), after.chart.clone()]);
            }
            let files = [before, after].map(|state| state.release.object.spec.listed_files());
            if files[0] != files[1] {
                result.files = Some(files);
            }
        }
        let mut pairs = Vec::new();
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
            pairs.push((file, old, new));
        }

        let placeholders = Placeholders::resolve_if(self.options.resolve);
        let values = async |state: Option<&State<'_>>| match state {
            Some(state) => state.values(self.keys, placeholders).await,
            None => Ok((Map::new(), Vec::new())),
        };
        let outcomes = [values(before).await, values(after).await];
        let errors: Vec<_> = outcomes
            .iter()
            .filter_map(|outcome| outcome.as_ref().err())
            .collect();
        let lacks_only_keys = !errors.is_empty() && errors.into_iter().all(is_locked);
        if lacks_only_keys && !self.options.needs_keys {
            self.sealed += 1;
            let sealed =
                |state: Option<&State<'_>>| state.map_or(Ok(Map::new()), State::sealed_values);
            let old_values = sealed(before).map_err(|error| self.at_base(error))?;
            result.values = changes(&old_values, &sealed(after)?);
            for (file, old, new) in pairs
                .iter()
                .filter(|(_, old, new)| !old.shares_ciphertext_with(new))
            {
                result.rotated.push((*file).clone());
                for change in result
                    .values
                    .iter_mut()
                    .filter(|change| is_between(change, old, new))
                {
                    change.is_uncertain = true;
                }
            }
            return Ok(result);
        }
        let [old, new] = outcomes;
        let (new, missing) = new?;
        for entry in missing {
            self.options.workspace.console.warning(&entry.to_string());
        }
        let (old, _) = old.map_err(|error| self.at_base(error))?;
        result.values = changes(&old, &new);

        if let Some(helm) = &self.helm {
            let render = async |state: Option<&State<'_>>| match state {
                Some(state) => Rendering::of(state, helm, self.keys, placeholders).await,
                None => Ok(Rendering::default()),
            };
            let old_objects = render(before).await.map_err(|error| self.at_base(error))?;
            result.objects = masked_changes(&old_objects, &render(after).await?);
        }
        Ok(result)
    }
}

/// Whether a value's old ciphertext is in `old`, and its new one in `new`.
fn is_between(change: &Change, old: &Envelope, new: &Envelope) -> bool {
    let is_from = |value: &Option<Value>, file: &Envelope| {
        value
            .as_ref()
            .and_then(Value::expose_str)
            .is_some_and(|text| file.ciphertexts.contains(text))
    };
    is_from(&change.before, old) && is_from(&change.after, new)
}
