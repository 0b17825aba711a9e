//! Code as models write it: in a fence, with TypeScript's types, and with operators that would
//! misread a table's cells or a tool's result.

use std::borrow::Cow;
use std::ops::Range;

use tree_sitter::Node;

use super::meanings::Meanings;
use super::syntax::{nodes, parse};
use crate::plumbing::text::is_identifier;

/// These hold nothing but types.
const TYPES: [&str; 6] = [
    "type_annotation",
    "type_predicate_annotation",
    "asserts_annotation",
    "type_arguments",
    "type_parameters",
    "implements_clause",
];
const DECLARATIONS: [&str; 3] =
    ["interface_declaration", "type_alias_declaration", "function_signature"];
/// An expression, and then what is claimed of its type.
const CLAIMS: [&str; 3] = ["as_expression", "satisfies_expression", "non_null_expression"];
/// With strings, these give an answer that is wrong for numbers.
const OPERATORS: [&str; 7] = ["+", "<", "<=", ">", ">=", "===", "!=="];
const EQUALITIES: [&str; 4] = ["===", "!==", "==", "!="];

/// What the code's operators may meet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Setting {
    Filter,
    FilterOfTable,
    Script,
}

struct Edit {
    place: Range<usize>,
    text: String,
}

/// The opening line stays as an empty one, so that lines keep their numbers.
pub(super) fn unfenced(code: &str) -> &str {
    let inside = || {
        let inner = code.trim().strip_prefix("```")?.strip_suffix("```")?.trim_matches('`');
        let is_language = |word: &str| word.trim().chars().all(char::is_alphanumeric);
        Some(
            inner
                .find('\n')
                .filter(|end| is_language(&inner[..*end]))
                .map_or(inner, |end| &inner[end..]),
        )
    };
    inside().unwrap_or(code)
}

/// TypeScript as JavaScript. What runs in TypeScript only, such as an `enum`, stays a syntax error.
pub(super) fn without_types(code: &str) -> Cow<'_, str> {
    edited(code, |node, edits| {
        let mut erase = |place: Range<usize>, stand_in: &str| {
            let lines = "\n".repeat(code[place.clone()].matches('\n').count());
            edits.push(Edit { place, text: format!("{stand_in}{lines}") });
        };
        let is_in = |kind: &str| node.parent().is_some_and(|parent| parent.kind() == kind);
        match node.kind() {
            kind if TYPES.contains(&kind) => erase(node.byte_range(), ""),
            kind if DECLARATIONS.contains(&kind) => erase(node.byte_range(), ";"),
            kind if CLAIMS.contains(&kind) => {
                erase(
                    node.child(0).map_or(node.end_byte(), |it| it.end_byte())..node.end_byte(),
                    "",
                );
            }
            "?" if is_in("optional_parameter") => erase(node.byte_range(), ""),
            _ => {}
        }
    })
}

/// Sends through the prelude what it cannot intercept by itself: `+` and the comparisons, for cells
/// that hold numbers, and in a script whatever tells how a result is meant.
pub(super) fn with_checked_operators(code: &str, setting: Setting) -> Cow<'_, str> {
    if setting == Setting::Filter {
        return code.into();
    }
    let meanings = (setting == Setting::Script).then(|| Meanings::of(code));
    edited(code, |node, edits| {
        let mut rewriter = Rewriter { code, edits };
        rewriter.binary(node, setting);
        if let Some(meanings) = &meanings {
            rewriter.type_question(node);
            meanings.data_in(node).into_iter().for_each(|data| rewriter.wrap("$expectData(", data));
        }
    })
}

/// Writes each edit as `/*[*/new/*]old*/`, so that a function can still give its own source.
struct Rewriter<'a> {
    code: &'a str,
    edits: &'a mut Vec<Edit>,
}

impl Rewriter<'_> {
    fn replace(&mut self, place: Range<usize>, new: &str) {
        let text = format!(" /*[*/{new}/*]{}*/", &self.code[place.clone()]);
        self.edits.push(Edit { text, place });
    }

    fn wrap(&mut self, opening: &str, node: Node) {
        self.replace(node.start_byte()..node.start_byte(), opening);
        self.replace(node.end_byte()..node.end_byte(), ")");
    }

    fn binary(&mut self, node: Node, setting: Setting) {
        let field = |name| node.child_by_field_name(name);
        let (Some(left), Some(operator), Some(right)) =
            (field("left"), field("operator"), field("right"))
        else {
            return;
        };
        let sign = operator.kind();
        let is_words = |operand: Node| ["string", "template_string"].contains(&operand.kind());
        if setting == Setting::Script && EQUALITIES.contains(&sign) {
            self.wrap("$compare(", node);
            self.replace(operator.byte_range(), &format!(",'{sign}',"));
            return;
        }
        if !sign.starts_with(['<', '>']) && (is_words(left) || is_words(right)) {
            return;
        }
        if OPERATORS.contains(&sign) {
            self.wrap("$operate(", node);
            self.replace(operator.byte_range(), &format!(",'{sign}',"));
        } else if sign == "+=" && left.kind() == "identifier" {
            let variable = &self.code[left.byte_range()];
            self.replace(operator.byte_range(), &format!("=$operate({variable},'+',"));
            self.replace(node.end_byte()..node.end_byte(), ")");
        } else if let Some([opening, key]) = member_of(left).filter(|_| sign == "+=") {
            // The object and the key are evaluated once, as they would have been.
            self.wrap("$addTo(", node);
            let is_named = opening.kind() == ".";
            self.replace(opening.byte_range(), if is_named { "," } else { ",(" });
            let name = format!("'{}'", &self.code[key.byte_range()]);
            self.replace(key.byte_range(), if is_named { &name } else { ")" });
            self.replace(operator.byte_range(), ")(");
        }
    }

    fn type_question(&mut self, node: Node) {
        let keyword = node.child_by_field_name("operator").filter(|it| it.kind() == "typeof");
        let Some((keyword, operand)) = keyword.zip(node.child_by_field_name("argument")) else {
            return;
        };
        let name = self.code[operand.byte_range()].trim_matches(['(', ')', ' ']);
        // `typeof` is the one way to name a variable that does not exist.
        let opening = match is_identifier(name) {
            true => format!("$typeOf(typeof {name}=='undefined'?undefined:"),
            false => "$typeOf(".to_owned(),
        };
        self.replace(keyword.byte_range(), &opening);
        self.replace(node.end_byte()..node.end_byte(), ")");
    }
}

/// The `.` and the name of `a.b`, or the brackets of `a[b]`.
fn member_of(target: Node<'_>) -> Option<[Node<'_>; 2]> {
    let parts: Vec<_> = target.children(&mut target.walk()).collect();
    let (object, opening, last) = (parts.first()?, *parts.get(1)?, *parts.last()?);
    let is_public = object.kind() != "super" && ["property_identifier", "]"].contains(&last.kind());
    (is_public && [".", "["].contains(&opening.kind())).then_some([opening, last])
}

/// Code that this parser cannot follow stays as it is, for the engine to judge.
fn edited(code: &str, mut visit: impl FnMut(Node, &mut Vec<Edit>)) -> Cow<'_, str> {
    let Some(tree) = parse(code).filter(|tree| !tree.root_node().has_error()) else {
        return code.into();
    };
    let mut edits = Vec::new();
    for node in nodes(&tree) {
        // It takes `a < b || c > (d)` for a call with types.
        if node.kind() == "type_arguments"
            && ["||", "&&"].iter().any(|it| code[node.byte_range()].contains(it))
        {
            return code.into();
        }
        visit(node, &mut edits);
    }
    // What is inserted at a place comes before what is replaced there.
    edits.sort_by_key(|edit| {
        (edit.place.start, !edit.place.is_empty(), std::cmp::Reverse(edit.place.end))
    });
    let (mut result, mut done) = (String::new(), 0);
    // An edit inside something that has been erased is dropped.
    for Edit { place, text } in edits {
        if place.start >= done {
            result.extend([&code[done..place.start], &text]);
            done = place.end;
        }
    }
    (result + &code[done..]).into()
}
