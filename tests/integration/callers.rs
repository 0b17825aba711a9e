//! Named callers: tokens, JWTs, profiles, and what never crosses from one to another.

use std::sync::Arc;

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::http_hosts::{post_modern_with, request};
use crate::support::*;

const CALLERS: &str = r#"
[profiles.narrow]
servers = ["shared"]
enabled_tools = { shared = ["echo", "hidden"] }
disabled_tools = { shared = ["hidden"] }
[profiles.lean]
mode = "search"
[profiles.slow]
requests_per_minute = 2
[teams.red]
[teams.blue]
profile = "narrow"
[teams.platform]
permissions = ["observe"]
[callers]
first = { token = "${FIRST}", team = "red" }
second = { token = "second-0123456789", team = "blue" }
third = { token = "third-01234567890", team = "blue", profile = "lean" }
hasty = { token = "hasty-01234567890", team = "red", profile = "slow" }
watcher = { token = "watcher-012345678", team = "platform" }
"#;
const FIRST: &str = "first-01234567890";
const SECOND: &str = "second-0123456789";
const THIRD: &str = "third-01234567890";
const RESOURCE: &str = "https://mcp.example.com/mcp";

fn start(home: &Home, config: &str) -> Proxy {
    home.write("ctxtax.toml", config);
    let mut command =
        home.command(&["proxy", "--config", "ctxtax.toml", "--listen", "0", "--filter"]);
    command.env("FIRST", FIRST).env("PLAIN", "not-a-credential");
    Proxy::spawn(command)
}

fn post(proxy: &Proxy, token: &str, method: &str, params: Value) -> Response {
    post_modern_with(
        &format!("{}/mcp", proxy.origin()),
        &[("authorization", &format!("Bearer {token}"))],
        method,
        params,
    )
}

fn call(proxy: &Proxy, token: &str, name: &str, arguments: Value) -> Value {
    post(
        proxy,
        token,
        "tools/call",
        json!({"name": name, "arguments": arguments, "_meta": {"ctxtax/conversation": "the-same"}}),
    )
    .json()
}

fn get(origin: &str, path: &str, token: &str) -> Response {
    http("GET", &format!("{origin}{path}"), &[("authorization", &format!("Bearer {token}"))], "")
}

#[test]
fn one_caller_cannot_list_call_or_read_what_is_anothers() {
    let resources = vec![json!({"uri": "file:///private", "name": "private"})];
    let shared = Server::new(Offer::modern(&["echo", "hidden", "unlisted"]));
    let private =
        Server::new(Offer { resources, names_what_it_ran: true, ..Offer::modern(&["secret"]) });
    let home = Home::new();
    let mut proxy =
        start(&home, &[&shared.entry("shared"), &private.entry("private"), CALLERS].concat());
    let listed = |token| post(&proxy, token, "tools/list", json!({})).json()["result"].take();
    let names = |token| {
        Vec::from_iter(
            listed(token)["tools"]
                .as_array()
                .unwrap()
                .iter()
                .map(|tool| tool["name"].as_str().unwrap().to_owned()),
        )
    };
    assert_eq!(
        names(FIRST),
        ["query_result", "shared__echo", "shared__hidden", "shared__unlisted", "private__secret"]
    );
    assert_eq!(names(SECOND), ["query_result", "echo"]);
    assert_eq!(listed(SECOND)["cacheScope"], "private");
    assert_eq!((shared.starts(), private.starts()), (2, 1));
    assert!(names(THIRD).contains(&"search_tools".to_owned()));

    assert_eq!(text_of(&call(&proxy, FIRST, "private__secret", json!({}))), "secret");
    for name in ["private__secret", "secret", "hidden", "unlisted"] {
        assert!(
            call(&proxy, SECOND, name, json!({}))["error"]["message"]
                .as_str()
                .unwrap()
                .contains("Unknown tool"),
            "{name}"
        );
    }
    let resources = |token| post(&proxy, token, "resources/list", json!({})).text();
    assert!(
        resources(FIRST).contains("file:///private")
            && !resources(SECOND).contains("file:///private")
    );

    // All three have the same `clientInfo`, and two the same team.
    let held = call(&proxy, SECOND, "echo", json!({"text": "many words ".repeat(4000)}));
    let query = |token| {
        call(
            &proxy,
            token,
            "query_result",
            json!({"handle": handle_of(&held), "js": "text.length"}),
        )
    };
    assert_eq!(text_of(&query(SECOND)), "44000");
    assert!(
        [FIRST, THIRD]
            .iter()
            .all(|other| error_of(&query(other)).contains("No result is held for you"))
    );

    let (url, bearer) = (format!("{}/mcp", proxy.origin()), |token| format!("Bearer {token}"));
    let session = http(
        "POST",
        &url,
        &[("authorization", &bearer(FIRST))],
        &request("initialize", greeting("2025-11-25", json!({}))),
    )
    .header("mcp-session-id");
    let in_session = |method, token| {
        http(
            method,
            &url,
            &[("authorization", &bearer(token)), ("mcp-session-id", &session)],
            &request("ping", json!({})),
        )
        .status()
    };
    assert_eq!(["POST", "GET", "DELETE"].map(|method| in_session(method, SECOND)), [404; 3]);
    assert_eq!(in_session("POST", FIRST), 200);

    let metrics = get(&proxy.origin(), "/metrics", "watcher-012345678").text();
    proxy.stop();
    let report = home.json(&["report"]);
    assert_eq!(report["conversations"].as_array().unwrap().len(), 3);
    for (team, conversations) in report["by_team"].as_array().unwrap().iter().zip([2, 1]) {
        assert_eq!(team["conversations"], conversations);
        assert!(
            metrics.contains(&format!(
                "ctxtax_team_tax_tokens_total{{team={}}} {}\n",
                team["team"], team["cumulative"]
            )),
            "{metrics}"
        );
    }
    assert!(home.run(&["report"]).stdout.contains("By team"));
}

#[test]
fn permissions_and_rates_are_each_callers_own_and_servers_get_no_token() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let config = server.entry("shared").replace("'''exec", "'''env > seen; exec") + CALLERS;
    let proxy = start(&home, &config);
    let status = |token| post(&proxy, token, "tools/list", json!({})).status();
    assert_eq!(
        [FIRST, "", "wrong-01234567890", "watcher-012345678"].map(status),
        [200, 401, 401, 403]
    );
    assert!(home.read("seen").contains("not-a-credential") && !home.read("seen").contains(FIRST));

    assert_eq!(["hasty-01234567890"; 2].map(status), [200; 2]);
    let refused = post(&proxy, "hasty-01234567890", "tools/list", json!({}));
    assert!(
        refused.status() == 429
            && (1..=30).contains(&refused.header("retry-after").parse().unwrap())
    );
    assert_eq!(status(FIRST), 200);

    let mut dashboard = home.command(&["dashboard", "--config", "ctxtax.toml", "--listen", "0"]);
    dashboard.env("FIRST", FIRST);
    let dashboard = Proxy::spawn(dashboard);
    for (origin, path) in [
        (proxy.origin(), "/metrics"),
        (dashboard.origin(), "/metrics"),
        (dashboard.origin(), "/"),
        (dashboard.origin(), "/api/overview"),
    ] {
        assert_eq!(
            ["", FIRST, "watcher-012345678"].map(|token| get(&origin, path, token).status()),
            [401, 403, 200],
            "{path}"
        );
    }
}

#[test]
fn teams_that_differ_leave_the_ledgers_gauges_steady_and_are_advised_on_what_they_had() {
    let idle =
        (0..40).map(|n| json!({"name": format!("idle_{n}"), "description": " word".repeat(100)}));
    let shared = Server::new(Offer::modern(&["echo", "hidden"]));
    let private = Server::new(Offer { tools: idle.collect(), ..Offer::modern(&[]) });
    let home = Home::new();
    let mut proxy =
        start(&home, &[&shared.entry("shared"), &private.entry("private"), CALLERS].concat());
    call(&proxy, FIRST, "shared__echo", json!({}));
    for turn in 1..30 {
        post(&proxy, SECOND, "tools/call", json!({"name": "echo", "_meta": {"ctxtax/turn": turn}}));
    }
    proxy.stop();
    let report = home.json(&["report", "--config", "ctxtax.toml"]);
    assert_eq!(report["tools"], json!({"enabled": 42, "total": 42}));

    let advice =
        Outcome::of(home.command(&["advise", "ctxtax.toml", "--json"]).env("FIRST", FIRST)).json();
    let findings = advice["findings"].as_array().unwrap();
    assert!(
        findings.iter().all(|it| it["saving"].as_u64() < report["cumulative"].as_u64()),
        "{advice}"
    );
    let unused = findings
        .iter()
        .find(|it| it["kind"] == "never-called" && it["server"] == "private")
        .unwrap();
    assert!(unused["evidence"].as_str().unwrap().starts_with("2 turns paid"), "{unused}");
}

#[test]
fn a_mistake_in_who_may_do_what_is_refused() {
    let home = Home::new();
    let good =
        format!("[servers.shared]\ncommand = 'true'\n{}", CALLERS.replace("${FIRST}", FIRST));
    for (from, to, message) in [
        ("servers = [\"shared\"]", "servers = [\"shard\"]", "no server \"shard\""),
        ("profile = \"narrow\"", "profile = \"narow\"", "no profile \"narow\""),
        ("[teams.red]", "[teams.green]", "no team \"red\""),
        (SECOND, "short", "16 characters"),
        (SECOND, FIRST, "also another's"),
        (SECOND, "${UNSET}", "UNSET"),
        (SECOND, "$TOKEN_OF_THE_SECOND", "write ${TOKEN_OF_THE_SECOND}"),
        ("[servers.shared]", "ledger = '${UNSET:-}'\n[servers.shared]", "is empty"),
        (
            "[teams.red]",
            "[listener.jwt]\nissuer = 'http://id.example.com'\nresource = 'https://a.example'\n[teams.red]",
            "listener.jwt.issuer must be an https",
        ),
    ] {
        home.write("ctxtax.toml", good.replace(from, to));
        let outcome = home.run(&["proxy", "--config", "ctxtax.toml"]);
        assert!(
            outcome.status == 2
                && outcome.stderr.contains(message)
                && !outcome.stderr.contains(FIRST),
            "{}",
            outcome.stderr
        );
    }
}

fn new_key(id: &str) -> (EncodingKey, Value) {
    let key = EncodingKey::from_ec_der(
        &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der(),
    );
    let mut public = json!(Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap());
    public["kid"] = json!(id);
    (key, public)
}

#[test]
fn a_jwt_must_be_the_issuers_current_and_for_this_resource() {
    let ((key, public), (next_key, next_public)) = (new_key("one"), new_key("two"));
    let published = Arc::new(Mutex::new(Some(json!([{"kty": "unheard-of"}, public]))));
    let issuer = HttpMock::new({
        let published = published.clone();
        move |request| {
            let origin = format!("http://{}", request.header("host"));
            match (request.uri.as_str(), &*published.lock()) {
                ("/.well-known/oauth-authorization-server", _) => {
                    HttpReply::json(json!({"issuer": origin, "jwks_uri": format!("{origin}/keys")}))
                }
                ("/keys", Some(keys)) => HttpReply::json(json!({"keys": keys})),
                _ => HttpReply::status(404),
            }
        }
    });
    let (home, server) = (Home::new(), Server::legacy(&["echo", "unlisted"]));
    let config = format!(
        "{}{CALLERS}\n[listener.jwt]\nissuer = '{}'\nresource = '{RESOURCE}'\nteam_claim = 'groups'",
        server.entry("shared"),
        issuer.origin
    );
    let proxy = start(&home, &config);
    let signed = |key: &EncodingKey, id: &str, changes: Value| {
        let mut claims = json!({"iss": issuer.origin, "aud": RESOURCE, "sub": "someone", "exp": get_current_timestamp() + 600, "groups": ["other", "blue"]});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        jsonwebtoken::encode(
            &Header { kid: Some(id.to_owned()), ..Header::new(Algorithm::ES256) },
            &claims,
            key,
        )
        .unwrap()
    };
    let list = |token: &str| post(&proxy, token, "tools/list", json!({}));
    let good = signed(&key, "one", json!({}));
    let tools = list(&good).text();
    assert!(tools.contains("echo") && !tools.contains("unlisted"), "{tools}");

    let challenge = http("POST", &format!("{}/mcp", proxy.origin()), &[], "{}");
    assert_eq!((challenge.status(), challenge.header("www-authenticate")), (401, "Bearer resource_metadata=\"https://mcp.example.com/.well-known/oauth-protected-resource/mcp\"".to_owned()));
    let metadata = http(
        "GET",
        &format!("{}/.well-known/oauth-protected-resource/mcp", proxy.origin()),
        &[],
        "",
    )
    .json();
    assert_eq!(
        (&metadata["resource"], &metadata["authorization_servers"]),
        (&json!(RESOURCE), &json!([issuer.origin]))
    );

    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", good.split('.').nth(1).unwrap());
    for (token, reason) in [
        (signed(&key, "one", json!({"exp": get_current_timestamp() - 100})), "has expired"),
        (signed(&key, "one", json!({"nbf": get_current_timestamp() + 100})), "not valid yet"),
        (signed(&key, "one", json!({"aud": "https://other.example.com"})), "another audience"),
        (signed(&key, "one", json!({"iss": "https://other.example.com"})), "another issuer"),
        (signed(&key, "one", json!({"aud": null})), "lacks one of"),
        (signed(&key, "one", json!({"exp": null})), "lacks one of"),
        (signed(&next_key, "one", json!({})), "not signed by the issuer"),
        (unsigned, "not known"),
    ] {
        let refused = list(&token);
        assert!(
            refused.status() == 401 && refused.header("www-authenticate").contains(reason),
            "{reason}"
        );
    }
    assert_eq!(list(&signed(&key, "one", json!({"groups": ["other"]}))).status(), 403);

    let held = call(&proxy, &good, "echo", json!({"text": "many words ".repeat(4000)}));
    let query = json!({"handle": handle_of(&held), "lines": "1"});
    assert!(
        error_of(&call(
            &proxy,
            &signed(&key, "one", json!({"sub": "another"})),
            "query_result",
            query
        ))
        .contains("No result is held")
    );

    *published.lock() = Some(json!([next_public]));
    eventually("the new key", || {
        (list(&signed(&next_key, "two", json!({}))).status() == 200).then_some(())
    });
    assert_eq!(list(&good).status(), 401);
    assert_eq!(issuer.requests().iter().filter(|request| request.uri == "/keys").count(), 2);

    *published.lock() = None;
    assert_eq!(post(&start(&home, &config), &good, "tools/list", json!({})).status(), 503);
}

#[test]
fn a_jwt_needs_every_scope_and_a_listed_origin_gets_its_preflight() {
    let (key, public) = new_key("one");
    let issuer = HttpMock::new(move |_| HttpReply::json(json!({"keys": [public]})));
    let (home, server, page) =
        (Home::new(), Server::new(Offer::modern(&["echo"])), "https://app.example.com");
    let jwt = format!(
        "issuer = '{0}'\njwks_url = '{0}'\nresource = '{RESOURCE}'\nscopes = ['mcp:call', 'b']",
        issuer.origin
    );
    let proxy = start(
        &home,
        &format!(
            "[listener]\nallowed_origins = ['{page}']\n[listener.jwt]\n{jwt}\n[teams.red]\n{}",
            server.entry("s")
        ),
    );
    let url = format!("{}/mcp", proxy.origin());
    for (claim, scopes, status) in [
        ("scope", json!("b a mcp:call"), 200),
        ("scp", json!(["b", "mcp:call"]), 200),
        ("scope", json!("other"), 403),
        ("scope", json!("b"), 403),
        ("none", json!("b mcp:call"), 403),
    ] {
        let claims = json!({"iss": issuer.origin, "aud": RESOURCE, "sub": "a", "team": "red", "exp": get_current_timestamp() + 600, claim: scopes});
        let token = jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &key).unwrap();
        let headers = [("authorization", &*format!("Bearer {token}")), ("origin", page)];
        let response = post_modern_with(&url, &headers, "tools/list", json!({}));
        assert_eq!(
            (response.status(), &*response.header("access-control-allow-origin")),
            (status, page)
        );
        if status == 403 {
            assert!(
                response
                    .header("www-authenticate")
                    .contains(r#"error="insufficient_scope", scope="mcp:call b""#)
            );
        }
    }
    let preflight = |origin| {
        http(
            "OPTIONS",
            &url,
            &[("origin", origin), ("access-control-request-headers", "mcp-name")],
            "",
        )
    };
    assert_eq!(
        (preflight(page).status(), &*preflight(page).header("access-control-allow-headers")),
        (204, "mcp-name")
    );
    assert_eq!(
        ["https://other.example.com", "http://localhost:3000"].map(|it| preflight(it).status()),
        [403, 401]
    );
}

#[test]
fn a_push_with_a_jwt_is_booked_as_its_user_and_team() {
    let (key, public) = new_key("one");
    let issuer = HttpMock::new(move |_| HttpReply::json(json!({"keys": [public]})));
    let central = fleet::Central::new(&format!(
        "[listener.jwt]\nissuer = '{0}'\njwks_url = '{0}'\nresource = '{RESOURCE}'\nuser_claim = 'email'",
        issuer.origin
    ));
    let claims = json!({"iss": issuer.origin, "aud": RESOURCE, "sub": "1", "email": "dee@example.com", "team": "blue", "exp": get_current_timestamp() + 600});
    let token = jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &key).unwrap();
    let laptop = Home::new();
    fleet::Logged::new("c", &["2026-06-01T10:00:00Z"]).write(&laptop);
    laptop.write(".config/ctxtax/push-token", format!("\u{feff}{token}\r\n"));
    laptop.json(&["push", &central.dashboard.origin(), "--import"]);
    let report = central.home.json(&["report", "--by", "user,team"]);
    assert_eq!(
        [&report["rows"][0]["user"], &report["rows"][0]["team"]],
        ["dee@example.com", "blue"]
    );
    assert_eq!(get(&central.dashboard.origin(), "/api/overview", &token).status(), 403);
}
