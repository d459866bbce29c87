//! Whether the API server takes each of Flux's objects, and Flux a Kustomization's source.

use std::collections::HashMap;

use api::names::VALUES_ANNOTATION;
use document::Value;
use serde_json::{Value as Json, json};

use super::flux_schema::{KINDS, helm_release_spec};
use super::report::Report;
use super::wiring::check_reference;
use crate::finding::{Code, Finding};
use crate::manifests::Manifest;
use crate::manifests::annotation::OUR_FIELDS;
use crate::manifests::inventory::Inventory;
use crate::manifests::schema::Validation;
use crate::workspace::Workspace;

const TOP_LEVEL_FIELDS: [&str; 6] = ["apiVersion", "kind", "metadata", "spec", "status", "sops"];

/// The schemas of Flux's CRDs among the manifests.
pub(super) struct Schemas {
    /// For each group and kind, the schema of `spec` in each version that is served.
    specs: HashMap<(String, String), HashMap<String, Json>>,
}

fn group_and_version(manifest: &Manifest) -> (&str, &str) {
    let api_version = manifest.text(&["apiVersion"]).unwrap_or_default();
    api_version.split_once('/').unwrap_or((api_version, ""))
}

impl Schemas {
    pub fn of(inventory: &Inventory) -> Self {
        let mut specs = HashMap::new();
        for crd in inventory.iter() {
            if crd.kind() != "CustomResourceDefinition" || !crd.name().ends_with(".fluxcd.io") {
                continue;
            }
            let text = |path: &[&str]| crd.text(path).unwrap_or_default().to_owned();
            let versions = crd
                .list(&["spec", "versions"])
                .iter()
                .map(Value::expose_json);
            let served = versions
                .filter(|version| version["served"] == true)
                .map(|version| {
                    let spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"].clone();
                    (
                        version["name"].as_str().unwrap_or_default().to_owned(),
                        spec,
                    )
                });
            let served: HashMap<String, Json> = served.collect();
            // With -f, a patch of the CRD can be among the manifests.
            if !served.is_empty() {
                specs.insert(
                    (text(&["spec", "group"]), text(&["spec", "names", "kind"])),
                    served,
                );
            }
        }
        Self { specs }
    }

    /// Those in our own fields are left to `field_faults`.
    pub fn faults_of(&self, manifest: &Manifest) -> Vec<values::Error> {
        let (group, version) = group_and_version(manifest);
        let is_release = manifest.is_flux("helm", "HelmRelease");
        let served = self
            .specs
            .get(&(group.to_owned(), manifest.kind().to_owned()));
        let schema = match served.map(|served| served.get(version)) {
            Some(Some(schema)) => schema,
            Some(None) => {
                let message = format!(
                    "the repository's Flux does not serve {version}; use a version that its CRD has"
                );
                return vec![manifest.error_at(&["apiVersion"], message)];
            }
            None if is_release => helm_release_spec(manifest),
            None => return Vec::new(),
        };
        let is_whole = manifest.origin.is_some();
        let mut faults = Vec::new();
        for name in manifest.fields.keys() {
            if !TOP_LEVEL_FIELDS.contains(&name.as_str()) {
                let message = format!("{name} is an unknown field; check its indentation");
                faults.push(manifest.error_at(&[name], message));
            }
        }
        let spec = manifest.value(&["spec"]).and_then(Value::as_map);
        let mut spec = spec.cloned().unwrap_or_default();
        if is_release {
            for field in OUR_FIELDS {
                let is_refused = served.is_some() && schema["properties"].get(field).is_none();
                if spec.remove(field).is_some() && is_refused && is_whole {
                    let message = format!(
                        "the repository's HelmRelease CRD lacks spec.{field}; run `flux-sops setup`, or use the annotation {VALUES_ANNOTATION}"
                    );
                    faults.push(manifest.error_at(&["spec", field], message));
                }
            }
            let charts = ["chart", "chartRef"].map(|field| spec.contains_key(field));
            if is_whole && charts[0] == charts[1] {
                let message = "a HelmRelease needs either chart or chartRef, and not both";
                faults.push(manifest.error_at(&["spec", "chartRef"], message));
            }
        }
        let mut validation = Validation {
            manifest,
            is_whole,
            faults,
        };
        validation.check(&["spec"], &Value::Map(spec), schema);
        if served.is_some() {
            check_required_by_rules(&mut validation, schema);
        }
        validation.faults
    }
}

/// Flux 2.10's CRDs ask for these fields in CEL rules, which we do not evaluate.
fn check_required_by_rules(validation: &mut Validation<'_>, spec_schema: &Json) {
    let manifest = validation.manifest;
    let template: &[&str] = &["spec", "chart", "spec"];
    let (path, required): (&[&str], &[&str]) =
        match (manifest.kind(), manifest.text(&["spec", "chart", "kind"])) {
            ("HelmRelease", Some("OCIRepository")) => (template, &["url"]),
            ("HelmRelease", None | Some("HelmChart")) => (template, &["chart", "sourceRef"]),
            ("OCIRepository", _) => (&["spec"], &["interval", "url"]),
            _ => return,
        };
    let schema = path[1..]
        .iter()
        .fold(spec_schema, |schema, field| &schema["properties"][field]);
    if let Some(value @ Value::Map(_)) = manifest.value(path)
        && schema["required"].is_null()
    {
        let schema = json!({"type": "object", "required": required});
        validation.check(path, value, &schema);
    }
}

/// HelmReleases have checks of their own.
pub(super) fn check_other_objects(
    workspace: &Workspace,
    schemas: &Schemas,
    confines_kustomizations: bool,
    report: &mut Report,
) {
    for manifest in workspace.inventory.iter() {
        report.findings.extend(misspelt_type(manifest));
        if manifest.kind() == "ResourceSet" {
            let message = "what a ResourceSet makes is not checked";
            let notice = Finding::not_checked(manifest.error_at(&["kind"], message));
            report.findings.push(notice.for_lack_of(manifest.name()));
        }
        if manifest.kind() == "HelmRelease" {
            continue;
        }
        for fault in schemas.faults_of(manifest) {
            report.findings.push(Finding::error(Code::Field, fault));
        }
        if manifest.is_flux("kustomize", "Kustomization") {
            let field = ["spec", "sourceRef"];
            check_reference(workspace, manifest, &field, confines_kustomizations, report);
        }
    }
}

fn misspelt_type(manifest: &Manifest) -> Option<Finding> {
    let (group, _) = group_and_version(manifest);
    let kind = manifest.kind();
    let is_near =
        |a: &str, b: &str| strsim::damerau_levenshtein(&a.to_lowercase(), &b.to_lowercase()) <= 2;
    let (known_group, kinds) = KINDS.into_iter().find(|(known, _)| is_near(known, group))?;
    if known_group != group {
        let message = format!("Flux has no API group {group}; did you mean {known_group}?");
        return Some(Finding::error(
            Code::Field,
            manifest.error_at(&["apiVersion"], message),
        ));
    }
    if kinds.split(' ').any(|known| known == kind) {
        return None;
    }
    let at_kind = |message: String| manifest.error_at(&["kind"], message);
    let mut all = KINDS
        .into_iter()
        .flat_map(|(group, kinds)| kinds.split(' ').map(move |kind| (group, kind)));
    Some(match all.find(|(_, known)| is_near(known, kind)) {
        Some((its_group, known)) => {
            let message =
                format!("{group} has no kind {kind}; did you mean {known} of {its_group}?");
            Finding::error(Code::Field, at_kind(message))
        }
        None => Finding::not_checked(at_kind(format!(
            "we know no kind {kind} in {group}, so it is not checked"
        ))),
    })
}
