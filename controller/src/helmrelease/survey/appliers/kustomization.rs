//! A Kustomization as an applier.

use super::walk::{MOST_APPLIERS, Start, Step, Walk};
use crate::helmrelease::pairing::History;
use crate::helmrelease::pairing::view::Applier;
use crate::helmrelease::survey::freshness::Expected;
use crate::helmrelease::survey::pieces::{self, Found};
use crate::helmrelease::survey::unpaired::Unpaired;
use crate::helmrelease::watched::kinds::{KUSTOMIZATION, secret_or_config_map, source_key};
use crate::runtime::Key;
use crate::runtime::cache::objects::Seen;
use api::{Kustomization, SourceKind, non_empty};
use std::sync::Arc;

impl Walk<'_> {
    pub(super) fn start_kustomization(
        &mut self,
        key: &Key,
        seen: &Seen<Kustomization, Arc<History>>,
    ) -> Option<Start> {
        let Seen {
            object: kustomization,
            notes: history,
        } = seen;
        let spec = &kustomization.spec;
        if self.is_above_release && spec.checks_health() {
            self.waiting_for_us.push(key.clone());
        }
        if !self.is_above_release && self.runs_after_this_release(key) {
            self.unpaired
                .get_or_insert(Unpaired::RunsAfterwards(key.clone()));
            return None;
        }

        let source_namespace = non_empty(&spec.source_ref.namespace).unwrap_or(&key.namespace);
        let source_key = source_key(
            SourceKind::from_name(&spec.source_ref.kind)?,
            source_namespace,
            &spec.source_ref.name,
        );
        self.depend_on(&source_key);
        let source = self.context.sources.get_with_notes(&source_key);
        if source.is_none() && self.can_see(&source_key) {
            self.doubts.add(&source_key, Expected::Absent);
        }
        let components = spec
            .components
            .iter()
            .map(|component| format!("{}/{component}", spec.path));
        let paths: Vec<String> = std::iter::once(spec.path.clone())
            .chain(components)
            .collect();
        let has_same_files = self
            .repository
            .has_same_files_as(&source_key, source.as_ref());
        let reads_repository = self.repository.is_read_by(&source_key, source.as_ref());

        // All Kustomizations come through one watch, so this one is never older than its parent.
        let own = Found {
            key: key.clone(),
            version: history.spec().to_owned(),
            changed_at: history.spec_changed_at,
            applier: Key::of_applier(&kustomization.metadata),
            expected: None,
        };
        let applier = Applier {
            spec: own.clone().into_piece(None),
            variables: Vec::new(),
            reads_repository,
            folder: (reads_repository && has_same_files).then(|| paths.join(",")),
            runs: history.runs.clone(),
            activity: history.activity(),
            checks_health: spec.checks_health(),
            source_revision: source
                .and_then(|source| Some(source.object.status.artifact.as_ref()?.revision.clone())),
            is_foreign: self.is_foreign(key),
        };
        let mut variables = Vec::new();
        for named in &spec.post_build.substitute_from {
            let key = secret_or_config_map(&named.kind, &key.namespace, &named.name);
            self.depend_on(&key);
            variables.extend(pieces::of_data(self.context, &key));
        }
        Some(Start {
            step: Step {
                applier,
                paths,
                chart: None,
            },
            spec: own,
            variables,
        })
    }

    /// Whether it depends on a Kustomization that waits for this release. Waiting for it would then
    /// block both for good.
    fn runs_after_this_release(&self, key: &Key) -> bool {
        let mut dependencies = vec![key.clone()];
        for next in 0..MOST_APPLIERS {
            let Some(current) = dependencies.get(next).cloned() else {
                break;
            };
            let Some(kustomization) = self.context.kustomizations.get(&current) else {
                continue;
            };
            for named in &kustomization.spec.depends_on {
                let namespace = non_empty(&named.namespace).unwrap_or(&current.namespace);
                let dependency = KUSTOMIZATION.key(namespace, &named.name);
                if !dependencies.contains(&dependency) {
                    dependencies.push(dependency);
                }
            }
        }
        dependencies
            .iter()
            .any(|dependency| self.waiting_for_us.contains(dependency))
    }
}
