//! A wrapped server works wherever it worked: with its `PATH`, its network and its host's limits.

use serde_json::json;

use crate::support::hosts::*;
use crate::support::*;

#[test]
fn an_entry_with_its_own_path_starts_and_doctor_looks_there_too() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let mut entry = entry_of(&home, &server);
    entry["env"] = json!({"PATH": "/usr/bin:/bin"});
    home.write(".claude.json", "{}");
    home.write("shop/.mcp.json", json!({"mcpServers": {"db": entry}}).to_string());
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_ctxtax")).parent().unwrap();
    let path = format!("{}:/usr/bin:/bin", folder.display());
    let run = |args: &[&str]| {
        Outcome::of(home.command(args).current_dir(home.path("shop")).env("PATH", &path))
    };
    run(&["wrap", "claude-code", "--yes"]);
    let mut entry = servers(&home, "shop/.mcp.json")["db"].clone();
    assert_eq!(launch(&home, &entry).tool_names(), ["echo"]);
    assert!(run(&["doctor", "--yes"]).stdout.contains("\"db\" answers, with 1 tool"));

    entry["command"] = json!("ctxtax");
    home.write("shop/.mcp.json", json!({"mcpServers": {"db": entry}}).to_string());
    let outcome = run(&["doctor", "--yes"]);
    assert!(
        outcome.status == 1 && outcome.stdout.contains("no such program in its PATH"),
        "{}",
        outcome.stdout
    );
}

#[test]
fn doctor_gives_a_server_only_the_variables_that_its_host_would() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    home.write(
        "needy.sh",
        format!("test -n \"$NEEDED\" && test -z \"$CTXTAX_PROBE\" || exit 1; {}", server.script()),
    );
    let examine = |passed: &str| {
        let entry = format!(
            "[mcp_servers.db]\ncommand = 'bash'\nargs = ['{}']\nenv_vars = [{passed}]",
            home.path("needy.sh").display()
        );
        home.write(".codex/config.toml", entry);
        succeeds(&home, &["wrap", "codex", "--yes"]);
        Outcome::of(home.command(&["doctor"]).env("NEEDED", "yes"))
            .stdout
            .contains("\"db\" answers")
    };
    assert_eq!([examine(""), examine("'NEEDED'")], [false, true]);
}

#[test]
fn a_remote_server_is_trusted_by_the_variable_that_its_host_goes_by() {
    let home = Home::new();
    let remote = HttpMock::start(Some(private_tls(&home)), |request| {
        request.served_by(&Offer::legacy(&["echo"]))
    });
    let (url, pem) = (format!("{}/mcp", remote.origin), home.path("ca.pem").display().to_string());
    home.write(".codex/config.toml", format!("[mcp_servers.docs]\nurl = '{url}'"));
    home.write(".cursor/mcp.json", json!({"mcpServers": {"docs": {"url": url}}}).to_string());
    succeeds_with(&home, &["wrap", "--all", "--remote", "--yes"], &[("NODE_EXTRA_CA_CERTS", &pem)]);
    assert_eq!(launch(&home, &servers(&home, ".cursor/mcp.json")["docs"]).tool_names(), ["echo"]);
    let codex = &servers(&home, ".codex/config.toml")["docs"];
    for variable in ["CODEX_CA_CERTIFICATE", "SSL_CERT_FILE"] {
        assert_eq!(launch_with(&home, codex, &[(variable, &pem)]).tool_names(), ["echo"]);
    }
    assert!(codex["env_vars"].as_array().unwrap().contains(&json!("HTTPS_PROXY")));
    assert_eq!(
        home.start(&["proxy", "--url", &url, "--ca-file", &pem]).greeted().tool_names(),
        ["echo"]
    );
}

#[test]
fn names_behind_one_entry_fit_cursors_limit() {
    let (home, long) = (Home::new(), "list_all_open_pull_requests_of_an_organisation_");
    let servers_of = [
        Server::new(Offer { names_what_it_ran: true, ..Offer::legacy(&[long]) }),
        Server::legacy(&["echo"]),
    ];
    let listing = json!({"github": entry_of(&home, &servers_of[0]), "other": entry_of(&home, &servers_of[1])});
    home.write(".cursor/mcp.json", json!({"mcpServers": listing}).to_string());
    succeeds(&home, &["wrap", "cursor", "--mode", "always-on", "--yes"]);
    let proxy = launch(&home, &servers(&home, ".cursor/mcp.json")["ctxtax"]);
    let served = proxy.tool_names().remove(0);
    assert_eq!(["github".len() + long.len(), "ctxtax".len() + served.len()], [53, 60]);
    assert_eq!(text_of(&proxy.call(&served, json!({}))), long);
}

#[test]
fn the_files_of_devin_and_a_moved_kiro_are_found() {
    let home = Home::new();
    let files = [".devin/mcp_config.json", "elsewhere/settings/mcp.json"];
    files.iter().for_each(|file| home.write(file, r#"{"mcpServers": {"a": {"command": "x"}}}"#));
    succeeds_with(
        &home,
        &["wrap", "--all", "--yes"],
        &[("KIRO_HOME", &home.path("elsewhere").display().to_string())],
    );
    assert_eq!(files.map(|file| home.read(file).contains("--wrapped")), [true; 2]);
}
