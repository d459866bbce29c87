//! A stand-in for kustomize-controller: makes the writes that the real one was seen to make, one at
//! a time. Its messages are not Flux's, since the controller must not depend on their words.

use crate::flux::APPS;
use crate::kubernetes::cluster::object_path;
use crate::tenant::Tenant;
use crate::{Json, RUNTIME, json, merge};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Fetching,
    Building,
    Applying,
    /// The HelmRelease itself.
    Object,
    CheckingHealth,
    Done,
    BuildFailed,
    ApplyFailed,
}

/// The writes of an attempt that succeeds.
pub const ATTEMPT: [Write; 6] = [
    Write::Fetching,
    Write::Building,
    Write::Applying,
    Write::Object,
    Write::CheckingHealth,
    Write::Done,
];

/// Makes one write of the attempt to apply `revision`, which has this HelmRelease, by the
/// Kustomization of `owner`.
pub fn write(owner: &Tenant, write: Write, revision: &str, release: &Json) {
    let (ready, reason, step) = match write {
        Write::Object => return apply(owner, release),
        Write::Fetching => ("Unknown", "Progressing", Some(1)),
        Write::Building => ("Unknown", "Progressing", Some(2)),
        Write::Applying => ("Unknown", "Progressing", Some(3)),
        Write::CheckingHealth => ("Unknown", "Progressing", Some(4)),
        Write::Done => ("True", "ReconciliationSucceeded", None),
        Write::BuildFailed => ("False", "BuildFailed", Some(2)),
        Write::ApplyFailed => ("False", "ReconciliationFailed", Some(3)),
    };
    let generation = owner.get("Kustomization", APPS).unwrap()["metadata"]["generation"].clone();
    let condition = |type_: &str, status: &str, message: &str| {
        let time = "2026-01-01T00:00:00Z";
        json!({"type": type_, "status": status, "reason": reason, "message": message, "observedGeneration": generation, "lastTransitionTime": time})
    };
    let mut conditions = vec![condition("Ready", ready, "the Kustomization's own message")];
    conditions.extend(step.map(|step| condition("Reconciling", "True", &format!("step {step}"))));
    if write == Write::CheckingHealth {
        conditions.push(condition("Healthy", "Unknown", "step 4"));
    }
    let mut status = json!({"conditions": conditions});
    if write != Write::Fetching {
        status["lastAttemptedRevision"] = revision.into();
    }
    if matches!(write, Write::CheckingHealth | Write::Done) {
        let text = |name: &str| release["metadata"][name].as_str().unwrap();
        let id = format!(
            "{}_{}_helm.toolkit.fluxcd.io_HelmRelease",
            text("namespace"),
            text("name")
        );
        status["inventory"] = json!({"entries": [{"id": id, "v": "v2"}]});
    }
    if write == Write::Done {
        status["lastAppliedRevision"] = revision.into();
        status["observedGeneration"] = generation;
    }
    owner.patch(
        "Kustomization",
        &format!("{APPS}/status"),
        &json!({"status": status}),
    );
}

fn apply(owner: &Tenant, release: &Json) {
    let labels = json!({"kustomize.toolkit.fluxcd.io/name": APPS, "kustomize.toolkit.fluxcd.io/namespace": owner.namespace});
    let mut labelled = release.clone();
    merge(&mut labelled, &json!({"metadata": {"labels": labels}}));
    let path = format!(
        "{}?fieldManager=kustomize-controller&force=true",
        object_path(release)
    );
    RUNTIME
        .block_on(
            owner
                .cluster()
                .send("PATCH", &path, "application/apply-patch+yaml", &labelled),
        )
        .unwrap();
}
