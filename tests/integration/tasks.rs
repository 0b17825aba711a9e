//! `bench` with a real agent, its tasks and their checks.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::fleet::{assert_near, row, usd};
use crate::support::*;

const ONE_RUN: [&str; 6] = ["--mode", "always-on", "--filter", "without", "--repeats", "1"];
const TWO_MODES: [&str; 4] = ["--mode", "deferred", "--filter", "without"];

/// Tasks named `t0` and so on, on the demo's `support` server. `more` is in each.
fn scenario(agent: &str, count: usize, more: &str) -> String {
    let tasks = (0..count).map(|number| {
        format!(
            "[[tasks]]\nname = 't{number}'\nprompt = 'Do $(it) {{{{model}}}} {number}'\n{more}\n"
        )
    });
    format!(
        "version = 1\n[agent]\n{agent}\n[servers.support]\ndemo = 'support'\n{}",
        String::from_iter(tasks)
    )
}

fn shell(script: &str) -> String {
    format!("command = ['sh', '-c', '''{script}''']")
}

/// A line of shell that greets the run's proxy, makes these calls and hangs up.
fn told_to_the_proxy(calls: &[Value]) -> String {
    let requests = [("initialize", &greeting("2025-06-18", json!({})))]
        .into_iter()
        .chain(calls.iter().map(|it| ("tools/call", it)))
        .enumerate()
        .map(|(id, (method, params))| {
            format!(
                "'{}' ",
                json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
            )
        })
        .collect::<String>();
    format!(
        r#"printf '%s\n' {requests}| eval "$(echo '{{{{mcp_program}}}} {{{{mcp_args}}}}' | tr -d ,)" > /dev/null "#
    )
}

fn bench(home: &Home, args: &[&str]) -> (Outcome, Value) {
    let outcome = home.run(&[&["bench", "s.toml", "--json"], args].concat());
    assert!(!outcome.stdout.is_empty(), "{}", outcome.stderr);
    let result = outcome.json()["scenarios"][0].take();
    (outcome, result)
}

/// A model that makes `call` once, and then says `answer`. It refuses the requests that `refuses`.
fn model(
    call: Value,
    answer: &'static str,
    refuses: impl Fn(&HttpRequest) -> bool + Send + Sync + 'static,
) -> HttpMock {
    HttpMock::new(move |request| {
        if refuses(request) {
            return HttpReply {
                status: 400,
                ..HttpReply::json(json!({"error": "no, sk-secret-key"}))
            };
        }
        let call = if request.body.contains("\"call_tool\"") {
            json!({"name": "call_tool", "arguments": call})
        } else {
            call.clone()
        };
        let block = match request.body.contains("tool_result") {
            true => json!({"type": "text", "text": answer}),
            false => {
                json!({"type": "tool_use", "id": "1", "name": call["name"], "input": call["arguments"]})
            }
        };
        HttpReply::json(
            json!({"content": [block], "usage": {"input_tokens": request.body.len(), "output_tokens": 10}}),
        )
    })
}

fn with_model(home: &Home, api: &HttpMock, args: &[&str]) -> (Outcome, Value) {
    bench(
        home,
        &[&["--model-url", &api.origin, "--model", "claude-sonnet-4-5", "--repeats", "1"], args]
            .concat(),
    )
}

fn listing() -> Value {
    json!({"name": "list_tickets", "arguments": {"limit": 1}})
}

#[test]
fn each_run_has_a_new_folder_its_prompt_and_its_mode_and_the_check_reads_the_output() {
    let home = Home::new();
    let agent = shell(
        r#"[ "$(ls)" = made ] && touch done && echo "$CTXTAX_PROMPT" && grep -q always-on "$(dirname "$CTXTAX_MCP_CONFIG")/config" && echo plain"#,
    );
    let check = r#"check = ['sh', '-c', 'read -r prompt && read -r mode && [ -f done ] && [ "$prompt" = "Do \$(it) {{model}} ${CTXTAX_TASK#t}" ] || ! echo "no <b>" >&2']"#;
    home.write("s.toml", scenario(&agent, 5, &format!("setup = ['touch', 'made']\n{check}")));
    let (outcome, result) =
        bench(&home, &[&TWO_MODES[..], &["--html", "page.html", "--repeats", "2"]].concat());
    assert_eq!(
        Vec::from_iter(each(&result["runs"]).map(|it| &it["model"]["successes"])),
        [10, 0],
        "{result}"
    );
    let comparison = &result["comparisons"][0];
    assert_eq!(
        (outcome.status, &comparison["mode"], &comparison["verdict"], &comparison["tasks"]),
        (1, &json!("deferred"), &json!("worse"), &json!(5))
    );
    assert_eq!(
        (&comparison["success"]["estimate"], &result["runs"][0]["is_bill_modelled"]),
        (&json!(-1.0), &json!(true))
    );
    assert!(
        result["runs"][1]["tasks"][0]["reason"]
            .as_str()
            .unwrap()
            .ends_with("its check exited with 1: no <b>")
    );
    let page = home.read("page.html");
    assert!(
        page.contains("Worse than always-on: deferred.")
            && page.contains("<td>t4</td><td>2/2</td><td>0/2</td>")
            && !page.contains("<b>"),
        "{page}"
    );
    assert_eq!(std::fs::read_dir(home.path(".local/share/ctxtax/bench")).unwrap().count(), 0);
}

#[test]
fn a_few_misses_are_no_failure_and_a_sure_fall_from_the_baseline_is() {
    let home = Home::new();
    let passing = |count: u32| {
        home.write(
            "s.toml",
            scenario(
                &shell("true"),
                40,
                &format!("check = ['sh', '-c', '[ ${{CTXTAX_TASK#t}} -lt {count} ]']"),
            ),
        )
    };
    let flags = ONE_RUN;
    passing(37);
    let (outcome, _) = bench(&home, &flags);
    home.write("before.json", outcome.stdout);
    let gated =
        [&["bench", "s.toml", "--markdown", "--baseline", "before.json"], &flags[..]].concat();
    passing(36);
    let outcome = home.run(&gated);
    assert!(
        outcome.status == 0
            && outcome.stdout.contains("| always-on | 36/40 |")
            && outcome.stdout.contains("| t39 | 0/1 |"),
        "{}",
        outcome.stdout
    );
    passing(7);
    let outcome = home.run(&gated);
    assert!(
        outcome.status == 1 && outcome.stderr.contains("7 of 40 passed, down from 37 of 40"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn the_built_in_agent_has_a_system_prompt_a_cache_and_the_providers_bill() {
    let (home, api) = (Home::new(), model(listing(), "It is $42.00.", |_| false));
    home.write(
        "s.toml",
        scenario("system = 'Be brief.'", 2, "expect = 42\nrequires = ['support/list_*']"),
    );
    let (outcome, result) = with_model(
        &home,
        &api,
        &[&TWO_MODES[..], &["--ledger", "kept", "--transcripts", "said"]].concat(),
    );
    assert_eq!(
        (
            outcome.status,
            &result["comparisons"][0]["verdict"],
            &result["runs"][1]["model"]["successes"]
        ),
        (0, &json!("undecided"), &json!(2))
    );
    assert!(
        result["comparisons"][0]["tasks_needed"].as_u64() > Some(0)
            && usd(&result["comparisons"][0]["bill"]["estimate"]) < -0.3
    );
    let requests = api.requests();
    assert!(requests.iter().all(|it| it.body.matches("cache_control").count() == 2
        && it.json()["system"][0]["text"].as_str().unwrap().starts_with("Be brief.")));
    let billed: f64 = requests.iter().map(|it| it.body.len() as f64 * 3e-6 + 150e-6).sum();
    assert_near(each(&result["runs"]).map(|it| usd(&it["bill_usd"])).sum(), billed);
    assert_near(
        of_kinds(
            &result["runs"][0],
            &[
                "definition",
                "system",
                "user",
                "arguments",
                "result",
                "output",
                "unexplained",
                "instructions",
            ],
            "total_usd",
        ),
        usd(&result["runs"][0]["bill_usd"]),
    );
    let kept = home.json(&["report", "--ledger", "kept"]);
    assert_near(usd(&kept["cost"]["total_usd"]), billed);
    assert_eq!(row(&kept["by_service"], "bench/s/deferred")["conversations"], 2);
    assert!(home.read("said/s/2-t1.deferred.1.json").contains("It is $42.00."));
}

#[test]
fn a_denied_answer_a_forbidden_call_and_a_change_that_no_step_makes_fail() {
    let scripted = "[servers.support]\ndemo = 'support'\n[[turns]]\nuser = 'How many?'\nexpect = 42\n[[turns.steps]]\nintent = 'list'\ntool = 'list_tickets'".to_owned();
    let deletion = json!({"name": "delete_ticket", "arguments": {"id": "1", "reason": "done"}});
    for (text, call, answer, reason) in [
        (
            scenario("", 1, "expect = 42"),
            listing(),
            "certainly not 42",
            "its answer does not state 42",
        ),
        (
            scenario("", 1, "forbids = ['delete_*']"),
            deletion.clone(),
            "42",
            "it called support/delete_ticket, which is forbidden",
        ),
        (
            scenario("", 1, "requires = ['get_ticket']"),
            listing(),
            "42",
            "it never called get_ticket",
        ),
        (scripted, deletion, "42", "it called support/delete_ticket, which no step does"),
    ] {
        let (home, api) = (Home::new(), model(call, answer, |_| false));
        home.write("s.toml", text);
        let (_, result) = with_model(&home, &api, &TWO_MODES);
        assert_eq!(
            Vec::from_iter(each(&result["runs"]).map(|it| &it["tasks"][0]["reason"])),
            [reason, reason]
        );
    }
}

#[test]
fn a_failure_of_the_endpoint_is_no_wrong_answer_and_only_that_run_is_made_again() {
    static IS_DOWN: AtomicBool = AtomicBool::new(true);
    let (home, api) = (
        Home::new(),
        model(listing(), "42", |it| it.body.contains("}} 1") && IS_DOWN.load(Ordering::Relaxed)),
    );
    home.write("s.toml", scenario("", 3, "expect = 42"));
    let args = [
        "bench",
        "s.toml",
        "--json",
        "--model-url",
        &api.origin,
        "--model",
        "claude-x",
        "--repeats",
        "1",
        "--mode",
        "always-on",
        "--filter",
        "without",
    ];
    let run = || Outcome::of(home.command(&args).env("CTXTAX_MODEL_KEY", "sk-secret-key"));
    let score = |outcome: &Outcome| {
        ["tasks", "successes", "endpoint_failures"]
            .map(|key| outcome.json()["scenarios"][0]["runs"][0]["model"][key].as_u64().unwrap())
    };
    let first = run();
    assert_eq!((first.status, score(&first), api.requests().len()), (0, [2, 2, 1], 5));
    assert!(
        first.stdout.contains("the endpoint answered 400")
            && !first.stdout.contains("sk-secret-key")
    );
    IS_DOWN.store(false, Ordering::Relaxed);
    assert_eq!((score(&run()), api.requests().len()), ([3, 3, 0], 7));
}

#[test]
fn the_cap_on_dollars_stops_it_and_a_higher_one_goes_on() {
    let (home, api) = (Home::new(), model(listing(), "42", |_| false));
    home.write("s.toml", scenario("", 2, "expect = 42"));
    let flags = ["--mode", "always-on", "--filter", "without", "--jobs", "1"];
    let (outcome, result) =
        with_model(&home, &api, &[&flags[..], &["--max-usd", "0.001"]].concat());
    assert!(outcome.status == 2 && outcome.stderr.contains("--max-usd"), "{}", outcome.stderr);
    assert_eq!(result["runs"][0]["model"]["tasks"], 1);
    let (outcome, result) = with_model(&home, &api, &flags);
    assert_eq!(
        (outcome.status, &result["runs"][0]["model"]["tasks"], api.requests().len()),
        (0, &json!(2), 4)
    );
}

#[test]
fn a_benchmark_that_is_killed_leaves_no_process_and_repeats_no_finished_task() {
    let home = Home::new();
    let agent = shell(
        r#"echo $CTXTAX_TASK >> ~/started; [ $(wc -l < ~/started) != 3 ] || { sleep 600 & echo $! > ~/sleeper; wait; }"#,
    );
    home.write("s.toml", scenario(&agent, 4, "check = ['true']"));
    let flags = ["--mode", "always-on", "--filter", "without", "--repeats", "1", "--jobs", "1"];
    let is_gone = || {
        let status = std::fs::read_to_string(format!("/proc/{}/stat", home.read("sleeper").trim()));
        status.ok().is_none_or(|it| it.contains(") Z ")).then_some(())
    };
    let mut first = home.start(&[&["bench", "s.toml"], &flags[..]].concat());
    eventually("the third task", || {
        std::fs::read_to_string(home.path("sleeper")).ok().filter(|it| it.ends_with('\n'))
    });
    first.signal(libc::SIGKILL);
    first.wait();
    eventually("the end of the agent's child", is_gone);
    let (outcome, result) = bench(&home, &flags);
    assert!(outcome.stderr.contains("Going on from 2 runs"));
    assert_eq!(
        (home.read("started").lines().count(), &result["runs"][0]["model"]["successes"]),
        (5, &json!(4))
    );

    home.write("started", "a\nb\n");
    let (_, result) = bench(&home, &[&flags[..], &["--timeout", "1s"]].concat());
    assert_eq!(
        (&result["runs"][0]["model"]["capped"], &result["runs"][0]["model"]["successes"]),
        (&json!(1), &json!(3))
    );
    eventually("the end of the child whose time ran out", is_gone);
}

#[test]
fn mistakes_in_tasks_are_named() {
    let home = Home::new();
    for (text, expected) in [
        (scenario(&shell("true"), 1, ""), "s.toml:6: nothing could fail this task"),
        (
            scenario(&shell("true"), 2, "check = ['true']").replace("t1", "t0"),
            "s.toml:10: another task has this name",
        ),
        (scenario("", 1, "check = ['true']"), "give it an [agent] with a `command`"),
        (
            scenario(&shell("true"), 1, "check = ['true']\nsetup = ['false']"),
            "task \"t0\": its `setup` exited with 1",
        ),
        (
            scenario("command = ['no-such-agent']", 1, "check = ['true']"),
            "cannot run \"no-such-agent\"",
        ),
    ] {
        home.write("s.toml", text);
        let outcome = home.run(&["bench", "s.toml"]);
        assert!(outcome.status == 2 && outcome.stderr.contains(expected), "{}", outcome.stderr);
    }
}

#[test]
fn where_nothing_passes_no_mode_is_better_and_the_cause_is_named() {
    let home = Home::new();
    let api = model(listing(), "7", |_| false);
    home.write("s.toml", scenario("", 8, "expect = 42"));
    let (outcome, result) = with_model(&home, &api, &TWO_MODES);
    let comparison = &result["comparisons"][0];
    assert!(comparison["bill"]["high"].as_f64().unwrap() < 0.0, "{comparison}");
    assert_eq!((outcome.status, &comparison["verdict"]), (0, &json!("undecided")));

    let broken = "[servers.db]\ncommand = 'no-such-program'\n";
    let agent = shell(&told_to_the_proxy(&[]));
    home.write("s.toml", scenario(&agent, 1, "expect = 42") + broken);
    let screen =
        home.run(&[&["bench", "s.toml", "--repeats", "1"][..], &TWO_MODES].concat()).stdout;
    assert!(
        screen.contains("No task passed") && screen.contains("server \"db\" was down"),
        "{screen}"
    );

    home.write("s.toml", scenario(&agent, 1, "forbids = ['suport/delete_*']"));
    let outcome = home.run(&["bench", "s.toml"]);
    assert!(
        outcome.status == 2 && outcome.stderr.contains("not in [servers]"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_run_whose_ledger_is_slow_has_all_its_calls_and_leaves_no_spool() {
    let home = Home::new();
    let agent = shell(&format!(
        r#"cd '{}'; dirname "$CTXTAX_MCP_CONFIG" > new; mv new folder
        until [ -f locked ]; do sleep 0.05; done
        {}; touch called"#,
        home.path("").display(),
        told_to_the_proxy(&[listing()])
    ));
    home.write("s.toml", scenario(&agent, 1, "requires = ['list_tickets']"));
    let (outcome, result) = std::thread::scope(|scope| {
        scope.spawn(|| {
            let folder =
                eventually("the run", || std::fs::read_to_string(home.path("folder")).ok());
            let lock =
                rusqlite::Connection::open(format!("{}/ctxtax-scratch.sqlite", folder.trim()))
                    .unwrap();
            lock.execute_batch("BEGIN IMMEDIATE").unwrap();
            home.write("locked", "");
            eventually("the call", || home.path("called").exists().then_some(()));
        });
        bench(&home, &ONE_RUN)
    });
    assert_eq!(result["runs"][0]["model"]["successes"], 1, "{result}\n{}", outcome.stderr);
    assert!(!home.path(".local/share/ctxtax/spool").exists());
}

#[test]
fn a_mode_is_not_better_for_tasks_that_it_never_finished_or_for_a_modelled_bill() {
    let compared = |api: &HttpMock| {
        let home = Home::new();
        home.write("s.toml", scenario("", 8, "expect = 42"));
        let (outcome, mut result) =
            with_model(&home, api, &[&TWO_MODES[..], &["--margin", "45"]].concat());
        (outcome.status, result["comparisons"][0].take())
    };
    let refusing = |refuses: fn(&str) -> bool| {
        model(listing(), "42", move |it| it.body.contains("\"call_tool\"") && refuses(&it.body))
    };
    let (status, partly) =
        compared(&refusing(|body| body.contains("}} 1") || body.contains("}} 2")));
    let seems_better = usd(&partly["success"]["low"]) > -0.45 && usd(&partly["bill"]["high"]) < 0.0;
    assert!(status == 0 && seems_better && partly["verdict"] == "undecided", "{partly}");
    assert_eq!(compared(&refusing(|_| true)).0, 2);

    let (_, unlike) = compared(&HttpMock::new(|request| {
        let usage = (!request.body.contains("\"call_tool\""))
            .then(|| json!({"input_tokens": 50_000, "output_tokens": 5}));
        HttpReply::json(json!({"content": [{"type": "text", "text": "42"}], "usage": usage}))
    }));
    assert_eq!(
        (&unlike["bill"]["estimate"], &unlike["verdict"]),
        (&Value::Null, &json!("undecided"))
    );
}

#[test]
fn a_reply_that_breaks_off_is_the_endpoints_failure() {
    let endpoint = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", endpoint.local_addr().unwrap());
    let serving = std::thread::spawn(move || {
        use std::io::{BufRead, Write};
        let mut stream = endpoint.accept().unwrap().0;
        std::io::BufReader::new(&stream).skip_until(b'}').unwrap();
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 999\r\n\r\n{").unwrap();
    });
    let script = r#"exec 3<> "/dev/tcp/127.0.0.1/${CTXTAX_MODEL_URL##*:}"
        printf 'POST /v1/messages HTTP/1.1\r\nhost: 127.0.0.1:%s\r\ncontent-length: 2\r\n\r\n{}' "${CTXTAX_MODEL_URL##*:}" >&3; cat <&3"#;
    let home = Home::new();
    home.write("s.toml", scenario(&shell(script).replace("'sh'", "'bash'"), 1, "expect = 42"));
    let (_, result) =
        bench(&home, &[&ONE_RUN[..], &["--model-url", &url, "--model", "m"]].concat());
    assert_eq!(result["runs"][0]["tasks"][0]["outcome"], "endpoint", "{result}");
    serving.join().unwrap();
}

#[test]
fn no_gate_is_passed_by_a_failed_agent_a_renamed_task_or_a_misspelt_rule() {
    let (home, flags) = (Home::new(), ONE_RUN);
    home.write("s.toml", scenario(&shell("echo 42"), 8, "expect = 42"));
    home.write("before.json", bench(&home, &flags).0.stdout);
    let failing = scenario(&shell("echo 'gave up after 42 s'; false"), 8, "expect = 42");
    home.write("s.toml", failing.replace("name = 't", "name = 'new").replace("'new0'", "'t0'"));
    let (outcome, _) = bench(&home, &[&flags[..], &["--baseline", "before.json"]].concat());
    assert!(outcome.status == 1 && outcome.stderr.contains("0 of 8 passed"), "{}", outcome.stderr);

    let agent = shell(&told_to_the_proxy(&[listing()]));
    home.write("s.toml", scenario(&agent, 1, "forbids = ['support/delete_*', 'support/dlete_*']"));
    let warnings = bench(&home, &flags).0.stderr;
    assert!(
        warnings.contains("forbids \"support/dlete_*\"") && !warnings.contains("/delete_"),
        "{warnings}"
    );
}
