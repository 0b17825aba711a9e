//! Lexical passes over JSON text. They do not recurse, so any depth is safe.

use super::Json;

impl Json {
    /// The text without spacing, with strings escaped as little as JSON allows. Keys keep their
    /// order and numbers their spelling.
    pub fn compact(&self) -> String {
        let mut compact = String::with_capacity(self.byte_len());
        let mut rest = self.as_text();
        while let Some(start) = rest.find('"') {
            push_without_spacing(&mut compact, &rest[..start]);
            let end = string_end(rest.as_bytes(), start);
            push_string(&mut compact, &rest[start..end]);
            rest = &rest[end..];
        }
        push_without_spacing(&mut compact, rest);
        compact
    }
}

fn push_without_spacing(compact: &mut String, text: &str) {
    compact.extend(text.split_ascii_whitespace());
}

fn push_string(compact: &mut String, literal: &str) {
    let may_be_overescaped = literal.contains("\\u") || literal.contains("\\/");
    let decoded = may_be_overescaped.then(|| serde_json::from_str::<String>(literal).ok());
    match decoded.flatten() {
        Some(text) => compact.push_str(Json::of(&text).as_text()),
        None => compact.push_str(literal),
    }
}

/// The index just past the string that opens at `start`.
pub fn string_end(text: &[u8], start: usize) -> usize {
    let body = start + 1;
    let is_unescaped = |&quote: &usize| {
        let before = text[body..body + quote].iter().rev();
        before.take_while(|&&byte| byte == b'\\').count() % 2 == 0
    };
    let closing = memchr::memchr_iter(b'"', &text[body..]).find(is_unescaped);
    closing.map_or(text.len(), |quote| body + quote + 1)
}

/// Whether arrays and objects nest more than `limit` deep.
pub(super) fn nests_deeper_than(text: &[u8], limit: usize) -> bool {
    if memchr::memchr2_iter(b'{', b'[', text).nth(limit).is_none() {
        return false;
    }
    let (mut depth, mut index) = (0usize, 0);
    while let Some(&byte) = text.get(index) {
        match byte {
            b'"' => {
                index = string_end(text, index);
                continue;
            }
            b'{' | b'[' if depth == limit => return true,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        index += 1;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compact_text_is_what_a_host_would_serialize() {
        let json =
            Json::parse("{ \"b\" : [ 1 , \"x \\\\\" ],\n \"a\": \"\\u00e9\\/\\u000a\" }").unwrap();
        assert_eq!(json.compact(), r#"{"b":[1,"x \\"],"a":"é/\n"}"#);
    }

    #[test]
    fn brackets_in_strings_are_not_nesting() {
        assert!(!nests_deeper_than(br#"[["[[[\"[["],[]]"#, 2));
        assert!(nests_deeper_than(b"[[[]]]", 2));
    }
}
