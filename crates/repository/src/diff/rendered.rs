//! The objects that a release renders to, and which of their values may be shown.

use anyhow::Result;
use document::{Map, Value};
use release::helm::Helm;
use values::mask::Mask;
use values::pipeline::ValuesFile;

use super::change::{Change, changes, leaves};
use super::state::State;
use crate::keys::Keys;
use crate::manifests;
use crate::workspace::{Placeholders, Prepared};

const HIDDEN: &str = "***";

#[derive(Default)]
pub(super) struct Rendering {
    /// By `KIND/NAME`, or `KIND/NAMESPACE/NAME`.
    objects: Map,
    /// The objects as rendered with other secrets. Whatever differs is derived from a secret.
    control: Map,
    mask: Mask,
}

impl Rendering {
    pub async fn of(
        state: &State<'_>,
        helm: &Helm,
        keys: &Keys,
        placeholders: Placeholders,
    ) -> Result<Self> {
        let prepared = state
            .workspace
            .prepare(state.decrypted_release(keys).await?, keys, placeholders)
            .await?;
        let mask = prepared.merged.mask.clone();
        let mut other = prepared.merged.values.clone();
        other
            .values_mut()
            .for_each(|value| replace_secrets(value, &mask));
        Ok(Self {
            objects: objects(state, &prepared, helm, &prepared.merged.values).await?,
            // If the chart refuses the other secrets, nothing is known to be safe to show.
            control: objects(state, &prepared, helm, &other)
                .await
                .unwrap_or_default(),
            mask,
        })
    }
}

async fn objects(state: &State<'_>, prepared: &Prepared, helm: &Helm, values: &Map) -> Result<Map> {
    let rendered = prepared.render(helm, state.workspace, values).await?;
    let parsed = manifests::parse(&ValuesFile {
        name: String::new(),
        content: rendered.expose().to_vec().into(),
    });
    let parsed = parsed.map_err(|_| {
        anyhow::anyhow!(
            "{} renders to invalid YAML; see `flux-sops template`",
            prepared.release.label()
        )
    })?;
    let keyed = |object: manifests::Manifest| {
        let parts = [
            Some(object.kind()),
            object.text(&["metadata", "namespace"]),
            Some(object.name()),
        ];
        (
            parts.into_iter().flatten().collect::<Vec<_>>().join("/"),
            Value::Map(object.fields),
        )
    };
    Ok(parsed.into_iter().map(keyed).collect())
}

/// Every letter and digit changes, and keeps its class, so that a schema's patterns still match.
fn replace_secrets(value: &mut Value, mask: &Mask) {
    let has_letters = value
        .expose_str()
        .is_some_and(|text| text.contains(|character: char| character.is_ascii_alphanumeric()));
    let next = |character: char| match character {
        'z' => 'a',
        'Z' => 'A',
        '9' => '0',
        _ if character.is_ascii_alphanumeric() => char::from(character as u8 + 1),
        _ if character.is_ascii() && has_letters => character,
        _ => 'x',
    };
    match value {
        Value::Map(map) => map
            .values_mut()
            .for_each(|inner| replace_secrets(inner, mask)),
        Value::List(items) => items
            .iter_mut()
            .for_each(|inner| replace_secrets(inner, mask)),
        Value::Text(text) if mask.apply(text.expose()) != text.expose() => {
            *text = text.expose().chars().map(next).collect::<String>().into()
        }
        Value::Int(number) if mask.apply(&number.to_string()) != number.to_string() => *number ^= 1,
        Value::Float(number) if mask.apply(&number.to_string()) != number.to_string() => {
            *number += 1.0
        }
        _ => {}
    }
}

pub(super) fn masked_changes(before: &Rendering, after: &Rendering) -> Vec<Change> {
    let controls = [before, after].map(|side| leaves(&side.control));
    // A value that has moved into or out of an encrypted file is hidden on both sides.
    let masked = |text: &str| before.mask.apply(&after.mask.apply(text));
    let mut changes = changes(&before.objects, &after.objects);
    for change in &mut changes {
        let is_secret_data = change.path.trim_start_matches('"').starts_with("Secret/")
            && !change.path.contains(".metadata.");
        for (value, control) in [&mut change.before, &mut change.after]
            .into_iter()
            .zip(&controls)
        {
            let Some(value) = value else { continue };
            let text = value
                .expose_str()
                .map_or_else(|| value.expose_json().to_string(), str::to_owned);
            let depends_on_secrets = control.get(&change.path) != Some(&&*value);
            let quotes_a_secret = masked(&text) != text;
            if is_secret_data || depends_on_secrets || quotes_a_secret {
                *value = HIDDEN.into();
            }
        }
        change.is_public = true;
        // A name or a key can be derived from a secret too.
        if !controls
            .iter()
            .any(|control| control.contains_key(&change.path))
        {
            change.path = format!(
                "{}/{HIDDEN}",
                change.path.split('/').next().unwrap_or_default()
            );
        }
    }
    changes
}
