//! Files that the generator does not make.

use serde_json::json;

use crate::support::{Tools, as_helm_holds, decrypt, keyring, keyring_of, run};

#[tokio::test]
async fn an_ssh_rsa_key_decrypts() {
    let tools = Tools::new();
    for (name, format) in [("openssh.agekey", "RFC4716"), ("pem.agekey", "PEM")] {
        run(tools.command("ssh-keygen").args(["-t", "rsa", "-b", "2048", "-N", "", "-m", format, "-f", name]), b"")
            .unwrap();
        let key = tools.folder.path().join(name);
        let recipient = std::fs::read_to_string(key.with_added_extension("pub")).unwrap();
        let file = tools.encrypt("a.yaml", b"a: b", json!({"age": recipient.trim()})).unwrap();
        assert_eq!(as_helm_holds(decrypt("a.yaml", &file, &keyring_of(&key)).await.unwrap()), json!({"a": "b"}));
        let refusal = decrypt("a.yaml", &file, &keyring()).await.unwrap_err().message;
        assert!(refusal.contains("no key can decrypt") && refusal.contains("age ssh-rsa "), "{refusal}");
    }
}

#[tokio::test]
async fn utf16_decrypts_in_both_byte_orders() {
    let tools = Tools::new();
    let file = tools.encrypt("a.yaml", "é: 🔑\nb_unencrypted: 🔑".as_bytes(), json!({})).unwrap();
    let text = format!("\u{feff}{}", String::from_utf8(file).unwrap().replace('\n', "\r\n"));
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let file: Vec<u8> = text.encode_utf16().flat_map(order).collect();
        let theirs = tools.helm("helm", &tools.sops("decrypt", "a.yaml", &file).unwrap(), &[]).unwrap();
        assert_eq!(as_helm_holds(decrypt("a.yaml", &file, &keyring()).await.unwrap()), theirs);
        let refusal = decrypt("a.yaml", &file[2..], &keyring()).await.unwrap_err().message;
        assert!(refusal.contains("byte-order mark"), "{refusal}");
    }
}

#[tokio::test]
async fn strings_that_sops_damages_on_output_stay_as_they_were_encrypted() {
    let values = json!({"tab": "\ta\nb", "list": [" a\n b\n", "\n  a\n"], "controls": "a\u{85}b\u{7f}"});
    let file = Tools::new().encrypt("a.json", values.to_string().as_bytes(), json!({})).unwrap();
    assert_eq!(as_helm_holds(decrypt("a.json", file, &keyring()).await.unwrap()), values);
}
