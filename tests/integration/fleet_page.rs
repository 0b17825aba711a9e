//! What the dashboard shows of a fleet, to whom, and what `advise` makes of its ledger.

use serde_json::{Value, json};

use crate::support::fleet::*;
use crate::support::*;

const TIMES: [&str; 3] = ["2026-06-01T10:00:00Z", "2026-06-01T10:01:00Z", "2026-06-16T10:00:00Z"];

/// Ann of the red team has three turns, and Cyd of the blue one has two, of today.
fn fleet(config: &str) -> Central {
    let (central, [ann, cyd]) = (Central::new(config), [(); 2].map(|()| Home::new()));
    let now = humantime::format_rfc3339(std::time::SystemTime::now()).to_string();
    Logged::new("of-ann", &TIMES).write(&ann);
    Logged {
        project: "private",
        tool: Some("mcp__private__tool"),
        ..Logged::new("private-talk", &[&now, &now])
    }
    .write(&cyd);
    central.take(&ann, "ann");
    central.take(&cyd, "cyd");
    central
}

#[test]
fn a_caller_can_be_limited_to_its_own_team() {
    let central = fleet("[[budgets]]\nteam = 'blue'\nperiod = 'day'\nusd = 1");
    central.overview("lead", "", 5);
    assert_eq!(central.overview("red-lead", "", 3)["team"], "red");
    let switches =
        json!({"disabled": {}, "names_only": true, "filter": false, "skill": "none"}).to_string();
    let views = [
        "overview",
        "conversation",
        "conversation?id=private-talk",
        "turn?id=private-talk&turn=1",
        "meter?id=private-talk",
        "courses",
        "tools",
        "advice",
        "meter",
        "trial",
        "overview?user=cyd",
    ];
    for (method, view) in views.map(|view| ("GET", view)).into_iter().chain([("POST", "meter")]) {
        let response = central.ask("red-lead", method, &format!("/api/{view}"), &switches);
        assert_eq!(response.status(), 200, "{view}");
        let text = response.text();
        assert!(
            ["private", "cyd", "blue"].iter().all(|word| !text.contains(word)),
            "{view}: {text}"
        );
    }
    assert!(central.ask("lead", "GET", "/api/tools", "").text().contains("private"));
    for path in ["/api/overview?team=blue", "/api/tools?team=red&team=blue", "/metrics"] {
        assert_eq!(central.ask("red-lead", "GET", path, "").status(), 403, "{path}");
    }
}

#[test]
fn a_period_on_the_page_has_the_reports_figures_and_leads_to_the_cause() {
    let central = fleet("");
    let page = central.overview("lead", "?from=2026-06-01&to=2026-06-21&step=week", 3);
    let report = central.home.json(&["report", "--since", "2026-06-01", "--until", "2026-06-21"]);
    assert_near(usd(&page["total_usd"]), usd(&report["cost"]["total_usd"]));
    assert_near(
        usd(&row(&page["servers"]["rows"], "s")["usd"]),
        usd(&row(&report["by_server"], "s")["usd"]),
    );
    let bars = Value::from_iter(
        page["trend"]["bars"].as_array().unwrap().iter().map(|it| json!([it["name"], it["turns"]])),
    );
    assert_eq!(bars, json!([["2026-W23", 2], ["2026-W24", 0], ["2026-W25", 1]]));
    assert_eq!(
        central.overview("lead", "?from=2026-06-15&to=2026-06-28", 1)["change"]["before_usd"],
        central.overview("lead", "?to=2026-06-14", 2)["total_usd"]
    );
    assert_eq!(page["dearest"][0]["id"], "of-ann");
    let turn = central.ask("lead", "GET", "/api/turn?id=of-ann&turn=2", "").json();
    let result = each(&turn["added"]).find(|it| it["title"] == "results of s/echo").unwrap();
    assert_eq!(result["turns"], 2);
    for query in ["from=June", "from=2026-06-02&to=2026-06-01"] {
        assert_eq!(central.ask("lead", "GET", &format!("/api/overview?{query}"), "").status(), 400);
    }
    for query in [
        "from=0001-01-01&to=9999-12-31&step=day",
        "to=-009999-01-01",
        "from=9999-12-31",
        "from=-009999-01-02&to=9999-12-31",
    ] {
        for view in ["overview", "courses"] {
            assert_eq!(
                central.ask("lead", "GET", &format!("/api/{view}?{query}"), "").status(),
                200,
                "{query}"
            );
        }
    }
}

#[test]
fn silent_users_and_budgets_reach_the_page_the_report_and_the_metrics() {
    let central = fleet("[[budgets]]\nteam = 'blue'\nperiod = 'month'\ntotal_usd = 0.1");
    let page = central.overview("lead", "", 5);
    assert_eq!(
        page["pushers"]["silent"],
        json!([{"user": "bob", "team": "red", "last_push": null, "last_turn": null, "silent": true}])
    );
    assert_eq!(page["budgets"][0]["exceeded"], true);
    let metrics = central.ask("lead", "GET", "/metrics", "").text();
    let value = |name: &str| {
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap_or_else(|| panic!("{name}: {metrics}"))
            .trim()
            .parse::<f64>()
            .unwrap()
    };
    assert_near(
        value(r#"ctxtax_bill_usd_total{host="claude-code",team="red"}"#),
        usd(&row(&page["by"]["team"]["rows"], "red")["total_usd"]),
    );
    assert_near(
        value(r#"ctxtax_spent_usd{team="blue",period="month",part="bill"}"#),
        usd(&page["budgets"][0]["total_usd"]),
    );
    assert_eq!(value(r#"ctxtax_budget_usd{team="blue",period="month",part="bill"}"#), 0.1);
    assert_eq!(value(r#"ctxtax_pushers{team="red",state="silent"}"#), 1.0);
    assert!(!metrics.contains("cyd") && !metrics.contains("shop"));

    central.home.write("strict.toml", "silent_after = '1ms'");
    let report = central.home.run(&["report", "--config", "strict.toml"]).stdout;
    assert!(report.contains("nothing has been pushed lately by 2 users (ann, cyd)"), "{report}");
}

#[test]
fn advice_for_one_team_becomes_a_policy_or_a_trial_that_a_proxy_follows() {
    let (central, home) = (fleet(""), Home::new());
    let wordy = |number| json!({"name": format!("tool_{number}"), "description": "Does a thing at length. ".repeat(80), "inputSchema": {"type": "object"}});
    let server = Server::new(Offer {
        tools: (0..60).map(wordy).chain([tool("echo")]).collect(),
        ..Offer::legacy(&[])
    });
    let mut proxy = home.proxy(&server.entry("big"), &[]).greeted_as("gemini-cli-mcp-client");
    proxy.host.result(
        "tools/call",
        json!({"name": "echo", "arguments": {"text": "hi"}, "_meta": {"ctxtax/turn": 30}}),
    );
    proxy.finish();
    central.take(&home, "bob");
    // This machine's own servers are not asked.
    central
        .home
        .write(".gemini/settings.json", r#"{"mcpServers": {"local": {"command": "false"}}}"#);
    central.home.write(".config/ctxtax/policy.toml", "withhold_projects = true");
    let advice = central.home.json(&[
        "advise",
        "--team",
        "red",
        "--host",
        "gemini-cli",
        "--write-policy",
        "--write-trial",
    ]);
    assert_eq!((&advice["servers"], &advice["conversations"]), (&json!(["big"]), &json!(1)));
    assert_eq!(central.home.json(&["advise", "--team", "blue"])["servers"], json!(["other", "s"]));

    let listed_to = |host: &str, policy: &str| {
        assert!(central.home.read(policy).contains("withhold_projects = true"));
        home.write(".config/ctxtax/policy.toml", central.home.read(policy));
        let mut proxy = home.command(&["proxy", "--config", "ctxtax.toml", "--host", host]);
        proxy.env("CTXTAX_HOST_START", format!("{:?}", std::time::Instant::now()));
        Proxy::spawn(proxy).greeted().tool_names()
    };
    let listed = |policy: &str| listed_to("gemini-cli", policy);
    assert_eq!(
        listed_to("claude-code", "policy.toml").len(),
        61,
        "advice for one host leaves the others"
    );
    let advised = listed("policy.toml");
    assert!(advised.len() < 10, "{advised:?}");
    let mut seen = std::collections::BTreeSet::new();
    eventually("both arms", || {
        (seen.insert(listed("trial.toml")) && seen.len() == 2).then_some(())
    });
    assert!(seen.contains(&advised) && seen.iter().any(|tools| tools.len() == 61));
}

#[test]
fn each_day_of_a_long_conversation_has_the_reports_servers_and_its_own_budget() {
    let central = fleet("[[budgets]]\nteam = 'red'\nperiod = 'week'\ntotal_usd = 0.01");
    for (day, turns, week) in [("2026-06-01", 2, "2026-W23"), ("2026-06-16", 1, "2026-W25")] {
        let page = central.overview("lead", &format!("?from={day}&to={day}"), turns);
        let report = central.home.json(&["report", "--since", day, "--until", day]);
        for server in ["s", "other"] {
            let (shown, reported) =
                (row(&page["servers"]["rows"], server), row(&report["by_server"], server));
            assert_eq!(shown["cumulative"], reported["cumulative"]);
            assert_near(usd(&shown["usd"]), usd(&reported["usd"]));
        }
        assert_eq!(row(&page["budgets"], week)["exceeded"], true);
    }
}

#[test]
fn a_few_unpriced_turns_do_not_take_the_dollars_out_of_the_advice() {
    let home = Home::new();
    ["a", "b", "c"].into_iter().for_each(|id| Logged::new(id, &TIMES).write(&home));
    Logged { model: "acme-9", ..Logged::new("odd", &TIMES[1..]) }.write(&home);
    home.json(&["import"]);
    let advice = home.json(&["advise"]);
    assert_eq!([&advice["conversations"], &advice["left_out"]], [3, 1]);
    assert!(usd(&advice["plan"]["bill_before_usd"]) > 0.0);
}

#[test]
fn advice_goes_by_whether_the_fleets_host_did_defer() {
    let central = fleet("");
    let modes = |flags: &[&str]| {
        central.home.json(&[&["advise"], flags].concat())["alternatives"].as_array().unwrap().len()
    };
    assert!(modes(&[]) > 2);
    assert_eq!(modes(&["--host", "claude-code"]), modes(&[]));
}
