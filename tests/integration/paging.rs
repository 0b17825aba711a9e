//! `grep`, `lines` and `whole`.

use serde_json::{Value, json};

use crate::support::*;

fn start(home: &Home, server: &Server) -> Proxy {
    home.proxy(&server.entry("s"), &["--mode", "deferred", "--filter", "--result-budget", "2000"])
        .greeted()
}

fn numbered(count: u64) -> String {
    (1..=count).map(|number| format!("บรรทัด {number}\n")).collect()
}

fn held(proxy: &Proxy, text: &str) -> String {
    handle_of(&proxy.call("echo", json!({"text": text}))).to_owned()
}

/// Follows each footer's call. Gives the texts and the footers.
fn pages(proxy: &Proxy, first: Value) -> Vec<[String; 2]> {
    let next = |page: &Value| {
        let notes = notes_of(page);
        let mut calls =
            serde_json::Deserializer::from_str(notes.split_once("Next: query_result ")?.1)
                .into_iter();
        Some(proxy.call("query_result", calls.next()?.unwrap()))
    };
    std::iter::successors(Some(first), next)
        .map(|it| [text_of(&it).to_owned(), notes_of(&it)])
        .collect()
}

#[test]
fn grep_shows_context_on_a_held_result_and_on_a_call() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let (proxy, text) = (start(&home, &server), numbered(3000).replace('\n', "\r\n"));
    let handle = held(&proxy, &text);
    let found = proxy
        .call("query_result", json!({"handle": handle, "grep": " (7|9|3000)$", "context": "1"}));
    let expected = "6-บรรทัด 6\n7:บรรทัด 7\n8-บรรทัด 8\n9:บรรทัด 9\n10-บรรทัด 10\n--\n2999-บรรทัด 2999\n3000:บรรทัด 3000";
    assert_eq!((text_of(&found), note_of(&found)), (expected, "3 of 3,000 lines match."));
    assert_eq!(text_of(&proxy.filtered(&text, "grep", " 50$")).lines().count(), 5);
    assert_eq!(text_of(&proxy.filtered(&text, "lines", "2-3")), "บรรทัด 2\r\nบรรทัด 3");
    assert_eq!(text_of(&proxy.query(&handle, "lines", "-1")), "บรรทัด 3000");
    assert!(error_of(&proxy.query(&handle, "lines", "3001")).contains("has 3,000 lines"));
    assert!(error_of(&proxy.query(&handle, "grep", "(")).contains("regular expression"));
    assert!(
        error_of(&proxy.call("query_result", json!({"handle": handle}))).contains("exactly one")
    );

    let rows = Value::from_iter((0..900).map(|id| json!({"note": format!("number {id}")})));
    let minified = proxy.filtered(&rows.to_string(), "grep", "number 500");
    assert!(text_of(&minified).starts_with("1:…") && text_of(&minified).len() < 400, "{minified}");
}

#[test]
fn each_footer_says_what_was_given_and_leads_to_the_rest() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let (proxy, text) = (start(&home, &server), numbered(1000));
    let (mut first, mut read) = (198, Vec::new());
    for [page, footer] in pages(&proxy, proxy.filtered(&text, "lines", "198-")) {
        let last = first + page.lines().count() - 1;
        assert!(footer.starts_with(&format!("Lines {first}-{last} of 1000")), "{footer}");
        assert!(tokens(&page) <= 2000);
        read.extend(page.lines().map(str::to_owned));
        first = last + 1;
    }
    assert_eq!(read, text.lines().skip(197).collect::<Vec<_>>());

    let handle = held(&proxy, &text);
    for context in [json!(null), json!(1)] {
        let found = pages(
            &proxy,
            proxy.call(
                "query_result",
                json!({"handle": handle, "grep": "[05]$|7", "context": context}),
            ),
        );
        let matches: Vec<_> = found
            .iter()
            .flat_map(|[page, _]| page.lines())
            .filter_map(|it| Some(it.split_once(':')?.1))
            .collect();
        let expected: Vec<_> =
            text.lines().filter(|it| it.ends_with(['0', '5']) || it.contains('7')).collect();
        assert!(found.len() > 1 && matches == expected, "{found:?}");
    }

    let line = " word".repeat(3000);
    let [[start, _], [rest, _]] = &pages(&proxy, proxy.filtered(&line, "lines", "1"))[..] else {
        panic!("not two pages")
    };
    assert_eq!(format!("{start}{rest}"), line);
}

#[test]
fn whole_gives_all_of_a_result_up_to_its_ceiling() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = start(&home, &server);
    let call = |text: &str| {
        proxy.call("call_tool", json!({"name": "echo", "arguments": {"text": text}, "whole": true}))
    };
    let (most, more) = (" word".repeat(25_000), " word".repeat(25_001));
    assert_eq!(call(&most)["result"], text_result(&most));
    let handle = held(&proxy, &most);
    for query in [
        json!({"handle": handle, "whole": true}),
        json!({"handle": handle, "whole": "true", "js": "text"}),
    ] {
        assert_eq!(text_of(&proxy.call("query_result", query)), most);
    }
    let preview = call(&more);
    assert!(text_of(&preview).contains("over the 25,000 tokens"), "{preview}");
    let refused = proxy.call("query_result", json!({"handle": handle_of(&preview), "whole": true}));
    assert!(
        error_of(&refused).contains("25,001 tokens")
            && error_of(&refused).contains("\"lines\":\"1-\"")
    );
}

#[test]
fn an_ordinary_source_file_is_not_held_by_default() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = home.proxy(&server.entry("s"), &["--filter"]).greeted();
    let source = "    let total = price(order) * 2;\n".repeat(491);
    assert!(tokens(&source) > 4429);
    assert_eq!(text_of(&proxy.call("echo", json!({"text": source}))), source);
}

fn shop() -> String {
    let product = |n| {
        format!(
            "    - listitem [ref=e{n}0]:\n      - img \"Photo\" [ref=e{n}1]\n      - link [ref=e{n}2]:\n        - heading \"Mug {n}\" [level=3]\n      - paragraph: Holds tea.\n      - text: ${n}\n      - button \"Add to cart\" [ref=e{n}9]\n"
        )
    };
    format!(
        "- generic [ref=e1]:\n  - list [ref=e2]:\n{}  - textbox \"Coupon\" [ref=e3]\n  - button \"Pay\" [ref=e4]\n",
        String::from_iter((10..300).map(product))
    )
}

#[test]
fn a_pages_preview_has_its_fields_and_buttons() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = start(&home, &server);
    for page in [shop(), format!("### Page\n- Page URL: http://shop\n```yaml\n{}```", shop())] {
        let preview = proxy.call("echo", json!({"text": page}));
        for control in [
            "textbox \"Coupon\" [ref=e3]",
            "button \"Pay\" [ref=e4]",
            "[ref=e109] (and 289 like it",
        ] {
            assert!(text_of(&preview).contains(control), "{}", text_of(&preview));
        }
    }
}

#[test]
fn a_match_brings_its_whole_record_and_none_of_another() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = start(&home, &server);
    let each = |record: fn(u32) -> String| String::from_iter((10..99).map(record));
    let flat = each(|n| {
        format!("- heading \"Mug {n}\"\n- text: a\n- text: b\n- text: c\n- button [ref=e{n}9]\n")
    });
    let log = each(|n| format!("commit e{n}9\nAuthor: A\nDate: today\n\n    Add Mug {n}\n\n"));
    let history = each(|n| {
        format!("Commit: e{n}9\nAuthor: A\nDate: today\nMessage: Merge\n\nfix: Mug {n}\n\n")
    });
    let rows = Value::from_iter((10..99).map(|n| {
        json!({"id": format!("e{n}9"), "a": " word".repeat(40), "b": {"c": 1}, "name": format!("Mug {n}")})
    }));
    for text in [
        shop(),
        flat,
        log,
        format!("Commit history:\n{history}"),
        rows.to_string(),
        format!("{rows:#}"),
    ] {
        let found = proxy.filtered(&text, "grep", "Mug 42\\b");
        let has = |id| text_of(&found).contains(id);
        assert!(has("e429") && !has("e419") && !has("e439"), "{}", text_of(&found));
    }
}

#[test]
fn a_grep_on_prose_says_how_little_was_seen() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = start(&home, &server);
    let rule = |n| {
        format!("Rule {n}. A member who is late for a meeting brings a cake to the next one.\n")
    };
    let found = proxy.filtered(&String::from_iter((100..600).map(rule)), "grep", "Rule 242");
    assert!(notes_of(&found).contains("You have seen 1.1% of this text"), "{found}");
}
