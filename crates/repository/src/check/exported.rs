//! What the controller has written on a HelmRelease, and `flux export` has copied into Git.

use api::names::{
    CONTROLLER_ANNOTATIONS, OWN_REQUEST_PREFIX, RECONCILE_ANNOTATION, RESET_ANNOTATION,
};
use document::Value;

use super::report::Report;
use crate::finding::{Code, Severity};
use crate::manifests::Manifest;

pub(super) fn check_controllers_marks(release: &Manifest, report: &mut Report) {
    let mut refuse = |path: &[&str], name: &str| {
        let message = format!(
            "only the controller writes {name}, and each apply would undo its work; remove it"
        );
        report.add(
            Severity::Error,
            Code::Field,
            release.error_at(path, message),
        );
    };
    if release.value(&["spec", "valuesBinding"]).is_some() {
        refuse(&["spec", "valuesBinding"], "valuesBinding");
    }
    let annotations = release
        .value(&["metadata", "annotations"])
        .and_then(Value::as_map);
    for (name, value) in annotations.into_iter().flatten() {
        let path = ["metadata", "annotations", name];
        let is_request = [RECONCILE_ANNOTATION, RESET_ANNOTATION].contains(&name.as_str());
        if CONTROLLER_ANNOTATIONS.contains(&name.as_str()) {
            refuse(&path, name);
        } else if is_request
            && value
                .expose_str()
                .is_some_and(|text| text.starts_with(OWN_REQUEST_PREFIX))
        {
            refuse(&path, &format!("this value of {name}"));
        }
    }
}
