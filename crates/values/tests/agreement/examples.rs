//! Files that the generator does not make.

use document::parse_plain_values;
use serde_json::json;

use crate::support::{Tools, as_helm_holds, decrypt, keyring, keyring_of, run};

#[tokio::test]
async fn an_ssh_rsa_key_decrypts() {
    let tools = Tools::new();
    for (name, format) in [("openssh.agekey", "RFC4716"), ("pem.agekey", "PEM")] {
        run(
            tools.command("ssh-keygen").args([
                "-t", "rsa", "-b", "2048", "-N", "", "-m", format, "-f", name,
            ]),
            b"",
        )
        .unwrap();
        let key = tools.folder.path().join(name);
        let recipient = std::fs::read_to_string(key.with_added_extension("pub")).unwrap();
        let file = tools
            .encrypt("a.yaml", b"a: b", json!({"age": recipient.trim()}))
            .unwrap();
        assert_eq!(
            as_helm_holds(decrypt("a.yaml", &file, &keyring_of(&key)).await.unwrap()),
            json!({"a": "b"})
        );
        let refusal = decrypt("a.yaml", &file, &keyring())
            .await
            .unwrap_err()
            .message;
        assert!(
            refusal.contains("no key can decrypt") && refusal.contains("age ssh-rsa "),
            "{refusal}"
        );
    }
}

#[tokio::test]
async fn utf16_decrypts_in_both_byte_orders() {
    let tools = Tools::new();
    let file = tools
        .encrypt("a.yaml", "é: 🔑\nb_unencrypted: 🔑".as_bytes(), json!({}))
        .unwrap();
    let text = format!(
        "\u{feff}{}",
        String::from_utf8(file).unwrap().replace('\n', "\r\n")
    );
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let file: Vec<u8> = text.encode_utf16().flat_map(order).collect();
        let theirs = tools
            .helm(
                "helm",
                &tools.sops("decrypt", "a.yaml", &file).unwrap(),
                &[],
            )
            .unwrap();
        assert_eq!(
            as_helm_holds(decrypt("a.yaml", &file, &keyring()).await.unwrap()),
            theirs
        );
        let refusal = decrypt("a.yaml", &file[2..], &keyring())
            .await
            .unwrap_err()
            .message;
        assert!(refusal.contains("byte-order mark"), "{refusal}");
    }
}

async fn assert_agreement(plain: &str, rule: serde_json::Value) {
    let tools = Tools::new();
    let file = tools.encrypt("a.yaml", plain.as_bytes(), rule).unwrap();
    let theirs = tools
        .helm(
            "helm",
            &tools.sops("decrypt", "a.yaml", &file).unwrap(),
            &[],
        )
        .unwrap();
    assert_eq!(
        decrypt("a.yaml", &file, &keyring())
            .await
            .map(as_helm_holds),
        Ok(theirs)
    );
}

/// The MAC covers a float's shortest digits, and these have two candidates or a lopsided rounding
/// interval.
#[tokio::test]
async fn floats_hash_as_in_go() {
    let ties = (0..400).map(|step| 2f64.powi(44 + step % 8) + f64::from(step) / 64.0);
    let powers = (1..2047).map(|exponent| f64::from_bits(exponent << 52));
    let items: String = ties
        .chain(powers)
        .map(|number| format!("- {number:e}\n"))
        .collect();
    assert_agreement(&format!("a:\n{items}"), json!({})).await;
}

#[tokio::test]
async fn comments_select_from_after_a_block_scalar_header_and_from_long_runs() {
    let run = "  # note\n".repeat(2000);
    let plain = format!(
        "a: | # mark\n  x\nb:\n- |+ # mark\n  x\n\n- y\nc:\n{run}  # mark\n  d: 1\ne:\n{run}  - 1\n"
    );
    for selector in ["encrypted_comment_regex", "unencrypted_comment_regex"] {
        assert_agreement(&plain, json!({selector: " mark"})).await;
    }
}

/// Helm's parser takes more than YAML 1.2 allows.
#[test]
fn loose_plain_yaml_reads_as_with_helm() {
    let (tools, mut differences) = (Tools::new(), Vec::new());
    for text in [
        "a:\n  b: [\n1,\n2\n]\n",
        "a:\n  b: {\n  c: 1\n}\n",
        "a:\n  b: \"x\ny\"\n",
        "a:\n  b: 'x\n  y\n'\n",
        "{\n\t\"a\": [\n\t\t1\n\t],\"b\":2\n}\n",
        "a:\t1\t# note\n",
        "a: |\n  x",
        "a: |\nb: >+\n\nc: 1",
        "a: 1\na: 2\n",
        "a: 1\rb: 2\r",
        "a: &x 1\nb: &x 2\nc: *x\n",
        "a: &x b\n*x : 2\n",
        "a: ! 12\n",
        "a: {b, c: , d:e}\n",
        "1: a\n1.5: b\nyes: c\n0x10: d\n2024-03-09: e\n",
        "--- # note\na: 1\n--- \nb: 2\n",
        "# note\n",
    ] {
        let ours = parse_plain_values(text.as_bytes()).map(as_helm_holds);
        let theirs = tools.helm("helm", text.as_bytes(), &[]);
        if ours.as_ref().ok() != theirs.as_ref().ok() {
            differences.push(format!("{text:?}: we have {ours:?}, helm has {theirs:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[tokio::test]
async fn strings_that_sops_damages_on_output_stay_as_they_were_encrypted() {
    let values =
        json!({"tab": "\ta\nb", "list": [" a\n b\n", "\n  a\n"], "controls": "a\u{85}b\u{7f}"});
    let file = Tools::new()
        .encrypt("a.json", values.to_string().as_bytes(), json!({}))
        .unwrap();
    assert_eq!(
        as_helm_holds(decrypt("a.json", file, &keyring()).await.unwrap()),
        values
    );
}
