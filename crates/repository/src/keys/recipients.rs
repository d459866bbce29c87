//! Who can open a SOPS file, and who should by `.sops.yaml`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use document::{Content, Dialect, ErrorKind, Format, Node, Value};
use values::Stage;

/// Each is a kind of key and its name, such as `age age1...`.
pub type Recipients = BTreeSet<String>;

/// For each kind: its field in a file's metadata, and in a creation rule.
const KINDS: [(&str, &str); 6] = [
    ("age", "age"),
    ("pgp", "pgp"),
    ("kms", "kms"),
    ("gcp_kms", "gcp_kms"),
    ("azure_kv", "azure_keyvault"),
    ("hc_vault", "hc_vault_transit_uri"),
];

/// `keys` is a file's `sops` block, a creation rule or a key group.
pub fn recipients(keys: &Value) -> Recipients {
    let mut found = Recipients::new();
    for (kind, in_rule) in KINDS {
        for listed in [kind, in_rule]
            .into_iter()
            .filter_map(|field| keys.get(field))
        {
            let items = listed.as_list().unwrap_or(std::slice::from_ref(listed));
            found.extend(
                items
                    .iter()
                    .flat_map(|item| names(kind, item))
                    .map(|name| format!("{kind} {name}")),
            );
        }
    }
    let groups = ["key_groups", "merge"]
        .into_iter()
        .filter_map(|field| keys.get(field)?.as_list())
        .flatten();
    found.extend(groups.flat_map(recipients));
    found
}

fn names(kind: &str, item: &Value) -> Vec<String> {
    let text = |fields: &[&str]| {
        fields
            .iter()
            .find_map(|field| item.get(field)?.expose_str())
            .unwrap_or_default()
            .trim_end_matches('/')
    };
    let listed = match (item.expose_str(), kind) {
        (Some(listed), _) => listed.to_owned(),
        // A rule may leave out the key's version.
        (None, "azure_kv") => format!(
            "{}/keys/{}",
            text(&["vault_url", "vaultUrl"]),
            text(&["name", "key"])
        ),
        (None, "hc_vault") => {
            format!(
                "{}/v1/{}/keys/{}",
                text(&["vault_address"]),
                text(&["engine_path"]),
                text(&["key_name"])
            )
        }
        (None, _) => text(&["recipient", "fp", "arn", "resource_id"]).to_owned(),
    };
    let normalize = |name: &str| match kind {
        "pgp" => name.replace([' ', '!'], "").to_uppercase(),
        "kms" => name.split("+arn:").next().unwrap_or(name).to_owned(),
        "azure_kv" => name.split('/').take(5).collect::<Vec<_>>().join("/"),
        // An SSH key may end in a comment.
        _ => name
            .split_whitespace()
            .take(2)
            .collect::<Vec<_>>()
            .join(" "),
    };
    listed
        .split([',', '\n'])
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .map(normalize)
        .collect()
}

/// Whether `typed` is a recipient's name as sops or its tool prints it.
pub fn is_named(recipient: &str, typed: &str) -> bool {
    let (kind, name) = recipient.split_once(' ').unwrap_or_default();
    names(kind, &typed.into()) == [name]
}

pub fn metadata_of(file: &sops::EncryptedFile) -> Value {
    let block = file
        .documents()
        .first()
        .and_then(|root| root.get("sops")?.to_value().ok());
    block.unwrap_or(Value::Null)
}

/// The recipients by each `.sops.yaml` above a file that has a rule for it, nearest first. Which of
/// them sops takes depends on the folder that it is run in. It fails on one that sops would fail on.
pub fn by_rules(file: &Path) -> Result<Vec<(PathBuf, Recipients)>, values::Error> {
    let Ok(file) = file.canonicalize() else {
        return Ok(Vec::new());
    };
    let rules = rules_for(&file)?.into_iter();
    let wanted = rules.map(|(config, rule)| (config, recipients(&rule)));
    Ok(wanted.filter(|(_, wanted)| !wanted.is_empty()).collect())
}

/// Each such `.sops.yaml` with its rule. `file` is absolute, and need not exist.
pub fn rules_for(file: &Path) -> Result<Vec<(PathBuf, Value)>, values::Error> {
    let mut found = Vec::new();
    for folder in file.ancestors().skip(1) {
        let path = folder.join(".sops.yaml");
        if let (Ok(text), Ok(name)) = (std::fs::read(&path), file.strip_prefix(folder)) {
            let rule = rule_for(&text, name).map_err(|error| {
                let here = std::env::current_dir().and_then(|here| here.canonicalize());
                let shown = path.strip_prefix(here.unwrap_or_default()).unwrap_or(&path);
                values::Error::from_sops(Stage::File, &shown.to_string_lossy(), error)
            })?;
            found.extend(rule.map(|rule| (path, rule)));
        }
        if folder.join(".git").exists() {
            break;
        }
    }
    Ok(found)
}

fn rule_for(config: &[u8], name: &Path) -> Result<Option<Value>, document::Error> {
    let documents = document::parse(config, Format::Yaml, Dialect::Sops)?;
    let Some(root) = documents.first() else {
        return Ok(None);
    };
    root.to_map()?;
    let Some(rules) = root.get("creation_rules").filter(|rules| !rules.is_null()) else {
        return Ok(None);
    };
    let invalid = |cause: &str, node: &Node| ErrorKind::Syntax(cause.to_owned()).at(node.line);
    if !matches!(rules.content, Content::List(_)) {
        return Err(invalid("creation_rules is not a list", rules));
    }
    for rule in rules.items() {
        let fields = rule.to_value()?;
        let pattern = fields.get("path_regex").and_then(Value::expose_str);
        let pattern = regex::Regex::new(pattern.unwrap_or_default())
            .map_err(|_| invalid("path_regex is no regular expression", rule))?;
        if pattern.is_match(&name.to_string_lossy()) {
            return Ok(Some(fields));
        }
    }
    Ok(None)
}
