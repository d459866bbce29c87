//! What a folder's build tells about its installation of Flux.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use api::names::HELM_RELEASE_CRD;

use crate::manifests::Manifest;

/// Ours, inside Flux's folder.
pub(super) const FOLDER: &str = "flux-sops";
pub(super) const USUAL_NAMESPACE: &str = "flux-system";

const NO_CROSS_NAMESPACE_REFS: &str = "no-cross-namespace-refs";
const DEFAULT_SERVICE_ACCOUNT: &str = "default-service-account";
/// Flux's flags that ours must match on a multi-tenant cluster, each with its default.
const LOCKDOWN_FLAGS: [(&str, &str); 4] = [
    (NO_CROSS_NAMESPACE_REFS, "false"),
    (DEFAULT_SERVICE_ACCOUNT, ""),
    ("default-decryption-service-account", ""),
    ("watch-all-namespaces", "true"),
];

/// How Flux gets its CRDs, and so our patch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Bootstrap,
    Operator,
    Install,
}

pub(super) struct Flux {
    pub route: Route,
    pub namespace: String,
    /// Those that are not at their defaults.
    pub lockdown_flags: BTreeMap<&'static str, String>,
    pub manifests: Vec<Manifest>,
}

impl Flux {
    /// `manifests` are those of the build, without ours.
    pub fn of(manifests: Vec<Manifest>) -> Result<Self> {
        let instance = manifests
            .iter()
            .find(|manifest| manifest.kind() == "FluxInstance");
        let has_crd = manifests
            .iter()
            .any(|manifest| manifest.name() == HELM_RELEASE_CRD);
        let route = match (has_crd, instance) {
            (true, _) => Route::Bootstrap,
            (false, Some(_)) => Route::Operator,
            (false, None) => Route::Install,
        };

        let is_helm_controller =
            |one: &&Manifest| one.kind() == "Deployment" && one.name() == "helm-controller";
        let part_of_flux = instance.or(manifests.iter().find(is_helm_controller));
        let namespace = part_of_flux.and_then(|part| part.text(&["metadata", "namespace"]));
        let namespace = namespace.unwrap_or(USUAL_NAMESPACE).to_owned();
        let is_name = namespace
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        ensure!(is_name, "{namespace:?} is no namespace's name");

        Ok(Self {
            route,
            namespace,
            lockdown_flags: lockdown_flags(&manifests),
            manifests,
        })
    }

    /// Whether a Kustomization that names no service account gets a tenant's.
    pub fn has_default_account(&self) -> bool {
        self.lockdown_flags.contains_key(DEFAULT_SERVICE_ACCOUNT)
    }
}

/// From a FluxInstance and its patches, and from Flux's Deployments.
fn lockdown_flags(manifests: &[Manifest]) -> BTreeMap<&'static str, String> {
    let mut flags = BTreeMap::new();
    for instance in manifests
        .iter()
        .filter(|manifest| manifest.kind() == "FluxInstance")
    {
        if instance.is_true(&["spec", "cluster", "multitenant"]) {
            let account = instance.text(&["spec", "cluster", "tenantDefaultServiceAccount"]);
            flags.insert(NO_CROSS_NAMESPACE_REFS, "true".to_owned());
            flags.insert(
                DEFAULT_SERVICE_ACCOUNT,
                account.unwrap_or("default").to_owned(),
            );
        }
    }
    let has_flags =
        |manifest: &&Manifest| ["FluxInstance", "Deployment"].contains(&manifest.kind());
    for manifest in manifests.iter().filter(has_flags) {
        document::leaves::for_each_leaf(&manifest.fields, &mut |_, leaf| {
            // A flag counts if any of the controllers has it.
            let found = flags_in(leaf.expose_str().unwrap_or_default()).into_iter();
            flags.extend(
                found.filter(|(name, value)| !LOCKDOWN_FLAGS.contains(&(*name, value.as_str()))),
            );
        });
    }
    flags
}

/// The lockdown flags in an argument, or in the text of a patch.
fn flags_in(text: &str) -> Vec<(&'static str, String)> {
    let without_comments = text.lines().filter_map(|line| line.split('#').next());
    let words = without_comments.flat_map(|line| line.split([' ', '"', '\'', ',', '}', ']']));
    let mut flags = Vec::new();
    for flag in words.filter_map(|word| word.strip_prefix("--")) {
        let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
        if let Some((known, _)) = LOCKDOWN_FLAGS.into_iter().find(|(known, _)| *known == name) {
            flags.push((known, value.to_owned()));
        }
    }
    flags
}
