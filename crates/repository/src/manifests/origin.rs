//! Where a built manifest comes from, and which file and line therefore set one of its fields.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use document::{Dialect, Format, Node, Value};

use super::variables::Variables;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectId {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl ObjectId {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }
}

impl std::fmt::Display for ObjectId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// What the objects of one Kustomization share.
#[derive(Default)]
pub struct Applier {
    /// `None` for the cluster's folder, if no manifest has its Kustomization.
    pub kustomization: Option<ObjectId>,
    /// That Kustomization's source.
    pub source: Option<ObjectId>,
    pub decrypts: bool,
    pub key_secret: Option<ObjectId>,
    /// `None` if nothing is substituted.
    pub variables: Option<Variables>,
    /// In the order in which they are applied.
    pub patches: Vec<Patch>,
    /// How often each Secret is named in all the objects, its own included.
    pub mentions: HashMap<String, usize>,
}

#[derive(Clone)]
pub struct Origin {
    pub applier: Rc<Applier>,
    /// The file with the manifest, or the kustomization.yaml that generates it.
    pub file: PathBuf,
    pub is_generated: bool,
    /// Variables in it whose values are not at hand.
    pub unresolved: Vec<String>,
    /// A variable stands in the path of a HelmRelease's chart or of a file that it lists.
    pub has_variable_in_path: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Place {
    pub file: String,
    pub line: u32,
}

impl Place {
    pub fn error(&self, message: impl Into<String>) -> values::Error {
        values::Error {
            line: Some(self.line),
            ..values::Stage::File.error(message).in_file(&self.file)
        }
    }
}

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

    /// Selectors by label are taken to match. The value that the patch sets then decides.
    fn may_apply_to(&self, kind: &str, names: [&str; 2]) -> bool {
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
    fn settings(&self, path: &[&str]) -> Vec<(&Node, u32)> {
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

fn kind_of(node: &Node) -> Option<&str> {
    node.get("kind")?.expose_str()
}

fn name_of(node: &Node) -> Option<&str> {
    node.get("metadata")?.get("name")?.expose_str()
}

/// The node at a path, and its line. A number stands for a list's item. If the path is not there,
/// the error is the line of the deepest part that is.
pub fn descend<'a>(root: &'a Node, path: &[&str]) -> Result<(&'a Node, u32), u32> {
    path.iter()
        .try_fold((root, root.line), |(node, line), step| {
            let entry = node
                .entries()
                .iter()
                .find(|entry| &*entry.key == *step)
                .map(|entry| (&entry.value, entry.line));
            let item = || {
                node.items()
                    .nth(step.parse().ok()?)
                    .map(|item| (item, item.line))
            };
            entry.or_else(item).ok_or(line)
        })
}

/// A path as the user would write it.
pub fn shown(path: &Path) -> String {
    path.components()
        .filter(|part| *part != Component::CurDir)
        .collect::<PathBuf>()
        .display()
        .to_string()
}

impl Origin {
    /// The last patch that sets what `built` has at `path`, or else the manifest's own file.
    pub fn place_of(&self, built: &Node, path: &[&str]) -> Place {
        let kind = kind_of(built).unwrap_or_default();
        let name = name_of(built).unwrap_or_default();
        let documents = std::fs::read(&self.file)
            .ok()
            .and_then(|text| document::parse(&text, Format::Yaml, Dialect::Helm).ok());
        let documents = documents.unwrap_or_default();
        // A prefix, a suffix or a variable may have changed its name.
        let of_kind = documents
            .iter()
            .filter(|root| kind_of(root) == Some(kind))
            .rev();
        let base =
            of_kind.max_by_key(|root| name_of(root).filter(|own| name.contains(own)).map(str::len));
        let in_base = base.map_or(Err(1), |root| descend(root, path));
        let base_place = Place {
            file: shown(&self.file),
            line: in_base.map_or_else(|line| line, |(_, line)| line),
        };
        if path.len() < 2 {
            return base_place;
        }

        let names = [name, base.and_then(name_of).unwrap_or(name)];
        let mut candidates = Vec::new();
        for patch in self
            .applier
            .patches
            .iter()
            .rev()
            .filter(|patch| patch.may_apply_to(kind, names))
        {
            let place = |line| Place {
                file: patch.start.file.clone(),
                line: patch.start.line + line,
            };
            candidates.extend(
                patch
                    .settings(path)
                    .into_iter()
                    .map(|(node, line)| (node, place(line))),
            );
        }
        candidates.extend(in_base.ok().map(|(node, _)| (node, base_place.clone())));
        let value = descend(built, path)
            .ok()
            .and_then(|(node, _)| node.to_value().ok());
        let exact = candidates
            .iter()
            .find(|(node, _)| node.to_value().ok() == value);
        exact
            .or(candidates.first())
            .map_or(base_place, |(_, place)| place.clone())
    }
}
