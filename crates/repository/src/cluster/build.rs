//! Builds one Kustomization.

use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, anyhow, bail};
use document::{Map, SecretBytes, SecretText, Value};
use sops::keys::Keyring;
use values::Stage;

use super::decrypted_inputs::decrypt_inputs;
use super::folder::{Survey, inside};
use super::mirror::Mirror;
use super::objects::Objects;
use super::post_build::invalid_name;
use crate::finding::{Code, Finding, Severity};
use crate::manifests::Manifest;
use crate::manifests::applier::Applier;
use crate::manifests::patch::Patch;
use crate::manifests::place::shown;
use crate::programs::kustomize::Kustomize;
use crate::sources::Artifact;

pub(super) struct Job {
    /// `None` for the cluster's folder, until its Kustomization is known.
    pub kustomization: Option<Manifest>,
    pub artifact: Rc<Artifact>,
    /// The folder to build, from the artifact's root.
    pub folder: String,
}

pub(super) struct Built {
    pub applier: Rc<Applier>,
    pub manifests: Vec<Manifest>,
    pub findings: Vec<Finding>,
    /// Whether Flux refuses these depends on its flags and version, which a later build may show.
    pub unset_variables: Vec<values::Error>,
    pub remote_bases: Vec<values::Error>,
    pub needs_version: Vec<(semver::Version, Finding)>,
}

/// The objects of one folder, as a Kustomization with no fields of its own and no key builds it.
pub async fn build_alone(
    artifact: Rc<Artifact>,
    folder: &str,
    kustomize: &Kustomize,
) -> Result<Vec<Manifest>> {
    let job = Job {
        kustomization: None,
        artifact,
        folder: folder.to_owned(),
    };
    let applier = Applier {
        decrypts: true,
        ..Applier::default()
    };
    let built = job.run(applier, kustomize, &Keyring::default()).await;
    match built
        .findings
        .iter()
        .find(|finding| finding.severity == Severity::Error)
    {
        Some(failure) => bail!(failure.sentence()),
        None => Ok(built.manifests),
    }
}

impl Job {
    /// Whatever goes wrong is a finding. The build adds what it finds out to `applier`.
    pub async fn run(
        &self,
        mut applier: Applier,
        kustomize: &Kustomize,
        keyring: &Keyring,
    ) -> Built {
        let mut survey = Survey::new(&self.artifact.checkout);
        let fields = self.survey(&mut survey);
        applier.patches = std::mem::take(&mut survey.patches);
        applier.inputs = std::mem::take(&mut survey.inputs);
        let outcome = match fields {
            Ok(fields) => {
                self.build(&fields, &survey, &mut applier, kustomize, keyring)
                    .await
            }
            Err(error) => Err(error),
        };
        let output = outcome.unwrap_or_else(|failure| {
            let finding = self.finding_for(failure, &survey, &applier);
            survey.findings.push(finding);
            SecretBytes::default()
        });
        let output = SecretText::from_bytes_lossy(output.expose());
        applier.output = output.clone();
        let mut objects = Objects {
            applier: Rc::new(applier),
            checkout: &self.artifact.checkout,
            folder: &self.folder,
            keyring,
            kustomize,
            findings: survey.findings,
            unset: Vec::new(),
            needs_version: Vec::new(),
            has_unknown_variables: false,
        };
        let manifests = objects.read(output.expose()).await;
        let of_variables = self.check_variables(&objects, !output.expose().is_empty());
        objects.findings.extend(of_variables);
        Built {
            applier: objects.applier,
            manifests,
            findings: objects.findings,
            unset_variables: objects.unset,
            remote_bases: survey.remote_bases,
            needs_version: objects.needs_version,
        }
    }

    fn check_variables(&self, objects: &Objects<'_>, has_objects: bool) -> Option<Finding> {
        let kustomization = self.kustomization.as_ref()?;
        let at_post_build = |message| kustomization.error_at(&["spec", "postBuild"], message);
        if has_objects && let Some(name) = invalid_name(objects.applier.variables.as_ref()?) {
            let message = format!(
                "Flux refuses {name} as a variable's name; use only letters, digits and `_`"
            );
            return Some(Finding::error(Code::Variable, at_post_build(message)));
        }
        let absent = objects.applier.variables.as_ref()?.absent_object.as_ref()?;
        let message = format!(
            "{absent} is not at hand, so the variables that it may set are not checked; add it with -f"
        );
        let notice = Finding::not_checked(at_post_build(message)).for_lack_of(&absent.name);
        objects.has_unknown_variables.then_some(notice)
    }

    fn finding_for(
        &self,
        failure: anyhow::Error,
        survey: &Survey<'_>,
        applier: &Applier,
    ) -> Finding {
        let mut error = match failure.downcast::<values::Error>() {
            Ok(error) if error.stage == Stage::Decryption => {
                return Finding::error(Code::DamagedFile, error);
            }
            Ok(error) => return Finding::error(Code::Build, error),
            Err(other) => self.error(format!("{other:#}")),
        };
        // kustomize's words are all there is to tell a patch without a target from other faults.
        let lacks_target = [
            "no matches for",
            "failed to find unique target",
            "does not exist; cannot merge",
        ]
        .iter()
        .any(|words| error.message.contains(words));
        let lacks_base = !survey.localized.is_empty();
        if lacks_target && lacks_base {
            error.message = format!(
                "it changes an object of a base that is not at hand, so it is not checked: {}",
                error.message
            );
            return Finding::not_checked(error);
        }
        if let Some(locked) = applier.locked.first()
            && sops::looks_encrypted(&error.message)
        {
            let message = "kustomize needs this file's plaintext, so its Kustomization is not checked; give its key";
            return Finding::not_checked(values::Error {
                message: message.into(),
                ..locked.error.clone()
            });
        }
        Finding::error(Code::Build, error)
    }

    fn error(&self, message: String) -> values::Error {
        match &self.kustomization {
            Some(kustomization) => kustomization.error_at(&["spec", "path"], message),
            None => Stage::File
                .error(message)
                .in_file(&shown(&self.artifact.checkout.path_of(&self.folder))),
        }
    }

    /// Returns the kustomization that Flux would build.
    fn survey(&self, survey: &mut Survey<'_>) -> Result<Map> {
        let mut names = self.artifact.checkout.names_under(&self.folder);
        if names.next().is_none() {
            bail!(
                "the source has no folder {}, or leaves it out; correct the path",
                self.folder
            );
        }
        let mut fields = survey.root(&self.folder)?;
        if let Some(kustomization) = &self.kustomization {
            self.overlay(kustomization, &mut fields, survey)?;
        }
        let origins = Value::List(vec!["originAnnotations".into()]);
        fields.insert("buildMetadata".into(), origins);
        Ok(fields)
    }

    async fn build(
        &self,
        fields: &Map,
        survey: &Survey<'_>,
        applier: &mut Applier,
        kustomize: &Kustomize,
        keyring: &Keyring,
    ) -> Result<SecretBytes> {
        let checkout = &self.artifact.checkout;
        let mut replacements = decrypt_inputs(applier, checkout, keyring).await?;
        for (name, localized) in &survey.localized {
            // `fields` stand in for the folder's own kustomization.
            if Path::new(name).parent() != Some(Path::new(&self.folder)) {
                replacements.push((name.clone(), document::emit::yaml(localized)));
            }
        }
        let mirror_of = |names: Vec<&str>| {
            let mut mirror = Mirror::of(checkout, names)?;
            for (name, content) in &replacements {
                mirror.replace(name, content.clone())?;
            }
            anyhow::Ok(mirror)
        };

        // Most of a build's time goes to loading the schemas of Kubernetes' own kinds, and to
        // linking files that it does not read. So the first try is without either.
        let mirror = mirror_of(applier.inputs.iter().map(|input| &*input.name).collect())?;
        let folder = mirror.folder_to_build(&self.folder)?;
        let needs_schemas =
            survey.has_own_schema || applier.patches.iter().any(Patch::needs_schema);
        let quick = if needs_schemas {
            fields.clone()
        } else {
            mirror.without_schemas(fields)?
        };
        if let Ok(output) = kustomize.build(&folder, &quick).await {
            return Ok(output);
        }

        let mirror = mirror_of(checkout.names_under("").collect())?;
        let folder = mirror.folder_to_build(&self.folder)?;
        kustomize.build(&folder, fields).await.map_err(|error| {
            let message = mirror.without_temporary_paths(&format!("{error:#}"));
            anyhow!(applier.secrets.apply(&message))
        })
    }

    /// Flux writes its fields into the folder's own kustomization, so a prefix replaces that one's.
    fn overlay(
        &self,
        kustomization: &Manifest,
        fields: &mut Map,
        survey: &mut Survey<'_>,
    ) -> Result<(), values::Error> {
        for (theirs, ours) in [
            ("targetNamespace", "namespace"),
            ("namePrefix", "namePrefix"),
            ("nameSuffix", "nameSuffix"),
        ] {
            if let Some(value) = kustomization.value(&["spec", theirs]) {
                fields.insert(ours.to_owned(), value.clone());
            }
        }
        let mut components = Vec::new();
        for (index, component) in kustomization
            .list(&["spec", "components"])
            .iter()
            .enumerate()
        {
            let path = component.expose_str().unwrap_or_default();
            let name = inside(
                &self.folder,
                path,
                kustomization,
                &["spec", "components", &index.to_string()],
            )?;
            let exists = self.artifact.checkout.names_under(&name).next().is_some();
            if exists || !kustomization.is_true(&["spec", "ignoreMissingComponents"]) {
                survey.visit(&name)?;
                components.push(component.clone());
            }
        }
        survey.add_patches(&self.folder, kustomization, &["spec", "patches"])?;
        append(fields, "components", &components);
        append(fields, "patches", kustomization.list(&["spec", "patches"]));
        append(fields, "images", kustomization.list(&["spec", "images"]));
        Ok(())
    }
}

fn append(fields: &mut Map, field: &str, more: &[Value]) {
    if !more.is_empty() {
        let own = fields
            .get(field)
            .and_then(Value::as_list)
            .unwrap_or_default();
        fields.insert(field.into(), Value::List([own, more].concat()));
    }
}
