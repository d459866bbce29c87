//! Whether the controller will pair a release's files with the commit that Flux has applied. This
//! follows the controller's walk up the Kustomizations, as far as Git shows it.

use api::SourceSpec;
use api::conditions::NOT_PAIRED;
use document::Value;

use super::report::Report;
use super::wiring::exists;
use crate::finding::{Code, Severity};
use crate::manifests::Manifest;
use crate::manifests::inventory::Inventory;
use crate::manifests::object_id::ObjectId;
use crate::workspace::{Release, Workspace, typed};

/// The source that holds a release's files.
enum Holder {
    Repository(ObjectId),
    /// The files come inside a chart that is packaged elsewhere.
    Package(ObjectId),
}

pub(super) fn check_pairing(workspace: &Workspace, release: &Release, report: &mut Report) {
    let inventory = &workspace.inventory;
    let manifest = &release.manifest;
    let Some(holder) = holder_of(workspace, release) else {
        return;
    };
    let (Holder::Repository(source) | Holder::Package(source)) = &holder;
    let is_there =
        template_repository(release).as_ref() == Some(source) || exists(workspace, source);
    if manifest.origin.is_none() || !is_there {
        return;
    }
    let mut add = |severity, path: &[&str], why: String| {
        report.add(
            severity,
            Code::NotFollowing,
            manifest.error_at(path, format!("{NOT_PAIRED}{why}")),
        );
    };

    let above = appliers_above(inventory, manifest);
    let read = sources_above(inventory, manifest, &above);
    let is_paired = read.iter().any(|other| {
        other
            .as_ref()
            .is_none_or(|other| may_be_one(inventory, source, other))
    });
    if !is_paired && let Some(Some(nearest)) = read.first() {
        let cause = format!("the files come from {source} and the HelmRelease from {nearest}");
        let field = ["valuesFilesSourceRef", "chart", "chartRef"]
            .into_iter()
            .find(|field| manifest.value(&["spec", field]).is_some());
        let path = ["spec", field.unwrap_or_default()];
        return match holder {
            Holder::Package(_) => add(
                Severity::Notice,
                &path,
                format!("{cause}, so it takes the files of its latest chart"),
            ),
            Holder::Repository(_) => {
                let remedy = "take both from one repository and ref";
                add(
                    Severity::Warning,
                    &path,
                    format!(
                        "{cause}, so a commit that changes both is not released whole; {remedy}"
                    ),
                )
            }
        };
    }
    if api::is_skipped_by_kustomization(&release.object.metadata) {
        let why = "its Kustomization is told to skip it, so it keeps the files of its last commit; remove that mark";
        return add(Severity::Warning, &["metadata"], why.into());
    }
    if let Some(late) = runs_afterwards(inventory, release, &above) {
        let why = format!(
            "{late} applies a part of this release but waits for its health, so that part comes separately; apply \
             that part first"
        );
        add(Severity::Warning, &["metadata"], why);
    }
}

/// The OCIRepository that helm-controller makes of a chart template of that kind.
fn template_repository(release: &Release) -> Option<ObjectId> {
    let object = &release.object;
    let kind = object.spec.chart.as_ref()?.kind();
    let name = format!("{}-{}", object.namespace(), object.name());
    (kind == api::SourceKind::OCIRepository)
        .then(|| ObjectId::new(kind.name(), object.namespace(), &name))
}

fn holder_of(workspace: &Workspace, release: &Release) -> Option<Holder> {
    if let Some(named) = release.files_source() {
        return Some(Holder::Repository(named));
    }
    let source = template_repository(release).or_else(|| workspace.chart_source(release))?;
    let is_built_here = workspace
        .chart_spec(release)
        .is_some_and(|(chart, _)| chart.source_ref.kind.holds_folders());
    Some(if is_built_here {
        Holder::Repository(source)
    } else {
        Holder::Package(source)
    })
}

fn applier_of<'a>(inventory: &'a Inventory, applied: &Manifest) -> Option<&'a Manifest> {
    inventory.find(applied.origin.as_ref()?.applier.kustomization.as_ref()?)
}

fn contains(kustomizations: &[&Manifest], wanted: &Manifest) -> bool {
    kustomizations.iter().any(|one| std::ptr::eq(*one, wanted))
}

/// The Kustomization that applies a manifest, the one that applies that, and so on.
fn appliers_above<'a>(inventory: &'a Inventory, manifest: &Manifest) -> Vec<&'a Manifest> {
    let mut above = Vec::new();
    let mut next = applier_of(inventory, manifest);
    // `flux-system` applies itself.
    while let Some(applier) = next.filter(|applier| !contains(&above, applier)) {
        above.push(applier);
        next = applier_of(inventory, applier);
    }
    above
}

/// The source of each Kustomization above a release. `None` for one that no manifest tells.
fn sources_above(
    inventory: &Inventory,
    release: &Manifest,
    above: &[&Manifest],
) -> Vec<Option<ObjectId>> {
    let applied = std::iter::once(release).chain(above.iter().copied());
    let origins = applied.filter_map(|manifest| manifest.origin.as_ref());
    origins
        .map(|origin| {
            origin
                .applier
                .source
                .clone()
                .or_else(|| Some(operators_source(inventory)?.0))
        })
        .collect()
}

/// The source that Flux Operator creates for the cluster's folder.
fn operators_source(inventory: &Inventory) -> Option<(ObjectId, SourceSpec)> {
    let instance = inventory
        .iter()
        .find(|manifest| manifest.kind() == "FluxInstance")?;
    let sync = |field: &str| instance.text(&["spec", "sync", field]);
    let namespace = inventory.namespace_of(instance);
    let id = ObjectId::new(sync("kind")?, namespace, sync("name").unwrap_or(namespace));
    let ref_field = if id.kind == "GitRepository" {
        "name"
    } else {
        "tag"
    };
    let spec = serde_json::json!({"url": sync("url")?, "ref": {ref_field: sync("ref")?}});
    Some((id, serde_json::from_value(spec).ok()?))
}

fn spec_of(inventory: &Inventory, source: &ObjectId) -> Option<SourceSpec> {
    let Some(manifest) = inventory.find(source) else {
        let (id, spec) = operators_source(inventory)?;
        return (id == *source).then_some(spec);
    };
    manifest.require_resolved().ok()?;
    typed(manifest.value(&["spec"])?).ok()
}

/// Whether two sources read one repository, or the manifests do not tell.
fn may_be_one(inventory: &Inventory, one: &ObjectId, other: &ObjectId) -> bool {
    if one == other {
        return true;
    }
    if one.kind != other.kind || one.kind == "ExternalArtifact" {
        return false;
    }
    match (spec_of(inventory, one), spec_of(inventory, other)) {
        (Some(one), Some(other)) => {
            release::has_same_address(&one, &other) && release::has_same_ref(&one, &other)
        }
        _ => true,
    }
}

/// A Kustomization that applies something which shapes the release, and runs only once the release
/// is healthy.
fn runs_afterwards(
    inventory: &Inventory,
    release: &Release,
    above: &[&Manifest],
) -> Option<ObjectId> {
    let checks_health = |one: &&Manifest| {
        one.is_true(&["spec", "wait"]) || !one.list(&["spec", "healthChecks"]).is_empty()
    };
    let waiting: Vec<&Manifest> = above.iter().copied().filter(checks_health).collect();

    let manifest = &release.manifest;
    let named = manifest
        .list(&["spec", "valuesFrom"])
        .iter()
        .chain(manifest.value(&["spec", "chartRef"]));
    let mut pieces = referents(inventory, manifest, named);
    pieces.extend(
        above
            .iter()
            .flat_map(|applier| variables_of(inventory, applier)),
    );
    let mut visited = above.to_vec();
    while let Some(piece) = pieces.pop() {
        let Some(applier) =
            applier_of(inventory, piece).filter(|applier| !contains(&visited, applier))
        else {
            continue;
        };
        if dependencies_of(inventory, applier)
            .iter()
            .any(|dependency| contains(&waiting, dependency))
        {
            return Some(inventory.id_of(applier));
        }
        visited.push(applier);
        pieces.push(applier);
        pieces.extend(variables_of(inventory, applier));
    }
    None
}

fn referents<'a, 'r>(
    inventory: &'a Inventory,
    owner: &Manifest,
    references: impl Iterator<Item = &'r Value>,
) -> Vec<&'a Manifest> {
    references
        .filter_map(|reference| inventory.find(&inventory.referent(owner, reference)?))
        .collect()
}

fn variables_of<'a>(inventory: &'a Inventory, kustomization: &Manifest) -> Vec<&'a Manifest> {
    referents(
        inventory,
        kustomization,
        kustomization
            .list(&["spec", "postBuild", "substituteFrom"])
            .iter(),
    )
}

/// A Kustomization, and all that it depends on, directly or not.
fn dependencies_of<'a>(inventory: &'a Inventory, kustomization: &'a Manifest) -> Vec<&'a Manifest> {
    let mut all = vec![kustomization];
    let mut next = 0;
    while let Some(current) = all.get(next).copied() {
        for named in current.list(&["spec", "dependsOn"]) {
            let text = |field: &str| named.get(field).and_then(Value::expose_str);
            let namespace = text("namespace").unwrap_or(inventory.namespace_of(current));
            let id = ObjectId::new("Kustomization", namespace, text("name").unwrap_or_default());
            if let Some(dependency) = inventory
                .find(&id)
                .filter(|dependency| !contains(&all, dependency))
            {
                all.push(dependency);
            }
        }
        next += 1;
    }
    all
}
