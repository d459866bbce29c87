//! What a key opens, as text or JSON.

use anyhow::Result;
use repository::access::Access;

use crate::args::AccessFormat;
use crate::escape;

pub fn render(access: &Access, format: AccessFormat) -> Result<String> {
    Ok(match format {
        AccessFormat::Json => escape::json(&serde_json::to_value(access)?),
        AccessFormat::Text => lines(access)
            .iter()
            .map(|line| escape::line(line) + "\n")
            .collect(),
    })
}

fn lines(access: &Access) -> Vec<String> {
    let mut lines = Vec::new();
    for file in &access.files {
        lines.push(file.file.clone());
        if file.needs_other_keys {
            lines.push("  only together with keys of its other key groups".into());
        }
        if !file.releases.is_empty() {
            let releases: Vec<&str> = file.releases.iter().map(String::as_str).collect();
            lines.push(format!("  releases: {}", releases.join(", ")));
        }
        lines.push(format!("  values: {}", file.values.join(", ")));
    }
    if access.files.is_empty() {
        return lines;
    }
    lines.push(String::new());
    lines.push("To lock it out:".into());
    for config in &access.rules {
        lines.push(format!("  # Take it out of {config}."));
    }
    for file in &access.files {
        lines.push(match &file.lock_out {
            Some(command) => format!("  {command}"),
            None => format!(
                "  # It is the only key of {}: add another with `sops updatekeys` first.",
                file.file
            ),
        });
    }
    lines.push(
        "  # Then change these values, since it still opens them in every old commit.".into(),
    );
    lines
}
