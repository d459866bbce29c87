//! Which sources serve the repository that the cluster's folder is in.

use std::collections::HashSet;

use crate::checkout::{Checkout, join_within};
use crate::manifests::Manifest;
use crate::manifests::inventory::Inventory;
use crate::manifests::object_id::ObjectId;

pub(super) fn is_kustomization(manifest: &Manifest) -> bool {
    manifest.is_flux("kustomize", "Kustomization")
}

/// The folder that a Kustomization applies, from its source's root.
pub(super) fn folder_of(kustomization: &Manifest) -> String {
    let path = kustomization.text(&["spec", "path"]);
    join_within("", path.unwrap_or_default())
}

pub(super) fn source_of(kustomization: &Manifest, inventory: &Inventory) -> Option<ObjectId> {
    inventory.referent_at(kustomization, &["spec", "sourceRef"])
}

/// `top` has the objects of the cluster's folder, and `bootstrap` is the Kustomization among them
/// that applies it.
pub(super) fn own_sources(
    top: &Inventory,
    bootstrap: Option<&Manifest>,
    checkout: &Checkout,
) -> HashSet<ObjectId> {
    let mut own =
        HashSet::from_iter(bootstrap.and_then(|kustomization| source_of(kustomization, top)));
    // `flux bootstrap` and Flux Operator create this one.
    let usual = ObjectId::new("GitRepository", "flux-system", "flux-system");
    if top.find(&usual).is_none() {
        own.insert(usual);
    }
    // A source is also ours if a Kustomization takes a folder from it that this repository has.
    for kustomization in top.iter().filter(|manifest| is_kustomization(manifest)) {
        let folder = folder_of(kustomization);
        let Some(source) = source_of(kustomization, top) else {
            continue;
        };
        let has_that_folder = !folder.is_empty() && checkout.names_under(&folder).next().is_some();
        let is_known_to_be_another = bootstrap.is_some() && top.find(&source).is_some();
        if has_that_folder && !is_known_to_be_another && source.kind != "ExternalArtifact" {
            own.insert(source);
        }
    }
    own
}

/// The sources that have the URL and the reference of an own one, as tenants' often do.
pub(super) fn twins(own: &HashSet<ObjectId>, inventory: &Inventory) -> Vec<ObjectId> {
    let identity = |source: &Manifest| {
        Some((
            repository_name(source.text(&["spec", "url"])?),
            source.value(&["spec", "ref"]).cloned(),
        ))
    };
    let mut known: Vec<_> = own
        .iter()
        .filter_map(|id| identity(inventory.find(id)?))
        .collect();
    known.dedup();
    let sources = inventory
        .iter()
        .filter(|manifest| manifest.is_flux("source", "GitRepository"));
    sources
        .filter(|source| identity(source).is_some_and(|identity| known.contains(&identity)))
        .map(|source| inventory.id_of(source))
        .collect()
}

/// A name that a repository's HTTPS and SSH addresses share.
fn repository_name(url: &str) -> String {
    let address = url.split_once("://").map_or(url, |(_, address)| address);
    let address = address
        .split_once('@')
        .map_or(address, |(_, address)| address);
    address
        .trim_end_matches('/')
        .trim_end_matches(".git")
        .to_lowercase()
}
