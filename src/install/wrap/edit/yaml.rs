//! Editing YAML, by splicing its text. New values are written as JSON, which is YAML too.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tree_sitter::{Node, Parser, Tree};

use super::Editor;

pub(super) struct YamlEditor(pub String);

/// A mapping or a list.
struct Collection {
    is_flow: bool,
    is_list: bool,
    start: usize,
    members: Vec<Member>,
}

struct Member {
    /// Its key. An element of a list goes by its own `name`.
    name: Option<String>,
    place: Range<usize>,
}

fn parse(text: &str) -> Result<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_yaml::LANGUAGE.into())?;
    parser.parse(text, None).filter(|tree| !tree.root_node().has_error()).context(
        "its YAML cannot be edited; save it with LF or CRLF line endings, or wrap it by hand",
    )
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.children(&mut node.walk()).filter(|it| it.kind() != "comment").collect()
}

/// A block reaches over the comments and blank lines after it.
fn end_of(node: Node<'_>) -> usize {
    match children(node).pop().filter(|_| node.kind() != "block_scalar") {
        Some(last) => end_of(last),
        None => node.end_byte(),
    }
}

/// The mapping or list that `node` holds. `None` behind an anchor, as an edit would reach its aliases too.
fn collection_in(node: Node<'_>) -> Option<Node<'_>> {
    match node.kind() {
        "block_mapping" | "block_sequence" | "flow_mapping" | "flow_sequence" => Some(node),
        "block_mapping_pair" | "flow_pair" => collection_in(node.child_by_field_name("value")?),
        _ => collection_in(children(node).into_iter().find(Node::is_named)?),
    }
}

fn members_of(collection: Node<'_>) -> Vec<Node<'_>> {
    children(collection).into_iter().filter(Node::is_named).collect()
}

fn name_of(member: Node<'_>, text: &str) -> Option<String> {
    let scalar = |node: Node| yaml_serde::from_str(&text[node.byte_range()]).ok();
    if let Some(key) = member.child_by_field_name("key") {
        return scalar(key);
    }
    let is_name = |pair: &Node| {
        pair.child_by_field_name("key").and_then(scalar).is_some_and(|it| it == "name")
    };
    scalar(
        members_of(collection_in(member)?)
            .into_iter()
            .find(is_name)?
            .child_by_field_name("value")?,
    )
}

impl Collection {
    fn at(text: &str, place: &[String]) -> Result<Self> {
        let tree = parse(text)?;
        let inner = |node, key: &String| {
            collection_in(
                members_of(node)
                    .into_iter()
                    .rfind(|it| name_of(*it, text).as_ref() == Some(key))?,
            )
        };
        let unusable = || {
            format!(
                "`{}` is not written out; replace its YAML anchors and aliases",
                place.join(".")
            )
        };
        let node =
            collection_in(tree.root_node()).and_then(|root| place.iter().try_fold(root, inner));
        let node = node.with_context(unusable)?;
        let member = |it: Node| Member {
            name: name_of(it, text),
            place: it.start_byte()
                ..it.start_byte() + text[it.start_byte()..end_of(it)].trim_end().len(),
        };
        let members: Vec<_> = members_of(node).into_iter().map(member).collect();
        ensure!(members.iter().all(|it| it.name.as_deref() != Some("<<")), unusable());
        Ok(Self {
            is_flow: node.kind().starts_with("flow"),
            is_list: node.kind().ends_with("sequence"),
            start: node.start_byte(),
            members,
        })
    }

    fn position(&self, key: &str) -> Option<usize> {
        self.members.iter().rposition(|it| it.name.as_deref() == Some(key))
    }

    fn written(&self, key: &str, value: &Value) -> String {
        let is_plain = key.chars().all(|it| it.is_ascii_alphabetic() || "-_".contains(it));
        match (self.is_list, self.is_flow) {
            (true, true) => value.to_string(),
            (true, false) => format!("- {value}"),
            _ if is_plain => format!("{key}: {value}"),
            _ => format!("{}: {value}", Value::from(key)),
        }
    }

    /// What stands between two members.
    fn separator(&self, text: &str) -> String {
        let column = self.start - text[..self.start].rfind('\n').map_or(0, |end| end + 1);
        let ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
        if self.is_flow { ", ".to_owned() } else { format!("{ending}{}", " ".repeat(column)) }
    }
}

fn line_end(text: &str, from: usize) -> usize {
    text[from..].find(['\r', '\n']).map_or(text.len(), |length| from + length)
}

impl YamlEditor {
    fn put(&mut self, all: &Collection, key: &str, written: &str) {
        let separator = all.separator(&self.0);
        match (all.position(key), all.members.last()) {
            (Some(place), _) => self.0.replace_range(all.members[place].place.clone(), written),
            (None, None) => self.0.insert_str(all.start + 1, written),
            (None, Some(Member { place, .. })) => {
                let end = if all.is_flow { place.end } else { line_end(&self.0, place.end) };
                self.0.insert_str(end, &format!("{separator}{written}"));
            }
        }
    }

    fn cut(&mut self, all: &Collection, place: usize) {
        let (text, own) = (&self.0, all.members[place].place.clone());
        let before =
            text[..own.start].trim_end_matches(' ').strip_suffix('\n').filter(|_| !all.is_flow);
        let (previous, next) =
            (place.checked_sub(1).map(|it| &all.members[it]), all.members.get(place + 1));
        let range = match (before, next, previous) {
            (Some(before), ..) => before.trim_end_matches('\r').len()..line_end(text, own.end),
            (None, Some(next), _) => own.start..next.place.start,
            (None, None, Some(previous)) => previous.place.end..own.end,
            (None, None, None) => own,
        };
        self.0.replace_range(range, "");
    }
}

impl Editor for YamlEditor {
    fn set(&mut self, place: &[String], key: &str, value: &Value) -> Result<()> {
        let all = Collection::at(&self.0, place)?;
        self.put(&all, key, &all.written(key, value));
        Ok(())
    }

    fn remove(&mut self, place: &[String], key: &str) -> Result<()> {
        let all = Collection::at(&self.0, place)?;
        all.position(key).into_iter().for_each(|place| self.cut(&all, place));
        Ok(())
    }

    fn replace_front(
        &mut self,
        place: &[String],
        key: &str,
        count: usize,
        elements: &[String],
    ) -> Result<()> {
        let entry = Collection::at(&self.0, place)?;
        let written = entry.position(key).map(|it| &self.0[entry.members[it].place.clone()]);
        if written.is_none_or(|it| [":", ": null", ": ~"].iter().any(|empty| it.ends_with(empty))) {
            return self.set(place, key, &elements.into());
        }
        let inner = [place, &[key.to_owned()]].concat();
        let list = Collection::at(&self.0, &inner)?;
        if count >= list.members.len() {
            return self.set(place, key, &elements.into());
        }
        let separator = list.separator(&self.0);
        let front = elements.iter().map(|it| list.written("", &it.as_str().into()) + &separator);
        self.0.replace_range(
            list.members[0].place.start..list.members[count].place.start,
            &String::from_iter(front),
        );
        Ok(())
    }

    fn remove_element(&mut self, place: &[String], key: &str, element: &Value) -> Result<()> {
        let list = Collection::at(&self.0, &[place, &[key.to_owned()]].concat())?;
        let is_it = |member: &Member| {
            let written = self.0[member.place.clone()].trim_start_matches("- ");
            yaml_serde::from_str::<Value>(written).is_ok_and(|it| it == *element)
        };
        list.members.iter().position(is_it).into_iter().for_each(|found| self.cut(&list, found));
        Ok(())
    }

    fn restore(&mut self, place: &[String], key: &str, earlier: &str) -> Result<()> {
        let was = Collection::at(earlier, place)?;
        let Some(found) = was.position(key) else { return self.remove(place, key) };
        let all = Collection::at(&self.0, place)?;
        self.put(&all, key, &earlier[was.members[found].place.clone()]);
        Ok(())
    }

    fn text(&self) -> String {
        self.0.clone()
    }
}
