//! The `sops` block. Nothing in it is authenticated, so its addresses and names are the file
//! author's choice.

use std::collections::BTreeMap;
use std::fmt;

use crate::selector::Selector;
use crate::{Error, ErrorKind, limits};
use document::Time;
use document::{Content, Node, Scalar};

#[derive(Clone)]
pub struct Metadata {
    /// With one group any entry yields the data key; with more, any entry yields its group's share.
    pub groups: Vec<Vec<KeyEntry>>,
    /// How many groups must open. `None` takes all that do.
    pub threshold: Option<usize>,
    pub(crate) selector: Selector,
    pub(crate) mac: Option<String>,
    pub(crate) mac_only_encrypted: bool,
    /// In the form that authenticates the MAC.
    pub(crate) last_modified: String,
}

/// One wrapped copy of the data key, or of a share of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyEntry {
    pub wrapping: Wrapping,
    pub enc: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wrapping {
    Age {
        recipient: String,
    },
    Pgp {
        fingerprint: String,
    },
    AwsKms {
        arn: String,
        role: String,
        context: BTreeMap<String, String>,
        profile: String,
    },
    GcpKms {
        resource_id: String,
    },
    AzureKeyVault {
        vault_url: String,
        name: String,
        version: String,
    },
    Vault {
        address: String,
        engine_path: String,
        key_name: String,
    },
    /// Barbican holds a master key that wraps `enc`.
    BarbicanMasterKey {
        secret_href: String,
    },
    /// Barbican holds the data key itself, and `enc` refers to it.
    BarbicanStoredKey {
        secret_ref: String,
        region: String,
    },
    Unsupported {
        list: String,
    },
}

impl Wrapping {
    /// The name of its list in a file's `sops` block.
    pub fn list(&self) -> &str {
        match self {
            Self::Age { .. } => "age",
            Self::Pgp { .. } => "pgp",
            Self::AwsKms { .. } => "kms",
            Self::GcpKms { .. } => "gcp_kms",
            Self::AzureKeyVault { .. } => "azure_kv",
            Self::Vault { .. } => "hc_vault",
            Self::BarbicanMasterKey { .. } | Self::BarbicanStoredKey { .. } => "barbican",
            Self::Unsupported { list } => list,
        }
    }
}

impl fmt::Display for Wrapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match self {
            Self::Age { recipient } => format!("age {recipient}"),
            Self::Pgp { fingerprint } => format!("pgp {fingerprint}"),
            Self::AwsKms { arn, .. } => format!("kms {arn}"),
            Self::GcpKms { resource_id } => format!("gcp_kms {resource_id}"),
            Self::AzureKeyVault {
                vault_url, name, ..
            } => format!("azure_kv {vault_url}/keys/{name}"),
            Self::Vault {
                address,
                engine_path,
                key_name,
            } => {
                format!("hc_vault {address}/v1/{engine_path}/keys/{key_name}")
            }
            Self::BarbicanMasterKey { secret_href: id }
            | Self::BarbicanStoredKey { secret_ref: id, .. } => {
                format!("barbican {id}")
            }
            Self::Unsupported { list } => list.clone(),
        };
        // A post-quantum recipient has 2,000 characters, and a label may hold anything.
        let shown: String = label
            .chars()
            .take(160)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        write!(
            f,
            "{shown}{}",
            if label.chars().nth(160).is_some() {
                "..."
            } else {
                ""
            }
        )
    }
}

impl Metadata {
    pub(crate) fn read(block: &Node) -> Result<Self, Error> {
        let invalid = |cause: &str| ErrorKind::Metadata(cause.to_owned()).at(block.line);
        if !matches!(block.content, Content::Map(_)) {
            return Err(invalid("`sops` is not a map"));
        }
        let scalar = |name: &str| match block.get(name).map(|node| &node.content) {
            Some(Content::Scalar(scalar)) => scalar,
            _ => &Scalar::Null,
        };
        let last_modified = block
            .get("lastmodified")
            .and_then(Node::expose_str)
            .and_then(Time::parse_rfc3339);
        let last_modified =
            last_modified.ok_or_else(|| invalid("`lastmodified` is not a quoted RFC 3339 time"))?;
        let threshold = match scalar("shamir_threshold") {
            Scalar::Null | Scalar::Int(0) => None,
            Scalar::Int(count @ 1..=255) => Some(*count as usize),
            _ => return Err(invalid("`shamir_threshold` is not a number of groups")),
        };
        Ok(Self {
            groups: read_groups(block)?,
            threshold,
            selector: Selector::read(block)?,
            mac: block
                .get("mac")
                .and_then(Node::expose_str)
                .filter(|mac| !mac.is_empty())
                .map(str::to_owned),
            mac_only_encrypted: matches!(scalar("mac_only_encrypted"), Scalar::Bool(true)),
            last_modified: last_modified.print_whole_seconds(),
        })
    }
}

fn read_groups(block: &Node) -> Result<Vec<Vec<KeyEntry>>, Error> {
    let mut count = 0;
    let direct = read_group(block, &mut count)?;
    if !direct.is_empty() {
        return Ok(vec![direct]);
    }
    let listed: Vec<&Node> = block
        .get("key_groups")
        .into_iter()
        .flat_map(Node::items)
        .collect();
    if listed.len() > limits::KEY_GROUPS {
        return Err(ErrorKind::Limit(format!(
            "the file has more than {} key groups",
            limits::KEY_GROUPS
        ))
        .at(block.line));
    }
    let groups = listed
        .into_iter()
        .map(|group| read_group(group, &mut count))
        .collect::<Result<Vec<_>, _>>()?;
    if count == 0 {
        Err(ErrorKind::Metadata("it lists no keys".into()).at(block.line))
    } else {
        Ok(groups)
    }
}

/// Any list of entries with `enc` counts, so that a key type we do not know is named and not
/// overlooked.
fn read_group(group: &Node, count: &mut usize) -> Result<Vec<KeyEntry>, Error> {
    const KNOWN: [&str; 7] = [
        "age", "pgp", "kms", "gcp_kms", "azure_kv", "hc_vault", "barbican",
    ];
    let mut entries = Vec::new();
    for list in group.entries() {
        for item in list
            .value
            .items()
            .filter(|item| KNOWN.contains(&&*list.key) || item.get("enc").is_some())
        {
            *count += 1;
            if *count > limits::KEY_ENTRIES {
                let limit = format!("the file has more than {} recipients", limits::KEY_ENTRIES);
                return Err(ErrorKind::Limit(limit).at(item.line));
            }
            entries.push(read_entry(&list.key, item)?);
        }
    }
    Ok(entries)
}

fn read_entry(list: &str, item: &Node) -> Result<KeyEntry, Error> {
    let field = |name: &str| {
        item.get(name)
            .and_then(Node::expose_str)
            .unwrap_or_default()
            .to_owned()
    };
    let enc = field("enc");
    if enc.is_empty() {
        return Err(
            ErrorKind::Metadata(format!("an entry of `{list}` has no `enc`")).at(item.line),
        );
    }
    if enc.len() > limits::WRAPPED_KEY_BYTES {
        let limit = format!(
            "a wrapped data key is larger than {} KiB",
            limits::WRAPPED_KEY_BYTES >> 10
        );
        return Err(ErrorKind::Limit(limit).at(item.line));
    }
    let wrapping = match list {
        "age" => Wrapping::Age {
            recipient: field("recipient"),
        },
        "pgp" => Wrapping::Pgp {
            fingerprint: field("fp"),
        },
        "kms" => {
            let pairs = item
                .get("context")
                .map(Node::entries)
                .unwrap_or_default()
                .iter();
            let context = pairs
                .map(|e| {
                    (
                        e.key.to_string(),
                        e.value.expose_str().unwrap_or_default().to_owned(),
                    )
                })
                .collect();
            Wrapping::AwsKms {
                arn: field("arn"),
                role: field("role"),
                context,
                profile: field("aws_profile"),
            }
        }
        "gcp_kms" => Wrapping::GcpKms {
            resource_id: field("resource_id"),
        },
        "azure_kv" => Wrapping::AzureKeyVault {
            vault_url: field("vault_url"),
            name: field("name"),
            version: field("version"),
        },
        "hc_vault" => Wrapping::Vault {
            address: field("vault_address"),
            engine_path: field("engine_path"),
            key_name: field("key_name"),
        },
        "barbican" if item.get("secret_href").is_some() => Wrapping::BarbicanMasterKey {
            secret_href: field("secret_href"),
        },
        "barbican" => Wrapping::BarbicanStoredKey {
            secret_ref: field("secret_ref"),
            region: field("region"),
        },
        _ => Wrapping::Unsupported {
            list: list.to_owned(),
        },
    };
    Ok(KeyEntry { wrapping, enc })
}
