//! Which `version` in Chart.yaml a chart's artifact was built from.

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BuiltVersion {
    /// The revision of the artifact.
    pub text: String,
    /// For a HelmChart with `valuesFiles`, source-controller writes the version out in full, and
    /// replaces its build metadata by the HelmChart's generation. It keeps any other as it is.
    pub has_values_files: bool,
}

impl BuiltVersion {
    pub fn is_built_from(&self, in_chart_yaml: &str) -> bool {
        if !self.has_values_files {
            return self.text == in_chart_yaml;
        }
        let built = without_metadata(&self.text);
        let written = without_metadata(in_chart_yaml).trim_start_matches('v');
        ["", ".0", ".0.0"]
            .iter()
            .any(|zeros| built == format!("{written}{zeros}"))
    }
}

fn without_metadata(version: &str) -> &str {
    version
        .split_once('+')
        .map_or(version, |(number, _metadata)| number)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_built_from(text: &str, has_values_files: bool, in_chart_yaml: &str) -> bool {
        let built = BuiltVersion {
            text: text.into(),
            has_values_files,
        };
        built.is_built_from(in_chart_yaml)
    }

    #[test]
    fn build_metadata_tells_two_versions_apart() {
        assert!(is_built_from("v1.2.3+a", false, "v1.2.3+a"));
        assert!(!is_built_from("1.2.3+b", false, "1.2.3+a"));
        assert!(!is_built_from("1.2.3+b", false, "1.2.3"));
        assert!(!is_built_from("1.2.3", false, "1.2.3+a"));
    }

    #[test]
    fn with_values_files_the_metadata_is_a_generation() {
        assert!(is_built_from("1.2.3+7", true, "v1.2.3"));
        assert!(is_built_from("1.2.0+7", true, "1.2"));
        assert!(is_built_from("1.2.3-rc.1+7", true, "1.2.3-rc.1+build"));
        assert!(!is_built_from("1.2.30+7", true, "1.2.3"));
    }
}
