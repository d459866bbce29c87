//! Our values against those of the real sops and helm.
//! `FLUX_SOPS_SEED` and `FLUX_SOPS_CASES` choose the generated files; case N has the seed
//! `FLUX_SOPS_SEED + N`.

mod examples;
mod generate;
mod set_syntax;
#[path = "../support/mod.rs"]
mod support;

use std::ops::Range;

use document::emit;
use document::parse_plain_values;
use document::{Map, Value};
use serde_json::Value as Json;
use support::{Tools, as_helm_holds, decrypt, helms, keyring};

fn seeds() -> Range<u64> {
    let setting =
        |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let first = setting("FLUX_SOPS_SEED", 0);
    first..first + setting("FLUX_SOPS_CASES", 60)
}

/// The first place where two trees differ.
fn difference(ours: &Json, theirs: &Json) -> Option<String> {
    match (ours, theirs) {
        (Json::Object(ours), Json::Object(theirs)) if ours.keys().eq(theirs.keys()) => ours
            .iter()
            .find_map(|(key, value)| Some(format!("{key:?}.{}", difference(value, &theirs[key])?))),
        _ => (ours != theirs).then(|| format!(" we have {ours}, helm has {theirs}")),
    }
}

#[derive(Default)]
struct Tally {
    compared: usize,
    failures: Vec<u64>,
}

impl Tally {
    fn compare(&mut self, seed: u64, file: &[u8], ours: Result<Map, impl ToString>, theirs: &Json) {
        self.compared += 1;
        let fault = ours.map_or_else(
            |error| Some(error.to_string()),
            |ours| difference(&as_helm_holds(ours), theirs),
        );
        if let Some(fault) = fault {
            println!(
                "seed {seed} differs: {fault}\n{}",
                String::from_utf8_lossy(file)
            );
            self.failures.push(seed);
        }
    }

    fn finish(self) {
        let count = seeds().count();
        println!("compared {} of {count} files", self.compared);
        assert!(
            self.failures.is_empty(),
            "repeat with FLUX_SOPS_CASES=1 and FLUX_SOPS_SEED in {:?}",
            self.failures
        );
        assert!(
            self.compared * 4 >= count * 3,
            "sops or helm refused too many of the files"
        );
    }
}

#[tokio::test]
async fn generated_files_decrypt_as_with_sops_and_helm() {
    let (tools, keyring, mut tally) = (Tools::new(), keyring(), Tally::default());
    for seed in seeds() {
        let case = generate::case(seed);
        let reference = tools
            .encrypt(case.name, case.text.as_bytes(), case.rule)
            .and_then(|encrypted| {
                Ok((
                    tools.helm("helm", &tools.sops("decrypt", case.name, &encrypted)?, &[])?,
                    encrypted,
                ))
            });
        match reference {
            Ok((theirs, file)) => tally.compare(
                seed,
                &file,
                decrypt(case.name, &file, &keyring).await,
                &theirs,
            ),
            // sops cannot read back some placements of comments that it writes.
            Err(refusal) => println!("seed {seed} has no reference: {}", refusal.trim()),
        }
    }
    tally.finish();
}

#[test]
fn generated_plain_files_read_as_with_helm() {
    let (tools, mut tally) = (Tools::new(), Tally::default());
    for seed in seeds() {
        let text = generate::case(seed).text.into_bytes();
        match tools.helm("helm", &text, &[]) {
            Ok(theirs) => tally.compare(seed, &text, parse_plain_values(&text), &theirs),
            Err(refusal) => println!("seed {seed} has no reference: {}", refusal.trim()),
        }
    }
    tally.finish();
}

#[test]
fn helm_reads_back_what_we_write() {
    let files = seeds().filter_map(|seed| {
        Some((
            seed,
            parse_plain_values(generate::case(seed).text.as_bytes()).ok()?,
        ))
    });
    let mut values: Map = files
        .map(|(seed, values)| (format!("seed{seed}"), Value::Map(values)))
        .collect();
    let characters =
        ('\0'..'\u{100}').chain("\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}\u{10ffff}".chars());
    let texts = characters.flat_map(|c| {
        [
            c.to_string(),
            format!("a{c} {c}"),
            c.to_string().repeat(160),
        ]
    });
    let texts = texts.chain(["<<".into(), "k".repeat(2000), "a\n---\nb".into()]);
    values.extend(texts.map(|text| (text.clone(), Value::from(&*text))));
    let (tools, ours) = (Tools::new(), as_helm_holds(values.clone()));
    for helm in helms() {
        for text in [emit::yaml(&values), emit::flow_yaml(&values)] {
            let theirs = tools.helm(&helm, text.expose().as_bytes(), &[]).unwrap();
            assert_eq!(difference(&ours, &theirs), None, "{helm:?}");
        }
    }
}

#[test]
fn flow_yaml_that_is_cut_short_is_refused() {
    let text = emit::flow_yaml(&parse_plain_values(b"{a: {b: 12}, c: ['}', {}]}").unwrap());
    let (tools, helms, whole) = (Tools::new(), helms(), text.expose().trim_end().as_bytes());
    for length in 1..=whole.len() {
        let (part, is_whole) = (&whole[..length], length == whole.len());
        assert_eq!(parse_plain_values(part).is_ok(), is_whole, "{length} bytes");
        for helm in &helms {
            assert_eq!(
                tools.helm(helm, part, &[]).is_ok(),
                is_whole,
                "{helm:?}, {length} bytes"
            );
        }
    }
}
