//! Values files that cost too much to read.

use document::limits::{FILE_BYTES, NESTING};

use crate::support::{Tools, decrypt, keyring};
use crate::{assert_refused, sops_block};

async fn assert_file_refused(name: &str, text: String, cause: &str) {
    assert_refused(decrypt(name, text, &keyring()).await, cause);
}

fn fill(piece: &str) -> String {
    piece.repeat((FILE_BYTES - 4096) / piece.len())
}

fn with_selector(selector: &str) -> String {
    sops_block().replace("unencrypted_suffix: _unencrypted", selector)
}

#[tokio::test]
async fn alias_bomb() {
    let levels = (1..30).map(|level| {
        format!(
            "a{level}: &a{level} [{}]\n",
            format!("*a{},", level - 1).repeat(9)
        )
    });
    let bomb = format!("a0: &a0 x\n{}", levels.collect::<String>());
    assert_file_refused(
        "a.yaml",
        bomb.clone(),
        "aliases expand the file to more than 100 times its size",
    )
    .await;
    // Padding buys a larger budget.
    assert_file_refused(
        "a.yaml",
        fill("# padding\n") + &bomb,
        "more than 1000000 keys and values",
    )
    .await;
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(8 << 20), "*a,".repeat(90));
    assert_file_refused("a.yaml", long, "more than 64 MiB").await;
}

#[tokio::test]
async fn deep_nesting() {
    let nest =
        |open: &str, close: &str| format!("{}1{}", open.repeat(100_000), close.repeat(100_000));
    let aliases: String = (1..300)
        .map(|level| format!("a{level}: &a{level} [*a{}]\n", level - 1))
        .collect();
    for (name, text) in [
        ("flow.yaml", nest("[", "]")),
        ("flow.yaml", nest("{a: ", "}")),
        ("block.yaml", nest("- ", "")),
        (
            "block.yaml",
            (0..5000)
                .map(|depth| format!("{:depth$}a:\n", ""))
                .collect(),
        ),
        ("aliases.yaml", format!("a0: &a0 x\n{aliases}")),
        ("a.json", nest("[", "]")),
        ("a.json", nest("{\"a\":", "}")),
    ] {
        assert_file_refused(name, text, "nesting is deeper than 256 levels").await;
    }
}

#[tokio::test]
async fn the_deepest_nesting_allowed_decrypts() {
    let plain = format!("{}1{}", "{\"a\": ".repeat(NESTING), "}".repeat(NESTING));
    for name in ["a.yaml", "a.json"] {
        let file = Tools::new()
            .encrypt(name, plain.as_bytes(), serde_json::json!({}))
            .unwrap();
        let values = document::Value::Map(decrypt(name, file, &keyring()).await.unwrap());
        assert_eq!(
            std::iter::successors(values.get("a"), |value| value.get("a")).count(),
            NESTING
        );
    }
}

#[tokio::test]
async fn oversized_file() {
    assert_file_refused(
        "a.yaml",
        "#".repeat(FILE_BYTES + 1),
        "the file is larger than 16 MiB",
    )
    .await;
}

const TOO_MANY: &str = "more than 1000000 keys and values";

#[tokio::test]
async fn tiny_nodes_in_block_style() {
    assert_file_refused("a.yaml", fill("- a\n"), TOO_MANY).await;
}

#[tokio::test]
async fn tiny_nodes_in_flow_style() {
    assert_file_refused("a.yaml", format!("[[{}]]", fill("a,")), TOO_MANY).await;
}

#[tokio::test]
async fn tiny_nodes_in_json() {
    assert_file_refused("a.json", format!("[{}1]", fill("1,")), TOO_MANY).await;
}

#[tokio::test]
async fn tiny_documents() {
    assert_file_refused("a.yaml", fill("---\n"), TOO_MANY).await;
}

#[tokio::test]
async fn tiny_anchors() {
    let anchors: String = (0..1_200_000)
        .map(|number| format!("- &{number} a\n"))
        .collect();
    assert_file_refused("a.yaml", anchors, "more than 100000 anchors").await;
}

#[tokio::test]
async fn tiny_comments() {
    assert_file_refused(
        "a.yaml",
        fill("#\n") + &with_selector("encrypted_comment_regex: x"),
        TOO_MANY,
    )
    .await;
}

#[tokio::test]
async fn comments_that_no_entry_takes() {
    let text = format!(
        "a: [{}]{}",
        "[]\n  , #\n  ".repeat(100_000),
        with_selector("encrypted_comment_regex: x")
    );
    assert_file_refused("a.yaml", text, "MAC mismatch").await;
}

/// A map of one entry takes the most memory for its size.
#[tokio::test]
async fn tiny_maps() {
    let block =
        document::parse_plain_values(sops_block().as_bytes()).unwrap()["sops"].expose_json();
    let chain = format!("{}null{},", "{\"a\":".repeat(200), "}".repeat(200));
    for (count, cause) in [(2450, "MAC mismatch"), (4900, TOO_MANY)] {
        let text = format!(
            r#"{{"a_unencrypted": [{}9007199254740993], "sops": {block}}}"#,
            chain.repeat(count)
        );
        assert_file_refused("a.json", text, cause).await;
    }
}

#[tokio::test]
async fn long_paths() {
    let text = format!("? {}\n: a{}", "k".repeat(20_000), sops_block());
    assert_file_refused(
        "a.yaml",
        text,
        "the keys that lead to a value are longer than 16 KiB",
    )
    .await;
}

#[tokio::test]
async fn selector_pattern_that_is_too_large() {
    for pattern in ["a".repeat(5000), r"\pL{1000}".repeat(100)] {
        let text = with_selector(&format!("encrypted_regex: '{pattern}'"));
        assert_file_refused(
            "a.yaml",
            text,
            "the selector pattern is too large or too complex",
        )
        .await;
    }
}

#[tokio::test]
async fn selector_pattern_that_is_too_slow() {
    use rand::{RngExt, SeedableRng};
    let mut rng = rand::rngs::StdRng::seed_from_u64(0);
    let key: String = (0..16_000)
        .map(|_| if rng.random() { 'a' } else { 'b' })
        .collect();
    let selector =
        with_selector("encrypted_regex: '(a[ab]{999}|b[ab]{998}|ab[ab]{900}|ba[ab]{800})[^ab]'");
    // One key that is too long for such a pattern, then many that are not.
    for (length, count) in [(16_000, 1), (2000, 8000)] {
        let keys: String = (0..count)
            .map(|number| format!("? {number}{}\n: 1\n", &key[..length]))
            .collect();
        assert_file_refused(
            "a.yaml",
            keys + &selector,
            "the selector pattern takes too long",
        )
        .await;
    }
}
