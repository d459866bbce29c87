//! A HelmRelease's `spec.chart`: the template of the object that serves its chart.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value as Json;

use crate::{ChartSpec, SourceKind, SourceSpec};

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Written")]
pub struct ChartTemplate {
    pub metadata: ChartTemplateMetadata,
    pub spec: TemplateSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ChartTemplateMetadata {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub enum TemplateSpec {
    HelmChart(ChartSpec),
    /// Since Flux 2.10. `written` has the fields that `spec` leaves out, too.
    OciRepository {
        spec: Box<SourceSpec>,
        written: Json,
    },
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Written {
    kind: String,
    metadata: ChartTemplateMetadata,
    spec: serde_json::Map<String, Json>,
}

impl TryFrom<Written> for ChartTemplate {
    type Error = String;

    fn try_from(template: Written) -> Result<Self, String> {
        let mut written = Json::Object(template.spec);
        let spec = match template.kind.as_str() {
            "" | "HelmChart" => {
                if !written["url"].is_null() {
                    return Err("a url needs `kind: OCIRepository`".into());
                }
                // A HelmChart's own spec is read leniently, and would hide the kind.
                if let Some(kind) = written["sourceRef"].get("kind") {
                    SourceKind::deserialize(kind)
                        .map_err(|_| format!("flux-sops does not know the source kind {kind}"))?;
                }
                let spec = ChartSpec::deserialize(&written).map_err(|error| error.to_string())?;
                TemplateSpec::HelmChart(spec)
            }
            "OCIRepository" => {
                remove_helm_chart_fields(&mut written)?;
                let spec = Box::deserialize(&written).map_err(|error| error.to_string())?;
                TemplateSpec::OciRepository { spec, written }
            }
            other => return Err(format!("flux-sops does not know the chart kind {other:?}")),
        };
        Ok(Self {
            metadata: template.metadata,
            spec,
        })
    }
}

/// Flux lets two of them stay at their defaults, which earlier versions stored in each HelmRelease.
fn remove_helm_chart_fields(spec: &mut Json) -> Result<(), String> {
    for (field, default) in [
        ("chart", None),
        ("sourceRef", None),
        ("valuesFiles", None),
        ("ignoreMissingValuesFiles", None),
        ("version", Some("*")),
        ("reconcileStrategy", Some("ChartVersion")),
    ] {
        let removed = spec.as_object_mut().and_then(|spec| spec.remove(field));
        let is_set = |value: Json| !value.is_null() && default.is_none_or(|text| value != text);
        if removed.is_some_and(is_set) {
            return Err(format!(
                "{field} does not apply to an OCIRepository, which has url and ref; remove it"
            ));
        }
    }
    Ok(())
}

impl ChartTemplate {
    pub fn kind(&self) -> SourceKind {
        match self.spec {
            TemplateSpec::HelmChart(_) => SourceKind::HelmChart,
            TemplateSpec::OciRepository { .. } => SourceKind::OCIRepository,
        }
    }

    pub fn helm_chart(&self) -> Option<&ChartSpec> {
        match &self.spec {
            TemplateSpec::HelmChart(spec) => Some(spec),
            TemplateSpec::OciRepository { .. } => None,
        }
    }

    /// Whether an object with this spec serves the chart that the template asks for. It lags the
    /// HelmRelease.
    pub fn is_followed_by(&self, object: &SourceSpec) -> bool {
        match &self.spec {
            TemplateSpec::HelmChart(spec) => builds_same_chart(spec, &object.chart),
            TemplateSpec::OciRepository { spec, .. } => pulls_same_chart(spec, object),
        }
    }
}

fn builds_same_chart(template: &ChartSpec, chart: &ChartSpec) -> bool {
    template.chart == chart.chart
        && template.version() == chart.version()
        && (template.source_ref.kind, &template.source_ref.name)
            == (chart.source_ref.kind, &chart.source_ref.name)
        && template.follows_revision() == chart.follows_revision()
        && template.values_files == chart.values_files
        && template.ignore_missing_values_files == chart.ignore_missing_values_files
        && template.verify == chart.verify
}

fn pulls_same_chart(template: &SourceSpec, repository: &SourceSpec) -> bool {
    // helm-controller writes no empty field, and adds a selector where the template has none.
    let set_fields = |fields: &Option<BTreeMap<String, String>>| {
        let mut fields = fields.clone().unwrap_or_default();
        fields.retain(|_, text| !text.is_empty());
        fields
    };
    let selector = set_fields(&template.layer_selector);
    let actual_selector = set_fields(&repository.layer_selector);
    template.url == repository.url
        && set_fields(&template.reference) == set_fields(&repository.reference)
        && selector
            .iter()
            .all(|(name, text)| actual_selector.get(name) == Some(text))
        && template.chart.verify == repository.chart.verify
}
