//! String code on a tool's result gives what it gives on a string, or throws before it has written.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::support::*;

/// `N` and `M` stand for numbers, `S` for a part of the file, and `T` for a string.
const EDITS: &[&str] = &[
    "T.slice(N)",
    "T.slice(-N, -M)",
    "T.slice(0, N) + 'new' + T.slice(N)",
    "T.slice(0, T.indexOf(S)) + 'new' + T.slice(T.indexOf(S))",
    "T.slice(0, T.lastIndexOf(S))",
    "T.substring(N, T.length - M)",
    "T.slice(0, T.length - 1)",
    "String(T.length)",
    "String(T.slice(N).length)",
    "'-'.repeat(T.length)",
    "(T.length > N ? 'long' : 'short')",
    "String(T.indexOf(S, N))",
    "String(T.includes(S))",
    "String(T.search(/[a-z]/))",
    "String(T[N])",
    "String(T[T.length - 1])",
    "String(T.at(-M))",
    "T.charAt(N)",
    "[T, 'new'].join('\\n')",
    "[T.slice(0, N), T.slice(M)].join('|')",
    "[T[0], T.length].join()",
    "T.concat('new', T)",
    "['new'].concat(T).join('|')",
    "[T, ['new']].flat().join('|')",
    "`${T}new`",
    "T.split('\\n').filter(line => !line.includes(S)).join('\\n')",
    "T.split(S).join('new')",
    "T.replace(S, 'new').trim()",
    "'a S b'.replace('a', T)",
    "[...T].reverse().join('')",
    "String([...T].length)",
    "String(Array.from(T).filter(it => it === 'a').length)",
    "(() => { let n = 0; for (const it of T) n += it == '\\n'; return String(n) })()",
    "(() => { let all = ''; for (let i = 0; i < T.length; i += 2) all += T[i]; return all })()",
    "(() => { const n = T.length; return T.padEnd(n + 2, '.') })()",
    "(T.length > 0 ? T : '') + 'new'",
    "String(T === FILE)",
    "String(T != FILE + '')",
    "T",
];

fn file() -> impl Strategy<Value = String> {
    let rows = prop::collection::vec(("[a-c]{1,3}( [a-cé]{1,3})?", 0..200u32), 1..5);
    (rows, 0..13, prop::sample::select(vec!["", "\n", "\r\n"])).prop_map(|(rows, form, end)| {
        let lines = |line: fn(&String, &u32) -> String| {
            Vec::from_iter(rows.iter().map(|(name, n)| line(name, n))).join("\n")
        };
        let objects = Value::from_iter(rows.iter().map(|(name, n)| json!({"name": name, "n": n})));
        let text = match form {
            0 => format!("# Todo\n\n{}", lines(|name, _| format!("- {name}"))),
            1 => format!("| name | n |\n|-|-|\n{}", lines(|name, n| format!("| {name} | {n} |"))),
            2 => format!("Rows:\n```json\n{objects}\n```"),
            3 => lines(|name, n| format!("- name: {name}\n  n: {n}")),
            4 => format!("length: 3\nrows:\n{}", lines(|name, _| format!("  - {name}"))),
            5 => format!("{objects:#}"),
            6 => format!("{:#}", json!({"rows": objects})),
            7 => Value::from_iter(rows.iter().map(|(name, _)| name.as_str())).to_string(),
            8 => Value::from_iter(rows.iter().map(|(name, n)| (n.to_string(), name.as_str())))
                .to_string(),
            9 => lines(|name, n| json!({"name": name, "n": n}).to_string()),
            10 => format!("name,n\n{}", lines(|name, n| format!("{name},{n}"))),
            11 => json!(rows[0].0).to_string(),
            _ => rows[0].1.to_string(),
        };
        text + end
    })
}

/// An expression over `t`, and the file that `t` is.
fn case() -> impl Strategy<Value = (String, String)> {
    let edit = || (prop::sample::select(EDITS), 0..9usize, 1..4usize, 0..60usize, 1..7usize);
    (file(), edit(), edit(), 0..3).prop_map(|(file, first, second, joining)| {
        let on = |(edit, n, m, start, length): (&str, usize, usize, usize, usize), text: &str| {
            let part: String = file.chars().skip(start % file.len()).take(length).collect();
            let names = regex::Regex::new(r"'a S b'|\b(T|N|M|S|FILE)\b").unwrap();
            let filled = names.replace_all(edit, |name: &regex::Captures| match &name[0] {
                "T" => text.to_owned(),
                "N" => n.to_string(),
                "M" => m.to_string(),
                "S" => json!(part).to_string(),
                "FILE" => json!(file).to_string(),
                other => other.to_owned(),
            });
            format!("({filled})")
        };
        let code = match joining {
            0 => on(first, "t"),
            1 => on(second, &on(first, "t")),
            _ => format!("{} + '|' + {}", on(first, "t"), on(second, "t")),
        };
        (code, file)
    })
}

#[test]
fn an_edit_gives_what_a_string_would_or_throws() {
    let schema = json!({"properties": {"text": {"type": "string"}}});
    let tools = vec![json!({"name": "echo", "inputSchema": schema})];
    let (home, server) = (Home::new(), Server::new(Offer { tools, ..Offer::legacy(&[]) }));
    let proxy = home.proxy(&server.entry("s"), &["--mode", "code"]).greeted();
    let config = Config {
        cases: 600,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let answered = std::cell::Cell::new(0);
    let outcome =
        TestRunner::new(config).run(&(case(), any::<bool>()), |((code, file), writes)| {
            // What `echo` is sent is what a file would be given.
            let ending = match writes {
                true => format!("(await tools.s.echo.raw({{text: {code}}})).content[0].text + '.'"),
                false => format!("{code} + '.'"),
            };
            let run = |t: String| {
                // Another value has the fields of the file's rows.
                let other = "const f = {name: '', n: 0, rows: 0}; f.name + f.n + f.rows;";
                proxy.call(
                    "run_code",
                    json!({"code": format!("{other} const t = {t};\nreturn {ending}")}),
                )
            };
            let of_result = run(format!("await tools.s.echo({})", json!({"text": file})));
            if of_result["result"]["isError"] == true {
                prop_assert_eq!(
                    text_of(&of_result).matches("\ntools.s.echo(").count(),
                    1,
                    "{}",
                    of_result
                );
            } else {
                let of_string = run(json!(file).to_string());
                prop_assert_eq!(text_of(&of_result), text_of(&of_string));
                answered.set(answered.get() + 1);
            }
            Ok(())
        });
    outcome.unwrap();
    assert!(answered.get() > 300, "only {} of 600 gave an answer", answered.get());
}
