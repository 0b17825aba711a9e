//! Where a result says that it is one page, or was cut. A filter would drop just those fields.

use std::sync::LazyLock;

use regex::Regex;

use super::{Data, Parts, Reading};
use crate::mcp::protocol::{Json, Members};
use crate::plumbing::text;

const DEEPEST: usize = 8;
const ROWS_COMPARED: usize = 3;
const MOST_SIGNS: usize = 4;
/// A cursor is quoted whole, so that it can be passed on.
const LONGEST_QUOTE: usize = 600;
/// A server's notice stands this near to an end of its text.
const LINES_AT_AN_END: usize = 3;
const BYTES_AT_AN_END: usize = 300;

/// Field names, in lower case and without punctuation.
const NAMES: [(Meaning, &str); 6] = [
    (
        Meaning::MoreIfSet,
        "(is|was|results?|output|content|rows|data|response)?(truncated|cutoff|capped|clipped|incomplete|partial)(results?|output|response)?\
         |(has|is)?more(results?|pages?|data|rows|items|records|available)?|hasnext(page)?|limit(reached|exceeded|hit)|(exceeded|hit)\\w*limit\
         |(omitted|remaining)(rows|items|results|records|lines|count)|(rows|items|results|records|lines)(omitted|remaining)",
    ),
    (Meaning::MoreIfFalse, "(is)?last(page)?|iscomplete|done"),
    (
        Meaning::Cursor,
        "(odata)?next(|\\w*(cursor|page|token|offset|range|link|url|uri|href|marker|start|key|rows?|index|batch|line|chunk))\
         |continuation(token|cursor)?|continue|cursor|pagetoken|lastevaluatedkey|scrollid|after|marker|endcursor|offset",
    ),
    (
        Meaning::Total,
        "total(count|results?|rows?|items?|records?|hits|size|matches|entries|elements)?|(row|result|item)stotal|numfound|nbhits|count|odatacount|resultsizeestimate",
    ),
    (Meaning::Pages, "totalpages|pagecount|numpages|pages|lastpage"),
    (Meaning::Notice, "warnings?|notes?|notice|message|info|hint|status"),
];
/// Lists that stand beside the rows, and parts of the names of objects that speak of them.
const BESIDE_ROWS: [&str; 7] =
    ["columns", "fields", "headers", "link", "links", "warnings", "errors"];
const OF_PAGING: [&str; 6] = ["pag", "meta", "link", "cursor", "info", "stat"];
/// Every name above, and every notice, has one of these.
const HINTS: &str = "(?i-u)trunc|cut|capped|clipped|complete|partial|more|next|limit|omitted|remaining|last|done|continu|cursor|page|scroll|total|showing|first|found|count|after|marker|offset|hits|estimate| of ";
const NOTICE: &str = r"(?ix-u) \btruncated\b | \bcut\ (off|short)\b | \bpage\ \d+\ (of|/)\ ?\d+ | \bnext[\ _]?(page|cursor)\b
    | \b(showing|displaying|returned|limited\ to)\ (only\ )?(the\ )?(first|last|top)\ [\d,]+ | \blimited\ to\ [\d,]+
    | \b(showing|displaying|returned)\b [^.]{0,30} \d\ (\w+\ )?(of|out\ of)\ [\d,]+ | \bfirst\ [\d,]+\ (\w+\ )?of\ [\d,]+
    | \b[\d,]+\ (\w+\ ){0,2}(omitted|not\ shown)\b | \(\s*[\d,]+\ of\ [\d,]+\ \w+\s*\)
    | \bmore\ (results|rows|items|lines|records|entries|matches|pages|content|data)\b | \band\ [\d,]+\ more\b | \bhas[\ _]?more\W+(true|yes)";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Meaning {
    MoreIfSet,
    MoreIfFalse,
    Cursor,
    Total,
    Pages,
    Notice,
}

/// One place where a result says so.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignOfMore {
    /// In the server's own words, such as `"next_range": "A101:C200"`.
    pub quote: String,
    /// What the call for the next page would repeat.
    pub cursor: Option<String>,
}

#[derive(Default)]
struct Search {
    signs: Vec<SignOfMore>,
    /// A total or a bare cursor, which tells only if nothing says that this is the last page.
    weak_signs: Vec<SignOfMore>,
    is_last_page: bool,
}

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

impl SignOfMore {
    pub fn all_in(parts: &Parts) -> Vec<Self> {
        static ANY_HINT: LazyLock<Regex> = LazyLock::new(|| pattern(HINTS));
        let mut search = Search::default();
        if ANY_HINT.is_match(parts.input()) {
            search.text(parts.input());
        }
        parts.beside_text().into_iter().for_each(|structured| search.value(structured, None, 0));
        let Search { mut signs, weak_signs, is_last_page } = search;
        signs.extend(weak_signs.into_iter().filter(|_| !is_last_page));
        let mut quotes = std::collections::HashSet::new();
        signs.retain(|sign| quotes.insert(sign.quote.clone()));
        signs.truncate(MOST_SIGNS);
        signs
    }

    /// For the model. `whose` is the tool, where several were called.
    pub fn note(signs: &[Self], whose: &str) -> Option<String> {
        let quotes: Vec<_> = signs.iter().map(|sign| sign.quote.as_str()).collect();
        (!signs.is_empty()).then(|| format!("Not everything: {whose} says {}", quotes.join(", ")))
    }
}

impl Search {
    fn text(&mut self, text: &str) {
        let reading = Reading::of(text, None);
        self.notices(reading.words_around());
        let Data::Json(json) = &reading.data else { return self.notices(text) };
        let Ok(value) = Json::parse(json.to_string()) else { return };
        if !value.is_array() {
            return self.value(&value, None, 0);
        }
        // Several blocks or lines may be the rows and then one that speaks of them. A list of one may be a page.
        let elements = value.elements();
        let ends = [elements.first(), elements.last()].into_iter().flatten();
        let keys = |it: &Json| Vec::from_iter(it.members().iter().map(|(key, _)| key.to_owned()));
        let is_unlike_rows = |end: &&Json| {
            let others = elements.iter().filter(|it| !std::ptr::eq(*it, *end));
            others
                .take(ROWS_COMPARED)
                .all(|row| !keys(row).iter().any(|key| end.get(key).is_some()))
        };
        for end in ends.filter(is_unlike_rows) {
            let beside = elements.iter().find(|it| it.is_array()).map(|it| it.elements().len());
            self.value(end, beside.or((elements.len() > 1).then(|| elements.len() - 1)), 0);
        }
    }

    /// `rows` is the length of the list that an enclosing object has.
    fn value(&mut self, value: &Json, rows: Option<usize>, depth: usize) {
        if !value.is_object() || depth > DEEPEST {
            return;
        }
        let members = value.members();
        let lists = members
            .iter()
            .filter(|(key, it)| it.is_array() && !BESIDE_ROWS.contains(&letters_of(key).as_str()));
        let own_rows = lists.map(|(_, list)| list.elements().len()).max();
        let rows = own_rows.or(rows);
        for (key, value) in members.iter() {
            if let Some(meaning) = meaning_of(key) {
                self.field(meaning, key, value, &members, rows);
            }
            // That a record's own list has ended says nothing of the rows.
            let was_last_page = self.is_last_page;
            self.value(value, rows, depth + 1);
            if own_rows.is_some() && !OF_PAGING.iter().any(|it| letters_of(key).contains(it)) {
                self.is_last_page = was_last_page;
            }
            if ["link", "links"].contains(&key) {
                let is_next = |it: &Json| {
                    ["rel", "relation"].iter().any(|key| it.string(key).as_deref() == Some("next"))
                };
                let quote = |it: Json| SignOfMore {
                    quote: text::clip(&it.compact(), LONGEST_QUOTE),
                    cursor: None,
                };
                self.signs.extend(value.elements().into_iter().find(is_next).map(quote));
            }
        }
    }

    fn field(
        &mut self,
        meaning: Meaning,
        key: &str,
        value: &Json,
        beside: &Members,
        rows: Option<usize>,
    ) {
        let cursor = value.as_string().unwrap_or_else(|| value.compact());
        let is_set =
            !["", "null", "false", "False", "0", "-1", "[]", "{}"].contains(&cursor.as_str());
        let sign = |cursor| SignOfMore {
            quote: format!(
                "{}: {}",
                Json::of(key).as_text(),
                text::clip(&value.compact(), LONGEST_QUOTE)
            ),
            cursor,
        };
        let number_beside = |names: &[&str]| {
            let found = beside.iter().find(|(key, _)| names.contains(&letters_of(key).as_str()));
            found.and_then(|(_, it)| it.decode::<usize>())
        };
        // Without a list, a bare `next`, `done` or `total` is a record's own field.
        let is_of_record = rows.is_none()
            && !key.contains(['_', '-', '.'])
            && key.len() <= 6
            && key == key.to_lowercase();
        // Elasticsearch has its total in an object.
        let number =
            value.get("value").map_or(cursor.clone(), |it| it.compact()).parse::<usize>().ok();
        match (meaning, number) {
            _ if is_of_record => {}
            // A number says where this page starts.
            (Meaning::Cursor, Some(_)) if key == "offset" => {}
            (Meaning::MoreIfSet, _) if is_set => self.signs.push(sign(None)),
            (Meaning::Cursor, _) if is_set && letters_of(key).contains("next") => {
                self.signs.push(sign(Some(cursor)))
            }
            (Meaning::Cursor, _) if is_set => self.weak_signs.push(sign(Some(cursor))),
            (Meaning::MoreIfFalse, _) if cursor == "false" && rows.is_some() => {
                self.signs.push(sign(None))
            }
            (Meaning::MoreIfSet | Meaning::Cursor, _) => {
                self.is_last_page |= ["more", "next"].iter().any(|it| letters_of(key).contains(it));
            }
            (Meaning::Total, Some(total)) => {
                let skipped = number_beside(&["offset", "start", "startat", "skip"]).unwrap_or(0);
                let has_more = rows.is_some_and(|rows| rows.saturating_add(skipped) < total);
                self.weak_signs.extend(has_more.then(|| sign(None)));
            }
            (Meaning::Pages, Some(pages)) if rows.is_some() => {
                let page = number_beside(&["page", "currentpage", "pagenumber"]).unwrap_or(1);
                if page < pages { self.signs.push(sign(None)) } else { self.is_last_page = true }
            }
            (Meaning::Notice, _) if cursor.len() <= LONGEST_QUOTE && is_notice(&cursor) => {
                self.signs.push(sign(None))
            }
            _ => {}
        }
    }

    fn notices(&mut self, text: &str) {
        let (head, tail) = (
            &text[..text.floor_char_boundary(BYTES_AT_AN_END)],
            &text[text.ceil_char_boundary(text.len().saturating_sub(BYTES_AT_AN_END))..],
        );
        let is_written = |line: &&str| !line.trim().is_empty();
        let first = head.lines().filter(is_written).take(LINES_AT_AN_END);
        let last = tail.lines().rev().filter(is_written).take(LINES_AT_AN_END);
        let sign = |line: &str| SignOfMore {
            quote: Json::of(line.trim()).as_text().to_owned(),
            cursor: None,
        };
        self.signs.extend(first.chain(last).filter(|line| is_notice(line)).map(sign));
    }
}

fn letters_of(key: &str) -> String {
    key.chars().filter(char::is_ascii_alphabetic).take(40).collect::<String>().to_ascii_lowercase()
}

fn meaning_of(key: &str) -> Option<Meaning> {
    static PATTERNS: LazyLock<Vec<(Meaning, Regex)>> = LazyLock::new(|| {
        let whole =
            |(meaning, names): (Meaning, &str)| (meaning, pattern(&format!("(?-u)^(?:{names})$")));
        NAMES.into_iter().map(whole).collect()
    });
    let letters = letters_of(key);
    PATTERNS.iter().find(|(_, names)| names.is_match(&letters)).map(|(meaning, _)| *meaning)
}

fn is_notice(line: &str) -> bool {
    static WORDS: LazyLock<regex::bytes::Regex> =
        LazyLock::new(|| regex::bytes::Regex::new(NOTICE).expect("the pattern is valid"));
    WORDS.is_match(line.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mcp::results::text_block;

    fn quotes(text: &str) -> String {
        let result = Json::object([("content", Json::array([&text_block(text)]))]);
        let signs = SignOfMore::all_in(&Parts::of(&result));
        Vec::from_iter(signs.into_iter().map(|sign| sign.quote)).join(", ")
    }

    #[test]
    fn a_page_or_a_cut_is_quoted_in_the_servers_words() {
        for (text, expected) in [
            (r#"{"rows": [1], "next_range": "A101:C200"}"#, r#""next_range": "A101:C200""#),
            (r#"{"rows": [1], "truncated": true}"#, r#""truncated": true"#),
            (
                r#"{"a": {"b": {"nodes": [], "pageInfo": {"hasNextPage": true}}}}"#,
                r#""hasNextPage": true"#,
            ),
            (r#"{"items": [], "metadata": {"continue": "e30"}}"#, r#""continue": "e30""#),
            (r#"{"value": [], "@odata.nextLink": "u"}"#, r#""@odata.nextLink": "u""#),
            (r#"{"results": [1], "next": "u"}"#, r#""next": "u""#),
            (r#"{"values": [1], "isLast": false}"#, r#""isLast": false"#),
            (r#"{"total_count": 250, "items": [1, 2]}"#, r#""total_count": 250"#),
            (r#"{"data": [1], "meta": {"page": 1, "total_pages": 3}}"#, r#""total_pages": 3"#),
            (
                r#"{"rows": [1], "warning": "Limited to 1,024 rows"}"#,
                r#""warning": "Limited to 1,024 rows""#,
            ),
            ("{\"a\": 1}\n{\"a\": 2}\n{\"has_more\": true}", r#""has_more": true"#),
            ("{'rows': [1], 'has_more': True}", r#""has_more": true"#),
            ("items:\n- 1\n- 2\nnextPageToken: x\n", r#""nextPageToken": "x""#),
            (r#"[[1, 2], {"has_more": true}]"#, r#""has_more": true"#),
            (r#"[{"id": 1}, {"id": 2}, {"truncated": true}]"#, r#""truncated": true"#),
            (r#"{"rows": [1], "status": "truncated"}"#, r#""status": "truncated""#),
            (r#"{"hits": {"total": {"value": 90}, "hits": [1]}}"#, r#""total": {"value":90}"#),
            (r#"{"numFound": "90", "docs": [1]}"#, r#""numFound": "90""#),
            (
                r#"{"count": 3, "results": [1], "columns": [1, 2, 3], "notes": {"has_more": false}}"#,
                r#""count": 3"#,
            ),
            (r#"{"records": [1], "offset": "itr/rec"}"#, r#""offset": "itr/rec""#),
            (r#"{"entry": [1], "link": [{"relation": "next"}]}"#, r#"{"relation":"next"}"#),
            ("[1, 2]\n895 rows omitted.", r#""895 rows omitted.""#),
            ("a\n(5 of 900 rows)", r#""(5 of 900 rows)""#),
            ("Showing 2 of 90 rows:\n[1, 2]", r#""Showing 2 of 90 rows:""#),
            (
                "a\nb\nc\nd\ne\n<error>Content truncated.</error>",
                r#""<error>Content truncated.</error>""#,
            ),
        ] {
            assert_eq!(quotes(text), expected, "{text}");
        }
    }

    #[test]
    fn a_whole_result_or_its_last_page_has_no_sign() {
        for text in [
            r#"{"rows": [1], "truncated": false, "next_cursor": null, "next": ""}"#,
            r#"{"rows": [1], "total": 250, "cursor": "c", "has_more": false}"#,
            r#"{"issues": [1, 2], "startAt": 8, "total": 10}"#,
            r#"{"title": "a", "done": false, "total": 250, "next_billing_date": "2027-01-01"}"#,
            r#"[{"id": 1, "truncated": true}, {"id": 2, "truncated": true}]"#,
            r#"{"items": [1, 2], "count": 2, "offset": 20, "status": "ok"}"#,
            "id,truncated_at\n1,2\n",
        ] {
            assert_eq!(quotes(text), "", "{text}");
        }
    }
}
