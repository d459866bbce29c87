//! Changes to a YAML file, line by line, so that its comments and layout stay.

use std::collections::BTreeMap;

#[derive(Clone, Default)]
pub struct Edits {
    /// By line number. `None` removes the line.
    replaced: BTreeMap<u32, Option<String>>,
    /// Lines to put before the one of that number.
    inserted: BTreeMap<u32, Vec<String>>,
    appended: Vec<String>,
}

/// A file's lines, without their endings. The first has the number 1.
pub struct Lines<'a>(Vec<&'a str>);

fn is_content(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with('#')
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str) -> Self {
        Self(text.lines().collect())
    }

    pub fn get(&self, number: u32) -> &'a str {
        self.0
            .get(number as usize - 1)
            .map_or("", |line| line.trim_start_matches('\u{feff}'))
    }

    /// The indentation of a line that starts with this text, as a key or an item does in block
    /// style.
    pub fn indent_if_starts_with(&self, number: u32, start: &str) -> Option<usize> {
        let line = self.get(number);
        line.trim_start()
            .starts_with(start)
            .then(|| indent_of(line))
    }

    /// The numbers of the lines of a key or an item that starts at `first`, less comments and empty
    /// lines.
    pub fn block(&self, first: u32) -> Vec<u32> {
        let indent = indent_of(self.get(first));
        let is_key = !self.get(first).trim_start().starts_with('-');
        let is_inside = |line: &str| {
            indent_of(line) > indent
                || (is_key && indent_of(line) == indent && line.trim_start().starts_with("- "))
        };
        let later =
            (first + 1..=self.0.len() as u32).filter(|number| is_content(self.get(*number)));
        std::iter::once(first)
            .chain(later.take_while(|number| is_inside(self.get(*number))))
            .collect()
    }

    /// The first of the comment lines right above a line, or that line.
    pub fn start_of_comments(&self, number: u32) -> u32 {
        (1..number)
            .rev()
            .take_while(|above| self.get(*above).trim_start().starts_with('#'))
            .last()
            .unwrap_or(number)
    }
}

impl Edits {
    pub fn replace(&mut self, number: u32, line: String) {
        self.replaced.insert(number, Some(line));
    }

    /// A comment at the end of the line stays.
    pub fn remove(&mut self, lines: &Lines<'_>, number: u32) {
        let line = lines.get(number);
        self.replaced.insert(
            number,
            line.find(" #")
                .map(|at| format!("{}{}", " ".repeat(indent_of(line)), &line[at + 1..])),
        );
    }

    pub fn is_removed(&self, number: u32) -> bool {
        self.replaced
            .get(&number)
            .is_some_and(|line| !line.as_deref().is_some_and(is_content))
    }

    pub fn insert_before(&mut self, number: u32, lines: Vec<String>) {
        self.inserted.insert(number, lines);
    }

    pub fn append(&mut self, lines: Vec<String>) {
        self.appended.extend(lines);
    }

    pub fn extend(&mut self, more: Self) {
        self.replaced.extend(more.replaced);
        self.inserted.extend(more.inserted);
        self.appended.extend(more.appended);
    }

    pub fn apply(&self, text: &str) -> String {
        let ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
        let (mark, text) = text
            .strip_prefix('\u{feff}')
            .map_or(("", text), |rest| ("\u{feff}", rest));
        let mut edited = mark.to_owned();
        for (line, number) in text.split_inclusive('\n').zip(1..) {
            edited.extend(
                self.inserted
                    .get(&number)
                    .into_iter()
                    .flatten()
                    .map(|new| format!("{new}{ending}")),
            );
            match self.replaced.get(&number) {
                Some(replacement) => {
                    edited.extend(replacement.iter().map(|new| format!("{new}{ending}")))
                }
                None => edited += line,
            }
        }
        if !self.appended.is_empty() && !edited.ends_with('\n') {
            edited += ending;
        }
        edited.extend(self.appended.iter().map(|new| format!("{new}{ending}")));
        edited
    }
}
