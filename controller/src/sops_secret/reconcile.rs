//! Reconciles one SopsSecret, and reports the outcome in its status.

use std::sync::Arc;
use std::time::Duration;

use api::conditions::{READY, Reason};
use api::{SopsSecret, SopsSecretStatus, sops_secret_message as summary};
use async_trait::async_trait;
use kube::api::{ApiResource, Patch};
use serde::Deserialize;
use serde_json::json;

use super::apply::{Apply, Fault};
use crate::runtime::cache::objects::{Objects, Seen};
use crate::runtime::kubernetes::conditions::{State, set_condition};
use crate::runtime::kubernetes::events::Tone;
use crate::runtime::tenant::Tenants;
use crate::runtime::watch::{PAGE_SIZE, Watch};
use crate::runtime::{Failure, Key, Kind, Next, Outcome, Reconciler, Runtime, patch_params};

const SOPS_SECRET: Kind = Kind("SopsSecret");
/// It stands in place of `Ready`, for which a Kustomization with `wait: true` would wait.
const SUSPENDED: &str = "Suspended";
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// The fields of the spec that stay in clear text.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Switches {
    suspend: bool,
    enforce_ownership: Option<bool>,
}

/// What the status is to say.
struct Report {
    summary: &'static str,
    /// The type of its one condition.
    condition: &'static str,
    state: State,
    reason: Reason,
    message: String,
}

pub(crate) struct SopsSecrets {
    runtime: Arc<Runtime>,
    tenants: Arc<Tenants>,
    objects: Arc<Objects<SopsSecret, ()>>,
}

impl SopsSecrets {
    pub fn new(runtime: &Arc<Runtime>, tenants: &Arc<Tenants>) -> Self {
        Self {
            runtime: runtime.clone(),
            tenants: tenants.clone(),
            objects: Arc::default(),
        }
    }

    async fn apply(&self, key: &Key, object: &SopsSecret) -> Result<Report, Fault> {
        let switches: Switches = object
            .spec
            .as_ref()
            .and_then(|spec| serde_json::from_str(spec.get()).ok())
            .unwrap_or_default();
        if switches.suspend {
            let message = "spec.suspend is set".to_owned();
            return Ok(Report {
                summary: summary::SUSPENDED,
                condition: SUSPENDED,
                state: State::True,
                reason: Reason::Suspended,
                message,
            });
        }
        let enforces_ownership = switches
            .enforce_ownership
            .unwrap_or(self.runtime.options.default_enforce_ownership);
        let count = Apply {
            runtime: &self.runtime,
            tenants: &self.tenants,
            key,
            object,
            enforces_ownership,
        }
        .run()
        .await?;
        let message = format!("{count} Secret(s) are up to date");
        Ok(Report {
            summary: summary::HEALTHY,
            condition: READY,
            state: State::True,
            reason: Reason::SecretsApplied,
            message,
        })
    }

    async fn report(&self, key: &Key, object: &SopsSecret, report: &Report) -> Outcome<()> {
        let api = self.runtime.api::<SopsSecret>(&key.namespace);
        // The store may not have our last write yet.
        let fresh = api.get_opt(&key.name).await.ok().flatten();
        let known = fresh.map_or_else(|| object.status.clone(), |fresh| fresh.status);
        let generation = object.metadata.generation;
        let mut status = SopsSecretStatus {
            observed_generation: generation,
            message: report.summary.into(),
            ..known.clone()
        };
        status
            .conditions
            .retain(|condition| condition.type_ == report.condition);
        set_condition(
            &mut status.conditions,
            generation,
            report.condition,
            report.state,
            report.reason,
            &report.message,
        );
        if status != known {
            api.patch_status(
                &key.name,
                &patch_params(),
                &Patch::Merge(json!({"status": status})),
            )
            .await?;
            let tone = if report.state == State::False {
                Tone::Error
            } else {
                Tone::Info
            };
            self.runtime
                .events
                .publish(object, tone, report.reason, &report.message, None);
        }
        Ok(())
    }
}

#[async_trait]
impl Reconciler for SopsSecrets {
    fn kind(&self) -> Kind {
        SOPS_SECRET
    }

    fn watched_resources(&self) -> Vec<ApiResource> {
        vec![ApiResource::erase::<SopsSecret>(&())]
    }

    async fn start_watches(&self) {
        let watch = Watch {
            kind: SOPS_SECRET,
            api: self.runtime.watched(),
            is_sharded: true,
            objects: self.objects.clone(),
            is_relevant: |_| true,
            has_changed,
            take_notes: |_, _, _| (),
            page_size: PAGE_SIZE,
        };
        watch.start(&self.runtime).await;
    }

    async fn reconcile(&self, key: &Key) -> Next {
        let Some(object) = self
            .objects
            .get(key)
            .filter(|object| object.metadata.deletion_timestamp.is_none())
        else {
            self.runtime.store.depend(key, &[]);
            return Next::Never;
        };
        let report = match self.apply(key, &object).await {
            Ok(report) => report,
            Err(Fault {
                failure: Failure::Stale,
                ..
            }) => return Next::Again,
            Err(Fault { summary, failure }) => {
                let reason = failure.reason();
                self.runtime.metrics.count_failure(reason);
                Report {
                    summary,
                    condition: READY,
                    state: State::False,
                    reason,
                    message: failure.message().to_owned(),
                }
            }
        };
        if let Err(failure) = self.report(key, &object, &report).await {
            tracing::warn!("cannot update the status: {}", failure.message());
            return Next::Backoff(LONGEST_RETRY);
        }
        if report.state == State::False {
            Next::Backoff(LONGEST_RETRY)
        } else {
            Next::Never
        }
    }
}

fn has_changed(old: &Seen<SopsSecret, ()>, new: &Seen<SopsSecret, ()>) -> bool {
    let (old, new) = (&old.object.metadata, &new.object.metadata);
    old.generation != new.generation || old.annotations != new.annotations
}
