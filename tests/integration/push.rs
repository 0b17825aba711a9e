//! Pushing ledgers to a dashboard.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::fleet::*;
use crate::support::*;

const MONDAY: [&str; 4] = [
    "2026-06-01T10:00:00Z",
    "2026-06-01T10:01:00Z",
    "2026-06-01T10:02:00Z",
    "2026-06-09T10:00:00Z",
];

fn laptop(id: &str, turns: usize) -> Home {
    let home = Home::new();
    Logged::new(id, &MONDAY[..turns]).write(&home);
    home
}

fn parcel_of(laptop: &Home) -> Value {
    push(laptop, "nobody", &["http://127.0.0.1:1", "--import", "--dry-run"]).json()
}

fn assert_sum(central: &Value, laptops: &[&Value]) {
    for key in ["turns", "cumulative"] {
        assert_eq!(
            usd(&central[key]),
            laptops.iter().map(|it| usd(&it[key])).sum::<f64>(),
            "{key}"
        );
    }
    for key in ["usd", "total_usd"] {
        assert_near(usd(&central[key]), laptops.iter().map(|it| usd(&it["cost"][key])).sum());
        assert!(usd(&central[key]) > 0.0);
    }
}

#[test]
fn three_laptops_add_up_through_a_restart_and_a_dropped_reply() {
    let mut central = Central::new("");
    // All three have a conversation of the same name, with turns of the same ids.
    let laptops = [("ann", laptop("c", 2)), ("bob", laptop("c", 3)), ("cyd", laptop("c", 4))];
    let (origin, drops) = (Arc::new(Mutex::new(central.dashboard.origin())), AtomicBool::new(true));
    let relay = HttpMock::new({
        let origin = origin.clone();
        move |request| {
            let (request, url) = (request.clone(), format!("{}/push", origin.lock()));
            let forward = move || {
                http(
                    "POST",
                    &url,
                    &[("authorization", request.header("authorization"))],
                    &request.body,
                )
                .text()
            };
            let reply = tokio::task::block_in_place(|| std::thread::spawn(forward).join().unwrap());
            if drops.swap(false, Ordering::Relaxed) {
                HttpReply::status(502)
            } else {
                HttpReply::json(reply)
            }
        }
    });
    let push_all = || {
        let pushed = |(user, home): &(&str, Home)| {
            push(home, user, &[&relay.origin, "--import", "--json"]).json()
        };
        laptops.each_ref().map(pushed).map(|it| [it["turns"].clone(), it["new_events"].clone()])
    };
    assert_eq!(json!(push_all()), json!([[2, 0], [3, 3], [4, 4]]));
    assert_eq!(json!(push_all()), json!([[0, 0], [0, 0], [0, 0]]));

    // The first conversation grows while the dashboard is away.
    let away = central.dashboard.origin();
    central.dashboard.stop();
    Logged::new("c", &MONDAY).write(&laptops[0].1);
    let failed = push(&laptops[0].1, "ann", &[&away, "--import"]);
    assert!(failed.status == 2 && failed.stderr.contains("Nothing is lost"), "{}", failed.stderr);
    central.dashboard = Central::start(&central.home);
    *origin.lock() = central.dashboard.origin();
    // Its second turn has gained a call.
    assert_eq!(json!(push_all()), json!([[3, 3], [0, 0], [0, 0]]));
    let again = push(&laptops[1].1, "bob", &[&relay.origin, "--again", "--json"]).json();
    assert_eq!([&again["turns"], &again["new_events"]], [3, 0]);

    let (report, [ann, bob, cyd]) =
        (central.home.json(&["report"]), laptops.each_ref().map(|it| it.1.json(&["report"])));
    for (user, own) in [("ann", &ann), ("bob", &bob), ("cyd", &cyd)] {
        assert_sum(row(&report["by_user"], user), &[own]);
    }
    assert_sum(row(&report["by_team"], "red"), &[&ann, &bob]);
    assert_sum(row(&report["by_team"], "blue"), &[&cyd]);
    assert_sum(&central.overview("lead", "", 11), &[&ann, &bob, &cyd]);
    assert_eq!(central.home.json(&["report", "--user", "bob"])["by_tool"], bob["by_tool"]);
}

#[test]
fn a_caller_writes_only_as_itself_and_reads_only_with_observe() {
    let central = Central::new("");
    let ann = laptop("c", 3);
    let mut forged = parcel_of(&ann);
    central.take(&ann, "ann");
    let before = central.home.json(&["report", "--user", "ann"]);
    (forged["sources"][0]["team"], forged["sources"][0]["user_name"]) =
        (json!("red"), json!("ann"));
    forged["surfaces"][0]["tools"][0]["tokens"] = json!(1);
    for turn in forged["turns"].as_array_mut().unwrap() {
        (turn["fullness"], turn["input"]) = (json!(1_000_000), json!(1));
    }
    let receipt = central.ask("cyd", "POST", "/push", &forged.to_string()).json();
    assert_eq!([&receipt["user"], &receipt["team"]], ["cyd", "blue"]);
    let after = central.home.json(&["report", "--user", "ann"]);
    assert_eq!([&after["cost"], &after["by_tool"]], [&before["cost"], &before["by_tool"]]);

    for path in ["/", "/api/overview", "/api/trial", "/metrics", "/mcp"] {
        assert_eq!(central.ask("ann", "GET", path, "").status(), 403, "{path}");
    }
    assert_eq!(central.ask("ann", "GET", "/push", "").status(), 405);
    for (caller, said) in
        [("lead", "lacks the permission `push`"), ("stranger", "check CTXTAX_PUSH_TOKEN")]
    {
        assert!(push(&ann, caller, &[&central.dashboard.origin()]).stderr.contains(said));
    }
    let open = Home::new();
    let dashboard = open.start(&["dashboard", "--listen", "0"]);
    assert!(push(&ann, "ann", &[&dashboard.origin()]).stderr.contains("[callers.NAME]"));
    assert!(
        push(&ann, "ann", &["http://ctxtax.example.com", "--dry-run"])
            .stderr
            .contains("plain HTTP")
    );
    assert!(ann.run(&["push", &dashboard.origin()]).stderr.contains("no token"));
    assert!(
        push(&central.home, "ann", &[&dashboard.origin()])
            .stderr
            .contains("others push to this ledger")
    );
}

#[test]
fn a_parcel_that_is_broken_or_beyond_a_limit_is_refused_whole() {
    let (central, good) = (Central::new(""), parcel_of(&laptop("c", 2)));
    let with = |pointer: &str, value: Value| {
        let mut parcel = good.clone();
        *parcel.pointer_mut(pointer).unwrap() = value;
        parcel.to_string()
    };
    let cases = [
        ("[".to_owned(), "no push"),
        ("{}".to_owned(), "no `version`"),
        (json!({"version": 2, "turns": 1}).to_string(), "upgrade the dashboard"),
        (with("/turns/1/input", json!(u64::MAX)), "above the limit"),
        (with("/turns/1/ended", json!(-1)), "before 1970"),
        (with("/turns/1/carried", json!("[[1]]")), "`carried`"),
        (with("/sources", json!([])), "source is missing"),
        (with("/surfaces/0/surface/base", json!(7)), "before its base"),
        (with("/surfaces/0/surface/mode", json!("made up")), "mode is not known"),
        (with("/turns", json!(vec![&good["turns"][0]; 2001])), "more than 2000"),
    ];
    for (body, said) in cases {
        let response = central.ask("ann", "POST", "/push", &body);
        assert_eq!((response.status(), said), (400, said));
        assert!(response.text().contains(said), "{said}");
    }
    let padded = |bytes: usize| good.to_string() + &" ".repeat(bytes - good.to_string().len());
    assert_eq!(central.ask("ann", "POST", "/push", &padded((16 << 20) + 1)).status(), 413);
    assert_eq!(central.ask("ann", "POST", "/push", &padded(16 << 20)).json()["new_events"], 2);
}

#[test]
fn no_figure_that_a_parcel_may_have_breaks_the_report() {
    let (central, good) = (Central::new(""), parcel_of(&laptop("c", 3)));
    let mut sent = 0;
    for pointer in ["/turns/1", "/surfaces/0/surface", "/surfaces/0/tools/0", "/sources/0"] {
        for key in good.pointer(pointer).unwrap().as_object().unwrap().keys() {
            for figure in [0_u64, 1 << 44] {
                let mut parcel = good.clone();
                parcel.pointer_mut(pointer).unwrap()[key] = json!(figure);
                sent += 1;
                for turn in parcel["turns"].as_array_mut().unwrap() {
                    (turn["writer"], turn["conversation"]) = (json!(sent), json!(sent));
                }
                assert!(
                    [200, 400].contains(
                        &central.ask("ann", "POST", "/push", &parcel.to_string()).status()
                    )
                );
            }
        }
    }
    assert!(usd(&central.home.json(&["report"])["turns"]) > 200.0);
    for view in ["overview", "conversation", "tools", "advice", "meter"] {
        assert_eq!(central.ask("lead", "GET", &format!("/api/{view}"), "").status(), 200, "{view}");
    }
}

#[test]
fn a_dry_run_prints_the_very_bytes_and_names_can_be_withheld() {
    let home = laptop("c", 3);
    let mock = HttpMock::new(|_| {
        HttpReply::json(
            json!({"version": 1, "user": "u", "team": "t", "new_events": 3, "before_prune": 0}),
        )
    });
    let shown = push(&home, "ann", &[&mock.origin, "--import", "--dry-run"]).stdout;
    assert!(
        mock.requests().is_empty()
            && shown.contains("shop")
            && !shown.contains("secret")
            && !shown.contains("/srv")
    );
    assert_eq!(
        push(&home, "ann", &[&mock.origin]).stdout,
        "Pushed 3 turns and 0 proxied calls as u of team t.\n"
    );
    assert_eq!(shown, mock.requests()[0].body.clone() + "\n");

    let central = Central::new("[listener]\nhash_users = 'a-secret-of-some-length'");
    home.write(".config/ctxtax/policy.toml", "withhold_projects = true");
    let user = central.take(&home, "ann")["user"].take();
    let report = central.home.json(&["report"]);
    assert_eq!(
        [&report["by_user"][0]["name"], &report["by_project"][0]["name"]],
        [&user, &json!("(none)")]
    );
    central.home.json(&["ledger", "copy", &central.home.ledger(), "--ledger", "whole"]);
    let stored =
        String::from_utf8_lossy(&std::fs::read(central.home.path("whole")).unwrap()).into_owned();
    assert!(
        stored.contains(user.as_str().unwrap())
            && !stored.contains("annred")
            && !stored.contains("shop")
    );
    assert_eq!(user.as_str().unwrap().len(), 16);

    home.write(".config/ctxtax/policy.toml", "withhold_projects = 'yes");
    assert!(push(&home, "ann", &[&mock.origin]).stderr.contains("while the policy is broken"));
}

/// The call of a conversation's first turn, through a proxy. Gives the times of its two turns.
fn call_through(proxy: &mut Proxy) -> [String; 2] {
    let now = || humantime::format_rfc3339_micros(std::time::SystemTime::now()).to_string();
    let first = now();
    proxy.host.result("tools/call", json!({"name": "echo", "arguments": {"n": 1, "text": "hi"}, "_meta": {"claudecode/toolUseId": "toolu_1"}}));
    [first, now()]
}

#[test]
fn calls_that_were_pushed_first_join_their_logged_turns_later() {
    let (central, home, server) = (Central::new(""), Home::new(), Server::legacy(&["echo"]));
    let mut proxy = home.proxy(&server.entry("s"), &[]).greeted_as("claude-code");
    let times = call_through(&mut proxy);
    proxy.finish();
    assert_eq!(central.take(&home, "ann")["calls"], 1);
    assert_eq!(central.overview("lead", "", 2)["turn_sources"], json!(["inferred"]));
    Logged::new("c", &[&times[0], &times[1]]).write(&home);
    central.take(&home, "ann");
    // Another user's turn has the same id, and must not take the call.
    let other = Home::new();
    Logged::new("d", &[&times[0], &times[1]]).write(&other);
    central.take(&other, "bob");
    assert_eq!(central.overview("lead", "", 4)["turn_sources"], json!(["logged"]));
    let (own, pushed) = (home.json(&["report"]), central.home.json(&["report", "--user", "ann"]));
    assert_eq!([&pushed["cost"], &pushed["by_tool"]], [&own["cost"], &own["by_tool"]]);
}

#[test]
fn a_call_through_the_teams_proxy_joins_the_turn_that_its_caller_pushes() {
    let (central, home, server) =
        (Central::new(""), Home::new(), Server::new(Offer::modern(&["echo"])));
    central
        .home
        .write("team.toml", server.entry("s") + &CONFIG.replace("[\"push\"]", "[\"call\"]"));
    let mut proxy = central.home.start(&["proxy", "--config", "team.toml", "--listen", "0"]);
    let now = || humantime::format_rfc3339_micros(std::time::SystemTime::now()).to_string();
    let (url, first, bearer) =
        (format!("{}/mcp", proxy.origin()), now(), format!("Bearer {}", token("ann")));
    let call = json!({"name": "echo", "arguments": {"text": "hi"}, "_meta": {"claudecode/toolUseId": "toolu_1"}});
    crate::http_hosts::post_modern_with(&url, &[("authorization", &bearer)], "tools/call", call)
        .json();
    proxy.stop();
    assert_eq!(row(&central.home.json(&["report"])["by_user"], "ann")["turns"], 2);
    Logged::new("c", &[&first, &now()]).write(&home);
    central.take(&home, "ann");
    let report = central.home.json(&["report"]);
    assert_eq!(
        (&report["turns"], &report["conversations"][0]["turn_source"]),
        (&json!(2), &json!("logged"))
    );
}

#[test]
fn a_call_without_an_id_joins_its_turn_although_two_machines_sealed_their_arguments() {
    let (central, home, server) =
        (Central::new(""), Home::new(), Server::new(Offer::modern(&["echo"])));
    central
        .home
        .write("team.toml", server.entry("s") + &CONFIG.replace("[\"push\"]", "[\"call\"]"));
    let mut proxy = central.home.start(&["proxy", "--config", "team.toml", "--listen", "0"]);
    let now = || humantime::format_rfc3339_micros(std::time::SystemTime::now()).to_string();
    let (url, first, bearer) =
        (format!("{}/mcp", proxy.origin()), now(), format!("Bearer {}", token("ann")));
    let call = json!({"name": "echo", "arguments": {"n": 1}});
    crate::http_hosts::post_modern_with(&url, &[("authorization", &bearer)], "tools/call", call)
        .json();
    proxy.stop();
    Logged::new("c", &[&first, &now()]).write(&home);
    central.take(&home, "ann");
    assert_eq!(central.home.json(&["report"])["turns"], 2);
}

#[test]
fn no_digest_in_a_push_can_be_made_again_from_a_guess() {
    use sha2::Digest;
    let plain = i64::from_be_bytes(sha2::Sha256::digest(r#"{"n":1}"#)[..8].try_into().unwrap());
    let server = Server::legacy(&["echo"]);
    let digests = || {
        let home = laptop("c", 2);
        let mut proxy = home.proxy(&server.entry("s"), &["--ledger", "own.sqlite"]).greeted();
        proxy.call("echo", json!({"n": 1}));
        proxy.finish();
        let ledger = rusqlite::Connection::open(home.path("own.sqlite")).unwrap();
        let stored: i64 =
            ledger.query_row("SELECT arguments_digest FROM calls", [], |row| row.get(0)).unwrap();
        assert_ne!(stored, plain);
        let pushed = push(
            &home,
            "ann",
            &["http://127.0.0.1:1", "--import", "--dry-run", "--ledger", "own.sqlite"],
        );
        let parcel = pushed.json();
        assert!(
            !pushed.stdout.contains(&plain.to_string())
                && !pushed.stdout.contains(&home.read(".local/share/ctxtax/digest-key"))
        );
        assert_eq!(parcel["calls"][0]["arguments_digest"], stored);
        assert!(
            parcel["turns"].to_string().contains(&stored.to_string()),
            "the logged call has the same"
        );
        [
            stored,
            parcel["served"][0]["server_set"].as_i64().unwrap(),
            parcel["served"][0]["surface"].as_i64().unwrap(),
        ]
    };
    let (one, other) = (digests(), digests());
    assert!(one.iter().all(|digest| !other.contains(digest)), "each machine has a key of its own");
}

#[test]
fn what_was_copied_or_pruned_is_not_booked_again() {
    let (central, home) = (Central::new(""), laptop("c", 3));
    home.json(&["import"]);
    central.home.json(&["ledger", "copy", &home.ledger()]);
    Logged::new("d", &MONDAY[..2]).write(&home);
    assert_eq!(central.take(&home, "ann")["new_events"], 2);
    let before = central.home.json(&["report"]);
    assert_eq!(central.home.json(&["ledger", "prune", "--older-than", "2026-06-02"])["events"], 5);
    let again = push(&home, "ann", &[&central.dashboard.origin(), "--again"]).stdout;
    assert!(again.contains("pruned past them: 5 events"), "{again}");
    let after = central.home.json(&["report"]);
    for key in ["turns", "by_user", "by_team", "by_day", "by_model"] {
        assert_eq!(after[key], before[key], "{key}");
    }
    assert_eq!(central.overview("red-lead", "", 2)["dearest"], json!([]));
}

#[test]
fn a_long_history_goes_in_several_requests_and_resumes() {
    let (central, home) = (Central::new(""), Home::new());
    let times: Vec<_> = (0..2100).map(claude_log::time).collect();
    for (number, some) in times.chunks(300).enumerate() {
        let (id, some) = (format!("c{number}"), Vec::from_iter(some.iter().map(String::as_str)));
        Logged { tool: None, ..Logged::new(&id, &some) }.write(&home);
    }
    let requests = std::sync::atomic::AtomicUsize::new(0);
    let receipt =
        json!({"version": 1, "user": "u", "team": "t", "new_events": 0, "before_prune": 0});
    let mock = HttpMock::new(move |_| match requests.fetch_add(1, Ordering::Relaxed) {
        1 => HttpReply::status(403),
        _ => HttpReply::json(&receipt),
    });
    assert_eq!(push(&home, "ann", &[&mock.origin, "--import"]).status, 2);
    assert_eq!(push(&home, "ann", &[&mock.origin, "--json"]).json()["turns"], 100);

    let pushed = central.take(&home, "ann");
    assert_eq!([&pushed["requests"], &pushed["new_events"]], [2, 2100]);
    central.overview("lead", "", 2100);
    // An old conversation, which the dashboard has only as totals by now, gains a turn.
    let longer = Vec::from_iter(times[..301].iter().map(String::as_str));
    Logged { tool: None, ..Logged::new("c0", &longer) }.write(&home);
    central.take(&home, "ann");
    assert_sum(&central.overview("lead", "", 2101), &[&home.json(&["report"])]);
    let [old, turn] = ["conversation", "turn"]
        .map(|view| central.ask("lead", "GET", &format!("/api/{view}?id=c1&turn=300"), "").json());
    assert_eq!([&old["chosen"]["turns"], &turn["turn"]], [300, 300]);
}

#[test]
fn one_key_in_the_policy_makes_a_proxy_import_and_push() {
    let (central, home, server) = (Central::new(""), laptop("c", 3), Server::legacy(&["echo"]));
    home.write(".config/ctxtax/policy.toml", format!("push = '{}'", central.dashboard.origin()));
    let push_check = || {
        let checks = home.run(&["doctor", "--json"]).json()["checks"].take();
        checks.as_array().unwrap().iter().find(|it| it["kind"] == "push").unwrap()["status"].clone()
    };
    assert_eq!(push_check(), "failed");
    home.write(".config/ctxtax/push-token", format!("\u{feff}{}\r\n", token("ann")));
    // A ledger in PostgreSQL is never pushed by itself.
    let mut proxy = home.proxy(&server.entry("s"), &["--ledger", "own.sqlite"]).greeted();
    central.overview("lead", "", 3);
    proxy.call("echo", json!({"text": "hi"}));
    proxy.finish();
    assert_eq!(central.overview("lead", "", 5)["by"]["user"]["rows"][0]["name"], "ann");
    eventually("a good push", || (push_check() == "ok").then_some(()));
}

#[test]
fn a_proxy_still_pushes_after_its_program_was_replaced() {
    let (central, home, server) = (Central::new(""), Home::new(), Server::legacy(&["echo"]));
    home.write(".config/ctxtax/policy.toml", format!("push = '{}'", central.dashboard.origin()));
    home.write(".config/ctxtax/push-token", token("ann"));
    home.write("ctxtax.toml", server.entry("s"));
    let install = || {
        let script = format!("cp {} new && mv new ctxtax", env!("CARGO_BIN_EXE_ctxtax"));
        assert!(
            std::process::Command::new("sh")
                .args(["-c", &script])
                .current_dir(home.path(""))
                .status()
                .unwrap()
                .success()
        );
    };
    install();
    let entry =
        json!({"command": home.path("ctxtax"), "args": ["proxy", "--config", "ctxtax.toml"]});
    let mut proxy = crate::support::hosts::launch(&home, &entry);
    install();
    proxy.call("echo", json!({"text": "hi"}));
    proxy.finish();
    assert_eq!(central.overview("lead", "", 2)["by"]["user"]["rows"][0]["name"], "ann");
}

#[test]
fn laptops_that_write_directly_name_their_team_in_the_policy() {
    let (central, server) = (Home::new(), Server::legacy(&["echo"]));
    for (team, id) in [("red", "c"), ("blue", "d")] {
        let home = laptop(id, 3);
        home.write(
            "policy.toml",
            format!("ledger = '{}'\nteam = '{team}'\nuser = '${{LOGIN}}'", central.ledger()),
        );
        let command = |arguments: &[&str]| {
            let mut command = home.command(arguments);
            command
                .env_remove("CTXTAX_LEDGER")
                .env("CTXTAX_POLICY", "policy.toml")
                .env("LOGIN", id);
            command
        };
        assert_eq!(Outcome::of(&mut command(&["import"])).status, 0);
        home.write("ctxtax.toml", server.entry("s"));
        let mut proxy = Proxy::spawn(command(&["proxy", "--config", "ctxtax.toml"])).greeted();
        proxy.call("echo", json!({"text": "hi"}));
        proxy.finish();
    }
    let rows = central.json(&["report", "--by", "team,user"])["rows"].take();
    let mut rows = Vec::from_iter(
        rows.as_array()
            .unwrap()
            .iter()
            .map(|it| format!("{} {} {}", it["team"], it["user"], it["turns"])),
    );
    rows.sort();
    assert_eq!(rows, [r#""blue" "d" 5"#, r#""red" "c" 5"#]);
}

#[test]
fn withholding_also_applies_to_a_project_that_was_pushed_before() {
    let (central, home) = (Central::new(""), laptop("c", 2));
    let project_after = |flags: &[&str]| {
        push(
            &home,
            "ann",
            &[&[&*central.dashboard.origin(), "--import", "--again"], flags].concat(),
        );
        Value::from_iter(
            central.home.json(&["report"])["by_project"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["name"].clone()),
        )
    };
    assert_eq!(project_after(&[]), json!(["shop"]));
    assert_eq!(project_after(&["--withhold-projects"]), json!(["(none)"]));
    assert_eq!(project_after(&[]), json!(["shop"]));
}

#[test]
fn a_token_of_another_user_is_pointed_out() {
    let (central, home) = (Central::new(""), laptop("c", 2));
    let continuity =
        ["ann", "ann", "bob", "bob"].map(|caller| central.take(&home, caller)["continuity"].take());
    assert_eq!(continuity, ["unbroken", "unbroken", "other-user", "unbroken"]);
    central.home.json(&["ledger", "prune", "--older-than", "2026-06-02"]);
    assert_eq!(push(&home, "bob", &[&central.dashboard.origin(), "--again"]).status, 0);
    assert_eq!(central.home.json(&["report"])["turns"], 2);
}

#[test]
fn a_dashboard_that_was_restored_from_a_backup_gets_what_it_lost() {
    let (mut central, home) = (Central::new(""), laptop("c", 1));
    let origin = central.dashboard.origin();
    central.take(&home, "ann");
    central.home.json(&["ledger", "copy", &central.home.ledger(), "--ledger", "backup.sqlite"]);
    Logged::new("d", &MONDAY[..2]).write(&home);
    central.take(&home, "ann");
    for (ledger, new_events) in [("backup.sqlite", 2), ("new.sqlite", 3)] {
        central.dashboard.stop();
        let address = origin.trim_start_matches("http://");
        central.dashboard = central.home.start(&[
            "dashboard",
            "--listen",
            address,
            "--config",
            "fleet.toml",
            "--ledger",
            ledger,
        ]);
        let pushed = central.take(&home, "ann");
        assert_eq!(
            json!([pushed["continuity"], pushed["new_events"]]),
            json!(["lost", new_events])
        );
        assert_eq!(central.home.json(&["report", "--ledger", ledger])["turns"], 3);
        assert_eq!(central.take(&home, "ann")["turns"], 0);
    }
}

#[test]
fn what_was_pushed_is_not_copied_or_imported_again() {
    let (central, home) = (Central::new(""), laptop("c", 2));
    central.take(&home, "ann");
    let copied = central.home.run(&["ledger", "copy", &home.ledger()]);
    assert!(copied.stderr.contains("would count twice"), "{}", copied.stderr);
    Logged::new("d", &MONDAY[..1]).write(&home);
    assert_eq!(home.json(&["import", "--ledger", &central.home.ledger()])["new_turns"], 1);
    central.take(&home, "ann");
    assert_eq!(central.home.json(&["report"])["turns"], 3);
}

#[test]
fn what_was_written_directly_and_pruned_is_not_pushed_again() {
    let (central, home) = (Central::new(""), laptop("c", 3));
    home.json(&["import", "--ledger", &central.home.ledger()]);
    central.home.json(&["ledger", "prune", "--older-than", "2026-06-02"]);
    assert_eq!(central.take(&home, "ann")["before_prune"], 3);
    assert_eq!(central.home.json(&["report"])["turns"], 3);
}

#[test]
fn withholding_reaches_what_was_pushed_for_an_earlier_team() {
    let (mut central, home) = (Central::new(""), laptop("c", 2));
    central.take(&home, "ann");
    central.dashboard.stop();
    central.home.write("fleet.toml", CONFIG.replace(r#"team = "red""#, r#"team = "blue""#));
    central.dashboard = Central::start(&central.home);
    push(&home, "ann", &[&central.dashboard.origin(), "--again", "--withhold-projects"]);
    let rows = central.home.json(&["report", "--by", "team,project"])["rows"].take();
    assert_eq!(
        json!([rows[0]["team"], rows[0]["project"], rows[1]]),
        json!(["red", "(none)", null])
    );
}
