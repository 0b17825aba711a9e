//! Hiding all of a user's arguments, variables and headers, since nothing tells a password from the rest.

use std::fmt;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use url::Url;

use super::MASK;

/// Shorter values, such as `1` or `-y`, would blank out ordinary text. Digits alone may be one fewer.
const SHORTEST: usize = 4;
/// What stands between the parts of `-u admin:X`, `scott/X@db` or `{"apiKey": "X"}`.
const SEPARATORS: [char; 17] =
    ['=', ':', '/', '@', ',', ';', '&', '?', '"', '\'', '{', '}', '[', ']', '(', ')', '\\'];
/// The parts of a path that an address is shown with.
const USUAL_PARTS: [&str; 12] = [
    "",
    "mcp",
    "sse",
    "api",
    "http",
    "stream",
    "streamable-http",
    "messages",
    "server",
    "v1",
    "v2",
    "v3",
];

/// The values that one server is given, and their parts, the longest first.
#[derive(Clone, Default)]
pub struct Given(Vec<String>);

/// An address that is printed without its user, its query or the unusual parts of its path.
#[derive(Clone)]
pub struct SecretUrl(Url);

impl Given {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let is_option = |word: &str| {
            word.strip_prefix("--")
                .is_some_and(|name| name.chars().all(|it| it == '-' || it.is_ascii_lowercase()))
        };
        let tells = |part: &&str| {
            part.len() + usize::from(part.bytes().all(|it| it.is_ascii_digit())) >= SHORTEST
                && !["true", "false"].contains(part)
                && !is_option(part)
        };
        let mut parts: Vec<_> =
            values.into_iter().flat_map(parts_of).filter(tells).map(str::to_owned).collect();
        parts.sort_by(|one, other| other.len().cmp(&one.len()).then(one.cmp(other)));
        parts.dedup();
        Self(parts)
    }

    /// For what a server says, which often repeats its arguments. A value inside a longer word is another word.
    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, value| {
            let (mut hidden, mut copied) = (String::new(), 0);
            for (start, _) in text.match_indices(value.as_str()) {
                let end = start + value.len();
                if !(splits_a_word(&text, start) || splits_a_word(&text, end)) {
                    hidden.extend([&text[copied..start], MASK]);
                    copied = end;
                }
            }
            hidden + &text[copied..]
        })
    }
}

fn splits_a_word(text: &str, place: usize) -> bool {
    let follows_escape = ["\\n", "\\r", "\\t"].iter().any(|it| text[..place].ends_with(it));
    !follows_escape
        && text[..place].ends_with(char::is_alphanumeric)
        && text[place..].starts_with(char::is_alphanumeric)
}

/// The value, and what a server may take out of it. The folders of a path and the plain words of a
/// script are no values, and would blank out the server's reason.
fn parts_of(value: &str) -> Vec<&str> {
    let (mut parts, mut before) = (vec![value], "");
    let is_script = value.split_whitespace().nth(2).is_some() && !value.starts_with(['{', '[']);
    for word in value.split_whitespace() {
        let is_named = before.starts_with('-')
            || before.ends_with([':', '='])
            || before.eq_ignore_ascii_case("bearer");
        let is_compound =
            word.starts_with('-') || word.trim_matches(SEPARATORS).contains(['=', ':', '@']);
        if !is_script || is_named || is_compound || word.contains(|it: char| it.is_ascii_digit()) {
            let after_letter = word
                .strip_prefix('-')
                .filter(|rest| !rest.starts_with('-'))
                .and_then(|rest| rest.get(1..));
            let after_name = word.split_once('=').map(|(_, rest)| rest);
            parts.extend([word].into_iter().chain(after_letter).chain(after_name));
            if !Path::new(after_name.unwrap_or(word)).is_absolute() {
                parts.extend(word.split(SEPARATORS));
            }
        }
        before = word;
    }
    parts
}

impl fmt::Debug for Given {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Given")
    }
}

impl SecretUrl {
    pub fn new(url: Url) -> Self {
        Self(url)
    }

    /// For making a request. Never print it.
    pub fn expose(&self) -> &Url {
        &self.0
    }
}

impl fmt::Display for SecretUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&origin_of(self.0.as_str()))
    }
}

impl fmt::Debug for SecretUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// An address as it may be shown.
pub fn origin_of(address: &str) -> String {
    let Some(url) = Url::parse(address).ok().filter(Url::has_host) else { return MASK.to_owned() };
    let user = if url.username().is_empty() && url.password().is_none() {
        String::new()
    } else {
        format!("{MASK}@")
    };
    let host = &url[url::Position::BeforeHost..url::Position::AfterPort];
    let path = Vec::from_iter(
        url.path().split('/').map(|part| if USUAL_PARTS.contains(&part) { part } else { MASK }),
    );
    let query = url.query().map(|_| format!("?{MASK}")).unwrap_or_default();
    format!("{}://{user}{host}{}{query}", url.scheme(), path.join("/"))
}

/// A command as it may be shown. Some hosts take a whole command line for one.
pub fn program_of(command: &str) -> String {
    match command.trim().split_once(char::is_whitespace) {
        Some((program, _)) if !Path::new(command).is_file() => {
            format!("{} {MASK}", program_of(program))
        }
        _ if command.contains('=') => MASK.to_owned(),
        _ => command.to_owned(),
    }
}

/// A script as it may be shown: without its options, their values, and words such as `KEY=X` or `scott/X@db`.
pub fn code_of(script: &str) -> String {
    let mut before = "";
    let shown = |word| {
        let is_value = std::mem::replace(&mut before, word).starts_with('-');
        let is_package = word == script && !word.contains([':', '=']);
        if !is_package && (is_value || word.starts_with('-') || word.contains(['=', '@', ':'])) {
            MASK
        } else {
            word
        }
    };
    Vec::from_iter(script.split_whitespace().map(shown)).join(" ")
}

/// A variable and nothing else, but for a scheme such as `Bearer` or a flag in front.
pub fn is_reference(value: &str) -> bool {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(Bearer |Basic |[Tt]oken |--?[A-Za-z-]+=|[A-Za-z-]+: (Bearer )?)?(\$\{(env:|input:)?[\w-]+\}|\{env:\w+\})$").expect("it is valid")
    });
    REFERENCE.is_match(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_shown_without_what_may_be_a_key() {
        for (given, shown) in [
            ("https://a.example/mcp?key=ab%2Bcdef&v=2", "https://a.example/mcp?[redacted]"),
            ("https://u:hunter2@a.example:8443/", "https://[redacted]@a.example:8443/"),
            ("https://a.example/hunter/mcp#key", "https://a.example/[redacted]/mcp"),
            ("https://a.example/v1/streamable-http", "https://a.example/v1/streamable-http"),
            ("scott:tiger@db", "[redacted]"),
        ] {
            assert_eq!(origin_of(given), shown);
        }
    }

    #[test]
    fn a_value_is_hidden_when_it_is_printed_with_escapes() {
        let values = ["back\\slash", "first\nsecond", "123"];
        assert_eq!(
            Given::new(values).hide(&format!("{values:?}")),
            r#"["X\\X", "X\nX", "X"]"#.replace('X', MASK)
        );
    }

    #[test]
    fn what_a_server_repeats_of_its_arguments_is_hidden_and_its_reason_is_not() {
        let script = "echo no such database; exec db -p lion -u admin:puma";
        let given = Given::new([
            "-pwolf",
            "scott/tiger@db",
            r#"{"apiKey": "lynx"}"#,
            "/srv/such/data",
            "--verbose",
            script,
        ]);
        assert_eq!(
            given.hide(
                "no such database: wolf, tiger, lynx, lion, puma, /srv/such/data, --verbose, tigers"
            ),
            "no such database: X, X, X, X, X, X, --verbose, tigers".replace('X', MASK)
        );
    }
}
