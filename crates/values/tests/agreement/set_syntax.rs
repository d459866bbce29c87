//! A `valuesFrom` entry with a `targetPath`, against `helm --set`, whose parser Flux calls.

use document::parse_plain_values;
use flux_sops_values::layers::Layer;

use crate::support::{Tools, as_helm_holds};

const BASE: &[u8] = b"{map: {a: 1}, list: [1, {a: 1}, [1], null], text: x, nothing: null}";

/// Both sides must give the same values, or both refuse.
fn assert_agreement(cases: impl IntoIterator<Item = (&'static str, &'static str)>, flag: &str) {
    let (tools, mut differences) = (Tools::new(), Vec::new());
    for (path, content) in cases {
        let theirs = tools
            .helm("helm", BASE, &[&format!("{flag}={path}={content}")])
            .ok();
        let quote = if flag == "--set-string" { "'" } else { "" };
        let layer = Layer {
            label: "Secret a".into(),
            content: format!("{quote}{content}{quote}").into_bytes().into(),
            target_path: Some(path.into()),
            literal: flag == "--set-literal",
        };
        let mut values = parse_plain_values(BASE).unwrap();
        let ours = layer
            .apply(&mut values)
            .ok()
            .map(|()| as_helm_holds(values));
        if ours != theirs {
            differences.push(format!(
                "{path}={content}: we have {}, helm has {}",
                show(ours),
                show(theirs)
            ));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn show(values: Option<serde_json::Value>) -> String {
    values.map_or("a refusal".into(), |values| values.to_string())
}

#[test]
fn paths_mean_what_they_mean_to_helm() {
    let paths = r"a a.b.c a\.b a\=b é map map.b map.a.b map[0] text.a text[0] nothing.a nothing[0] list.a list[0] list[6]
        list[0].a list[1].b list[2].a list[3].a list[0][0] list[1][0] list[2][2] list[3][1] a[1][1].b a[-1] a[x] a[+1]
        a[65537] a[0]b a. a..b a,b";
    assert_agreement(paths.split_whitespace().map(|path| (path, "v")), "--set");
}

#[test]
fn a_path_for_which_helm_silently_drops_the_value_is_refused() {
    let tools = Tools::new();
    for path in ["a[", ".a", "[0]"] {
        assert_eq!(
            tools.helm("helm", b"", &[&format!("--set={path}=CANARY")]),
            Ok(serde_json::json!({}))
        );
        let content = b"CANARY"[..].into();
        let layer = Layer {
            label: "Secret a".into(),
            content,
            target_path: Some(path.into()),
            literal: false,
        };
        let refusal = layer.apply(&mut document::Map::new()).unwrap_err().message;
        assert!(
            refusal.contains(&format!("cannot set {path}")) && !refusal.contains("CANARY"),
            "{refusal}"
        );
    }
}

#[test]
fn contents_mean_what_they_mean_to_helm() {
    let contents = r"0 7 -7 +7 007 -07 1.5 1e3 9223372036854775808 TRUE False null Null ~ yes a=b a,b a,b=c a, a,, a\,b
        a\\b a\ {a,1,null} {} {a {a}b {a},b=c {a\}b} ,b=c";
    let contents = || contents.split_whitespace().chain(["", " a b\n"]);
    assert_agreement(contents().map(|content| ("k", content)), "--set");
    assert_agreement(
        ["", "7", "{a,b}", "a,b=c"].map(|content| ("list[1]", content)),
        "--set",
    );
}

#[test]
fn quoted_and_literal_contents_are_strings() {
    assert_agreement(
        ["7", "null", "{1,true}", "a,b=1"].map(|content| ("map.k", content)),
        "--set-string",
    );
    assert_agreement(
        ["7", r"a,b\c", "{a}", "'a'", ""].map(|content| ("list[1].k", content)),
        "--set-literal",
    );
}
