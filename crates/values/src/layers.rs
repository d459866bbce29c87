//! What Flux lays over our files: an entry of `valuesFrom`, and `values`.

use document::leaves::push_key;
use document::{Map, SecretBytes, SecretText, Value};

use crate::mask::Mask;
use crate::strvals::{self, Step};
use crate::{Error, Stage};

/// One entry of `valuesFrom`, read.
pub struct Layer {
    /// Such as `Secret db, key values.yaml`.
    pub label: String,
    pub content: SecretBytes,
    pub target_path: Option<String>,
    /// With a `target_path`: the content is one string, not `--set` syntax.
    pub literal: bool,
}

impl Layer {
    pub fn apply(&self, values: &mut Map) -> Result<(), Error> {
        let Some(path) = &self.target_path else {
            let first = document::parse_first_document(self.content.expose());
            // In a Secret even the keys may be secret, so the cause is left out.
            let line = |error: document::Error| {
                error
                    .line
                    .map(|line| format!(" (line {line})"))
                    .unwrap_or_default()
            };
            let invalid = |error| {
                self.error(&format!(
                    "it is not a YAML map{}; correct it, or set targetPath",
                    line(error)
                ))
            };
            Value::merge_maps(values, first.map_err(invalid)?);
            return Ok(());
        };
        let content = SecretText::from_bytes_lossy(self.content.expose());
        strvals::set(values, path, content.expose(), self.literal).map_err(|cause| {
            self.error(&format!(
                "cannot set {path}: {cause}; targetPath takes `--set` syntax, so escape commas as `\\,`"
            ))
        })
    }

    /// Has this entry's values masked, for one that comes from a Secret.
    pub fn add_to(&self, mask: &mut Mask) {
        let mut alone = Map::new();
        if self.apply(&mut alone).is_ok() {
            mask.add_values(&alone);
        }
    }

    /// Applies this entry as helm-controller does, before `inline` is merged over the result.
    /// Returns a warning if that merge will undo a `targetPath`.
    ///
    /// For a `targetPath`, helm-controller merges the inline values in first. Its merge shares
    /// their maps and lists with the result instead of copying them, so setting the path changes
    /// the inline values too, and wins.
    pub fn apply_beside_inline(
        &self,
        values: &mut Map,
        inline: &mut Map,
    ) -> Result<Option<String>, Error> {
        let Some(path) = &self.target_path else {
            return self.apply(values).map(|()| None);
        };
        let steps = strvals::steps(path);
        let overlap = overlap(values, inline, &steps);
        Value::merge_maps(values, inline.clone());
        self.apply(values)?;
        match overlap {
            Overlap::None => Ok(None),
            Overlap::Shared { depth } => {
                copy_subtree(values, inline, &steps[..depth]);
                Ok(None)
            }
            Overlap::Copied => Ok(Some(format!(
                "both valuesFrom and spec.values set {path}, and here helm-controller lets spec.values win; remove one"
            ))),
        }
    }

    fn error(&self, cause: &str) -> Error {
        Stage::Values.error(format!("valuesFrom {}: {cause}", self.label))
    }
}

/// How a `targetPath` meets the inline values once they are merged into the result.
enum Overlap {
    /// They set nothing there.
    None,
    /// It leads into a map or list of theirs, at this many keys from the root, which the result
    /// shares.
    Shared { depth: usize },
    /// It replaces a value of theirs, or grows a list of theirs, in the result only.
    Copied,
}

fn overlap<'a>(mut values: &'a Map, mut inline: &'a Map, steps: &[Step]) -> Overlap {
    for (position, step) in steps.iter().enumerate() {
        let Step::Key(key) = step else { break };
        let shared = Overlap::Shared {
            depth: position + 1,
        };
        match (values.get(key), inline.get(key), steps.get(position + 1)) {
            (_, None, _) => break,
            // Two maps are merged into a new one.
            (Some(Value::Map(earlier)), Some(Value::Map(own)), Some(Step::Key(_))) => {
                values = earlier;
                inline = own;
            }
            (_, Some(Value::Map(_)), Some(Step::Key(_))) => return shared,
            (_, Some(Value::List(items)), Some(Step::Index(index))) if *index < items.len() => {
                return shared;
            }
            _ => return Overlap::Copied,
        }
    }
    Overlap::None
}

fn copy_subtree(from: &Map, to: &mut Map, keys: &[Step]) {
    let [Step::Key(key), deeper @ ..] = keys else {
        return;
    };
    match (from.get(key), to.get_mut(key)) {
        (Some(source), Some(target)) if deeper.is_empty() => *target = source.clone(),
        (Some(Value::Map(source)), Some(Value::Map(target))) => {
            copy_subtree(source, target, deeper)
        }
        _ => {}
    }
}

/// The paths at which `stronger` replaces something that `weaker` sets.
pub fn hidden_paths(weaker: &Map, stronger: &Map) -> Vec<String> {
    fn collect(weaker: &Map, stronger: &Map, path: &mut String, hidden: &mut Vec<String>) {
        for (key, value) in stronger {
            let parent_len = push_key(path, key);
            match (weaker.get(key), value) {
                (None, _) => {}
                (Some(Value::Map(weaker)), Value::Map(stronger)) => {
                    collect(weaker, stronger, path, hidden)
                }
                (Some(_), _) => hidden.push(path.clone()),
            }
            path.truncate(parent_len);
        }
    }
    let mut hidden = Vec::new();
    collect(weaker, stronger, &mut String::new(), &mut hidden);
    hidden
}

/// The warning for [`hidden_paths`] under `spec.values`, if there are any.
pub fn hidden_warning(files: &Map, inline: &Map) -> Option<String> {
    let hidden = hidden_paths(files, inline);
    let more = if hidden.len() > 10 {
        format!(" and {} more", hidden.len() - 10)
    } else {
        String::new()
    };
    let shown = hidden[..hidden.len().min(10)].join(", ");
    (!hidden.is_empty()).then(|| {
        format!(
            "spec.values hides what the files set at {shown}{more}: inline values win, and lists are replaced whole"
        )
    })
}
