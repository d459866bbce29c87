//! Findings, as text, JSON or GitHub annotations.

use repository::check::{Finding, Severity};

use crate::args::CheckFormat;
use crate::output::Colour;

pub fn render(findings: &[Finding], format: CheckFormat) -> String {
    let line = |finding: &Finding| {
        let Finding { file, line, code, message, .. } = finding;
        let (word, colour) = match finding.severity {
            Severity::Error => ("error", Colour::Red),
            Severity::Warning => ("warning", Colour::Yellow),
            Severity::Notice => ("notice", Colour::Green),
        };
        // Unescaped, a line break in a key or a file's name would start another workflow command.
        let escape = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
        match format {
            CheckFormat::Github => {
                let file = escape(file).replace(':', "%3A").replace(',', "%2C");
                format!("::{word} file={file},line={line},title=flux-sops {code}::{}\n", escape(message))
            }
            _ => format!("{file}:{line}: {}: {message} [{code}]\n", colour.paint(&std::io::stdout(), word)),
        }
    };
    match format {
        CheckFormat::Json => format!("{:#}\n", serde_json::json!({"findings": findings})),
        _ => findings.iter().map(line).collect(),
    }
}
