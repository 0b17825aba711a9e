//! Filters over results as servers really send them, and code as models write it.

use serde_json::json;

use crate::support::*;

const ROWS: &str = r#"[{"id": 1, "n": 2}, {"id": 2, "n": 10}, {"id": 3, "n": 9}]"#;

fn start(home: &Home, server: &Server) -> Proxy {
    home.proxy(&server.entry("s"), &["--mode", "deferred", "--filter"]).greeted()
}

#[test]
fn the_data_is_found_and_a_note_says_how() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = start(&home, &server);
    for (text, note) in [
        (format!("```json\n{ROWS}\n```"), "Read as JSON"),
        (format!("Found 3 of 500 rows: {ROWS}"), "inside \"Found 3 of 500 rows: …\""),
        (format!("<rows>\n{ROWS}\n</rows>"), "<rows>"),
        (ROWS.replace("\"id\": 1", "\"id\": NaN"), "NaN"),
        (ROWS.replace('"', "'").replace("'id': 1", "'id': None"), "Python"),
        ("- n: 2\n- n: 10\n- n: 9\n".to_owned(), "YAML"),
        ("| id | n |\n|---|--:|\n| 1 | 2 |\n| 2 | 10 |\n| 3 | 9 |\n".to_owned(), "Markdown"),
        ("Monthly report\n\nid,n\n1,2\n2,10\n3,9\n".to_owned(), "CSV, inside \"Monthly report\""),
        ("sep=;\nid;n\n1;2\n2;10\n3;9\n".to_owned(), "CSV"),
    ] {
        for text in [format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n")), text] {
            for (language, code) in [
                ("jq", "[length, (map(.n) | add)]"),
                ("js", "[data.length, data.reduce((sum, row) => sum + row.n, 0)]"),
            ] {
                let response = proxy.filtered(&text, language, code);
                assert_eq!(text_of(&response), "[3,21]", "{text}");
                assert!(notes_of(&response).contains(note), "{response}");
            }
        }
    }
    assert_eq!(text_of(&proxy.filtered("id,n\n", "jq", "length")), "0");
}

#[test]
fn a_list_of_one_row_or_none_is_a_list() {
    let (home, server) = (Home::new(), Server::legacy(&["rows"]));
    let proxy = start(&home, &server);
    for count in 0..3 {
        let rows = vec![json!({"a": 1, "b": 2, "c": 3}); count];
        let blocks: Vec<_> =
            rows.iter().map(|row| json!({"type": "text", "text": format!("{row:#}")})).collect();
        let result = json!({"content": blocks, "structuredContent": {"result": rows}});
        let response =
            proxy.answered(&server, "call_tool", json!({"name": "rows", "jq": "length"}), result);
        assert_eq!(text_of(&response), count.to_string());
    }
    let untyped = proxy.answered(
        &server,
        "call_tool",
        json!({"name": "rows", "jq": "length"}),
        text_result(r#"{"a": 1}"#),
    );
    assert!(notes_of(&untyped).contains("one object"));
}

#[test]
fn a_message_is_never_hidden_behind_a_number() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = start(&home, &server);
    for message in [
        "Database error: no such column: totl",
        "Error: not found\nCode: 5",
        "Error 400: {\"error\": 1}",
    ] {
        for (language, code) in [("jq", "length"), ("js", "data.length"), ("grep", "total")] {
            let notes = notes_of(&proxy.filtered(message, language, code));
            assert!(notes.contains(&message[..9]), "{language}: {notes}");
        }
    }
    assert!(error_of(&proxy.filtered("No such table", "jq", ".[0]")).contains("No such table"));
    assert!(notes_of(&proxy.filtered("[1]", "js", "data.rows")).contains("`undefined`"));
}

#[test]
fn cells_compare_and_add_as_numbers_or_are_refused() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = start(&home, &server);
    let table = "id,n,m,price\n007,2,,\"1,200\"\nb,10,30,900\nc,9,4,N/A\n";
    for (language, code, expected) in [
        ("jq", "map(.n) | add", "21"),
        ("jq", "[map(.m) | add, min, max]", r#"[34,"4","30"]"#),
        ("jq", "map(select(.n > 5).id)", r#"["b","c"]"#),
        ("jq", "map(select(.n > \"5\" and .m < 5).id)", r#"["c"]"#),
        ("jq", "[max_by(.n), min_by(.m) | .id]", r#"["b","c"]"#),
        ("jq", "sort_by(-.n) | map(.n)", r#"["10","9","2"]"#),
        ("jq", "map(.n) | [sort, unique] | unique[]", r#"["2","9","10"]"#),
        ("jq", "map(select(.n == 10 or .id == \"007\") | .n * 2)", "[4,20]"),
        ("jq", "reduce .[] as $row (0; . + $row.n)", "21"),
        ("jq", "map(.id + \"-\" + .n) | join(\" \")", "007-2 b-10 c-9"),
        ("jq", "map(.id) | add", "007bc"),
        ("js", "data.reduce((sum, row) => sum + row.m, 0)", "34"),
        ("js", "data.reduce((a, b) => (a.n > b.n ? a : b)).id", "b"),
        ("js", "data.map(row => row.n).sort()", r#"["2","9","10"]"#),
        ("js", "data.filter(row => row.n === 10 || row.id === '007').length", "2"),
        ("js", "data.filter(row => row.m < 5).length", "1"),
        ("js", "Math.min(...data.map(row => row.m))", "4"),
        ("js", "[parseFloat('1.5%'), parseInt('ff', 16), Math.max(1, 2)]", "[1.5,255,2]"),
        (
            "js",
            "let all = 0, i = 0, by = [0, 0, 0], o = {n: 0}; for (const row of data) { all += row.n; by[i++] += row.n; o.n += row.n }; [all, by, o]",
            r#"[21,[2,10,9],{"n":21}]"#,
        ),
        ("js", "data.map((row, i) => 'Row ' + (i + 1) + ': ' + row.n)[1]", "Row 2: 10"),
        ("js", "data.length && ((a, b) => a.x += a < b).toString()", "(a, b) => a.x += a < b"),
    ] {
        assert_eq!(text_of(&proxy.filtered(table, language, code)), expected, "{code}");
    }
    for (language, code, remedy) in [
        ("jq", ".[1] | .n + .m", "tonumber"),
        ("jq", "max_by(.price)", "no plain number"),
        ("jq", "map(select(.price > 1000))", "no plain number"),
        ("jq", "map(.price) | add", "tonumber"),
        ("js", "data[1].n + data[1].m", "Number(a) + Number(b)"),
        ("js", "data.filter(row => row.price > 1000)", "no plain number"),
        ("js", "Math.max(...data.map(row => row.price))", "no plain number"),
        ("js", "parseFloat(data[0].price)", "no plain number"),
    ] {
        assert!(error_of(&proxy.filtered(table, language, code)).contains(remedy), "{code}");
    }
    assert!(notes_of(&proxy.filtered(table, "jq", "map(.m) | add / length")).contains("1 in m"));
    assert_eq!(text_of(&proxy.filtered(r#"["2", "10"]"#, "jq", "add, max")), "210\n2");
}

#[test]
fn a_standing_filter_keeps_its_answer() {
    let (fenced, yaml) = (format!("Found:\n```json\n{ROWS}\n```"), "name: a\nsize: 7\n");
    for (rule, text, expected) in [
        (r#"jq = 'split("\n")[2] | fromjson | length'"#, fenced.as_str(), "3"),
        ("jq = '.[0:6]'", &fenced, "Found:"),
        ("js = 'data.includes(\"size\")'", yaml, "true"),
        ("jq = 'map(select(.id == \"02\").n)'", "id,n\n02,5\n2,6\n", r#"["5"]"#),
        ("jq = 'map({key: .id, value: .n}) | from_entries'", ROWS, r#"{"1":2,"2":10,"3":9}"#),
        ("jq = '.[0] | tonumber'", r#"[" 7"]"#, "7"),
        // These had no answer, or a count of characters.
        ("jq = '{rows: length}'", &fenced, r#"{"rows":3}"#),
        ("jq = '.size'", yaml, "7"),
        ("js = 'data.size'", yaml, "7"),
    ] {
        let (home, server) = (Home::new(), Server::legacy(&["echo"]));
        let proxy = home.proxy(&format!("{}tools.echo.{rule}", server.entry("s")), &[]).greeted();
        assert_eq!(text_of(&proxy.call("echo", json!({"text": text}))), expected, "{rule}");
    }
}

#[test]
fn fenced_code_and_types_are_taken_and_what_the_engine_lacks_throws() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = start(&home, &server);
    for (code, expected) in [
        ("```js\nreturn data.length\n```", "3"),
        (
            "```typescript\r\nconst rows: {n: number}[] = data;\r\nreturn rows[0]!.n as number\r\n```\r\n",
            "2",
        ),
        (
            "interface Row { n: number }\ntype N = number\nfunction top<T extends Row>(rows: T[], floor?: N): N { return Math.max(...rows.map((it: T): N => it.n)) }\nreturn top<Row>(data)",
            "10",
        ),
        ("new Set<number>(data.map(row => row.n)).size", "3"),
        ("1 + data[0].n! * 3", "7"),
        ("const [a, b, c, d] = [1, 2, 3, 4]; a < b || c > (d)", "true"),
        ("data.map(row => row.n > 5 ? 'a: b' : {n: row.n})", r#"[{"n":2},"a: b","a: b"]"#),
        ("['b', 'É', 'a', 'B', 'f'].sort((a, b) => a.localeCompare(b)).join('')", "abBÉf"),
    ] {
        assert_eq!(text_of(&proxy.filtered(ROWS, "js", code)), expected, "{code}");
    }
    for (code, expected) in [
        ("new Date(0).toLocaleString('en-US', {timeZone: 'Asia/Tokyo'})", "no locales"),
        ("new Date(0).toLocaleDateString(undefined, {month: 'long'})", "no locales"),
        ("(1234.5).toLocaleString('de-DE')", "no locales"),
        ("'a2'.localeCompare('a10', undefined, {numeric: true})", "no locales"),
        ("new Intl.NumberFormat()", "Intl is not defined"),
        ("```ts\nconst a: {\n b: number\n} = data;\na.b.c\n```", "(line 5)"),
    ] {
        let response = proxy.filtered(ROWS, "js", code);
        assert!(error_of(&response).contains(expected), "{response}");
    }
}
