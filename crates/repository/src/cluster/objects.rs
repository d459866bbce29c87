//! From kustomize's output to manifests that have their variables substituted and know where they
//! come from.

use std::collections::HashMap;
use std::rc::Rc;

use api::names::{ADD_REFERENCE_POLICY, HELM_RELEASE_CRD, REFERENCE_POLICY};
use values::pipeline::ValuesFile;

use crate::checkout::{Checkout, join};
use crate::finding::{Code, Finding, Severity};
use crate::manifests::annotation::ANNOTATION;
use crate::manifests::origin::{Applier, Origin};
use crate::manifests::{self, Manifest};

#[derive(Default)]
pub(super) struct Built {
    pub manifests: Vec<Manifest>,
    pub findings: Vec<Finding>,
}

/// Whether an object is of a kind that can have a part in a release, or in its admission.
fn is_of_interest(text: &str) -> bool {
    const ADMISSION: [&str; 3] = [HELM_RELEASE_CRD, REFERENCE_POLICY, ADD_REFERENCE_POLICY];
    text.lines().any(|line| {
        matches!(
            line,
            "kind: Secret" | "kind: ConfigMap" | "kind: FluxInstance" | "kind: SopsSecret"
        ) || (line.starts_with("apiVersion: ") && line.contains(".fluxcd.io/"))
            || line
                .strip_prefix("  name: ")
                .is_some_and(|name| ADMISSION.contains(&name))
    })
}

fn parse(text: &str) -> Option<Manifest> {
    manifests::parse(&ValuesFile {
        name: String::new(),
        content: text.as_bytes().to_vec().into(),
    })
    .ok()?
    .pop()
}

pub(super) fn read_objects(
    output: &str,
    mut applier: Applier,
    checkout: &Checkout,
    folder: &str,
) -> Built {
    // kustomize indents every string that has several lines, so this parts documents only.
    let texts = output
        .split("\n---\n")
        .filter(|text| is_of_interest(text))
        .map(|text| format!("{}\n", text.trim_end_matches('\n')));
    let objects: Vec<(Manifest, String)> = texts
        .filter_map(|text| Some((parse(&text)?, text)))
        .collect();
    applier.mentions = count_secret_mentions(&objects, output);
    let applier = &Rc::new(applier);
    let mut built = Built::default();
    for (mut manifest, text) in objects {
        manifest.origin = Some(origin_of(&manifest, applier, checkout, folder));
        match substitute(&manifest, &text, applier, &mut built.findings) {
            Ok(substituted) => built.manifests.push(substituted),
            Err(cause) => {
                let message = format!(
                    "its variables cannot be substituted: {cause}; write `$${{` for a `${{` that is no variable"
                );
                built.findings.push(Finding::new(
                    Severity::Error,
                    Code::Variable,
                    manifest.error_at(&["metadata"], message),
                ));
            }
        }
    }
    built
}

/// For each Secret, the number of lines in kustomize's output that end in its name.
fn count_secret_mentions(objects: &[(Manifest, String)], output: &str) -> HashMap<String, usize> {
    let secrets = objects
        .iter()
        .filter(|(manifest, _)| manifest.kind() == "Secret");
    let mut mentions: HashMap<String, usize> = secrets
        .map(|(secret, _)| (secret.name().to_owned(), 0))
        .collect();
    for line in output.lines() {
        let last_word = line.rsplit(' ').next().unwrap_or_default();
        if let Some(count) = mentions.get_mut(last_word) {
            *count += 1;
        }
    }
    mentions
}

fn origin_of(
    manifest: &Manifest,
    applier: &Rc<Applier>,
    checkout: &Checkout,
    folder: &str,
) -> Origin {
    let annotation = manifest
        .text(&["metadata", "annotations", "config.kubernetes.io/origin"])
        .unwrap_or_default();
    let fields = document::parse_first_document(annotation.as_bytes()).unwrap_or_default();
    let path = fields
        .get("path")
        .or(fields.get("configuredIn"))
        .and_then(document::Value::expose_str)
        .unwrap_or_default();
    Origin {
        applier: applier.clone(),
        file: checkout.path_of(&join(folder, path).unwrap_or_default()),
        is_generated: fields.contains_key("configuredIn"),
        unresolved: Vec::new(),
        has_variable_in_path: has_variable_in_path(manifest),
    }
}

fn has_variable_in_path(manifest: &Manifest) -> bool {
    let fields: [&[&str]; 4] = [
        &["spec", "chart", "spec", "chart"],
        &["spec", "chart", "spec", "valuesFiles"],
        &["spec", "valuesFilesEncrypted"],
        &["spec", "valuesReferences", "files"],
    ];
    if manifest.annotated.is_none()
        && manifest
            .text(&ANNOTATION)
            .is_some_and(|yaml| yaml.contains("${"))
    {
        // The annotation becomes YAML only once its variables are substituted.
        return true;
    }
    let mut paths = fields.into_iter().filter_map(|field| manifest.value(field));
    paths.any(|paths| paths.expose_json().to_string().contains("${"))
}

fn substitute(
    manifest: &Manifest,
    text: &str,
    applier: &Applier,
    findings: &mut Vec<Finding>,
) -> Result<Manifest, &'static str> {
    let Some(variables) = &applier.variables else {
        return Ok(manifest.clone());
    };
    if manifest.is_exempt_from_substitution() || !text.contains('$') {
        return Ok(manifest.clone());
    }
    let substituted = variables.substitute(text)?;
    let mut result = parse(&substituted.text).ok_or("the result is not valid YAML")?;
    result.origin = manifest.origin.clone();
    match (&mut result.origin, substituted.unset.first()) {
        (Some(origin), _) if variables.is_incomplete => {
            origin.unresolved = substituted.unset.into_iter().collect()
        }
        (_, Some(name)) if manifest.kind() == "HelmRelease" => {
            let message = format!(
                "${{{name}}} is not set, so Flux fails or leaves it empty; set it in postBuild, or give it a default"
            );
            findings.push(Finding::new(
                Severity::Warning,
                Code::Variable,
                manifest.error_at(&["metadata"], message),
            ));
        }
        _ => {}
    }
    Ok(result)
}
