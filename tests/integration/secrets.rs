//! No command shows or stores a secret, wherever a config has it.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

/// Every secret starts with this, and no other text has it.
const MARK: &str = "zq7x";

fn secret(place: &str) -> String {
    format!("{MARK}{place}0123456789")
}

/// A server that says all it was given, and then fails or goes on to `rest`.
fn local(rest: &str) -> Value {
    let args = [
        "-c".to_owned(),
        format!("echo \"$@\" $API_TOKEN $K $DATABASE >&2; {rest}"),
        "-".to_owned(),
        "--api-key".to_owned(),
        secret("flag"),
        format!("--token={}", secret("joined")),
        format!("Authorization: Bearer {}", secret("headerflag")),
        format!("postgresql://u:{}@db/d", secret("argurl")),
        secret("bare"),
        format!("tool --api-key '{MARK}shell' postgres://u:{MARK}#shellurl@db/d"),
        format!("mongodb://u:{MARK}mongo@a:1,b:2/d"),
        format!("Server=db;Password={MARK}pairs;"),
        format!("u:{MARK}go@tcp(db)/d"),
    ];
    // Nothing marks these as secrets.
    let unmarked = [
        "-p",
        "{}a",
        "-p{}b",
        "--pwd",
        "{}c",
        "-u",
        "admin:{}d",
        "--bearer",
        "{}e",
        "scott/{}f@db",
        r#"{"apiKey":"{}g"}"#,
    ];
    let args = [args.to_vec(), unmarked.map(|it| it.replace("{}", MARK)).to_vec()].concat();
    let env = json!({"API_TOKEN": secret("named"), "K": secret("unnamed"), "DATABASE": format!("jdbc:mysql://u:{}@db/d", secret("envurl"))});
    json!({"command": "bash", "args": args, "env": env})
}

fn remote(origin: &str) -> Value {
    let origin = origin.replace("://", &format!("://u:{}@", secret("password")));
    let url = format!("{origin}/{}/mcp?key={}%2B", secret("path"), secret("query"));
    json!({"url": url, "headers": {"X-Api-Key": secret("header"), "X-Tenant": secret("plainheader")}})
}

fn files_with_secrets(folder: &Path) -> Vec<String> {
    let of_entry = |path: std::path::PathBuf| match std::fs::read(&path) {
        Ok(bytes) => Vec::from_iter(
            String::from_utf8_lossy(&bytes).contains(MARK).then(|| path.display().to_string()),
        ),
        Err(_) => files_with_secrets(&path),
    };
    folder.read_dir().unwrap().flat_map(|entry| of_entry(entry.unwrap().path())).collect()
}

#[test]
fn no_output_and_no_stored_file_has_a_secret() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let working = HttpMock::new(|request| request.served_by(&Offer::legacy(&["echo"])));
    let locked = HttpMock::new(|_| HttpReply::status(401).with("www-authenticate", "Bearer"));
    let telling = HttpMock::new(|request| {
        let error = json!({"code": -32000, "message": format!("{} {:?}", request.uri, request.header("x-api-key"))});
        HttpReply::json(json!({"jsonrpc": "2.0", "id": request.json()["id"], "error": error}))
    });
    let mut servers = json!({
        "good": local(&server.script()), "failing": local("exit 1"), "working": remote(&working.origin),
        "locked": remote(&locked.origin), "telling": remote(&telling.origin), "away": remote("http://127.0.0.1:1"),
    });
    home.write(".claude.json", json!({"mcpServers": servers}).to_string());
    servers["locked"]["oauth"] = json!({"client_id": "c", "client_secret": secret("client")});
    let database = format!("postgres://u:{}@127.0.0.1:1/d", secret("ledger"));
    let config = json!({"servers": servers, "listener": {"token": secret("listener")}, "results": {"store": database}});
    let config = toml::to_string(&config).unwrap();
    home.write("ctxtax.toml", &config);
    home.write("broken.toml", config.replace("\"\n", "\n"));
    home.write("away.toml", format!("ledger = '{database}'\n{config}"));

    let mut shown = Vec::new();
    for config in ["ctxtax.toml", "away.toml"] {
        let mut command = home.command(&["proxy", "--config", config, "--record", "recorded.toml"]);
        command.env("CTXTAX_LOG", "debug");
        let mut proxy = Proxy::spawn(command).greeted();
        assert_eq!(proxy.tool_names(), ["good__echo", "working__echo"]);
        for name in servers.as_object().unwrap().keys() {
            shown.push(proxy.call(&format!("{name}__echo"), json!({"text": "hi"})).to_string());
        }
        proxy.finish();
        shown.push(proxy.log());
    }
    for line in [
        "measure ctxtax.toml",
        "measure ctxtax.toml --json",
        "measure broken.toml",
        "measure",
        "advise ctxtax.toml",
        "report",
        "report --config away.toml",
        "ledger prune --older-than 1d --config away.toml",
        "audit",
        "doctor",
        "doctor --json",
        "bench recorded.toml",
        "login away --config ctxtax.toml",
        "proxy --config broken.toml",
        "wrap claude-code --yes --remote",
        "doctor",
        "wrap claude-code --yes --remote --mode deferred",
        "unwrap claude-code --yes",
    ] {
        let Outcome { stdout, stderr, .. } = home.run(&Vec::from_iter(line.split(' ')));
        assert!(!stderr.contains("Usage:"), "{line}: {stderr}");
        shown.push(format!("{line}: {stdout}{stderr}"));
    }
    assert!(shown.iter().filter(|text| text.contains("[redacted]")).count() > 5);
    let leaks = shown.iter().flat_map(|text| {
        text.lines()
            .filter(|line| line.contains(MARK))
            .map(move |line| format!("{text:.30}: {line}"))
    });
    assert_eq!(leaks.collect::<Vec<_>>(), [""; 0]);
    [".claude.json", "ctxtax.toml", "broken.toml", "away.toml"]
        .iter()
        .for_each(|it| std::fs::remove_file(home.path(it)).unwrap());
    assert_eq!(files_with_secrets(&home.path("")), [""; 0]);
}

#[test]
fn values_are_shown_to_a_user_who_asks() {
    let home = Home::new();
    home.write(".claude.json", "{}");
    home.write(".mcp.json", json!({"mcpServers": {"db": {"command": "bash", "args": ["-c", "echo $0 >&2", format!("scott/{MARK}f@db")]}}}).to_string());
    for line in ["wrap claude-code --dry-run", "doctor", "doctor --yes"] {
        let shows = |more: &[&str]| {
            let Outcome { stdout, stderr, .. } =
                home.run(&[&Vec::from_iter(line.split(' ')), more].concat());
            (stdout + &stderr).contains(&format!("scott/{MARK}f@db"))
        };
        assert_eq!([shows(&[]), shows(&["--show-values"])], [false, true], "{line}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_listener_without_a_token_serves_tools_only_to_its_own_user() {
    use std::os::unix::process::CommandExt;

    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = home.proxy(&server.entry("s"), &["--listen", "0"]);
    let port = proxy.origin().rsplit(':').next().unwrap().to_owned();
    let status_line = |host: &str, path: &str, user: Option<u32>| {
        let script = format!(
            "exec 3<>/dev/tcp/{host}/{port}; printf 'GET {path} HTTP/1.1\\r\\nhost: localhost\\r\\n\\r\\n' >&3; head -1 <&3"
        );
        let mut command = std::process::Command::new("bash");
        user.into_iter().for_each(|user| _ = command.uid(user));
        command
            .args(["-c", &script])
            .current_dir("/")
            .output()
            .map(|it| String::from_utf8(it.stdout).unwrap())
    };
    let own = status_line("127.0.0.1", "/mcp", None).unwrap();
    assert!(own.starts_with("HTTP/1.1 4") && !own.contains("403"), "{own}");
    match status_line("127.0.0.1", "/mcp", Some(65534)) {
        Ok(strangers) => {
            assert!(strangers.contains("403"), "{strangers}");
            assert!(status_line("127.0.0.1", "/healthz", Some(65534)).unwrap().contains("200"));
        }
        Err(error) => skipped(&format!("only root can act as another user: {error}")),
    }
}

#[test]
fn a_variable_that_is_not_set_is_named() {
    let home = Home::new();
    home.write("ctxtax.toml", "[servers.s]\ncommand = 'true'\nargs = ['${THE_KEY}']");
    let said = home.run(&["measure", "ctxtax.toml"]).stderr;
    assert!(said.contains("variable THE_KEY is not set"), "{said}");
}
