//! Finding the expected answer in a text.

use std::sync::LazyLock;

use regex::Regex;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// Whether the text has the expected one, and not as part of a longer word or number. 42.00 is 42.
pub(super) fn mentions(text: &str, expected: &str) -> bool {
    is_found(text, expected, |_, _| true)
}

/// The same of a model's answer, which must not deny it or offer it as one guess among others.
pub(super) fn states(answer: &str, expected: &str) -> bool {
    static BEFORE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)(\b(not|cannot|never|neither|nor|rather than|instead of|other than|whether|if)|n['’]t|\d\W*\sor)(\s+(be|exactly|equal|to|really|quite|about|maybe|perhaps|possibly|it|it['’]s|is|was|the answer))*[\s\p{Sc}*_\x22'`]*$",
        )
    });
    static AFTER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)^[\s*_\x22'`,]*(or\s+((maybe|perhaps|possibly)\s+)?\W*\d|(is|was|would be)\s+(wrong|incorrect|not\s+(right|correct|the answer)))",
        )
    });
    static DECLARED: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)\banswer(\s+is|:)[\s\p{Sc}*_`]*(-?\d[\d,.]*)"));
    // A number beside the one that it gives as its answer is no answer.
    let declared =
        DECLARED.captures_iter(answer).last().filter(|_| expected.trim().parse::<f64>().is_ok());
    declared.is_none_or(|it| mentions(&it[2], expected))
        && is_found(answer, expected, |before, after| {
            !BEFORE.is_match(before) && !AFTER.is_match(after)
        })
}

/// `counts` is given the text before and after each place that has it.
fn is_found(text: &str, expected: &str, counts: impl Fn(&str, &str) -> bool) -> bool {
    static GROUPING: LazyLock<Regex> = LazyLock::new(|| pattern(r",(\d{3})\b"));
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(-?\d+)(?:\.(\d*?)0*)?$"));
    // Chinese, Japanese, Korean and Thai put no space around a number.
    static JOINED: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let letter = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]]";
        [format!(r"({letter}|(^|\d)\.)$"), format!(r"^({letter}|\.\d|,\d\d?($|[^\d,\]]))")]
            .map(|it| pattern(&it))
    });
    let expected = expected.trim();
    let text = if expected.contains(',') { text.into() } else { GROUPING.replace_all(text, "$1") };
    let number = NUMBER.captures(expected);
    let sought = match &number {
        Some(parts) if let Some(fraction) = parts.get(2).filter(|it| !it.is_empty()) => {
            format!(r"{}\.{}0*", &parts[1], fraction.as_str())
        }
        Some(parts) => format!(r"{}(\.0+)?", &parts[1]),
        None => format!("(?i){}", regex::escape(expected)),
    };
    let is_negative = |before: &str| {
        number.is_some()
            && before
                .trim_end_matches(['$', '€', '£'])
                .strip_suffix(['-', '−'])
                .is_some_and(|rest| !rest.ends_with(char::is_alphanumeric))
    };
    Regex::new(&sought).is_ok_and(|sought| {
        sought.find_iter(&text).any(|found| {
            let (before, after) = (&text[..found.start()], &text[found.end()..]);
            !JOINED[0].is_match(before)
                && !JOINED[1].is_match(after)
                && !is_negative(before)
                && counts(before, after)
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_counts_in_any_spelling_unless_it_is_denied_or_hedged() {
        for right in [
            "42",
            "It is $42.00.",
            "**42** open",
            "Not 41 but 42.",
            "The number not paid is 42",
            "[1,42]",
            "A-42",
            "答えは42です",
            "42개",
            "[42,5]",
            "The answer is **42**. I read 17 rows.",
        ] {
            assert!(states(right, "42"), "{right}");
        }
        for wrong in [
            "certainly not 42",
            "It isn't exactly $42",
            "41 or 42",
            "42, or 43",
            "42 is wrong",
            "420",
            "42.5",
            "1.42",
            "-42",
            "1,042",
            "It cannot be 42",
            "I could not find out whether it is 42.",
            "The answer is 17. (I read 42 rows.)",
            "42 or maybe 43",
            "-$42",
            "−42",
            "42,5",
        ] {
            assert!(!states(wrong, "42"), "{wrong}");
        }
        assert!(
            states("1,234,567.50 in all", "1234567.5")
                && states("Done in TOKYO.", "Tokyo")
                && !states("never Tokyo", "Tokyo")
        );
    }
}
