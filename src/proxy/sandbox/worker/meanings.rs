//! Where a script's code shows that it means a tool's result as data, before it has run that far.

use std::collections::{HashMap, HashSet};

use tree_sitter::{Node, Tree};

use super::syntax::{nodes, parse};

/// What a string has, so that reading one of these says nothing of data.
const OF_STRINGS: &str = "at charAt charCodeAt codePointAt concat constructor endsWith includes indexOf isWellFormed \
    lastIndexOf length localeCompare match matchAll normalize padEnd padStart repeat replace replaceAll search slice split \
    startsWith substr substring toLocaleLowerCase toLocaleUpperCase toLowerCase toString toUpperCase toWellFormed trim trimEnd \
    trimLeft trimRight trimStart valueOf";

pub(super) struct Meanings<'a> {
    code: &'a str,
    /// Variables of which the code reads a field, or a method of lists.
    with_fields: HashSet<&'a str>,
    /// Those that get what is awaited, and are used as data. A name that is declared twice may be two things.
    data: HashSet<&'a str>,
}

impl<'a> Meanings<'a> {
    pub(super) fn of(code: &'a str) -> Self {
        let mut meanings = Self { code, with_fields: HashSet::new(), data: HashSet::new() };
        let Some(tree) = parse(code) else { return meanings };
        let owners = nodes(&tree).filter(|node| !meanings.is_in_branch_for_lists(*node));
        let owners = owners.filter_map(|node| meanings.owner_of_field(node));
        meanings.with_fields = owners
            .filter(|it| it.kind() == "identifier")
            .map(|it| &code[it.byte_range()])
            .collect();
        let lists = nodes(&tree)
            .filter_map(|node| meanings.list_in(node))
            .map(|it| meanings.text(meanings.unsliced(it)));
        let used: HashSet<_> = lists.chain(meanings.with_fields.iter().copied()).collect();
        meanings.data = meanings.awaited_once(&tree).filter(|name| used.contains(name)).collect();
        meanings
    }

    /// The operands of `node` that are meant as data, if they are results.
    pub(super) fn data_in<'tree>(&self, node: Node<'tree>) -> Vec<Node<'tree>> {
        let mut operands = match node.kind() {
            "member_expression" | "subscript_expression" => {
                Vec::from_iter(node.child_by_field_name("object"))
            }
            "for_in_statement" => Vec::from_iter(node.child_by_field_name("right")),
            "unary_expression" | "spread_element" | "arguments" => {
                node.named_children(&mut node.walk()).collect()
            }
            _ => Vec::new(),
        };
        operands.retain(|it| self.data.contains(self.text(*it)));
        self.list_in(node).map_or(operands, |list| vec![list])
    }

    /// `Array.isArray(t) ? t.join("\n") : t` leaves it to the result to say what it is.
    fn is_in_branch_for_lists(&self, node: Node) -> bool {
        let name = self.text(node).strip_suffix(".join").or(self.text(node).strip_suffix(".map"));
        name.is_some_and(|name| {
            [format!("isArray({name})"), format!("typeof {name}")]
                .iter()
                .any(|it| self.code.contains(it))
        })
    }

    /// The `rows` of `rows.slice(1)`.
    fn unsliced<'tree>(&self, list: Node<'tree>) -> Node<'tree> {
        self.receiver_of(list, "slice").unwrap_or(list)
    }

    fn receiver_of<'tree>(&self, call: Node<'tree>, method: &str) -> Option<Node<'tree>> {
        let function = call.child_by_field_name("function")?;
        function
            .child_by_field_name("object")
            .filter(|_| field_read_by(function, self.code) == Some(method))
    }

    fn text(&self, node: Node) -> &'a str {
        &self.code[node.byte_range()]
    }

    /// The `row` of `row.name` and `row["name"]`.
    fn owner_of_field<'tree>(&self, node: Node<'tree>) -> Option<Node<'tree>> {
        let name = field_read_by(node, self.code)?;
        node.child_by_field_name("object")
            .filter(|_| !OF_STRINGS.split_whitespace().any(|it| it == name))
    }

    /// The operand of `node` that nobody would write for a string's characters.
    fn list_in<'tree>(&self, node: Node<'tree>) -> Option<Node<'tree>> {
        let field = |name| node.child_by_field_name(name);
        let indexed = |element: Node<'tree>| {
            let is_plain =
                element.kind() == "subscript_expression" && !self.text(element).contains("?.");
            let object = element.child_by_field_name("object").filter(|_| is_plain);
            object
                .or(self.receiver_of(element, "at"))
                .filter(|it| it.kind() != "super" && !self.text(*it).contains("?."))
        };
        let is_row = |name: Node| {
            name.kind() == "object_pattern" || self.with_fields.contains(self.text(name))
        };
        match node.kind() {
            // `all.push(...page)`
            "spread_element" if node.parent()?.kind() == "arguments" => node.named_child(0),
            // A loop that unpacks each element, reads its fields, or calls a tool for it.
            "for_in_statement" => {
                let unpacks = field("left")?.kind() == "array_pattern" || is_row(field("left")?);
                field("right").filter(|_| {
                    unpacks || field("body").is_some_and(|it| self.text(it).contains("tools"))
                })
            }
            // `const first = rows[0]`
            "variable_declarator" if is_row(field("name")?) => indexed(field("value")?),
            // `rows[0][1]`, `rows[0].name`
            "subscript_expression" => indexed(field("object")?),
            "member_expression" => indexed(self.owner_of_field(node)?),
            // `Object.keys(rows[0])`
            "call_expression" if self.text(field("function")?).starts_with("Object.") => {
                indexed(field("arguments")?.named_child(0)?)
            }
            _ => None,
        }
    }

    fn awaited_once(&self, tree: &Tree) -> impl Iterator<Item = &'a str> + use<'a> {
        let mut is_awaited_once = HashMap::new();
        for node in nodes(tree) {
            let keys = match node.kind() {
                "variable_declarator" => ["name"].as_slice(),
                "for_in_statement" => &["left"],
                _ => &["parameter", "parameters"],
            };
            let is_awaited = node
                .child_by_field_name("value")
                .is_some_and(|it| self.text(it).starts_with("await"));
            let declared = keys.iter().filter_map(|key| node.child_by_field_name(key));
            let names = declared.flat_map(|it| {
                self.text(it).split(|it: char| !(it.is_alphanumeric() || "_$".contains(it)))
            });
            for name in names {
                is_awaited_once.entry(name).and_modify(|it| *it = false).or_insert(is_awaited);
            }
        }
        is_awaited_once.into_iter().filter_map(|(name, is_so)| is_so.then_some(name))
    }
}

/// The `name` of `row.name` and `row["name"]`.
fn field_read_by<'a>(node: Node, code: &'a str) -> Option<&'a str> {
    let object = &code[node.child_by_field_name("object")?.byte_range()];
    let is_built_in = (object.starts_with("tools") && !object.contains('(')) || object == "console";
    let key = node.child_by_field_name("index").filter(|it| it.kind() == "string");
    let name = key.or(node.child_by_field_name("property")).filter(|_| !is_built_in)?;
    Some(code[name.byte_range()].trim_matches(['"', '\'']))
}
