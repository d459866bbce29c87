//! From kustomize's output to the objects that Flux applies: decrypted, with their variables
//! substituted, and knowing where they come from.

use std::collections::BTreeSet;
use std::rc::Rc;

use api::names::{ADD_REFERENCE_POLICY, REFERENCE_POLICY};
use document::Value;
use semver::Version;
use sops::keys::Keyring;
use values::{Cause, Stage};

use super::controllers::{DEPLOYMENTS, FLUX_2_10};
use super::decrypted_inputs::as_yaml;
use super::mirror::Mirror;
use crate::checkout::{Checkout, join};
use crate::finding::{Code, Finding};
use crate::manifests::annotation::{ANNOTATION, FILE_LISTS};
use crate::manifests::applier::Applier;
use crate::manifests::envsubst::substitute;
use crate::manifests::origin::Origin;
use crate::manifests::place::shown;
use crate::manifests::printed::{documents, parse};
use crate::manifests::variables::{Secrecy, Variables};
use crate::manifests::{Manifest, ciphertext};
use crate::programs::kustomize::Kustomize;

/// kustomize writes it because we ask for it.
const ORIGIN_ANNOTATION: &str = "config.kubernetes.io/origin";

pub(super) struct Objects<'a> {
    pub applier: Rc<Applier>,
    pub checkout: &'a Checkout,
    /// The folder that was built.
    pub folder: &'a str,
    pub keyring: &'a Keyring,
    pub kustomize: &'a Kustomize,
    pub findings: Vec<Finding>,
    /// Each variable that is not set, at its line.
    pub unset: Vec<values::Error>,
    /// What fails with any kustomize-controller before that version.
    pub needs_version: Vec<(Version, Finding)>,
    /// A variable's value is in an object that is not at hand.
    pub has_unknown_variables: bool,
}

/// Whether an object is of a kind that can have a part in a release, or in its admission.
fn is_of_interest(text: &str) -> bool {
    let is_named = |name: &str| {
        name.ends_with(".fluxcd.io")
            || DEPLOYMENTS.contains(&name)
            || [REFERENCE_POLICY, ADD_REFERENCE_POLICY].contains(&name)
    };
    text.lines().any(|line| match line.split_once(':') {
        Some(("kind", kind)) => matches!(
            kind.trim(),
            "Secret" | "ConfigMap" | "HelmRelease" | "FluxInstance" | "CustomResourceDefinition"
        ),
        Some(("apiVersion", version)) => version.contains("fluxcd"),
        Some(("  name", name)) => is_named(name.trim()),
        Some(("sops", _)) => true,
        _ => false,
    })
}

impl Objects<'_> {
    /// Those of interest. Variables are substituted in all, as a fault in any stops Flux.
    pub async fn read(&mut self, output: &str) -> Vec<Manifest> {
        let mut manifests = Vec::new();
        for text in documents(output) {
            let is_wanted = is_of_interest(&text);
            let has_variables = self.applier.variables.is_some() && text.contains("${");
            if !is_wanted && !has_variables {
                continue;
            }
            match self.read_one(&text).await {
                Ok(manifest) if is_wanted => manifests.push(manifest),
                Ok(_) => {}
                Err(finding) => self.findings.push(finding),
            }
        }
        manifests
    }

    async fn read_one(&mut self, text: &str) -> Result<Manifest, Finding> {
        let built = self.traced(text)?;
        let mut manifest = built.clone();
        let mut locked = self.locked_input_of(&built);
        if built.is_encrypted() && built.is_decrypted_by_flux() {
            if built
                .as_sops_file()
                .is_ok_and(|file| file.is_selected_by_comments())
            {
                let message = "kustomize drops the comments that mark its encrypted values, and Flux before 2.10 \
                    needs them; encrypt it with --encrypted-regex";
                let finding = Finding::error(Code::Ciphertext, built.error_at(&["sops"], message));
                self.needs_version.push((FLUX_2_10, finding));
            }
            match decrypt(&built, self.keyring).await {
                Ok(decrypted) => manifest = decrypted,
                Err(error) if error.cause == Cause::NoKey => locked = Some(error),
                Err(error) => return Err(Finding::error(Code::DamagedFile, error)),
            }
        }
        if let Some(origin) = &mut manifest.origin {
            origin.locked = locked;
        }
        let applier = self.applier.clone();
        if let Some(variables) = &applier.variables
            && !manifest.is_exempt_from_substitution()
        {
            manifest = self.substituted(manifest, text, variables).await?;
        }
        if !applier.secrets.is_empty() {
            let known = manifest.public.as_ref().unwrap_or(&manifest.fields);
            let public = applier.secrets.apply_to_values(known);
            if public != manifest.fields {
                manifest.public = Some(public);
            }
        }
        Ok(manifest)
    }

    /// The object, with its origin in place of kustomize's annotation.
    fn traced(&self, text: &str) -> Result<Manifest, Finding> {
        let mut manifest = parse(text).ok_or_else(|| {
            let error = Stage::File.error("kustomize's output for this folder cannot be read");
            let folder = shown(&self.checkout.path_of(self.folder));
            Finding::error(Code::Build, error.in_file(&folder))
        })?;
        let annotation = take_origin_annotation(&mut manifest).unwrap_or_default();
        let fields = document::parse_first_document(annotation.as_bytes()).unwrap_or_default();
        let path = fields.get("path").or(fields.get("configuredIn"));
        let path = path.and_then(Value::expose_str).unwrap_or_default();
        let name = join(self.folder, path).unwrap_or_default();
        manifest.origin = Some(Origin {
            applier: self.applier.clone(),
            file: self.checkout.path_of(&name),
            is_generated: fields.contains_key("configuredIn"),
            used: BTreeSet::new(),
            unresolved: BTreeSet::new(),
            locked: None,
            has_variable_in_path: has_variable_in_path(&manifest),
        });
        Ok(manifest)
    }

    fn locked_input_of(&self, manifest: &Manifest) -> Option<values::Error> {
        let input = self.applier.locked.iter().find(|input| {
            let mut found = ciphertext::in_object(manifest).into_iter();
            found.any(|text| input.ciphertexts.contains(&text))
        })?;
        Some(input.error.clone())
    }

    /// `printed` is the object as kustomize printed it, before any decryption.
    async fn substituted(
        &mut self,
        manifest: Manifest,
        printed: &str,
        variables: &Variables,
    ) -> Result<Manifest, Finding> {
        let has_dollar = document::emit::yaml(&manifest.fields)
            .expose()
            .contains('$');
        if !has_dollar {
            return Ok(manifest);
        }
        let fail = |error| Finding::error(Code::Variable, error);
        let here = |message: String| fail(manifest.error_at(&["metadata"], message));
        let is_decrypted = manifest.holds_secrets();
        let text = if is_decrypted {
            let reprinted = self.reprint(&manifest).await;
            reprinted.map_err(|_| here("kustomize cannot read it once it is decrypted".into()))?
        } else {
            printed.to_owned()
        };
        let substituted = substitute(&text, variables).map_err(|fault| {
            let start = fault.expression.split([' ', '"', '\'']).next();
            let message = format!("its variables cannot be substituted: {}", fault.cause);
            fail(manifest.error_at_text(|line| line.contains(start.unwrap_or_default()), message))
        })?;
        let mut result = parse(&substituted.text).ok_or_else(|| {
            here("with its variables it is not valid YAML; put their values in quotes".into())
        })?;
        take_origin_annotation(&mut result);
        if substituted.has_negative_length {
            let message = "kustomize-controller before 1.9.5 fails on a substring of negative length; use `%` to cut a suffix";
            self.needs_version
                .push((Version::new(1, 9, 5), here(message.into())));
        }

        let mut used = substituted.used.iter();
        let uses_secret = used.any(|name| variables.by_name[name].secrecy == Secrecy::Secret);
        if is_decrypted || uses_secret {
            let public = substitute(printed, &variables.without_secrets()).ok();
            let mut public = public
                .and_then(|public| parse(&public.text))
                .unwrap_or_else(|| manifest.without_secrets());
            take_origin_annotation(&mut public);
            result.public = Some(public.fields);
        }
        for name in substituted
            .unset
            .iter()
            .filter(|name| printed.contains(*name))
        {
            let message = format!("${{{name}}} is not set");
            self.unset.push(manifest.error_at_variable(name, message));
        }
        // What looks like a variable in an encrypted value is a part of the secret.
        if substituted.unset.iter().any(|name| !printed.contains(name)) {
            let message = "a variable in one of its encrypted values is not set";
            self.unset.push(manifest.error_at(&["metadata"], message));
        }
        self.has_unknown_variables |= !substituted.unresolved.is_subset(&substituted.used);
        result.origin = manifest.origin.clone().map(|origin| Origin {
            used: substituted.used,
            unresolved: substituted.unresolved,
            ..origin
        });
        Ok(result)
    }

    /// The object in kustomize's words. Its quoting decides which type a variable's value gets.
    async fn reprint(&self, manifest: &Manifest) -> anyhow::Result<String> {
        const FILE: &str = "object.yaml";
        let mut mirror = Mirror::of(self.checkout, [])?;
        mirror.replace(FILE, as_yaml(std::slice::from_ref(&manifest.fields)))?;
        let resources = Value::List(vec![FILE.into()]);
        let kustomization = [("resources".to_owned(), resources)].into();
        let quick = mirror.without_schemas(&kustomization)?;
        let output = self
            .kustomize
            .build(&mirror.folder_to_build("")?, &quick)
            .await?;
        Ok(String::from_utf8_lossy(output.expose()).into_owned())
    }
}

async fn decrypt(built: &Manifest, keyring: &Keyring) -> Result<Manifest, values::Error> {
    let fail = |error| built.decryption_error(error);
    let encrypted = built.as_sops_file().map_err(fail)?.without_comments();
    if let Some(fault) = encrypted.faults_without_key().into_iter().next() {
        let mut error = fail(fault);
        error.message += "; if the build sets that value, encrypt only `data` and `stringData`";
        return Err(error);
    }
    built.decrypted_without_mac(keyring).await
}

fn take_origin_annotation(manifest: &mut Manifest) -> Option<String> {
    let Some(Value::Map(metadata)) = manifest.fields.get_mut("metadata") else {
        return None;
    };
    let Some(Value::Map(annotations)) = metadata.get_mut("annotations") else {
        return None;
    };
    let origin = annotations.remove(ORIGIN_ANNOTATION);
    if annotations.is_empty() {
        metadata.remove("annotations");
    }
    origin?.expose_str().map(str::to_owned)
}

fn has_variable_in_path(manifest: &Manifest) -> bool {
    let of_chart: [&[&str]; 2] = [
        &["spec", "chart", "spec", "chart"],
        &["spec", "chart", "spec", "valuesFiles"],
    ];
    let fields = of_chart.into_iter().chain(FILE_LISTS);
    if manifest.annotated.is_none()
        && manifest
            .text(&ANNOTATION)
            .is_some_and(|yaml| yaml.contains("${"))
    {
        // The annotation becomes YAML only once its variables are substituted.
        return true;
    }
    let mut paths = fields.filter_map(|field| manifest.value(field));
    paths.any(|paths| paths.expose_json().to_string().contains("${"))
}
