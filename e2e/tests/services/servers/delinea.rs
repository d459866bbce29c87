//! A stand-in for Delinea Secret Server, installed under `/SecretServer`, with one secret: 42.

use axum::response::IntoResponse;
use e2e::json;

use super::stand_in::{StandIn, reply};
use super::tokens::Issued;

pub const PASSWORD: &str = "CANARY-delinea +&";
pub const ATTACHMENT: &str = "CANARY line 1\nline 2\n";

pub fn start() -> StandIn {
    let issued = Issued::default();
    StandIn::start(move |request| {
        let (method, path) = request.route();
        match (method, &path[..]) {
            ("POST", ["SecretServer", "oauth2", "token"]) => {
                if ["grant_type", "username", "password", "domain"].map(|name| request.form(name))
                    != ["password", "shop", PASSWORD, "corp"]
                {
                    return reply(400, json!({"error": "Login failed."}));
                }
                reply(
                    200,
                    json!({"access_token": issued.issue("shop"), "token_type": "bearer", "expires_in": 1199}),
                )
            }
            _ if issued.principal(request.bearer()).is_none() => {
                reply(403, json!({"message": "Authentication failed."}))
            }
            ("GET", ["SecretServer", "api", "v1", "secrets", "42"]) => {
                let item = |name: &str, slug: &str, value: &str, attachment: Option<u32>| {
                    json!({
                        "fieldName": name,
                        "slug": slug,
                        "itemValue": value,
                        "isFile": attachment.is_some(),
                        "fileAttachmentId": attachment,
                        "filename": attachment.map(|_| "key.pem"),
                    })
                };
                reply(
                    200,
                    json!({"id": 42, "name": "shop", "active": true, "items": [
                        item("User Name", "username", "CANARY-user", None),
                        item("Password", "password", "CANARY-stored", None),
                        item("Private Key", "private-key", "*** Not Valid For Display ***", Some(7)),
                        item("Key Store", "key-store", "*** Not Valid For Display ***", Some(8)),
                    ]}),
                )
            }
            (
                "GET",
                [
                    "SecretServer",
                    "api",
                    "v1",
                    "secrets",
                    "42",
                    "fields",
                    "private-key",
                ],
            ) => ATTACHMENT.into_response(),
            (
                "GET",
                [
                    "SecretServer",
                    "api",
                    "v1",
                    "secrets",
                    "42",
                    "fields",
                    "key-store",
                ],
            ) => b"\xff\x00\xfe".into_response(),
            // It does not tell a missing secret from a forbidden one.
            _ => reply(
                400,
                json!({"errorCode": "API_AccessDenied", "message": "Access Denied"}),
            ),
        }
    })
}
