//! A stand-in for helm-controller at the gate: the one write that it makes before it runs Helm.

use crate::kubernetes::cluster::path;
use crate::tenant::Tenant;
use crate::{Json, json};

/// The status that helm-controller writes for the HelmRelease as it has read it. `values` stands
/// for the digest of all values.
pub fn attempt_with(release: &Json, chart_version: &Json, values: &str) -> Json {
    json!({
        "lastAttemptedGeneration": release["metadata"]["generation"],
        "lastAttemptedRevision": chart_version,
        "lastAttemptedConfigDigest": values,
        "lastHandledResetAt": release["metadata"]["annotations"]["reconcile.fluxcd.io/resetAt"],
    })
}

impl Tenant {
    /// Asks whether the gate would admit this status.
    pub fn try_status(&self, name: &str, status: &Json) -> Result<Json, String> {
        let path = path("HelmRelease", &self.namespace, &format!("{name}/status")) + "?dryRun=All";
        self.cluster()
            .request("PATCH", &path, &json!({"status": status}))
    }

    /// The same for an attempt with the present spec and this chart.
    pub fn try_attempt(&self, name: &str, chart_version: &Json) -> Result<Json, String> {
        self.try_status(
            name,
            &attempt_with(&self.release(name), chart_version, "sha256:any"),
        )
    }

    /// Writes the status as the controller does, which the gate lets pass.
    #[track_caller]
    pub fn force_status(&self, name: &str, status: &Json) -> Json {
        self.write_as_controller(&format!("{name}/status"), &json!({"status": status}))
    }

    /// `name` may end in `/status`.
    #[track_caller]
    pub fn write_as_controller(&self, name: &str, patch: &Json) -> Json {
        self.patch(
            "HelmRelease",
            &format!("{name}?fieldManager=flux-sops"),
            patch,
        )
    }
}
