//! The syntax tree of JavaScript or TypeScript.

use tree_sitter::{Node, Parser, Tree};

/// Each before those inside it.
pub(super) fn nodes(tree: &Tree) -> impl Iterator<Item = Node<'_>> {
    let mut to_visit = vec![tree.root_node()];
    std::iter::from_fn(move || {
        let node = to_visit.pop()?;
        to_visit.extend(node.children(&mut node.walk()));
        Some(node)
    })
}

pub(super) fn parse(code: &str) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_typescript::LANGUAGE_TYPESCRIPT.into()).ok()?;
    parser.parse(code, None)
}
