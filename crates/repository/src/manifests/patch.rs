//! A kustomize patch: which objects it may reach, and which fields it sets.

use document::{Dialect, Format, Node, Value};

use super::place::{Place, descend};

/// One document of a patch: a partial object, or a list of JSON patch operations.
#[derive(Clone)]
pub struct Patch {
    /// The place of the line before the patch's first.
    pub start: Place,
    pub root: Node,
    pub target: Option<Value>,
}

impl Patch {
    pub fn parse(text: &[u8], start: &Place, target: Option<&Value>) -> Vec<Self> {
        let documents = document::parse(text, Format::Yaml, Dialect::Helm).unwrap_or_default();
        documents
            .into_iter()
            .map(|root| Self {
                start: start.clone(),
                root,
                target: target.cloned(),
            })
            .collect()
    }

    /// Whether it merges a list into one of Kubernetes' own kinds, which takes that kind's schema.
    pub fn needs_schema(&self) -> bool {
        fn has_list(node: &Node) -> bool {
            let mut values = node.entries().iter().map(|entry| &entry.value);
            node.items().next().is_some() || values.any(has_list)
        }
        let api_version = self.root.get("apiVersion").and_then(Node::expose_str);
        let is_for_flux = api_version.is_some_and(|version| version.contains(".fluxcd."));
        let mut fields = self.root.entries().iter();
        !is_for_flux && fields.any(|field| &*field.key != "sops" && has_list(&field.value))
    }

    /// Selectors by label are taken to match. The value that the patch sets then decides.
    pub fn may_apply_to(&self, kind: &str, names: [&str; 2]) -> bool {
        let Some(target) = &self.target else {
            return kind_of(&self.root) == Some(kind)
                && name_of(&self.root).is_some_and(|name| names.contains(&name));
        };
        let matches = |field: &str, texts: &[&str]| {
            let pattern = target
                .get(field)
                .and_then(Value::expose_str)
                .and_then(|text| regex::Regex::new(&format!("^(?:{text})$")).ok());
            pattern.is_none_or(|pattern| texts.iter().any(|text| pattern.is_match(text)))
        };
        matches("kind", &[kind]) && matches("name", &names)
    }

    /// The nodes that it sets at `path`, each with its line.
    pub(super) fn settings(&self, path: &[&str]) -> Vec<(&Node, u32)> {
        let by_operation = self.root.items().filter_map(|operation| {
            let pointer = operation.get("path")?.expose_str()?;
            let steps: Vec<String> = pointer
                .split('/')
                .skip(1)
                .map(|step| step.replace("~1", "/"))
                .collect();
            let is_prefix = steps.len() <= path.len()
                && steps
                    .iter()
                    .zip(path)
                    .all(|(step, wanted)| step == wanted || *step == "-");
            if !is_prefix {
                return None;
            }
            match descend(operation, &["value"]).ok()? {
                // A block of text starts below its key.
                (value, line) if steps.len() == path.len() && value.expose_str().is_some() => {
                    Some((value, line))
                }
                (value, _) => descend(value, &path[steps.len()..]).ok(),
            }
        });
        by_operation.chain(descend(&self.root, path).ok()).collect()
    }
}

pub(super) fn kind_of(node: &Node) -> Option<&str> {
    node.get("kind")?.expose_str()
}

pub(super) fn name_of(node: &Node) -> Option<&str> {
    node.get("metadata")?.get("name")?.expose_str()
}
