//! A semver range in the syntax that Flux and Helm take, which is not Cargo's.

use std::sync::LazyLock;

use regex::Regex;
use semver::{Prerelease, Version};

static HYPHEN_RANGE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(\S+)\s+-\s+(\S+)").expect("it is valid"));
static COMPARISON: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x)
        (?<operator> != | >= | => | <= | =< | ~> | [=<>~^] )? \s* v?
        (?<numbers> [0-9xX*]+ (?: \. [0-9xX*]+ ){0,2} )
        (?: - (?<prerelease> [0-9A-Za-z.-]+ ) )?
        (?: \+ [0-9A-Za-z.-]+ )?";
    Regex::new(pattern).expect("it is valid")
});

/// A version is in it if it passes all comparisons of any alternative.
pub(super) struct VersionRange {
    alternatives: Vec<Vec<Comparison>>,
}

struct Comparison {
    operator: String,
    /// With zero for each number that is left open.
    version: Version,
    /// How many of its three numbers are given.
    given: usize,
}

impl VersionRange {
    pub fn parse(range: &str) -> Option<Self> {
        let range = HYPHEN_RANGE.replace_all(range, ">=$1 <=$2");
        let alternatives = range.split("||").map(parse_comparisons);
        Some(Self {
            alternatives: alternatives.collect::<Option<_>>()?,
        })
    }

    pub fn contains(&self, version: &Version) -> bool {
        self.alternatives.iter().any(|comparisons| {
            let takes_prereleases = comparisons.iter().any(|one| !one.version.pre.is_empty());
            (takes_prereleases || version.pre.is_empty())
                && comparisons.iter().all(|one| one.passes(version))
        })
    }
}

fn parse_comparisons(text: &str) -> Option<Vec<Comparison>> {
    let leftover = COMPARISON.replace_all(text, "");
    if leftover.contains(|c| c != ' ' && c != ',') || leftover == text {
        return None;
    }
    let parse = |found: regex::Captures<'_>| {
        let parts = found["numbers"].split('.');
        let numbers: Vec<u64> = parts.map_while(|part| part.parse().ok()).collect();
        let number = |index: usize| numbers.get(index).copied().unwrap_or(0);
        let part = |name: &str| found.name(name).map_or("", |part| part.as_str());
        Some(Comparison {
            operator: part("operator").to_owned(),
            version: Version {
                pre: Prerelease::new(part("prerelease")).ok()?,
                ..Version::new(number(0), number(1), number(2))
            },
            given: numbers.len(),
        })
    };
    COMPARISON.captures_iter(text).map(parse).collect()
}

impl Comparison {
    fn passes(&self, candidate: &Version) -> bool {
        let numbers = |version: &Version| [version.major, version.minor, version.patch];
        let own = numbers(&self.version);
        let shares = |count: usize| numbers(candidate)[..count] == own[..count];
        let exactly = candidate.cmp_precedence(&self.version);
        // Only the numbers that are given count.
        let roughly = match self.given {
            3 => exactly,
            given => numbers(candidate)[..given].cmp(&own[..given]),
        };
        match self.operator.as_str() {
            "!=" => roughly.is_ne(),
            ">" => roughly.is_gt(),
            "<" => exactly.is_lt(),
            ">=" | "=>" => exactly.is_ge(),
            "<=" | "=<" => roughly.is_le(),
            "~" | "~>" => {
                let is_any = self.given == 3 && own == [0, 0, 0];
                exactly.is_ge() && (is_any || shares(self.given.min(2)))
            }
            "^" => {
                let first_not_zero = own.iter().position(|number| *number > 0);
                let fixed = first_not_zero.map_or(self.given, |index| index + 1);
                exactly.is_ge() && shares(fixed)
            }
            _ => exactly.is_ge() && roughly.is_eq(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// A chart's `semverCompare` is the library that source-controller uses.
    #[test]
    fn it_agrees_with_helm() {
        let operators = [
            "", "=", "!=", ">", "<", ">=", "=>", "<=", "=<", "~", "~>", "^",
        ];
        let bounds = [
            "1",
            "1.x",
            "1.4",
            "v1.4.x",
            "1.4.7",
            "0.2",
            "0.2.3",
            "0.0.3",
            "0.0",
            "1.6.0-rc.1",
        ];
        let mut ranges: Vec<String> = operators
            .iter()
            .flat_map(|operator| bounds.map(|bound| format!("{operator}{bound}")))
            .collect();
        let others = [
            "*",
            "1.x-0",
            ">=1.0.0-0",
            "1.3 - 1.4",
            "1.3.0 - 1.4.7",
            ">= 1.0.0 <2",
            ">1.3, !=1.5.0",
            "0.x || ~v1.4",
            ">=1.0.0-0 <2.0.0",
            "~0.0.0",
        ];
        ranges.extend(others.map(String::from));
        let versions = [
            "0.0.3",
            "0.0.4",
            "0.2.3",
            "0.2.9",
            "0.3.0",
            "1.0.0",
            "1.3.0",
            "1.4.0",
            "1.4.7",
            "1.4.8",
            "1.5.0",
            "1.6.0-rc.1",
            "1.6.0-rc.2",
            "1.6.0",
            "2.0.0",
        ];
        let mut template = String::new();
        let mut ours = String::new();
        for range in &ranges {
            for version in versions {
                let parsed = VersionRange::parse(range).unwrap();
                let is_inside = parsed.contains(&Version::parse(version).unwrap());
                ours += &format!("# {range} {version} {is_inside}\n");
                template +=
                    &format!("# {range} {version} {{{{ semverCompare {range:?} {version:?} }}}}\n");
            }
        }
        let chart = tempfile::tempdir().unwrap();
        std::fs::create_dir(chart.path().join("templates")).unwrap();
        std::fs::write(
            chart.path().join("templates/all.yaml"),
            template + "kind: List\n",
        )
        .unwrap();
        let about = "{apiVersion: v2, name: ranges, version: 1.0.0}";
        std::fs::write(chart.path().join("Chart.yaml"), about).unwrap();
        let helm = Command::new("helm")
            .arg("template")
            .arg(chart.path())
            .output();
        let theirs = String::from_utf8(helm.expect("`make test` provides helm").stdout).unwrap();
        let differing: Vec<&str> = ours.lines().filter(|line| !theirs.contains(line)).collect();
        assert_eq!(differing, [""; 0]);
        assert!(
            ["", "one", ">= x y z?"]
                .iter()
                .all(|range| VersionRange::parse(range).is_none())
        );
    }
}
