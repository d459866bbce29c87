//! A diff, as text, Markdown or JSON.

use repository::diff::{Change, DataKey, RecipientChange, ReleaseChanges};
use serde_json::{Value as Json, json};

use crate::args::DiffFormat;
use crate::escape;
use crate::output::Colour;

pub fn render(
    by_release: &[(String, ReleaseChanges)],
    format: DiffFormat,
    shows_values: bool,
) -> String {
    let releases = by_release.iter();
    match format {
        DiffFormat::Text => releases
            .map(|(name, changes)| text(name, &lines(changes, shows_values)))
            .collect(),
        DiffFormat::Markdown if by_release.is_empty() => "No HelmRelease changes.\n".into(),
        DiffFormat::Markdown => releases
            .map(|(name, changes)| markdown(name, &lines(changes, shows_values)))
            .collect(),
        DiffFormat::Json => {
            let releases: Vec<Json> = releases
                .map(|(name, changes)| as_json(name, changes, shows_values))
                .collect();
            escape::json(&json!({"releases": releases}))
        }
    }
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

fn describe(change: &Change, shows_values: bool) -> String {
    let line = format!("{} {}", kind_of(change).0, change.path);
    let values: Vec<String> = change
        .before
        .iter()
        .chain(&change.after)
        .map(|value| value.expose_json().to_string())
        .collect();
    if shows_values {
        format!("{line}: {}", values.join(" -> "))
    } else {
        line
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

fn lines(changes: &ReleaseChanges, shows_values: bool) -> Vec<String> {
    let mut lines = Vec::new();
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
    lines.extend(
        changes
            .values
            .iter()
            .map(|change| describe(change, shows_values)),
    );
    if !changes.objects.is_empty() {
        lines.push("objects:".to_owned());
    }
    lines.extend(changes.objects.iter().map(|change| describe(change, true)));
    lines.into_iter().map(|line| escape::line(&line)).collect()
}

fn text(release: &str, lines: &[String]) -> String {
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
        escape::line(release),
        lines.iter().map(paint).collect::<String>()
    )
}

/// Everything of the user's is in a code block, whose fence is longer than any run of backticks in
/// it.
fn markdown(release: &str, lines: &[String]) -> String {
    let body = format!("@@ {} @@\n{}\n", escape::line(release), lines.join("\n"));
    let longest_run = body
        .split(|character| character != '`')
        .map(str::len)
        .max()
        .unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}diff\n{body}{fence}\n\n")
}

fn as_json(release: &str, changes: &ReleaseChanges, shows_values: bool) -> Json {
    let entry = |change: &Change, shows_values: bool| {
        let mut entry = json!({"path": change.path, "change": kind_of(change).1});
        for (side, value) in [("before", &change.before), ("after", &change.after)] {
            if shows_values && let Some(value) = value {
                entry[side] = value.expose_json();
            }
        }
        entry
    };
    let recipients = changes
        .recipients
        .iter()
        .map(|(file, change)| {
        json!({"file": file, "removed": change.removed, "added": change.added, "dataKey": change.data_key})
    });
    json!({
        "release": release,
        "chart": changes.chart.as_ref().map(|[old, new]| json!({"before": old, "after": new})),
        "files": changes.files.as_ref().map(|[old, new]| json!({"before": old, "after": new})),
        "recipients": recipients.collect::<Json>(),
        "rotated": changes.rotated,
        "values": changes.values.iter().map(|change| entry(change, shows_values)).collect::<Json>(),
        "objects": changes.objects.iter().map(|change| entry(change, true)).collect::<Json>(),
    })
}
