//! Follows the steps of a page in the docs, as a reader would.

use std::process::Command;

/// The text under a heading, up to the next heading of any level.
pub fn section<'a>(page: &'a str, heading: &str) -> &'a str {
    let (_, rest) = page
        .split_once(&format!("# {heading}\n"))
        .expect("the page has that heading");
    rest.split("\n##").next().unwrap()
}

#[derive(Default)]
pub struct Steps {
    pub script: String,
    /// What the script must print, in this order.
    expected: Vec<String>,
}

impl Steps {
    /// An `sh` block is run. A `yaml` block is saved as the file that its first line names. A
    /// `text` block is what the commands before it print.
    pub fn of(markdown: &str) -> Self {
        let mut steps = Self {
            script: "exec 2>&1\n".into(),
            ..Self::default()
        };
        for block in markdown.split("```").skip(1).step_by(2) {
            match block.split_once('\n').unwrap() {
                ("sh", commands) => steps.script += commands,
                ("yaml", content) => steps.save(content),
                ("text", printed) => steps.expected.extend(printed.lines().map(str::to_owned)),
                (language, _) => panic!("a {language} block is no step"),
            }
        }
        steps
    }

    fn save(&mut self, content: &str) {
        let path = content
            .lines()
            .next()
            .unwrap()
            .strip_prefix("# ")
            .expect("a first line that names the file");
        self.script +=
            &format!("mkdir -p \"$(dirname {path})\"\ncat >{path} <<'END'\n{content}END\n");
    }

    /// `shell` runs [`Self::script`].
    pub fn run(&self, shell: &mut Command) {
        let result = crate::process::output(shell, "");
        let printed = String::from_utf8_lossy(&result.stdout);
        assert!(result.status.success(), "a step failed:\n{printed}");
        let mut lines = printed.lines();
        for expected in &self.expected {
            assert!(
                lines.any(|line| line.trim_end() == expected),
                "expected {expected:?} in:\n{printed}"
            );
        }
    }
}
