//! The grammar, the modifiers and the type rules, with the secret manager's answer already in hand.

use document::{Map, Value};
use serde_json::{Value as Json, json};
use services::{Config, Remote, Settings};

use super::{Leases, Resolver};

fn map(json: &Json) -> Map {
    Value::from(json).as_map().unwrap().clone()
}

fn resolver() -> Resolver {
    let mut settings = Settings::default();
    // The one back end that every build has.
    settings.set("AVP_TYPE", "delineasecretserver");
    let mut resolver = Resolver::new(
        Remote::new(Config::default()).scope("a", None),
        settings,
        Leases::default(),
    );
    let secret = json!({
        "text": "abc", "number": 5432, "flag": true, "none": null, "list": [1], "digits": "007",
        "encoded": "YWJj", "binary": "/w==", "lines": " a \n\n  b\n", "yaml": "a: [1]", "nested": "<path:1#text>",
        "json": r#"{"a": {"b.c": 1}, "users": [{"name": "x", "id": 1}, {"name": "y", "id": 2}]}"#,
    });
    resolver.read.insert(
        [Some("1".into()), Some(String::new()), None, None],
        super::managers::backend::fields_of(map(&secret)),
    );
    resolver
}

async fn resolve(values: Json) -> Result<Json, String> {
    let mut values = map(&values);
    resolver()
        .resolve_values(&mut values)
        .await
        .map_err(|error| error.to_string())?;
    Ok(Value::Map(values).expose_json())
}

#[tokio::test]
async fn a_value_is_spliced_into_text_and_keeps_its_type_alone() {
    for (text, expected) in [
        ("x<path:1#text>y<path:1# text #2>z", json!("xabcyabcz")),
        ("<path:1#digits>", json!("007")),
        (
            "port <path:1#number>, <path:1#flag>",
            json!("port 5432, true"),
        ),
        ("<path:1#number>", json!(5432)),
        ("<path:1#flag>", json!(true)),
        ("<path:1#list>", json!([1])),
        ("<b>path: a</b> < 3", json!("<b>path: a</b> < 3")),
        ("<path:1#nested>", json!("<path:1#text>")),
        ("<path:1#yaml>", json!("a: [1]")),
    ] {
        assert_eq!(
            resolve(json!({"a": [text]})).await,
            Ok(json!({"a": [expected]})),
            "{text}"
        );
    }
    let in_key = json!({"<path:1#text>": 1});
    assert_eq!(resolve(in_key.clone()).await, Ok(in_key));
}

#[tokio::test]
async fn modifiers_run_left_to_right() {
    for (pipeline, expected) in [
        ("text | base64encode", json!("YWJj")),
        ("binary|base64decode|base64encode", json!("/w==")),
        (
            "encoded | base64decode | sha256sum",
            json!("ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"),
        ),
        ("lines | indent 2", json!("a\n  b\n")),
        (
            "json | jsonPath {.users[0].name}{':}'}{.users[1:].id}",
            json!("x:}2"),
        ),
        (
            "json | jsonPath {range .users[*]}{.name}={@.id}{';'}{end}",
            json!("x=1;y=2;"),
        ),
        ("yaml | yamlParse", json!({"a": [1]})),
        ("nested | yamlParse", json!("<path:1#text>")),
        (
            "json | jsonPath {range .users[0:-1:1]}{.id},{end}{.users[::2].name}",
            json!("1,x"),
        ),
        ("list | jsonPath {range [:-1]}{@},{end}{[-1]}", json!("1")),
        ("json | jsonPath {.a} | jsonParse", json!({"b.c": 1})),
        (r"json | jsonPath {.a.b\.c}", json!("1")),
        ("json | jsonParse | jsonPath {.users[*].name}", json!("x y")),
        (
            "json | jsonPath {.users[-1]['name']}:{.users[?(@.name==\"x\")].id}",
            json!("y:1"),
        ),
    ] {
        assert_eq!(
            resolve(json!({"a": format!("<path:1#{pipeline}>")})).await,
            Ok(json!({"a": expected})),
            "{pipeline}"
        );
    }
}

#[tokio::test]
async fn a_fault_names_the_value_and_the_cause() {
    for (text, cause) in [
        ("<path:1>", "malformed"),
        ("< path:1#text>", "malformed"),
        ("<path:1#text#>", "malformed"),
        ("<path:1#text", "malformed"),
        ("<path:1#absent>", "has no key"),
        ("<path:1#none>", "has no key"),
        ("<path:1#text | upper>", "unknown modifier"),
        ("<path:1#text | indent>", "wrong arguments"),
        ("<path:1#number | base64encode>", "needs a string"),
        ("<path:1#text | base64decode>", "not padded base64"),
        ("<path:1#binary | base64decode>", "not UTF-8"),
        ("<path:1#text | jsonParse>", "not valid JSON"),
        ("<path:1#json | jsonPath {.absent}>", "nothing at that path"),
        (
            "<path:1#json | jsonPath {range .users[*]}{.id}>",
            "jsonPath takes",
        ),
        ("<path:1#json | jsonPath {..name}>", "jsonPath takes"),
    ] {
        let message = resolve(json!({"a": {"b": [text]}})).await.unwrap_err();
        assert!(
            message.contains("a.b[0]: ") && message.contains(cause) && !message.contains("abc"),
            "{text}: {message}"
        );
    }
}

#[tokio::test]
async fn a_manifest_follows_its_annotations() {
    let metadata = json!({"annotations": {"avp.kubernetes.io/path": "1", "avp.kubernetes.io/remove-missing": "true"}});
    let mut manifest = map(&json!({
        "kind": "Secret",
        "metadata": metadata,
        "data": {"inside": "PHRleHQ+", "bare": "<text | base64encode>"},
        "stringData": {"port": "<number>", "gone": "<absent>"},
    }));
    resolver().resolve_manifest(&mut manifest).await.unwrap();
    assert_eq!(
        manifest["data"].expose_json(),
        json!({"inside": "YWJj", "bare": "YWJj"})
    );
    assert_eq!(
        manifest["stringData"].expose_json(),
        json!({"port": "5432"})
    );
}

/// Running releases hold their leases in this form, so every later version must read it.
const STORED_LEASES: &str = concat!(
    r#"{"version":1,"leases":[{"path":"database/creds/shop","origin":"0a1b","id":"database/creds/shop/x1","#,
    r#""address":"https://vault.example:8200","namespace":"teams/a","authority":null,"token":"CANARY-token","#,
    r#""tokenLifetime":1200,"tokenRenewAt":1799998800,"#,
    r#""data":"{\"password\":\"CANARY-password\"}","lifetime":3600,"renewable":true,"#,
    r#""renewAt":1800000000,"expiresAt":1800001800,"spent":false}]}"#
);

#[test]
fn stored_leases_still_decode() {
    let leases = Leases::decode(STORED_LEASES.as_bytes()).unwrap();
    assert_eq!(leases.encode().expose(), STORED_LEASES);
    assert!(!format!("{leases:?}").contains("CANARY"));
    assert!(
        Leases::decode(
            STORED_LEASES
                .replace(r#""version":1"#, r#""version":2"#)
                .as_bytes()
        )
        .is_err()
    );
}
