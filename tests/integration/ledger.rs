//! The ledger under many writers, signals and faults.

use rusqlite::Connection;
use serde_json::json;

use crate::support::*;

fn proxy_after_a_call(home: &Home, server: &Server) -> Proxy {
    let proxy = home
        .start(&["proxy", "--ledger", "ledger", "--", "bash", "-c", &server.script()])
        .greeted();
    assert_eq!(proxy.call("echo", json!({"text": "hi"}))["result"], text_result("hi"));
    proxy
}

fn booked_calls(home: &Home) -> u64 {
    home.json(&["report", "--ledger", "ledger"])["by_server"][0]["calls"].as_u64().unwrap_or(0)
}

#[test]
fn twenty_processes_that_start_together_lose_nothing_however_they_are_stopped() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    std::thread::scope(|scope| {
        for signal in [0, 0, libc::SIGINT, libc::SIGTERM].repeat(5) {
            let (home, server) = (&home, &server);
            scope.spawn(move || {
                let mut proxy = proxy_after_a_call(home, server);
                (1..50).for_each(|_| drop(proxy.call("echo", json!({}))));
                if signal == 0 {
                    proxy.host.hang_up()
                } else {
                    proxy.signal(signal)
                }
                assert_eq!(proxy.wait(), Some(0));
            });
        }
    });
    assert_eq!(booked_calls(&home), 20 * 50);
    let mode: String = Connection::open(home.path("ledger"))
        .unwrap()
        .pragma_query_value(None, "journal_mode", |row| row.get(0))
        .unwrap();
    assert_eq!(mode, "wal");
}

/// How much a kill loses is a matter of time, and so for `benches/soak.rs`.
#[test]
fn a_kill_in_the_middle_of_writing_leaves_a_whole_ledger_without_gaps() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    proxy_after_a_call(&home, &server).finish();
    let ledger = Connection::open(home.path("ledger")).unwrap();
    let number = |sql| ledger.query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap();
    for _ in 0..5 {
        let (proxy, before) =
            (proxy_after_a_call(&home, &server), number("SELECT count(*) FROM calls"));
        while number("SELECT count(*) FROM calls") < before + 20 {
            proxy.call("echo", json!({}));
        }
        proxy.signal(libc::SIGKILL);
    }
    assert_eq!(
        number("SELECT count(*) FROM pragma_integrity_check WHERE integrity_check != 'ok'"),
        0
    );
    let with_gaps = "SELECT count(*) FROM (SELECT 1 FROM calls GROUP BY writer HAVING max(sequence) - min(sequence) >= count(*))";
    assert_eq!(number(with_gaps), 0);
    proxy_after_a_call(&home, &server).finish();
    assert_eq!(booked_calls(&home), number("SELECT count(*) FROM calls") as u64);
}

#[test]
fn a_locked_ledger_warns_once_and_catches_up() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    proxy_after_a_call(&home, &server).finish();
    let lock = Connection::open(home.path("ledger")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut proxy = proxy_after_a_call(&home, &server);
    proxy.logged("locked");
    proxy.call("echo", json!({}));
    drop(lock);
    proxy.finish();
    assert_eq!(
        (booked_calls(&home), proxy.logged("locked").matches("cannot write the ledger").count()),
        (3, 1)
    );
}

#[test]
fn an_unusable_ledger_warns_once_and_is_left_as_it_was() {
    let server = Server::legacy(&["echo"]);
    let sql = |sql: &'static str| {
        move |home: &Home| {
            Connection::open(home.path("ledger")).unwrap().execute_batch(sql).unwrap()
        }
    };
    type Spoil<'a> = &'a dyn Fn(&Home);
    let faults: [(Spoil, _); 3] = [
        (&|home| home.write("ledger", "not a database, ".repeat(100)), "move the file aside"),
        (&sql("CREATE TABLE theirs (x)"), "another program's database"),
        (&sql("PRAGMA application_id = 1668577396; PRAGMA user_version = 99"), "upgrade ctxtax"),
    ];
    for (spoil, remedy) in faults {
        let home = Home::new();
        spoil(&home);
        let before = std::fs::read(home.path("ledger")).unwrap();
        let mut proxy = proxy_after_a_call(&home, &server);
        proxy.finish();
        assert_eq!(proxy.logged(remedy).matches("cannot write the ledger").count(), 1);
        let report = home.run(&["report", "--ledger", "ledger"]);
        assert!(report.status == 2 && report.stderr.contains(remedy), "{}", report.stderr);
        assert_eq!(std::fs::read(home.path("ledger")).unwrap(), before);
    }
}

#[test]
fn a_mistyped_database_address_is_refused_without_its_password() {
    for address in ["host=127.0.0.1 password=hunter2", "postgres:/user:hunter2@127.0.0.1/d"] {
        let told = Home::new().run(&["report", "--ledger", address]).stderr;
        assert!(told.contains("or a postgres:// URL") && !told.contains("hunter2"), "{told}");
    }
}

#[test]
fn a_full_disk_does_not_stop_forwarding() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let mut command = std::process::Command::new("bash");
    command.args([
        "-c",
        r#"trap '' XFSZ; ulimit -f 8; exec "$@""#,
        "-",
        env!("CARGO_BIN_EXE_ctxtax"),
        "proxy",
        "--",
        "bash",
        "-c",
        &server.script(),
    ]);
    command.env_clear().env("HOME", home.path("")).env("PATH", std::env::var_os("PATH").unwrap());
    let mut proxy = Proxy::spawn(command).greeted();
    proxy.logged("free some disk space");
    assert_eq!(proxy.call("echo", json!({"text": "hi"}))["result"], text_result("hi"));
    proxy.finish();
}

/// The worked example in each format, which must open in every later release.
#[test]
fn ledgers_of_every_format_open_whole() {
    let formats = [
        include_str!("fixtures/ledger-format-1.sql"),
        include_str!("fixtures/ledger-format-2.sql"),
        include_str!("fixtures/ledger-format-3.sql"),
        include_str!("fixtures/ledger-format-4.sql"),
    ];
    for (version, cumulative, saving) in [
        (1, 4350, 0),
        (2, 4350, 3 * 2000 - 15),
        (3, 4400, 3 * 2000 + 285),
        (4, 8800, 6 * 2000 + 570),
    ] {
        let home = Home::new();
        Connection::open(home.path("ledger"))
            .unwrap()
            .execute_batch(&formats[..version].concat())
            .unwrap();
        let report = home.json(&["report", "--ledger", "ledger"]);
        assert_eq!(
            (&report["cumulative"], &report["saving"]),
            (&json!(cumulative), &json!(saving))
        );
        assert_eq!(report["tools"], json!({"enabled": 1, "total": 2}));
    }
}

#[test]
fn a_ledger_that_is_deleted_meanwhile_starts_again_with_the_definitions() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let mut proxy = proxy_after_a_call(&home, &server);
    eventually("the first write", || {
        (home.path("ledger").exists() && booked_calls(&home) == 1).then_some(())
    });
    ["ledger", "ledger-wal", "ledger-shm"]
        .into_iter()
        .for_each(|name| std::fs::remove_file(home.path(name)).unwrap());
    proxy.call("echo", json!({}));
    proxy.finish();
    let report = home.json(&["report", "--ledger", "ledger"]);
    assert_eq!(
        report["conversations"][0]["turns"][0]["definitions"],
        tokens(&tool("echo").to_string())
    );
}
