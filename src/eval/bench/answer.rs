//! Finding the expected answer in a text.

/// Whether the answer has the expected text, and not as part of a longer word or number.
pub(super) fn states(answer: &str, expected: &str) -> bool {
    let whole =
        format!(r"(?i)(^|[^\w.]|\D\.){}($|[^\w.]|\.($|\D))", regex::escape(expected.trim()));
    let grouping = regex::Regex::new(r"(\d),(\d{3})\b").expect("the pattern is valid");
    let answer =
        if expected.contains(',') { answer.into() } else { grouping.replace_all(answer, "$1$2") };
    regex::Regex::new(&whole).is_ok_and(|pattern| pattern.is_match(&answer))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_answer_is_found_only_as_a_whole() {
        let found = ["It is 1,210.", "1210", "(1210)", "11210", "1210.5", "0.1210"]
            .map(|answer| super::states(answer, "1210"));
        assert_eq!(found, [true, true, true, false, false, false]);
    }
}
