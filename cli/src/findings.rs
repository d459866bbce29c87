//! Findings, as text, JSON or GitHub annotations.

use repository::check::{Finding, Severity};

use crate::args::CheckFormat;
use crate::escape;
use crate::output::Colour;

pub fn render(findings: &[Finding], format: CheckFormat) -> String {
    match format {
        CheckFormat::Text => findings.iter().map(as_text).collect(),
        CheckFormat::Github => findings.iter().map(as_annotation).collect(),
        CheckFormat::Json => escape::json(&serde_json::json!({"findings": findings})),
    }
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
