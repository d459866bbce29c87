//! Tells what happened: in the log, in a Kubernetes Event, and to notification-controller.
//!
//! kube's `Recorder` does not serve here: its API cuts a message at 1 KiB, and it cannot annotate
//! an Event as Flux does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use api::conditions::Reason;
use api::names::{EVENT_ANNOTATION_PREFIX, MANAGER};
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::ObjectMeta;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

/// Events are best effort. Past this backlog they are only logged.
const BACKLOG: usize = 2048;
const SENDERS: usize = 4;
const SEND_TIME: Duration = Duration::from_secs(5);
/// Flux 2.10 wants one in each Event, and earlier versions ignore it.
const ACTION: &str = "Reconciling";
const MESSAGE_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tone {
    Info,
    Error,
}

struct Sinks {
    client: Client,
    notifications: Option<(reqwest::Client, reqwest::Url)>,
    instance: String,
    api_slots: Semaphore,
    notification_slots: Semaphore,
}

pub(crate) struct Events {
    sinks: Arc<Sinks>,
    pending: TaskTracker,
}

struct Report {
    object: ObjectReference,
    tone: Tone,
    reason: String,
    message: String,
    /// Flux shows them with an alert.
    annotations: BTreeMap<String, String>,
    time: Time,
}

#[derive(PartialEq, Eq)]
enum Namespace {
    Active,
    Terminating,
}

pub(crate) fn instance_name() -> String {
    std::env::var("HOSTNAME").unwrap_or_else(|_| MANAGER.into())
}

impl Events {
    pub fn new(client: Client, address: Option<String>) -> anyhow::Result<Self> {
        let notifications = match address {
            Some(address) => {
                let url = address
                    .parse()
                    .map_err(|error| anyhow::anyhow!("--events-addr is not a URL: {error}"))?;
                Some((services::client_builder().timeout(SEND_TIME).build()?, url))
            }
            None => None,
        };
        let api_slots = Semaphore::new(SENDERS);
        let notification_slots = Semaphore::new(SENDERS);
        let sinks = Sinks {
            client,
            notifications,
            instance: instance_name(),
            api_slots,
            notification_slots,
        };
        Ok(Self {
            sinks: Arc::new(sinks),
            pending: TaskTracker::new(),
        })
    }

    pub fn publish(
        &self,
        object: &impl Resource<DynamicType = ()>,
        tone: Tone,
        reason: Reason,
        message: &str,
        revision: Option<String>,
    ) {
        let reason = reason.to_string();
        match tone {
            Tone::Error => tracing::warn!(reason, "{message}"),
            _ => tracing::info!(reason, "{message}"),
        }
        if self.pending.len() >= BACKLOG {
            return;
        }
        let message = message[..message.floor_char_boundary(MESSAGE_BYTES)].to_owned();
        let mut annotations = object.annotations().clone();
        annotations.retain(|name, _| name.starts_with(EVENT_ANNOTATION_PREFIX));
        annotations.extend(
            revision.map(|revision| ("helm.toolkit.fluxcd.io/revision".to_owned(), revision)),
        );
        let time = Time(jiff::Timestamp::now());
        let report = Report {
            object: object.object_ref(&()),
            tone,
            reason,
            message,
            annotations,
            time,
        };
        let sinks = self.sinks.clone();
        self.pending.spawn(async move {
            if let Ok(_slot) = sinks.api_slots.acquire().await
                && Box::pin(sinks.record(&report)).await == Namespace::Terminating
            {
                // Its keys and sources are going too, and that is no cause for an alert.
                return;
            }
            if let Ok(_slot) = sinks.notification_slots.acquire().await {
                Box::pin(sinks.notify(&report)).await;
            }
        });
    }

    pub async fn flush(&self) {
        self.pending.close();
        let _ = timeout(SEND_TIME, self.pending.wait()).await;
    }
}

impl Sinks {
    async fn record(&self, report: &Report) -> Namespace {
        let name = report.object.name.as_deref().unwrap_or_default();
        let name = format!(
            "{}.{:x}",
            name[..name.len().min(200)].trim_end_matches(['-', '.']),
            report.time.0.as_nanosecond()
        );
        let event = Event {
            metadata: ObjectMeta {
                name: Some(name),
                annotations: Some(report.annotations.clone()),
                ..Default::default()
            },
            involved_object: report.object.clone(),
            type_: Some(
                if report.tone == Tone::Error {
                    "Warning"
                } else {
                    "Normal"
                }
                .into(),
            ),
            reason: Some(report.reason.clone()),
            message: Some(report.message.clone()),
            action: Some(ACTION.into()),
            count: Some(1),
            first_timestamp: Some(report.time.clone()),
            last_timestamp: Some(report.time.clone()),
            source: Some(EventSource {
                component: Some(MANAGER.into()),
                host: None,
            }),
            reporting_component: Some(MANAGER.into()),
            ..Default::default()
        };
        let events: Api<Event> = Api::namespaced(
            self.client.clone(),
            report.object.namespace.as_deref().unwrap_or_default(),
        );
        let Ok(Err(error)) = timeout(SEND_TIME, events.create(&Default::default(), &event)).await
        else {
            return Namespace::Active;
        };
        tracing::debug!("cannot record an Event: {error}");
        let kube::Error::Api(status) = error else {
            return Namespace::Active;
        };
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        if causes.any(|cause| cause.reason == "NamespaceTerminating") {
            Namespace::Terminating
        } else {
            Namespace::Active
        }
    }

    async fn notify(&self, report: &Report) {
        let Some((client, url)) = &self.notifications else {
            return;
        };
        // Flux's Alerts know only its own kinds.
        if !report
            .object
            .api_version
            .as_ref()
            .is_some_and(|version| version.contains(".toolkit.fluxcd.io/"))
        {
            return;
        }
        let body = json!({
            "involvedObject": report.object,
            "severity": if report.tone == Tone::Error { "error" } else { "info" },
            "timestamp": report.time,
            "message": report.message,
            "reason": report.reason,
            "action": ACTION,
            "metadata": report.annotations,
            "reportingController": MANAGER,
            "reportingInstance": self.instance,
        });
        for pause in [0, 1, 2] {
            sleep(Duration::from_secs(pause)).await;
            // 429 is notification-controller dropping a repeat on purpose.
            if client
                .post(url.clone())
                .json(&body)
                .send()
                .await
                .is_ok_and(|reply| reply.status().is_success() || reply.status() == 429)
            {
                return;
            }
        }
        tracing::warn!("cannot deliver an event to notification-controller; check --events-addr");
    }
}
