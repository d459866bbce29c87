//! Random values files. They leave out what sops itself damages; `examples.rs` covers that.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value as Json, json};

/// YAML spellings, separated by white space.
const WORDS: &str = "~ null Null NULL nULL true True TRUE tRue false FALSE yes no on Off y n Y NO 0 -0 7 -7 +12 0644 \
    0o17 0O17 0x1F -0x1f 0X1f 0b101 -0b11 0b-1 0o+7 1_000 1__0 0_7 0x_f _1 089 00 1e3 1E-7 1e+21 1e22 1.10 .5 -.5 +.5 1. 1.e2 \
    1_0.5 ._5 .5_5 0.1 1e999 1e-999 5e-324 1.7976931348623157e308 1:30 190:20:30.15 0x 0b2 1e 1.2.3 0x1p4 inf nan -inf \
    9007199254740993 9223372036854775807 -9223372036854775808 -9223372036854775809 18446744073709551616 \
    123456789012345678901234567890 0x1ffffffffffffffff 2024-03-09 2024-3-9 2024-02-30 0001-01-01 2024-03-09T10:11:12 \
    2024-03-09T10:11:12Z 2024-03-09t10:11:12.500+02:00 2024-03-09T1:2:3-00:30 2024-03-09T10:11:12.123456789123Z \
    2024-03-09T10:11:60Z 2024-03-09T24:00:00Z 2024-03-09T10:11:12+00:00 = a:b a#b -a .a http://h/p é 日本語 🔑 a'b a\"b a\\n";
const PHRASES: [&str; 19] = [
    "two  words",
    "2024-03-09 10:11:12",
    "2024-03-09  1:02:03.250",
    "!!str 12",
    "!!str true",
    "!!int \"12\"",
    "!!float 3",
    "!!bool \"true\"",
    "!!null \"\"",
    "!!binary aGVsbG8=",
    "!!binary /+KCYQ==",
    "!!timestamp 2024-03-09",
    "!custom text",
    "!custom 12",
    "''",
    "'it''s'",
    r#""\x41\e\0\_\u00e9\U0001F511""#,
    "{}",
    "[]",
];
const PIECES: [&str; 32] = [
    "a", "Z", "0", " ", "  ", "\n", "\n\n", "\r", "\t", ": ", " #", "- ", "'", "\"", "\\",
    "{{ x }}", "[", ",", "&", "*", "!", "%", "|", "---", "é", "e\u{301}", "🔑", "\u{a0}",
    "\u{feff}", "\u{1}", "\u{fffd}", "ENC[x]",
];
const KEYS: [&str; 16] = [
    "a",
    "b",
    "c",
    "d",
    "name",
    "password",
    "db_secret",
    "x_secret",
    "x_clear",
    "port_clear",
    "a_unencrypted",
    "data",
    "Token7",
    "a.b/c",
    "ключ",
    "two words",
];
const COMMENTS: [&str; 7] = [
    "# note",
    "#tight",
    "# mark",
    "# mark",
    "# a mark: é",
    "## mark",
    "# key: value",
];

pub struct Case {
    pub name: &'static str,
    pub text: String,
    pub rule: Json,
}

pub fn case(seed: u64) -> Case {
    let mut writer = Writer {
        rng: StdRng::seed_from_u64(seed),
        out: String::new(),
        anchors: Vec::new(),
    };
    let mut rule = match seed % 10 {
        0 => json!({}),
        1 => json!({"unencrypted_suffix": "_clear"}),
        2 => json!({"encrypted_suffix": "_secret"}),
        3 => json!({"unencrypted_regex": writer.pick(&["^[a-c]$", r"\W", "_clear$|^$"])}),
        4 => {
            json!({"encrypted_regex": writer.pick(&["^(data|password|a)$", r"(?i)token\d|\pL{4}", "<"])})
        }
        5 | 6 => json!({"unencrypted_comment_regex": writer.pick(&[" mark", "^ mark$"])}),
        7 | 8 => json!({"encrypted_comment_regex": writer.pick(&[" mark", "^ mark$"])}),
        _ => json!({}),
    };
    rule["mac_only_encrypted"] = writer.chance(25).into();
    if !(5..=8).contains(&(seed % 10)) && writer.chance(35) {
        return Case {
            name: "values.json",
            text: writer.json_map(0),
            rule,
        };
    }
    for document in 0..writer.pick(&[1, 1, 1, 2, 3]) {
        writer.anchors.clear();
        if document > 0 || writer.chance(20) {
            writer.out.push_str("---\n");
        }
        if document == 0 || writer.chance(85) {
            writer.map(0, 0, false);
        }
    }
    Case {
        name: "values.yaml",
        text: writer.out,
        rule,
    }
}

struct Writer {
    rng: StdRng,
    out: String,
    /// Each finished anchor, and whether it is on a map.
    anchors: Vec<(String, bool)>,
}

impl Writer {
    fn chance(&mut self, percent: u32) -> bool {
        self.rng.random_ratio(percent, 100)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())].clone()
    }

    fn word(&mut self) -> &'static str {
        self.pick(&WORDS.split_whitespace().collect::<Vec<_>>())
    }

    /// A string in the quotes that JSON and YAML share.
    fn quoted(&mut self) -> String {
        let mut text: String = (0..self.rng.random_range(0..6))
            .map(|_| self.pick(&PIECES))
            .collect();
        if self.chance(30) {
            text = self.word().into();
        } else if text.contains('\n') && text.starts_with([' ', '\t', '\n']) {
            text.insert(0, 'a');
        }
        Json::from(text).to_string().replace('\u{feff}', "\\ufeff")
    }

    fn keys(&mut self, is_json: bool) -> Vec<String> {
        let mut keys: Vec<String> = Vec::new();
        for _ in 0..self.rng.random_range(1..6) {
            let key = match self.rng.random_range(0..40) {
                0..5 => self.quoted(),
                5 => format!("\"{}\"", "long key ".repeat(25)),
                _ if is_json => format!("\"{}\"", self.pick(&KEYS)),
                6 => self.pick(&["on", "no", "1:30"]).into(),
                _ => self.pick(&KEYS).into(),
            };
            if keys
                .iter()
                .all(|other| other.trim_matches('"') != key.trim_matches('"'))
            {
                keys.push(key);
            }
        }
        keys
    }

    fn json_map(&mut self, depth: usize) -> String {
        let fields: Vec<_> = self
            .keys(true)
            .iter()
            .map(|key| format!("{key}: {}", self.json(depth + 1)))
            .collect();
        format!("{{{}}}", fields.join(", "))
    }

    fn json(&mut self, depth: usize) -> String {
        match self.rng.random_range(if depth < 4 { 0 } else { 3 }..10) {
            0 | 1 => self.json_map(depth),
            2 => {
                format!(
                    "[{}]",
                    (0..self.pick(&[0, 1, 3]))
                        .map(|_| self.json(depth + 1))
                        .collect::<Vec<_>>()
                        .join(",")
                )
            }
            3 => self
                .pick(&["null", "true", "false", "{}", r#""\ud83d\udd11\/""#])
                .into(),
            4 => self
                .pick(&[
                    "0",
                    "-7",
                    "1.10",
                    "1E3",
                    "1e21",
                    "1e-7",
                    "9007199254740993",
                    "18446744073709551615",
                ])
                .into(),
            5 => self.number(),
            _ => self.quoted(),
        }
    }

    fn number(&mut self) -> String {
        match self.chance(50) {
            true => (self.rng.random::<i64>() >> self.rng.random_range(0..64)).to_string(),
            false => format!(
                "{:e}",
                self.rng.random::<f64>() * 10f64.powi(self.rng.random_range(-30..30))
            ),
        }
    }

    fn scalar(&mut self) -> String {
        match self.rng.random_range(0..10) {
            0..5 => self.word().into(),
            5 | 6 => self.pick(&PHRASES).into(),
            7 => self.number(),
            _ => self.quoted(),
        }
    }

    fn comments(&mut self, indent: usize, percent: u32) {
        while self.chance(percent) {
            let [before, after] = [(); 2].map(|()| self.pick(&["", "", "", "\n"]));
            let comment = self.pick(&COMMENTS);
            self.out
                .push_str(&format!("{before}{:indent$}{comment}\n{after}", ""));
        }
    }

    fn end_line(&mut self) {
        let comment = if self.chance(15) {
            format!(" {}", self.pick(&COMMENTS))
        } else {
            String::new()
        };
        self.out.push_str(&format!("{comment}\n"));
    }

    fn map(&mut self, indent: usize, depth: usize, after_dash: bool) {
        let mut keys = self.keys(false);
        let maps: Vec<_> = self
            .anchors
            .iter()
            .filter(|(_, is_map)| *is_map)
            .map(|(name, _)| name.clone())
            .collect();
        if !maps.is_empty() && self.chance(40) {
            keys.insert(self.rng.random_range(0..=keys.len()), "<<".into());
        }
        for (index, key) in keys.iter().enumerate() {
            if index > 0 || !after_dash {
                self.comments(indent, 20);
                self.out.push_str(&" ".repeat(indent));
            }
            self.out.push_str(&format!("{key}:"));
            if key == "<<" {
                let (first, second) = (self.pick(&maps), self.pick(&maps));
                let sources =
                    self.pick(&[format!(" *{first}\n"), format!(" [*{first}, *{second}]\n")]);
                self.out.push_str(&sources);
            } else {
                self.value(indent, depth + 1, false);
            }
        }
        self.comments(indent, 12);
    }

    /// Writes what follows a colon or a dash that stands at `indent`.
    fn value(&mut self, indent: usize, depth: usize, after_dash: bool) {
        let kind = self.rng.random_range(if depth < 4 { 0 } else { 6 }..20);
        if kind == 10 && !self.anchors.is_empty() {
            let (name, _) = self.pick(&self.anchors.clone());
            self.out.push_str(&format!(" *{name}"));
            return self.end_line();
        }
        let anchor = self.chance(15).then(|| format!("a{}", self.out.len()));
        self.out
            .extend(anchor.iter().map(|name| format!(" &{name}")));
        match kind {
            0..3 if after_dash && anchor.is_none() && self.chance(80) => {
                self.out.push(' ');
                self.map(indent + 2, depth, true);
            }
            0..3 => {
                self.end_line();
                self.map(indent + 2, depth, false);
            }
            3..6 => {
                self.end_line();
                let indent = if after_dash || self.chance(70) {
                    indent + 2
                } else {
                    indent
                };
                for _ in 0..self.rng.random_range(1..4) {
                    self.comments(indent, 15);
                    self.out.push_str(&format!("{:indent$}-", ""));
                    self.value(indent, depth + 1, true);
                }
                self.comments(indent, 10);
            }
            6 | 7 => {
                let header = self.pick(&[" |", " |-", " |+", " >", " >-", " >+"]);
                self.out.push_str(header);
                self.end_line();
                self.out.push_str(&format!("{:indent$}  first\n", ""));
                for _ in 0..self.rng.random_range(0..4) {
                    let line =
                        self.pick(&["", "text", "  deeper", "# mark", "a: b ", "é\t🔑", "---"]);
                    self.out.push_str(&format!("{:indent$}  {line}\n", ""));
                }
            }
            8 | 9 => {
                let (a, b) = (self.scalar(), self.scalar());
                let flow = self.pick(&[
                    format!(" [{a} , [{b} ]]"),
                    format!(" {{a: {a} , x_secret: [{b} ]}}"),
                ]);
                self.out.push_str(&flow);
                self.end_line();
            }
            _ => {
                let scalar = if self.chance(3) {
                    String::new()
                } else {
                    self.scalar()
                };
                self.out.push_str(&format!(" {scalar}"));
                self.end_line();
            }
        }
        self.anchors.extend(anchor.map(|name| (name, kind < 3)));
    }
}
