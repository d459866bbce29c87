//! The YAML that kustomize and helm print.

use values::pipeline::ValuesFile;

use super::manifest::{self, Manifest};

/// kustomize writes YAML 1.1, where these end a line too.
const LINE_SEPARATORS: [char; 2] = ['\u{2028}', '\u{2029}'];

/// Each object's text. kustomize indents every string that has several lines, so only a document
/// starts with `---`.
pub fn documents(output: &str) -> Vec<String> {
    let mut documents = vec![String::new()];
    for line in output.split_inclusive(['\n', LINE_SEPARATORS[0], LINE_SEPARATORS[1]]) {
        match documents.last_mut() {
            Some(document) if line != "---\n" => document.push_str(line),
            _ => documents.push(String::new()),
        }
    }
    documents.retain(|document| !document.is_empty());
    documents
}

/// `None` unless the text is a map in YAML.
pub fn parse(text: &str) -> Option<Manifest> {
    let file = ValuesFile {
        name: String::new(),
        content: text.to_owned().into(),
    };
    manifest::parse(&file).ok()?.pop()
}
