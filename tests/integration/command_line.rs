//! Help and shell completions.

use std::process::Command;

use crate::support::*;

fn subcommands(home: &Home, path: &[&str]) -> Vec<String> {
    let help = home.run(&[path, &["--help"]].concat()).stdout;
    let listed = help.split_once("Commands:\n").map_or("", |(_, rest)| rest).lines();
    let names = listed
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !["", "help"].contains(name)).map(str::to_owned).collect()
}

#[test]
fn every_command_has_examples_that_it_accepts() {
    let home = Home::new();
    let mut paths: Vec<_> = subcommands(&home, &[]).into_iter().map(|name| vec![name]).collect();
    assert!(paths.len() > 10, "{paths:?}");
    while let Some(path) = paths.pop() {
        let words = Vec::from_iter(path.iter().map(String::as_str));
        paths.extend(
            subcommands(&home, &words).into_iter().map(|name| [path.clone(), vec![name]].concat()),
        );
        let help = home.run(&[&words[..], &["--help"]].concat()).stdout;
        let examples = Vec::from_iter(
            help.split("Example").nth(1).unwrap_or_default().split("ctxtax ").skip(1),
        );
        assert!(examples.iter().any(|it| it.starts_with(&path.join(" "))), "{help}");
        for example in examples {
            let own = example.split_whitespace().take_while(|word| !["--", ">"].contains(word));
            let outcome = home.run(&Vec::from_iter(own.chain(["--help"])));
            assert_eq!(outcome.status, 0, "{example}: {}", outcome.stderr);
        }
    }
}

#[test]
fn bash_completes_commands_and_values_but_nothing_hidden() {
    let home = Home::new();
    let script = home.run(&["completions", "bash"]).stdout;
    let complete = |words: &str| {
        let ask = r#"COMP_CWORD=$(($# - 1)); COMP_WORDS=("$@"); _ctxtax ctxtax "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
        home.write("complete.sh", format!("{script}\n{ask}"));
        Outcome::of(
            Command::new("bash").env_clear().arg(home.path("complete.sh")).args(words.split(' ')),
        )
        .stdout
    };
    assert_eq!(complete("ctxtax d"), "demo doctor dashboard\n");
    assert_eq!(complete("ctxtax proxy --mode a"), "always-on auto\n");
    for words in ["ctxtax wrap cla", "ctxtax unwrap cla", "ctxtax measure --host cla"] {
        assert_eq!(complete(words), "claude-code claude-desktop\n");
    }
    for shell in ["zsh", "fish", "powershell", "elvish"] {
        let script = home.run(&["completions", shell]).stdout;
        assert!(script.contains("dashboard") && !script.contains("sandbox-worker"), "{shell}");
    }
}
