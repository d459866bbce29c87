//! Looks into a chart before helm does. Helm follows a schema's `$ref` to any file or URL, from a
//! pod that holds keys.

use std::cell::Cell;
use std::io::Read;

use document::limits::FILE_BYTES;
use document::{Content, Dialect, Format, Node};
use values::archive::{
    Budget, CHART_BYTES, Kind, chart_field_text, damaged, for_each_entry_within,
};
use values::paths::Root;
use values::{Error, Stage};

const NESTED_CHARTS: usize = 8;
const BUILT_IN_DRAFTS: [&str; 6] = [
    "",
    "draft-04/",
    "draft-06/",
    "draft-07/",
    "draft/2019-09/",
    "draft/2020-12/",
];

#[derive(Clone, Debug, Default)]
pub struct ChartInfo {
    pub name: String,
    pub version: String,
    /// Of the names and contents of its files, so that packaging the same chart again changes
    /// nothing.
    pub content_digest: String,
    /// It or a subchart has a `crds` folder.
    pub has_crds: bool,
    /// Where a schema refers outside itself.
    pub outside_reference: Option<Error>,
}

/// Reads the chart's name and version, and refuses it if any schema in it refers outside itself.
/// The files in `undigested` count by their values, not by their ciphertext.
pub fn inspect(archive: &mut dyn Read, undigested: &[String]) -> Result<ChartInfo, Error> {
    let info = describe(archive, undigested)?;
    info.outside_reference.clone().map_or(Ok(info), Err)
}

/// As [`inspect`], for a caller that keeps helm away from a schema with an outside reference.
pub fn describe(archive: &mut dyn Read, undigested: &[String]) -> Result<ChartInfo, Error> {
    // The archives inside the chart count too.
    let budget = Budget {
        left: Cell::new(CHART_BYTES),
        exceeded: too_large,
    };
    let info = inspect_nested(archive, undigested, 0, &budget)?;
    if info.name.is_empty() {
        return Err(Stage::Artifact
            .error("the artifact is not a Helm chart: it has no Chart.yaml in a top folder"));
    }
    Ok(info)
}

fn too_large() -> Error {
    let limit = format!(
        "{} MiB, or {NESTED_CHARTS} levels of packed charts",
        CHART_BYTES >> 20
    );
    Stage::Artifact.limit_exceeded(format!("the chart unpacks to more than {limit}"))
}

fn inspect_nested(
    archive: &mut dyn Read,
    undigested: &[String],
    depth: usize,
    budget: &Budget,
) -> Result<ChartInfo, Error> {
    let mut info = ChartInfo::default();
    let mut digests = Vec::new();
    let mut outside_reference = None;
    let mut has_crds = false;
    for_each_entry_within(
        archive,
        &Root::Chart { folder: None },
        budget,
        |name, kind, size, content| {
            if depth > NESTED_CHARTS {
                return Err(too_large());
            }
            // Helm does not look at an entry's type, so neither do we, folders aside.
            if kind == Kind::Folder {
                return Ok(());
            }
            has_crds |= is_crd_file(name);
            let mut hasher = blake3::Hasher::new();
            hasher.update(name.as_bytes()).update(&[0]);
            if size > 0 && name.starts_with("charts/") && name.ends_with(".tgz") {
                let nested = inspect_nested(content, &[], depth + 1, budget)?;
                hasher.update(nested.content_digest.as_bytes());
                outside_reference = outside_reference.take().or(nested.outside_reference);
                has_crds |= nested.has_crds;
            } else {
                let mut head = Vec::new();
                content
                    .take(FILE_BYTES as u64 + 1)
                    .read_to_end(&mut head)
                    .map_err(damaged)?;
                hasher
                    .update(&head)
                    .update_reader(content)
                    .map_err(damaged)?;
                if name == "Chart.yaml" {
                    info = chart_info(&head)?;
                } else if size > 0 && name.rsplit('/').next() == Some("values.schema.json") {
                    outside_reference =
                        outside_reference.take().or(check_schema(name, &head).err());
                }
            }
            digests.extend(
                (!undigested.iter().any(|other| other == name))
                    .then(|| *hasher.finalize().as_bytes()),
            );
            Ok(())
        },
    )?;
    digests.sort();
    Ok(ChartInfo {
        content_digest: blake3::hash(digests.as_flattened()).to_string(),
        outside_reference,
        has_crds,
        ..info
    })
}

fn is_crd_file(name: &str) -> bool {
    let mut name = name;
    while let Some((_, in_subchart)) = name
        .strip_prefix("charts/")
        .and_then(|rest| rest.split_once('/'))
    {
        name = in_subchart;
    }
    name.starts_with("crds/")
}

pub fn chart_info(chart_yaml: &[u8]) -> Result<ChartInfo, Error> {
    let fields = document::parse_plain_values(chart_yaml)
        .map_err(|error| Error::from_sops(Stage::Artifact, "Chart.yaml", error))?;
    let text = |name: &str| fields.get(name).map(chart_field_text);
    Ok(ChartInfo {
        name: text("name").unwrap_or_default(),
        version: text("version").unwrap_or_default(),
        ..ChartInfo::default()
    })
}

fn check_schema(name: &str, bytes: &[u8]) -> Result<(), Error> {
    let documents = document::parse(bytes, Format::Json, Dialect::Helm);
    let documents = documents.map_err(|error| Error::from_sops(Stage::Helm, name, error))?;
    match documents.iter().find_map(outside_reference) {
        None => Ok(()),
        Some(line) => Err(Error {
            line: Some(line),
            ..Stage::Helm
                .error("the schema has a $ref or $schema to a file or URL, which helm would follow; put the definition inside the schema")
                .in_file(name)
        }),
    }
}

fn outside_reference(node: &Node) -> Option<u32> {
    let (Content::Map(entries) | Content::List(entries)) = &node.content else {
        return None;
    };
    entries
        .iter()
        .find_map(|entry| match (&*entry.key, entry.value.expose_str()) {
            ("$ref" | "$dynamicRef" | "$recursiveRef", Some(target))
                if !target.starts_with('#') =>
            {
                Some(entry.line)
            }
            ("$schema", Some(draft)) if !is_built_in(draft) => Some(entry.line),
            _ => outside_reference(&entry.value),
        })
}

fn is_built_in(draft: &str) -> bool {
    let path = draft
        .strip_prefix("https://json-schema.org/")
        .or(draft.strip_prefix("http://json-schema.org/"));
    path.and_then(|path| path.trim_end_matches('#').strip_suffix("schema"))
        .is_some_and(|name| BUILT_IN_DRAFTS.contains(&name))
}
