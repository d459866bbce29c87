//! A diff, as text, Markdown or JSON.

use document::Value;
use repository::diff::{
    Change, DataKey, Diff, FileChanges, Presence, RecipientChange, ReleaseChanges,
};
use serde_json::{Value as Json, json};

use crate::args::DiffFormat;
use crate::escape;
use crate::output::{Colour, without_secrets};

/// The name of each cluster, if there are several, and its changes.
pub type ByCluster = [(Option<String>, Diff)];

/// Which values a change is shown with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shown {
    None,
    Public,
    All,
}

struct Section {
    heading: String,
    lines: Vec<String>,
}

pub fn render(by_cluster: &ByCluster, format: DiffFormat, shows_values: bool) -> String {
    let shown = match format {
        _ if shows_values => Shown::All,
        DiffFormat::Text => Shown::None,
        _ => Shown::Public,
    };
    match format {
        DiffFormat::Text => sections(by_cluster, shown, false)
            .iter()
            .map(text)
            .collect(),
        DiffFormat::Markdown => {
            let mut sections = sections(by_cluster, shown, true);
            let is_unchanged = sections.is_empty();
            sections.extend(by_cluster.iter().filter_map(not_compared));
            let blocks: String = sections.iter().map(markdown).collect();
            match (is_unchanged, blocks.is_empty()) {
                (true, true) => "No HelmRelease changes.\n".into(),
                (true, false) => {
                    format!("No HelmRelease changes in what was compared.\n\n{blocks}")
                }
                (false, _) => blocks,
            }
        }
        DiffFormat::Json => escape::json(&as_json(by_cluster, shown)),
    }
}

fn heading(cluster: &Option<String>, name: &str) -> String {
    match cluster {
        Some(cluster) => format!("{cluster}: {name}"),
        None => name.to_owned(),
    }
}

/// Unless `repeats_files`, a file is left out whose changes stand under its releases.
fn sections(by_cluster: &ByCluster, shown: Shown, repeats_files: bool) -> Vec<Section> {
    let mut sections = Vec::new();
    for (cluster, diff) in by_cluster {
        sections.extend(diff.releases.iter().map(|(name, changes)| Section {
            heading: heading(cluster, name),
            lines: release_lines(changes, shown),
        }));
        let files = diff
            .files
            .iter()
            .filter(|file| repeats_files || !file.is_shown_with_releases);
        sections.extend(files.map(|file| Section {
            heading: heading(cluster, &format!("file {}", file.file)),
            lines: file_lines(file, shown),
        }));
    }
    sections
}

fn gaps(diff: &Diff) -> Vec<String> {
    diff.failures
        .iter()
        .chain(&diff.gaps)
        .map(without_secrets)
        .collect()
}

fn not_compared((cluster, diff): &(Option<String>, Diff)) -> Option<Section> {
    let lines = gaps(diff);
    (!lines.is_empty()).then(|| Section {
        heading: heading(cluster, "not compared"),
        lines,
    })
}

/// A change's sign in text, and its word in JSON.
fn kind_of(change: &Change) -> (char, &'static str) {
    match (&change.before, &change.after) {
        (None, _) => ('+', "added"),
        (_, None) => ('-', "removed"),
        _ if change.is_uncertain => ('?', "unknown"),
        _ => ('~', "changed"),
    }
}

/// Its values before and after, if they may be shown. Ciphertext tells a reader nothing.
fn values_of(change: &Change, shown: Shown) -> [Option<Json>; 2] {
    let is_shown = shown == Shown::All || (shown == Shown::Public && change.is_public);
    let readable = |value: &Value| match value.expose_str() {
        Some(text) if text.starts_with("ENC[") => "***".into(),
        _ => value.expose_json(),
    };
    [&change.before, &change.after].map(|value| value.as_ref().filter(|_| is_shown).map(readable))
}

fn describe(change: &Change, shown: Shown) -> String {
    let line = format!("{} {}", kind_of(change).0, change.path);
    let values: Vec<String> = values_of(change, shown)
        .iter()
        .flatten()
        .map(Json::to_string)
        .collect();
    if values.is_empty() {
        line
    } else {
        format!("{line}: {}", values.join(" -> "))
    }
}

fn recipient_lines(file: &str, change: &RecipientChange) -> Vec<String> {
    let mut lines = Vec::new();
    lines.extend(
        change
            .removed
            .iter()
            .map(|recipient| format!("{file} is no longer for {recipient}")),
    );
    lines.extend(
        change
            .added
            .iter()
            .map(|recipient| format!("{file} is now also for {recipient}")),
    );
    if change.removed.is_empty() {
        return lines;
    }
    match change.data_key {
        DataKey::Kept => lines.push(format!(
            "warning: {file} keeps its data key, so the removed keys still open it; \
             run `sops rotate --in-place` on it, and only then change its secrets"
        )),
        DataKey::Unknown => lines.push(format!(
            "only a key tells whether the removed keys still open {file}"
        )),
        DataKey::New => {}
    }
    lines
}

fn presence_line(presence: Presence) -> Option<String> {
    match presence {
        Presence::Added => Some("added".into()),
        Presence::Removed => Some("removed".into()),
        Presence::Changed => None,
    }
}

fn file_lines(file: &FileChanges, shown: Shown) -> Vec<String> {
    let mut lines = Vec::from_iter(presence_line(file.presence));
    if file.is_plaintext_now {
        lines.push("warning: it is no longer a SOPS file".into());
    }
    lines.extend(
        file.recipients
            .iter()
            .flat_map(|change| recipient_lines("it", change)),
    );
    if file.keys.iter().any(|change| change.is_uncertain) {
        lines.push(
            "it may have a new data key, so only a key tells whether a `?` has changed".into(),
        );
    }
    lines.extend(file.keys.iter().map(|change| describe(change, shown)));
    let releases: Vec<&str> = file.releases.iter().map(String::as_str).collect();
    lines.push(match releases[..] {
        [] => "no HelmRelease reads or names it".into(),
        _ => format!("releases: {}", releases.join(", ")),
    });
    lines
}

fn release_lines(changes: &ReleaseChanges, shown: Shown) -> Vec<String> {
    let mut lines = match &changes.renamed_from {
        Some(earlier) => vec![format!("renamed from {earlier}")],
        None => Vec::from_iter(presence_line(changes.presence)),
    };
    lines.extend(changes.remarks.iter().cloned());
    if let Some([old, new]) = &changes.chart {
        lines.push(format!("chart: {old} -> {new}"));
    }
    if let Some([old, new]) = &changes.files {
        lines.push(format!(
            "files: [{}] -> [{}]",
            old.join(", "),
            new.join(", ")
        ));
    }
    for (file, change) in &changes.recipients {
        lines.extend(recipient_lines(file, change));
    }
    for file in &changes.rotated {
        // A file whose values have all changed since `sops updatekeys` looks like a rotated one.
        let has_lost_recipient = changes
            .recipients
            .iter()
            .any(|(name, change)| name == file && !change.removed.is_empty());
        let has = if has_lost_recipient {
            "may have"
        } else {
            "has"
        };
        lines.push(format!(
            "{file} {has} a new data key, so only a key tells whether a `?` has changed"
        ));
    }
    lines.extend(changes.values.iter().map(|change| describe(change, shown)));
    for (title, list) in [
        ("fields:", &changes.fields),
        ("chart files:", &changes.chart_files),
        ("objects:", &changes.objects),
    ] {
        if !list.is_empty() {
            lines.push(title.to_owned());
        }
        lines.extend(list.iter().map(|change| describe(change, Shown::Public)));
    }
    lines
}

fn escaped(lines: &[String]) -> Vec<String> {
    lines.iter().map(|line| escape::line(line)).collect()
}

fn text(section: &Section) -> String {
    let paint = |line: &String| {
        let colour = match line.get(..2) {
            Some("+ ") => Colour::Green,
            Some("- ") => Colour::Red,
            _ => Colour::Yellow,
        };
        format!("  {}\n", colour.paint(&std::io::stdout(), line))
    };
    format!(
        "{}\n{}",
        escape::line(&section.heading),
        escaped(&section.lines)
            .iter()
            .map(paint)
            .collect::<String>()
    )
}

/// Everything of the user's is in a code block, whose fence is longer than any run of backticks in
/// it.
fn markdown(section: &Section) -> String {
    let lines = escaped(&section.lines).join("\n");
    let body = format!("@@ {} @@\n{lines}\n", escape::line(&section.heading));
    let longest_run = body
        .split(|character| character != '`')
        .map(str::len)
        .max()
        .unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}diff\n{body}{fence}\n\n")
}

fn entries(changes: &[Change], shown: Shown) -> Json {
    let entry = |change: &Change| {
        let mut entry = json!({"path": change.path, "change": kind_of(change).1});
        for (side, value) in ["before", "after"]
            .into_iter()
            .zip(values_of(change, shown))
        {
            if let Some(value) = value {
                entry[side] = value;
            }
        }
        entry
    };
    changes.iter().map(entry).collect()
}

fn recipients_json(file: &str, change: &RecipientChange) -> Json {
    json!({"file": file, "removed": change.removed, "added": change.added, "dataKey": change.data_key})
}

fn as_json(by_cluster: &ByCluster, shown: Shown) -> Json {
    let mut releases = Vec::new();
    let mut files = Vec::new();
    for (cluster, diff) in by_cluster {
        for (release, changes) in &diff.releases {
            let recipients = changes
                .recipients
                .iter()
                .map(|(file, change)| recipients_json(file, change));
            releases.push(json!({
                "cluster": cluster,
                "release": release,
                "change": changes.presence,
                "renamedFrom": changes.renamed_from,
                "uninstalls": changes.uninstalls,
                "remarks": changes.remarks,
                "chart": changes.chart.as_ref().map(|[old, new]| json!({"before": old, "after": new})),
                "files": changes.files.as_ref().map(|[old, new]| json!({"before": old, "after": new})),
                "recipients": recipients.collect::<Json>(),
                "rotated": changes.rotated,
                "values": entries(&changes.values, shown),
                "fields": entries(&changes.fields, Shown::Public),
                "chartFiles": entries(&changes.chart_files, Shown::None),
                "objects": entries(&changes.objects, Shown::Public),
            }));
        }
        files.extend(diff.files.iter().map(|file| {
            json!({
                "cluster": cluster,
                "file": file.file,
                "change": file.presence,
                "plaintext": file.is_plaintext_now,
                "recipients": file.recipients.as_ref().map(|change| recipients_json(&file.file, change)),
                "keys": entries(&file.keys, shown),
                "releases": file.releases,
            })
        }));
    }
    let gaps: Vec<String> = by_cluster.iter().flat_map(|(_, diff)| gaps(diff)).collect();
    json!({"releases": releases, "files": files, "notCompared": gaps})
}
