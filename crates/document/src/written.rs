//! A fast path for YAML as sops writes it: block maps and lists of `ENC[...]` under word-like keys.
//!
//! It takes whole top-level entries for as long as every line is exactly of that form, and leaves the rest of the
//! file, which always has the `sops` block, to the full parser. So it rejects nothing, and never changes a result.

use bytes::Bytes;

use crate::limits;
use crate::{Content, Dialect, Entry, Node, Scalar};

const DEEPEST: usize = 32;
const LONGEST_KEY: usize = 128;

/// The first entries of a file's first document.
#[derive(Default)]
pub(crate) struct Head {
    pub entries: Vec<Entry>,
    /// What they take up: bytes, lines, and keys and values.
    pub len: usize,
    pub lines: u32,
    pub nodes: usize,
}

struct Reader<'a> {
    file: &'a Bytes,
    /// From the current line's content on; `column` is where that starts.
    rest: &'a str,
    column: usize,
    line: u32,
    nodes: usize,
}

/// `text` is all of `file`.
pub(crate) fn read_head(file: &Bytes, text: &str) -> Head {
    let mut reader = Reader { file, rest: text, column: 0, line: 0, nodes: 0 };
    let mut head = Head::default();
    let mut is_sound = reader.begin_line().is_some() && reader.column == 0;
    while is_sound && let Some(entry) = reader.entry(0) {
        // Only another key at the margin shows that the entry has ended, and that the rest is a map too.
        is_sound = reader.column == 0 && key_of(reader.rest).is_some();
        if is_sound {
            head.entries.push(entry);
            head.len = text.len() - reader.rest.len();
            head.lines = reader.line - 1;
            head.nodes = reader.nodes;
        }
    }
    head
}

/// The key that a line starts with, if no YAML version reads it as anything but that string.
fn key_of(line: &str) -> Option<&str> {
    let len = line.bytes().take(LONGEST_KEY).position(|b| !(b.is_ascii_alphanumeric() || b"_-./".contains(&b)))?;
    let (key, rest) = line.split_at(len);
    let is_word = key.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && (len > 5
            || !key.starts_with(['n', 'N', 't', 'T', 'f', 'F'])
            || matches!(Scalar::resolve(key, Dialect::Sops), Scalar::Text(_)));
    (is_word && (rest.starts_with(": ") || rest.starts_with(":\n"))).then_some(key)
}

/// Whether it is `ENC[...]` with nothing that means something to YAML: no space, tab, or other control character.
fn is_ciphertext(text: &str) -> bool {
    // No early exit, so that the compiler can look at many bytes at once.
    text.starts_with("ENC[") && text.ends_with(']') && text.bytes().fold(true, |all, b| all & b.is_ascii_graphic())
}

impl<'a> Reader<'a> {
    /// Moves to the content of the next line that is not an encrypted comment.
    fn begin_line(&mut self) -> Option<()> {
        loop {
            self.line += 1;
            self.column = self.rest.bytes().position(|b| b != b' ')?;
            self.rest = &self.rest[self.column..];
            if !self.rest.starts_with('#') {
                return Some(());
            }
            is_ciphertext(&self.take_line()?[1..]).then_some(())?;
        }
    }

    fn take_line(&mut self) -> Option<&'a str> {
        let end = memchr::memchr(b'\n', self.rest.as_bytes())?;
        let line = &self.rest[..end];
        self.rest = &self.rest[end + 1..];
        Some(line)
    }

    fn node(&mut self, line: u32, content: Content) -> Option<Node> {
        self.nodes += 1;
        (self.nodes < limits::NODES).then_some(Node { line, content })
    }

    fn entry(&mut self, depth: usize) -> Option<Entry> {
        let key = key_of(self.rest)?;
        let column = self.column;
        let line = self.line;
        let is_inline = self.rest.as_bytes()[key.len() + 1] == b' ';
        self.rest = &self.rest[key.len() + 2..];
        self.nodes += 1;
        let value = if is_inline {
            self.leaf()?
        } else {
            self.begin_line().filter(|()| self.column > column)?;
            self.collection(depth + 1)?
        };
        Some(Entry { key: key.into(), line, is_merge: false, comments: Box::default(), value })
    }

    fn item(&mut self, depth: usize) -> Option<Entry> {
        self.rest = self.rest.strip_prefix("- ")?;
        self.column += 2;
        let is_collection = self.rest.starts_with("- ") || key_of(self.rest).is_some();
        let value = if is_collection { self.collection(depth + 1)? } else { self.leaf()? };
        Some(Entry { key: Box::default(), line: value.line, is_merge: false, comments: Box::default(), value })
    }

    fn collection(&mut self, depth: usize) -> Option<Node> {
        let column = self.column;
        let line = self.line;
        let is_list = self.rest.starts_with("- ");
        let mut entries = Vec::new();
        while self.column == column && depth < DEEPEST {
            entries.push(if is_list { self.item(depth)? } else { self.entry(depth)? });
        }
        (self.column < column).then_some(())?;
        self.node(line, if is_list { Content::List(entries.into()) } else { Content::Map(entries.into()) })
    }

    /// Ciphertext, or one of the four values that sops leaves in clear text.
    fn leaf(&mut self) -> Option<Node> {
        let line = self.line;
        let content = match self.take_line()? {
            "null" => Content::Scalar(Scalar::Null),
            "\"\"" => Content::Scalar(Scalar::text("")),
            "{}" => Content::Map([].into()),
            "[]" => Content::List([].into()),
            text if is_ciphertext(text) => Content::Scalar(Scalar::Ciphertext(self.file.slice_ref(text.as_bytes()))),
            _ => return None,
        };
        self.begin_line()?;
        self.node(line, content)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_that_sops_writes_for_encrypted_values_is_taken() {
        let head = "#ENC[c]\na: ENC[1]\nb:\n    - ENC[2]\n    - c: null\n      d: \"\"\n    - - {}\n      - []\n    #ENC[c]\n    - ENC[3]\n";
        let text = format!("{head}sops:\n    version: 3.13.1\n");
        let file = Bytes::from(text);
        let read = read_head(&file, str::from_utf8(&file).unwrap());
        assert_eq!((read.entries.len(), read.len, read.lines), (2, head.len(), 10));
    }
}
