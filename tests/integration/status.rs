//! `status`, in a status bar and in a terminal.

use serde_json::json;

use crate::support::claude_log::{LOG, growing};
use crate::support::*;

fn in_bar(home: &Home, input: impl AsRef<[u8]>) -> String {
    home.write("input", input);
    let outcome = Outcome::of(
        home.command(&["status"]).stdin(std::fs::File::open(home.path("input")).unwrap()),
    );
    assert_eq!(
        (outcome.status, outcome.stderr.as_str(), outcome.stdout.lines().count()),
        (0, "", 1)
    );
    outcome.stdout
}

#[test]
fn it_gives_the_size_the_largest_part_and_both_prices() {
    let home = Home::new();
    home.write(LOG, growing("c1", 21, 4000, 0));
    let mut input =
        json!({"transcript_path": home.path(LOG), "model": {"id": "claude-sonnet-4-6"}});
    let line = "context 100k · 79% results of Bash · next turn $0.0302, or $0.3752 once the cache expires\n";
    assert_eq!(in_bar(&home, input.to_string()), line);
    input["prompt_cache"] = json!({"warm": false, "ttl": "1h"});
    input["context_window"] = json!({"current_usage": {"cache_read_input_tokens": 110_000}});
    assert_eq!(
        in_bar(&home, input.to_string()),
        "context 110k · 79% results of Bash · cache expired, next turn $0.6600\n"
    );
    let in_terminal = home.run(&["status"]).stdout;
    assert!(
        in_terminal.contains("% results of Bash")
            && in_terminal.ends_with(line.rsplit('·').next().unwrap()),
        "{in_terminal}"
    );
}

#[test]
fn it_never_fails_aloud_in_a_status_bar() {
    let home = Home::new();
    home.write(".config/ctxtax/prices.toml", "broken");
    home.write("junk", b"\xff{\"message\": {\"usage\": 1}}\n{");
    for input in [
        &b"\xff"[..],
        b"[]",
        b"{\"transcript_path\": \"/\"}",
        b"{\"transcript_path\": \"junk\", \"context_window\": 4}",
    ] {
        assert_eq!(in_bar(&home, input), "context: no turn yet\n");
    }
    let input = json!({"model": {"id": "claude-sonnet-4-6"}, "context_window": {"current_usage": {"input_tokens": 9000}}});
    assert_eq!(in_bar(&home, input.to_string()), "context 9k · no price\n");
}

#[test]
fn a_kept_price_that_is_stale_or_damaged_is_looked_up_again() {
    let home = Home::new();
    home.write(LOG, growing("c1", 21, 4000, 0));
    let input = json!({"transcript_path": home.path(LOG)}).to_string();
    let line = in_bar(&home, &input);
    assert_eq!(in_bar(&home, &input), line);
    let kept = home.path(".cache/ctxtax/prices.1.json");
    assert!(kept.exists());
    let stale = json!({"stamp": "old", "value": {"claude-sonnet-4-6": {"Always": {"input": 99, "output": 99}}}});
    for text in [&stale.to_string(), "{"] {
        std::fs::write(&kept, text).unwrap();
        assert_eq!(in_bar(&home, &input), line);
    }
}

#[test]
fn it_knows_the_caches_life_from_earlier_turns_and_no_size_just_after_a_compaction() {
    let home = Home::new();
    let rows = growing("c1", 2, 0, 0).replace(
        "\"cache_creation_input_tokens\":20000",
        "\"cache_creation_input_tokens\":20000,\"cache_creation\":{\"ephemeral_1h_input_tokens\":20000}",
    );
    home.write(LOG, &rows);
    let both = || {
        [
            in_bar(&home, json!({"transcript_path": home.path(LOG)}).to_string()),
            home.run(&["status"]).stdout,
        ]
    };
    both()
        .iter()
        .for_each(|line| assert!(line.ends_with("$0.1203 once the cache expires\n"), "{line}"));
    home.write(
        LOG,
        format!("{rows}{}\n", json!({"type": "system", "subtype": "compact_boundary"})),
    );
    assert_eq!(both(), ["context: compacted; the next turn shows its size\n"; 2]);
}
