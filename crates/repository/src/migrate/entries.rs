//! What each entry of a release's `valuesFrom` comes from.

use anyhow::{Context, Result, bail, ensure};
use api::ValuesFrom;
use document::Value;

use super::written::Kustomization;
use crate::manifests::entries::as_sops_file;
use crate::manifests::{Manifest, ciphertext};
use crate::workspace::{Release, Workspace};

pub(super) enum Entry<'a> {
    /// Our own Secret.
    Ours,
    /// A generator makes its ConfigMap from one file.
    Plain(Generator<'a>),
    /// A generator makes its Secret from one SOPS file.
    Encrypted(Generator<'a>),
    /// Its Secret is an encrypted manifest.
    Manifest(&'a Manifest),
    /// It stays as it is.
    Other,
}

pub(super) struct Generator<'a> {
    pub object: &'a Manifest,
    pub kustomization: Kustomization,
    /// The kustomization's list that has it, and its item there.
    pub field: &'static str,
    pub item: Value,
    /// From the repository's root.
    pub values_file: String,
}

/// It fails on an encrypted entry that cannot be converted.
pub(super) fn classify<'a>(
    workspace: &'a Workspace,
    release: &Release,
    reference: &ValuesFrom,
) -> Result<Entry<'a>> {
    if release.object.is_our_secret(reference) {
        return Ok(Entry::Ours);
    }
    let object = workspace.find(&reference.kind, release.object.namespace(), &reference.name);
    let Some((object, origin)) = object.and_then(|object| Some((object, object.origin.as_ref()?)))
    else {
        return Ok(Entry::Other);
    };
    let is_at_root = api::non_empty(&reference.target_path).is_none();
    let content = object.entry(reference.key()).ok().flatten();
    if reference.kind == "ConfigMap" {
        let generator = generator_of(workspace, object, reference).ok();
        return Ok(generator
            .filter(|_| is_at_root)
            .map_or(Entry::Other, Entry::Plain));
    }
    if origin.is_generated && content.as_ref().and_then(as_sops_file).is_some() {
        ensure!(
            origin.applier.decrypts,
            "its Kustomization has no decryption, so the chart gets ciphertext today"
        );
        ensure!(
            is_at_root,
            "the entry for {} puts a whole file at a targetPath",
            reference.name
        );
        return generator_of(workspace, object, reference).map(Entry::Encrypted);
    }
    let is_encrypted = object.holds_secrets() || !ciphertext::in_object(object).is_empty();
    let has_key = object.entry_names().any(|name| name == reference.key());
    if origin.is_generated || !is_encrypted || !has_key {
        return Ok(Entry::Other);
    }
    ensure!(
        origin.used.is_empty() && origin.unresolved.is_empty(),
        "the Secret {} has variables, which a values file cannot have",
        reference.name
    );
    Ok(Entry::Manifest(object))
}

/// The generator whose file is, byte for byte, what the entry gets.
fn generator_of<'a>(
    workspace: &Workspace,
    object: &'a Manifest,
    reference: &ValuesFrom,
) -> Result<Generator<'a>> {
    let origin = object
        .origin
        .as_ref()
        .filter(|origin| origin.is_generated)
        .context("it is not generated")?;
    let kustomization = Kustomization::read(workspace, &origin.file)?;
    let field = if object.kind() == "Secret" {
        "secretGenerator"
    } else {
        "configMapGenerator"
    };
    let content = object.entry(reference.key())?.unwrap_or_default();
    let name_of = |item: &Value| {
        item.get("name")
            .and_then(Value::expose_str)
            .unwrap_or_default()
            .to_owned()
    };
    let mut items: Vec<&Value> = kustomization.manifest.list(&[field]).iter().collect();
    items.retain(|item| object.name().contains(&name_of(item)) && item.get("behavior").is_none());
    // One name can be a part of another.
    items.sort_by_key(|item| std::cmp::Reverse(name_of(item).len()));
    let found = items.into_iter().find_map(|item| {
        let listed = item
            .get("files")?
            .as_list()?
            .iter()
            .filter_map(Value::expose_str);
        let with_keys = listed.map(|one| {
            one.split_once('=')
                .unwrap_or((one.rsplit('/').next().unwrap_or(one), one))
        });
        let (_, path) = with_keys
            .into_iter()
            .find(|(key, _)| *key == reference.key())?;
        let file = kustomization.resolve(path)?;
        let is_whole = std::fs::read(workspace.sources.root.join(&file)).ok()? == content.expose();
        is_whole.then(|| (item.clone(), file))
    });
    let Some((item, values_file)) = found else {
        bail!(
            "an overlay or a variable changes what the generator of {} makes",
            reference.name
        );
    };
    Ok(Generator {
        object,
        kustomization,
        field,
        item,
        values_file,
    })
}
