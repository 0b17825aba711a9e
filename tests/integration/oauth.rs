//! Logging in, and staying logged in, against a mock issuer that rotates its refresh tokens.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use crate::support::*;

#[derive(Default)]
struct Grants {
    /// Only the tokens of this generation are valid.
    generation: u64,
    access_has_expired: bool,
    is_revoked: bool,
    refreshes: u64,
}

fn parameter(form: &str, name: &str) -> String {
    url::form_urlencoded::parse(form.as_bytes())
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into_owned())
        .unwrap_or_default()
}

fn token(grants: &mut Grants, request: &HttpRequest) -> HttpReply {
    let is_valid = if parameter(&request.body, "grant_type") == "refresh_token" {
        grants.refreshes += 1;
        !grants.is_revoked
            && parameter(&request.body, "refresh_token") == format!("refresh-{}", grants.generation)
    } else {
        parameter(&request.body, "code") == "the-code"
            && !parameter(&request.body, "code_verifier").is_empty()
    };
    // "client:secret"
    if !is_valid
        || request.header("authorization") != "Basic Y2xpZW50OnNlY3JldA=="
        || !parameter(&request.body, "resource").ends_with("/mcp")
    {
        return HttpReply { status: 400, ..HttpReply::json(json!({"error": "invalid_grant"})) };
    }
    *grants = Grants {
        generation: grants.generation + 1,
        refreshes: grants.refreshes,
        ..Grants::default()
    };
    let tokens = ["access", "refresh"].map(|kind| format!("{kind}-{}", grants.generation));
    HttpReply::json(
        json!({"access_token": tokens[0], "refresh_token": tokens[1], "token_type": "Bearer", "expires_in": 3600}),
    )
}

fn protected_server(home: &Home) -> (HttpMock, Arc<Mutex<Grants>>) {
    let grants = Arc::new(Mutex::new(Grants::default()));
    let shared = grants.clone();
    let mock = HttpMock::new(move |request| {
        let (origin, mut grants) = (format!("http://{}", request.header("host")), shared.lock());
        match request.uri.as_str() {
            "/resource" => HttpReply::json(
                json!({"resource": format!("{origin}/mcp"), "authorization_servers": [origin]}),
            ),
            "/.well-known/oauth-authorization-server" => HttpReply::json(json!({
                "issuer": origin, "authorization_endpoint": format!("{origin}/authorize"), "token_endpoint": format!("{origin}/token"),
                "registration_endpoint": format!("{origin}/register"), "response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"],
            })),
            "/register" => HttpReply::json(
                json!({"client_id": "client", "client_secret": "secret", "redirect_uris": request.json()["redirect_uris"]}),
            ),
            "/token" => token(&mut grants, request),
            _ if !grants.access_has_expired
                && request.header("authorization")
                    == format!("Bearer access-{}", grants.generation) =>
            {
                request.served_by(&Offer::legacy(&["echo"]))
            }
            _ => HttpReply::status(401).with(
                "www-authenticate",
                format!(r#"Bearer resource_metadata="{origin}/resource""#),
            ),
        }
    });
    home.write("ctxtax.toml", mock.entry("docs"));
    (mock, grants)
}

fn log_in(home: &Home, by_redirect: bool) {
    let mut login = home.start(&["login", "docs", "--no-browser"]);
    let log = login.logged("paste");
    let query =
        log.split_whitespace().find_map(|word| Some(word.split_once("/authorize?")?.1)).unwrap();
    assert_eq!(parameter(query, "code_challenge_method"), "S256");
    let redirect = |state: &str| {
        http(
            "GET",
            &format!("{}?code=the-code&state={state}", parameter(query, "redirect_uri")),
            &[],
            "",
        )
    };
    if by_redirect {
        assert_eq!(redirect("forged").status(), 400);
        assert!(redirect(&parameter(query, "state")).text().contains("close this tab"));
    } else {
        login.host.send_line("the-code");
    }
    assert_eq!(login.wait(), Some(0));
}

#[test]
fn a_server_says_which_command_logs_in_and_the_credentials_are_private() {
    let home = Home::new();
    let _server = protected_server(&home);
    assert!(
        home.run(&["measure", "ctxtax.toml"])
            .stdout
            .contains("run `ctxtax login docs --config ctxtax.toml`")
    );
    log_in(&home, true);
    assert_eq!(home.json(&["measure", "ctxtax.toml"])["tools"]["total"], 1);
    let folder = home.path(".local/share/ctxtax/credentials");
    for path in
        std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).chain([folder])
    {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
}

#[test]
fn five_processes_refresh_an_expired_token_once() {
    let home = Home::new();
    let (_server, grants) = protected_server(&home);
    log_in(&home, false);
    let proxies: Vec<_> = (0..5)
        .map(|_| home.start(&["proxy", "--no-cache", "--config", "ctxtax.toml"]).greeted())
        .collect();
    proxies.iter().for_each(|proxy| assert_eq!(proxy.tool_names(), ["echo"]));
    grants.lock().access_has_expired = true;
    let ids: Vec<_> = proxies
        .iter()
        .map(|proxy| {
            proxy.host.start("tools/call", json!({"name": "echo", "arguments": {"text": "in"}}))
        })
        .collect();
    for (proxy, id) in proxies.iter().zip(&ids) {
        assert_eq!(proxy.host.response(id)["result"], text_result("in"));
    }
    assert_eq!(grants.lock().refreshes, 1);
}

#[test]
fn a_revoked_grant_is_discarded_and_a_new_login_is_picked_up() {
    let home = Home::new();
    let (_server, grants) = protected_server(&home);
    log_in(&home, false);
    let proxy = home.start(&["proxy", "--config", "ctxtax.toml"]).greeted();
    proxy.tool_names();
    *grants.lock() =
        Grants { generation: 1, access_has_expired: true, is_revoked: true, refreshes: 0 };
    for _ in 0..3 {
        assert!(
            proxy.call("echo", json!({}))["error"]["message"]
                .as_str()
                .unwrap()
                .contains("ctxtax login docs")
        );
    }
    assert_eq!(grants.lock().refreshes, 1);
    log_in(&home, false);
    assert_eq!(proxy.call("echo", json!({"text": "again"}))["result"], text_result("again"));
}
