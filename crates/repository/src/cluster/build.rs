//! Builds one Kustomization.

use std::rc::Rc;

use anyhow::Result;
use document::{Map, Value};
use values::Stage;
use values::mask::Mask;

use super::folder::{Survey, inside};
use super::mirror::Mirror;
use super::objects::{Built, read_objects};
use crate::finding::{Code, Finding, Severity};
use crate::manifests::Manifest;
use crate::manifests::origin::{Applier, shown};
use crate::programs::kustomize::Kustomize;
use crate::sources::Artifact;

pub(super) struct Job {
    /// `None` for the cluster's folder, until its Kustomization is known.
    pub kustomization: Option<Manifest>,
    pub artifact: Rc<Artifact>,
    pub mirror: Rc<Mirror>,
    /// The folder to build, from the artifact's root.
    pub folder: String,
    /// Its `patches` are still empty. The build finds them.
    pub applier: Applier,
}

impl Job {
    /// Whatever goes wrong is a finding.
    pub async fn run(self, kustomize: &Kustomize) -> Built {
        let artifact = self.artifact.clone();
        let mut survey = Survey::new(&artifact.checkout);
        let outcome = self.build(kustomize, &mut survey).await;
        let mut built = match outcome {
            Ok(output) => {
                let applier = Applier {
                    patches: std::mem::take(&mut survey.patches),
                    ..self.applier
                };
                read_objects(
                    &String::from_utf8_lossy(output.expose()),
                    applier,
                    &artifact.checkout,
                    &self.folder,
                )
            }
            Err(error) => Built {
                manifests: Vec::new(),
                findings: vec![self.finding_for(error, &survey)],
            },
        };
        built.findings.append(&mut survey.findings);
        built
    }

    fn finding_for(&self, failure: anyhow::Error, survey: &Survey<'_>) -> Finding {
        let error = failure
            .downcast::<values::Error>()
            .unwrap_or_else(|other| self.error(format!("{other:#}")));
        let has_several_env_files = error.message.contains("repeats the key `sops_");
        if has_several_env_files {
            let message = "a generator has several encrypted env files, which only Flux can merge, so this is not checked";
            return Finding::new(
                Severity::Notice,
                Code::NotChecked,
                self.error(message.into()),
            );
        }
        let lacks_remote_base = !survey.localized.is_empty();
        if lacks_remote_base {
            // The build may have failed on a patch that is aimed at an object of that base.
            return Finding::new(Severity::Notice, Code::NotChecked, error);
        }
        Finding::new(Severity::Error, Code::Build, error)
    }

    fn error(&self, message: String) -> values::Error {
        match &self.kustomization {
            Some(kustomization) => kustomization.error_at(&["spec", "path"], message),
            None => Stage::File
                .error(message)
                .in_file(&shown(&self.artifact.checkout.path_of(&self.folder))),
        }
    }

    async fn build(
        &self,
        kustomize: &Kustomize,
        survey: &mut Survey<'_>,
    ) -> Result<document::SecretBytes> {
        if self
            .artifact
            .checkout
            .names_under(&self.folder)
            .next()
            .is_none()
        {
            anyhow::bail!(
                "the source has no folder {}, or leaves it out; correct the path",
                self.folder
            );
        }
        let mut fields = survey.root(&self.folder)?;
        if let Some(kustomization) = &self.kustomization {
            self.overlay(kustomization, &mut fields, survey)?;
        }
        fields.insert(
            "buildMetadata".into(),
            Value::List(vec!["originAnnotations".into()]),
        );
        for (name, localized) in &survey.localized {
            self.mirror.replace(name, localized)?;
        }
        // Most of a build's time goes to loading the schemas of Kubernetes' own kinds, which only
        // tell how to merge the lists of objects that we do not read. Without them a later patch
        // can miss its target, so a failure is tried again.
        if !survey.has_own_schema {
            let twin = self.mirror.twin_of(&self.folder)?;
            let quick = self.mirror.without_schemas(&fields);
            if let Ok(output) = kustomize.build(twin.path(), &quick).await {
                return Ok(output);
            }
        }
        let twin = self.mirror.twin_of(&self.folder)?;
        kustomize
            .build(twin.path(), &fields)
            .await
            .map_err(|error| {
                let mut mask = Mask::default();
                if let Some(kustomization) = &self.kustomization {
                    kustomization.add_secret_variables_to(&mut mask);
                }
                let message =
                    self.mirror
                        .without_temporary_paths(&format!("{error:#}"), &twin, &self.folder);
                anyhow::anyhow!(mask.apply(&message))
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
        for field in ["patches", "images"] {
            append(fields, field, kustomization.list(&["spec", field]));
        }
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
