//! Telling credentials from other settings, for text in which those others must stay.

use std::fmt;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use url::Url;

use super::MASK;

/// Shorter values, such as `1` or `true`, would blank out ordinary text.
const SHORTEST_SECRET: usize = 6;
const SHORTEST_KEY: usize = 16;

/// Values that must not be shown, longest first.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        let mut values: Vec<_> =
            values.into_iter().filter(|value| value.len() >= SHORTEST_SECRET).collect();
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self(values)
    }

    #[must_use]
    pub fn and(self, more: impl IntoIterator<Item = String>) -> Self {
        Self::new(self.0.into_iter().chain(more))
    }

    #[must_use]
    pub fn with(self, more: &Self) -> Self {
        self.and(more.0.iter().cloned())
    }

    pub fn contains(&self, value: &str) -> bool {
        self.0.iter().any(|secret| secret == value.trim())
    }

    pub fn redact(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Secrets")
    }
}

pub fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase().replace('-', "_");
    let marks = [
        "TOKEN",
        "SECRET",
        "KEY",
        "PASS",
        "CREDENTIAL",
        "AUTH",
        "COOKIE",
        "_PAT",
        "DSN",
        "DATABASE_URL",
    ];
    marks.iter().any(|mark| name.contains(mark)) && !name.ends_with("PATH")
}

/// The secrets in a server's variable or header, whatever its name. A path or one short word is none.
pub fn in_setting(name: &str, value: &str) -> Vec<String> {
    let is_word = value.len() < SHORTEST_KEY && value.chars().all(char::is_alphabetic);
    let mut found = in_named(name, value);
    found.extend(
        (!is_word && !Path::new(value).is_absolute() && Url::parse(value).is_err())
            .then(|| value.to_owned()),
    );
    found
}

/// The secrets in a value that may be one, by its name.
fn in_named(name: &str, value: &str) -> Vec<String> {
    if !names_a_secret(name) {
        return in_text(value);
    }
    // The last word is the credential in `Bearer …`.
    let last_word = value.rsplit(' ').next().unwrap_or_default();
    [value, last_word].map(str::to_owned).into_iter().chain(in_text(value)).collect()
}

/// The secrets of an address, or of a connection string in any database's form.
fn in_text(text: &str) -> Vec<String> {
    static PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i)://[^\s:/@]*:(\S+)@|:(\S+)@(?:tcp|unix)\(|(?:password|pwd|secret|token|key)=([^\s;&"']+)"#).expect("the pattern is valid")
    });
    // Compiling the pattern would add a tenth to the start of a proxy that has no use for it.
    let matches = text.contains(['@', '=']).then(|| PASSWORD.captures_iter(text));
    let found = matches.into_iter().flatten().map(|it| it.extract::<1>().1[0].to_owned());
    found.chain(in_url(text)).collect()
}

/// The secrets in `text`, if it is an address: each as it is written there, and decoded.
pub fn in_url(text: &str) -> Vec<String> {
    let Ok(url) = Url::parse(text) else { return Vec::new() };
    let pairs = url.query().into_iter().flat_map(|query| query.split('&'));
    let query = pairs.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
    let keys = url.path().split('/').chain([url.username()]).filter(|part| looks_random(part));
    let written = query.chain(url.password()).chain(keys).filter(|it| !it.is_empty());
    let decoded = |it: &str| {
        url::form_urlencoded::parse(it.replace('=', "%3D").as_bytes())
            .map(|(all, _)| all.into_owned())
            .collect()
    };
    written.flat_map(|it| [it.to_owned(), decoded(it)]).collect()
}

/// The secrets in each word of a command line.
pub fn in_arguments<'a>(words: impl IntoIterator<Item = &'a str>) -> Vec<Vec<String>> {
    let mut follows_flag = false;
    words
        .into_iter()
        .map(|word| {
            let named = word.split_once(['=', ':']).filter(|(_, rest)| !rest.starts_with("//"));
            let is_flag = word.starts_with('-') && named.is_none();
            let mut found = match named {
                _ if std::mem::replace(&mut follows_flag, is_flag && names_a_secret(word))
                    && !is_flag =>
                {
                    vec![word.to_owned()]
                }
                Some((name, value)) => in_named(name, value.trim()),
                None => Vec::new(),
            };
            found.extend(in_text(word));
            // It may be a shell's whole command line.
            if word.contains(char::is_whitespace) {
                let inner = word.split_whitespace().map(|it| it.trim_matches(['"', '\'', ';']));
                let inner: Vec<_> = inner.filter(|it| !it.starts_with('$')).collect();
                found.extend(in_arguments(inner).concat());
            }
            let value = named.map_or(word, |(_, value)| value);
            if found.is_empty() && looks_random(value) && !Path::new(value).is_absolute() {
                found.push(value.to_owned());
            }
            found
        })
        .collect()
}

/// Keys are long runs of letters and digits together, which words are not, or else UUIDs.
fn looks_random(text: &str) -> bool {
    let is_key =
        |run: &str| run.len() >= SHORTEST_KEY && run.contains(|it: char| it.is_ascii_digit());
    let mut runs = text.split(|it: char| !it.is_ascii_alphanumeric());
    let mut uuids = text.split(|it: char| !it.is_ascii_hexdigit() && it != '-');
    runs.any(is_key) || uuids.any(|run| run.len() == 36)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_line_is_shown_without_its_keys() {
        let line = "--api-key|first1|--token=second|Authorization: Bearer third3|--db=postgres://u:fourth@h/d|--auth|--verbose|/tmp/0123456789abcdef|plain";
        let secrets = Secrets::new(in_arguments(line.split('|')).concat());
        assert_eq!(
            secrets.redact(line),
            "--api-key|[redacted]|--token=[redacted]|Authorization: [redacted]|--db=postgres://u:[redacted]@h/d|--auth|--verbose|/tmp/0123456789abcdef|plain"
        );
    }
}
