//! Findings, as text, JSON or GitHub annotations.

use std::collections::HashMap;

use repository::check::{Finding, Report, Severity};

use crate::args::CheckFormat;
use crate::escape;
use crate::output::Colour;

/// A notice that stands in more places than this is shown once.
const MOST_REPEATS: usize = 2;

pub fn render(report: &Report, format: CheckFormat) -> String {
    match format {
        CheckFormat::Text => folded(&report.findings).iter().map(as_text).collect(),
        CheckFormat::Github => folded(&report.findings).iter().map(as_annotation).collect(),
        CheckFormat::Json => escape::json(&serde_json::json!({
            "findings": report.findings,
            "sopsFiles": {
                "verified": report.verified_files,
                "noKey": report.locked_files,
                "notRead": report.other_files,
            },
        })),
    }
}

pub fn summary(report: &Report) -> String {
    let mut line = format!(
        "{} HelmRelease(s): {} error(s), {} warning(s); MAC verified in {} file(s), no key for {}",
        report.releases,
        report.count(Severity::Error),
        report.count(Severity::Warning),
        report.verified_files.len(),
        report.locked_files.len()
    );
    for (count, what) in [
        (report.unchecked(), "not checked"),
        (report.waived, "skipped"),
        (report.other_files.len(), "other SOPS file(s) not read"),
    ] {
        if count > 0 {
            line += &format!("; {count} {what}");
        }
    }
    line
}

fn folded(findings: &[Finding]) -> Vec<Finding> {
    let mut counts = HashMap::<&str, usize>::new();
    for notice in findings
        .iter()
        .filter(|finding| finding.severity == Severity::Notice)
    {
        *counts.entry(&notice.message).or_default() += 1;
    }
    let mut shown: Vec<Finding> = Vec::new();
    for finding in findings {
        match counts.get_mut(finding.message.as_str()) {
            Some(0) => {}
            Some(count) if *count > MOST_REPEATS => {
                let message = format!("{} (and in {} more places)", finding.message, *count - 1);
                shown.push(Finding {
                    message,
                    ..finding.clone()
                });
                *count = 0;
            }
            _ => shown.push(finding.clone()),
        }
    }
    shown
}

fn label_of(severity: Severity) -> (&'static str, Colour) {
    match severity {
        Severity::Error => ("error", Colour::Red),
        Severity::Warning => ("warning", Colour::Yellow),
        Severity::Notice => ("notice", Colour::Green),
    }
}

fn as_text(finding: &Finding) -> String {
    let Finding { line, code, .. } = finding;
    let (label, colour) = label_of(finding.severity);
    let label = colour.paint(&std::io::stdout(), label);
    let place = escape::line(&format!("{}:{line}", finding.file));
    let message = escape::lines(&finding.message);
    format!("{place}: {label}: {message} [{code}]\n")
}

fn as_annotation(finding: &Finding) -> String {
    let Finding { line, code, .. } = finding;
    let (label, _) = label_of(finding.severity);
    // The runner decodes the message and writes it to its log, line by line.
    let encode = |text: &str| escape::lines(text).replace('%', "%25").replace('\n', "%0A");
    let file = encode(&finding.file)
        .replace(':', "%3A")
        .replace(',', "%2C");
    let message = encode(&finding.message);
    format!("::{label} file={file},line={line},title=flux-sops {code}::{message}\n")
}
