//! What the controller has bound, as a HelmRelease's annotations show it.

use crate::Json;

/// An annotation of a HelmRelease, after `flux-sops/`.
pub fn annotation<'a>(release: &'a Json, name: &str) -> &'a Json {
    &release["metadata"]["annotations"][format!("flux-sops/{name}")]
}

pub fn is_open(release: &Json) -> bool {
    let metadata = &release["metadata"];
    let spec = format!(
        "{}/{}",
        metadata["uid"].as_str().unwrap_or_default(),
        metadata["generation"]
    );
    *annotation(release, "bound-spec") == spec
        && annotation(release, "bound-values") == annotation(release, "values")
        && annotation(release, "bound-chart").is_string()
}
