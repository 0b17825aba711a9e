//! [`Frame`]: the bill as a tree, by kind and then by server, name and program.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::Serialize;

use super::parts::{PartLabel, PartShare};
use crate::account::{PartKind, PartName};
use crate::plumbing::text::{counted, dollars, grouped, html, share};

/// A page without a script merges the frames that have less than this share of their parent.
const LEAST_SHARE: f64 = 0.01;

#[derive(Serialize)]
pub struct Frame {
    pub title: String,
    /// `None` for the whole bill.
    pub kind: Option<PartKind>,
    pub tokens: u64,
    /// `None` without a price.
    pub total_usd: Option<f64>,
    pub lost_usd: Option<f64>,
    /// Of the bill, or of the tokens where nothing has a price.
    pub share: f64,
    /// The largest first. They add up to it.
    pub children: Vec<Frame>,
}

struct Leaf<'a> {
    part: &'a PartShare,
    /// The titles of its frames, from its kind down.
    path: Vec<String>,
    share: f64,
}

impl Frame {
    /// For [`Self::html`], and for the dashboard's own frames.
    pub const STYLE: &str = include_str!("flame.css");

    pub fn of(parts: &[PartShare]) -> Self {
        let is_priced = parts.iter().any(|part| part.usd() > 0.0);
        let weight = |part: &PartShare| if is_priced { part.usd() } else { part.tokens as f64 };
        let whole: f64 = parts.iter().map(weight).sum();
        let leaves = Vec::from_iter(parts.iter().map(|part| Leaf {
            part,
            path: path_of(&part.label),
            share: weight(part) / whole,
        }));
        Self { kind: None, ..Self::over("Whole bill".to_owned(), &Vec::from_iter(&leaves), 0) }
    }

    fn over(title: String, leaves: &[&Leaf], depth: usize) -> Self {
        let mut by_title = BTreeMap::<_, Vec<_>>::new();
        if leaves.iter().any(|leaf| leaf.path.len() > depth) {
            for leaf in leaves {
                by_title
                    .entry(leaf.path.get(depth).map_or("other", String::as_str))
                    .or_default()
                    .push(*leaf);
            }
        }
        let mut children = Vec::from_iter(
            by_title
                .into_iter()
                .map(|(title, leaves)| Self::over(title.to_owned(), &leaves, depth + 1)),
        );
        children.sort_by(|one, other| {
            other.share.total_cmp(&one.share).then(other.tokens.cmp(&one.tokens))
        });
        let sum = |of: fn(&PartShare) -> Option<f64>| {
            leaves.iter().filter_map(|leaf| of(leaf.part)).reduce(|sum, more| sum + more)
        };
        Self {
            title,
            kind: leaves.first().map(|leaf| leaf.part.label.kind),
            tokens: leaves.iter().map(|leaf| leaf.part.tokens).sum(),
            total_usd: sum(|part| part.total_usd),
            lost_usd: sum(|part| part.lost_usd),
            share: leaves.iter().map(|leaf| leaf.share).sum(),
            children,
        }
    }

    /// Each frame links to itself, and the style sheet zooms to the link's target.
    pub fn html(&self) -> String {
        let mut out = "<div class=\"flame\">".to_owned();
        self.write("bill", 1.0, &mut out);
        out + "</div>\n"
    }

    fn write(&self, id: &str, of_parent: f64, out: &mut String) {
        let amount =
            self.total_usd.map_or_else(|| format!("{} tokens", grouped(self.tokens)), dollars);
        let (title, figures) = (html(&self.title), format!("{amount}, {}", share(self.share, 1.0)));
        let kind = self.kind.map_or("whole", PartKind::name);
        let _ = write!(
            out,
            "<div class=\"frame kind-{kind}\" id=\"{id}\" style=\"flex-grow:{:.0}\"><a href=\"#{id}\" title=\"{title}: {figures}\">\
             <b>{title}</b> <span>{figures}</span></a><div>",
            of_parent * 1e6
        );
        let (large, small) = self
            .children
            .split_at(self.children.partition_point(|it| it.share > self.share * LEAST_SHARE));
        for (place, child) in large.iter().enumerate() {
            child.write(&format!("{id}-{place}"), child.share / self.share, out);
        }
        if !small.is_empty() && self.share > 0.0 {
            let rest = Self {
                title: counted(small.len() as u64, "smaller part"),
                kind: self.kind,
                tokens: small.iter().map(|it| it.tokens).sum(),
                total_usd: small
                    .iter()
                    .filter_map(|it| it.total_usd)
                    .reduce(|sum, more| sum + more),
                lost_usd: None,
                share: small.iter().map(|it| it.share).sum(),
                children: Vec::new(),
            };
            rest.write(&format!("{id}-rest"), rest.share / self.share, out);
        }
        *out += "</div></div>";
    }
}

fn path_of(PartLabel { kind, name, server, detail }: &PartLabel) -> Vec<String> {
    let mut path = vec![kind.title().to_owned()];
    path.extend(server.iter().map(|server| format!("{server} (MCP)")));
    match kind {
        PartKind::Instructions => {}
        PartKind::Output if name.is_empty() => path.push("replies and calls".to_owned()),
        _ => path.extend(Some(name.clone()).filter(|name| !name.is_empty())),
    }
    match (detail.as_deref(), &mut path[1..]) {
        (Some(remark @ PartName::ESTIMATED), [.., last]) => *last = format!("{last} ({remark})"),
        (detail, _) => path.extend(detail.map(str::to_owned)),
    }
    path
}
