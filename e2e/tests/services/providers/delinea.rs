//! References to Delinea Secret Server, against a stand-in.

use e2e::{Trial, json, trials};

use crate::servers::delinea::{self, ATTACHMENT, PASSWORD};
use crate::servers::tokens::REGISTERED;
use crate::servers::tunnel::Tunnel;
use crate::support::{Cli, Release, allow, start_world, variables, with};

pub fn trials() -> Vec<Trial> {
    trials![fields_and_attachments_resolve]
}

fn fields_and_attachments_resolve() {
    let server = delinea::start();
    let settings = json!({
        "AVP_TYPE": "delineasecretserver",
        "AVP_DELINEA_URL": format!("{}/SecretServer/", server.url),
        "AVP_DELINEA_USER": "shop",
        "AVP_DELINEA_PASSWORD": PASSWORD,
        "AVP_DELINEA_DOMAIN": "corp",
    });
    let file = "db:\n  user: <path:42#User Name>\n  password: <path:42#password#9>\n  key: <path:42#private-key>\n";
    let expected =
        json!({"db": {"user": "CANARY-user", "password": "CANARY-stored", "key": ATTACHMENT}});
    let resolve = |file: &str, changes| {
        Cli::values(file, &["--resolve"], &variables(&with(&settings, &changes)))
    };
    assert_eq!(resolve(file, json!({})).output(), expected);
    assert_eq!(
        server.requests().len(),
        4,
        "one login, one read, two attachments"
    );
    assert_eq!(
        resolve("a: <path:42#key-store | base64encode>", json!({})).output(),
        json!({"a": "/wD+"})
    );
    resolve("a: <path:42#key-store>", json!({})).fails(&["not UTF-8", "base64encode"]);

    let front = Tunnel::tls(&REGISTERED, &server.url);
    let private = json!({"AVP_DELINEA_URL": format!("{}/SecretServer", front.url)});
    resolve(file, private.clone()).fails(&["TLS failed"]);
    for authority in [
        json!({"AVP_DELINEA_CACERT_BYTES": REGISTERED.certificate}),
        json!({"AVP_DELINEA_CACERT": REGISTERED.path("certificate.pem")}),
    ] {
        assert_eq!(resolve(file, with(&private, &authority)).output(), expected);
    }

    resolve(file, json!({"AVP_DELINEA_PASSWORD": "CANARY-wrong"})).fails(&["login", "HTTP 400"]);
    resolve("a: <path:43#password>", json!({})).fails(&["a: cannot read 43", "API_AccessDenied"]);
    resolve("a: <path:42#PASSWORD>", json!({})).fails(&["42 has no key \"PASSWORD\""]);
    resolve("a: <path:shop#password>", json!({})).fails(&["a secret's id"]);

    let world = start_world("flux", &[&allow(&server.url)], &[]);
    let tenant = world.tenant();
    assert_eq!(
        Release::with_references(&tenant, "shop", file, &settings, &json!({}))
            .delivers("CANARY-stored")
            .values(),
        expected
    );
}
