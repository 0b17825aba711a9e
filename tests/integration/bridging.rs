//! Hosts and servers of different eras.

use serde_json::{Value, json};

use crate::support::*;

const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

fn modern(mut params: Value) -> Value {
    params["_meta"] = modern_meta(json!({"elicitation": {}}));
    params
}

fn acknowledge(server: &Server) -> Value {
    let listen = server.peer().expect("subscriptions/listen");
    let params = json!({"notifications": listen["params"]["notifications"], "_meta": {SUBSCRIPTION: listen["id"]}});
    server.peer().notify("notifications/subscriptions/acknowledged", params);
    listen
}

#[test]
fn a_modern_host_answers_a_legacy_servers_question_without_the_tool_running_twice() {
    let (home, server) = (Home::new(), Server::legacy(&["t"]));
    let mut proxy = home.proxy(&server.entry("s"), &[]);
    let discovered = proxy.host.result("server/discover", modern(json!({})));
    assert_eq!(
        (&discovered["ttlMs"], &discovered["cacheScope"], discovered["capabilities"].get("tasks")),
        (&json!(0), &json!("private"), None)
    );

    let id = proxy.host.start("tools/call", modern(json!({"name": "t"})));
    let call = server.peer().expect("tools/call");
    assert_eq!(call["params"], json!({"name": "t"}));
    let question = server.peer().start("elicitation/create", json!({"message": "Sure?"}));
    let interim = proxy.host.response(&id)["result"].take();
    assert_eq!(
        interim["inputRequests"]["request"],
        json!({"method": "elicitation/create", "params": {"message": "Sure?"}})
    );

    let retry = modern(
        json!({"name": "t", "requestState": interim["requestState"], "inputResponses": {"request": {"action": "accept"}}}),
    );
    let id = proxy.host.start("tools/call", retry.clone());
    assert_eq!(server.peer().response(&question)["result"], json!({"action": "accept"}));
    server.peer().answer(&call, text_result("done"));
    assert_eq!(proxy.host.response(&id)["result"]["resultType"], "complete");
    assert!(!server.peer().untaken().concat().contains("tools/call"));
    proxy.finish();
    assert_eq!(home.json(&["report"])["conversations"][0]["calls"], 1);
}

#[test]
fn a_legacy_servers_errors_and_logs_take_their_modern_form() {
    let (home, server) = (Home::new(), Server::legacy(&["t"]));
    let proxy = home.proxy(&server.entry("s"), &[]);
    let id = proxy.host.start("resources/read", modern(json!({"uri": "a:b"})));
    server
        .peer()
        .refuse(&server.peer().expect("resources/read"), json!({"code": -32002, "message": "no"}));
    assert_eq!(proxy.host.response(&id)["error"]["code"], -32602);
    assert_eq!(
        proxy.host.request("tools/call", modern(json!({"name": "t", "requestState": "made up"})))["error"]
            ["code"],
        -32602
    );

    let mut params = modern(json!({"name": "t"}));
    params["_meta"]["io.modelcontextprotocol/logLevel"] = json!("warning");
    proxy.host.start("tools/call", params);
    let call = server.peer().expect("tools/call");
    ["info", "error"].into_iter().for_each(|level| {
        server.peer().notify("notifications/message", json!({"level": level, "data": 1}))
    });
    let form =
        json!({"mode": "url", "url": "https://example.com", "message": "Go", "elicitationId": "e"});
    server.peer().refuse(
        &call,
        json!({"code": -32042, "message": "visit", "data": {"elicitations": [form]}}),
    );
    assert_eq!(proxy.host.next()["params"]["level"], "error");
    assert_eq!(
        proxy.host.next()["result"]["inputRequests"]["url-1"]["params"],
        json!({"mode": "url", "url": "https://example.com", "message": "Go"})
    );
}

#[test]
fn a_modern_hosts_listen_is_fed_by_a_legacy_subscription() {
    let (home, server) = (Home::new(), Server::legacy(&[]));
    let proxy = home.proxy(&server.entry("s"), &[]);
    let filter = json!({"toolsListChanged": true, "resourceSubscriptions": ["a:b"]});
    let id = proxy.host.start("subscriptions/listen", modern(json!({"notifications": filter})));
    server.peer().answer(&server.peer().expect("resources/subscribe"), json!({}));
    assert_eq!(
        proxy.host.next()["params"],
        json!({"notifications": filter, "_meta": {SUBSCRIPTION: id}})
    );
    ["a:other", "a:b"].into_iter().for_each(|uri| {
        server.peer().notify("notifications/resources/updated", json!({"uri": uri}))
    });
    assert_eq!(proxy.host.next()["params"], json!({"uri": "a:b", "_meta": {SUBSCRIPTION: id}}));
    server.peer().notify("notifications/tools/list_changed", json!({}));
    assert_eq!(proxy.host.next()["method"], "notifications/tools/list_changed");
    proxy.host.notify("notifications/cancelled", json!({"requestId": id}));
    assert_eq!(server.peer().expect("resources/unsubscribe")["params"]["uri"], "a:b");
}

#[test]
fn a_legacy_host_answers_a_modern_servers_rounds() {
    let (home, server) = (Home::new(), Server::new(Offer::modern(&["t"])));
    let proxy = home.proxy(&server.entry("s"), &[]);
    assert_eq!(
        proxy.greet("2025-11-25", json!({"roots": {}, "tasks": {}}))["capabilities"].get("tasks"),
        None
    );
    acknowledge(&server);
    assert_eq!(proxy.host.result("tools/list", json!({})), json!({"tools": [tool("t")]}));
    proxy.host.result("logging/setLevel", json!({"level": "error"}));

    let id = proxy.host.start("tools/call", json!({"name": "t"}));
    let first = server.peer().expect("tools/call");
    assert_eq!(
        first["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"],
        json!({"roots": {}})
    );
    assert_eq!(first["params"]["_meta"]["io.modelcontextprotocol/logLevel"], "error");
    server.peer().answer(&first, json!({"resultType": "input_required", "requestState": "s", "inputRequests": {"k": {"method": "roots/list"}}}));
    proxy.host.answer(&proxy.host.expect("roots/list"), json!({"roots": []}));
    let second = server.peer().expect("tools/call");
    assert_eq!(
        (&second["params"]["requestState"], &second["params"]["inputResponses"]),
        (&json!("s"), &json!({"k": {"roots": []}}))
    );
    server.peer().answer(&second, json!({"resultType": "complete", "content": []}));
    assert_eq!(proxy.host.response(&id)["result"], json!({"content": []}));
}

#[test]
fn a_legacy_hosts_subscription_replaces_the_listen_stream() {
    let (home, server) = (Home::new(), Server::new(Offer::modern(&[])));
    let proxy = home.proxy(&server.entry("s"), &[]).greeted();
    let old = acknowledge(&server);
    let id = proxy.host.start("resources/subscribe", json!({"uri": "a:b"}));
    let new = acknowledge(&server);
    assert_eq!(
        new["params"]["notifications"],
        json!({"toolsListChanged": true, "resourceSubscriptions": ["a:b"]})
    );
    assert_eq!(server.peer().expect("notifications/cancelled")["params"]["requestId"], old["id"]);
    assert_eq!(proxy.host.response(&id)["result"], json!({}));
    server.peer().notify(
        "notifications/resources/updated",
        json!({"uri": "a:b", "_meta": {SUBSCRIPTION: new["id"]}}),
    );
    assert_eq!(proxy.host.next()["params"], json!({"uri": "a:b"}));
}

#[test]
fn a_merged_list_is_private_and_brief_if_any_source_is() {
    let (new, old) = (Server::new(Offer::modern(&["t"])), Server::legacy(&["t"]));
    let hints = |config: String| {
        Home::new().proxy(&config, &[]).host.result("tools/list", modern(json!({})))
    };
    let public = hints(new.entry("a") + &new.entry("b"));
    assert!(
        public["cacheScope"] == "public"
            && (1..=60_000).contains(&public["ttlMs"].as_u64().unwrap()),
        "{public}"
    );
    let mixed = hints(new.entry("a") + &old.entry("b"));
    assert_eq!((&mixed["cacheScope"], &mixed["ttlMs"]), (&json!("private"), &json!(0)));
}

#[test]
fn a_legacy_server_that_ignores_the_probe_or_dies_of_it_is_still_found() {
    for dies in [false, true] {
        let (home, server) =
            (Home::new(), Server::new(Offer::legacy(&["t"]).manual(&["server/discover"])));
        let proxy = home.proxy(&server.entry("s"), &[]);
        let id = proxy.host.start("tools/list", modern(json!({})));
        server.peer().expect("server/discover");
        if dies {
            server.peer().hang_up();
        }
        assert_eq!(proxy.host.response(&id)["result"]["tools"], json!([tool("t")]));
        assert_eq!(server.starts(), 1 + usize::from(dies));
    }
}

#[test]
fn a_question_goes_to_the_call_that_cannot_finish_without_it() {
    let (home, server) = (Home::new(), Server::legacy(&["t"]));
    let proxy = home.proxy(&server.entry("s"), &[]);
    let start = || {
        (
            proxy.host.start("tools/call", modern(json!({"name": "t"}))),
            server.peer().expect("tools/call"),
        )
    };
    let calls = [start(), start(), start()];
    server.peer().start("elicitation/create", json!({"message": "From the second"}));
    for (id, call) in [&calls[0], &calls[2]] {
        server.peer().answer(call, text_result("plain"));
        assert_eq!(proxy.host.response(id)["result"]["resultType"], "complete");
    }
    assert_eq!(proxy.host.response(&calls[1].0)["result"]["resultType"], "input_required");
}
