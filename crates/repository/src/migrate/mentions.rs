//! Finds what may use a Secret or a ConfigMap.

use document::leaves::for_each_leaf;

use crate::manifests::object_id::ObjectId;
use crate::manifests::{Manifest, printed};
use crate::workspace::Workspace;

/// A name in one of these fields is that of something else, though it is often the same.
const OTHER_NAMES: [&str; 12] = [
    "metadata.name",
    "metadata.namespace",
    "metadata.labels",
    "metadata.annotations.\"config.kubernetes.io/origin\"",
    "spec.chart",
    "spec.releaseName",
    "spec.targetNamespace",
    "spec.storageNamespace",
    "spec.sourceRef",
    "spec.dependsOn",
    "spec.valuesFiles",
    "spec.path",
];

/// The first object of a cluster that names this one.
pub(super) fn user_of(workspace: &Workspace, id: &ObjectId) -> Option<String> {
    // One that could be decrypted is among the inventory as such.
    let outputs = workspace
        .appliers
        .iter()
        .map(|applier| applier.output.expose());
    let texts = outputs
        .filter(|output| output.contains(&id.name))
        .flat_map(printed::documents);
    let built = texts
        .filter(|text| text.contains(&id.name))
        .filter_map(|text| printed::parse(&text));
    let decrypted = workspace
        .inventory
        .iter()
        .filter(|object| object.holds_secrets())
        .cloned();
    let user = built.chain(decrypted).find(|object| names(object, id));
    let in_files = || {
        let used = workspace.used_files().into_values();
        let mut listed = used.filter(|used| !used.listed_by.is_empty());
        listed.find(|used| has_word(&String::from_utf8_lossy(&used.file.content), &id.name))
    };
    match user {
        Some(user) => Some(format!("{} {}", user.kind(), user.without_secrets().name())),
        None => in_files().map(|used| used.listed_by[0].label()),
    }
}

fn names(object: &Manifest, id: &ObjectId) -> bool {
    let namespaces =
        [["metadata", "namespace"], ["spec", "targetNamespace"]].map(|path| object.text(&path));
    let is_elsewhere = namespaces[0].is_some() && !namespaces.contains(&Some(&id.namespace));
    let mut has_name = false;
    let mut has_namespace = !is_elsewhere;
    for_each_leaf(&object.fields, &mut |path, leaf| {
        if OTHER_NAMES.iter().any(|other| path.starts_with(other)) {
            return;
        }
        let text = leaf.expose_str().unwrap_or_default();
        has_name |= has_word(text, &id.name) && !text.contains("://");
        has_namespace |= has_word(text, &id.namespace);
    });
    has_name && has_namespace
}

/// With its colon, a key in YAML is no name.
fn has_word(text: &str, name: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_alphanumeric() && !"-.:".contains(c));
    words.any(|word| word == name)
}
