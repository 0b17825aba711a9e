//! Numbers in JavaScript code that the engine would read as other numbers.

use super::syntax;
use crate::plumbing::text;

/// The digits of 2^53, from where a double no longer holds every integer.
const SAFE_DIGITS: usize = 16;

/// Why the code must not run, if one of its numbers would change.
pub(super) fn first_inexact(code: &str) -> Option<String> {
    let tree = syntax::parse(code)?;
    let numbers = syntax::nodes(&tree).filter(|node| node.kind() == "number");
    let inexact = numbers.filter_map(|node| Some((node, misreading(&code[node.byte_range()])?)));
    let (node, read_as) = inexact.min_by_key(|(node, _)| node.start_byte())?;
    Some(format!(
        "RangeError: the code did not run: {} would become {read_as}; write it as a BigInt, with an n at its end, or as a string (line {})",
        text::clip(&code[node.byte_range()], 60),
        node.start_position().row + 1
    ))
}

pub(super) fn has_long_digits(text: &str) -> bool {
    text.as_bytes().split(|byte| !byte.is_ascii_digit()).any(|run| run.len() >= SAFE_DIGITS)
}

/// What the engine makes of a literal, if that is not what it says.
fn misreading(literal: &str) -> Option<String> {
    let literal = literal.replace('_', "").to_ascii_lowercase();
    if literal.ends_with('n') {
        return None;
    }
    let mut radixes = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter();
    if let Some((digits, radix)) =
        radixes.find_map(|(prefix, radix)| Some((literal.strip_prefix(prefix)?, radix)))
    {
        return match u128::from_str_radix(digits, radix) {
            Ok(whole) => misreading(&whole.to_string()),
            Err(_) => Some("a rounded number".to_owned()),
        };
    }
    // A postcode such as 02134 is octal.
    if let Some(octal) = literal.strip_prefix('0').and_then(|it| u128::from_str_radix(it, 8).ok()) {
        return Some(octal.to_string()).filter(|_| octal >= 8);
    }
    let number: f64 = literal.parse().ok()?;
    let significant = |decimal: &str| {
        decimal.split('e').next().unwrap_or_default().replace('.', "").trim_matches('0').to_owned()
    };
    let is_integer = literal.bytes().all(|byte| byte.is_ascii_digit());
    let as_stored = format!("{number:.0}");
    if significant(&literal) != significant(&number.to_string()) {
        Some(text::clip(&number.to_string(), 60))
    } else {
        (is_integer && significant(&literal) != significant(&as_stored)).then_some(as_stored)
    }
}

#[cfg(test)]
mod tests {
    use super::misreading;

    #[test]
    fn a_literal_is_refused_only_if_it_would_change() {
        for (literal, read_as) in [
            ("1228914778490420449", Some("1228914778490420500")),
            ("1228914778490420500", Some("1228914778490420480")),
            ("1_228_914_778_490_420_449", Some("1228914778490420500")),
            ("0xFFFFFFFFFFFFFFFF", Some("18446744073709552000")),
            ("12345678901234567.89", Some("12345678901234568")),
            ("1.228914778490420449e18", Some("1228914778490420500")),
            ("02134", Some("1116")),
            ("1e999", Some("inf")),
            ("1228914778490420449n", None),
            ("9007199254740992", None),
            ("0.30000000000000004", None),
            ("1e21", None),
            ("0xFF", None),
            ("1.50", None),
            ("05", None),
            ("0", None),
        ] {
            assert_eq!(misreading(literal).as_deref(), read_as, "{literal}");
        }
    }
}
