//! How Flux's controllers are set up, as far as the build has them.

use document::Value;
use semver::Version;

use crate::manifests::Manifest;
use crate::manifests::inventory::Inventory;

const KUSTOMIZE_CONTROLLER: &str = "kustomize-controller";
const HELM_CONTROLLER: &str = "helm-controller";
/// The first that fails on a variable which is not set.
const FIRST_STRICT_VERSION: Version = Version::new(1, 9, 0);
/// That of Flux 2.10.
pub(super) const FLUX_2_10: Version = Version::new(1, 10, 0);

/// The Deployments whose flags decide what a cluster takes.
pub(super) const DEPLOYMENTS: [&str; 3] =
    [KUSTOMIZE_CONTROLLER, HELM_CONTROLLER, api::names::MANAGER];

pub struct Controllers {
    pub confines_kustomizations: bool,
    pub confines_releases: bool,
    /// Our controller refuses a `valuesFilesSourceRef` in another namespace.
    pub confines_files: bool,
    pub refuses_remote_bases: bool,
    pub refuses_unset_variables: bool,
    /// That of kustomize-controller, if the build shows it.
    pub version: Option<Version>,
    /// Helm loads what a chart's schema refers to.
    pub follows_schema_references: bool,
}

impl Controllers {
    pub fn of(inventory: &Inventory) -> Self {
        let container = |name: &str| {
            let mut deployments = inventory.iter().filter(|one| one.kind() == "Deployment");
            let deployment = deployments.find(|one| one.name() == name)?;
            deployment
                .list(&["spec", "template", "spec", "containers"])
                .first()
        };
        let instance = inventory.iter().find(|one| one.kind() == "FluxInstance");
        let is_multitenant =
            instance.is_some_and(|one| one.is_true(&["spec", "cluster", "multitenant"]));
        let has_flag = |name: &str, flag: &str| container(name).is_some_and(|one| is_on(one, flag));
        let confines = |name: &str| has_flag(name, "--no-cross-namespace-refs");
        let confines_releases = is_multitenant || confines(HELM_CONTROLLER);
        let version = version_of(container(KUSTOMIZE_CONTROLLER), instance);
        Self {
            confines_kustomizations: is_multitenant || confines(KUSTOMIZE_CONTROLLER),
            confines_releases,
            // `setup` gives ours the flags of Flux's.
            confines_files: match container(api::names::MANAGER) {
                Some(_) => confines(api::names::MANAGER),
                None => confines_releases,
            },
            refuses_remote_bases: is_multitenant
                || has_flag(KUSTOMIZE_CONTROLLER, "--no-remote-bases"),
            refuses_unset_variables: is_strict(container(KUSTOMIZE_CONTROLLER), instance),
            follows_schema_references: version.as_ref().is_some_and(|version| *version < FLUX_2_10),
            version,
        }
    }
}

fn arguments(container: &Value) -> impl DoubleEndedIterator<Item = &str> {
    let arguments = container.get("args").and_then(Value::as_list);
    arguments
        .unwrap_or_default()
        .iter()
        .filter_map(Value::expose_str)
}

fn is_on(container: &Value, flag: &str) -> bool {
    let last = arguments(container)
        .rev()
        .find_map(|one| one.strip_prefix(flag));
    matches!(last, Some("" | "=true"))
}

/// Where the build does not tell, Flux is taken to be current.
fn is_strict(container: Option<&Value>, instance: Option<&Manifest>) -> bool {
    let patches = instance
        .iter()
        .flat_map(|one| one.list(&["spec", "kustomize", "patches"]))
        .filter_map(|patch| patch.get("patch")?.expose_str());
    let gate = container
        .into_iter()
        .flat_map(arguments)
        .chain(patches)
        .filter_map(|text| text.split_once("StrictPostBuildSubstitutions="))
        .next_back();
    if let Some((_, setting)) = gate {
        return setting.starts_with("true");
    }
    version_of(container, instance).is_none_or(|version| version >= FIRST_STRICT_VERSION)
}

/// Flux 2.N has kustomize-controller 1.N. A FluxInstance, with a range such as `2.9.x`, is taken to
/// have its latest patch.
fn version_of(container: Option<&Value>, instance: Option<&Manifest>) -> Option<Version> {
    if let Some(image) = container.and_then(|one| one.get("image")?.expose_str()) {
        let (_, tag) = image.split('@').next()?.rsplit_once(":v")?;
        let version = Version::parse(tag).ok()?;
        return Some(Version::new(version.major, version.minor, version.patch));
    }
    let range = instance?.text(&["spec", "distribution", "version"])?;
    let rest = range.trim_start_matches(['v', '~']).strip_prefix("2.")?;
    let minor = rest.split('.').next()?.parse().ok()?;
    Some(Version::new(1, minor, u64::MAX))
}
