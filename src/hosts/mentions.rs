//! What hosts write about MCP into ordinary text: servers' instructions, and names of deferred tools.

/// Before a server's name, between the name and its instructions, and after those.
const MARKERS: [[&str; 3]; 2] = [
    [
        "by the tool server '",
        "':\n---[start of server instructions]---\n",
        "\n---[end of server instructions]---",
    ],
    ["\n  <server name=\"", "\">\n", "\n  </server>"],
];
/// Claude Code marks no end of its section, so it runs to whatever is known to follow.
const CLAUDE_CODE_ENDS: [&str; 3] =
    ["\n\nThe following ", "\n</system-reminder>", "\n\nToday's date"];

/// Each with its server. `is_server` tells a heading of Claude Code's from one inside a server's own text.
pub fn instructions<'a>(
    text: &'a str,
    is_server: &dyn Fn(&str) -> bool,
) -> Vec<(&'a str, &'a str)> {
    let mut found = Vec::new();
    for [before, between, after] in MARKERS {
        let sections = text
            .split(before)
            .skip(1)
            .filter_map(|section| section.split_once(after)?.0.split_once(between));
        found.extend(sections.map(|(server, text)| (server, text.trim())));
    }
    if let Some((_, list)) = text.split_once("Deferred tool namespaces:\n") {
        let lines = list.split_inclusive('\n').take_while(|line| !line.starts_with("</tools>"));
        let named = lines.filter_map(|line| {
            Some((line.strip_prefix("- mcp__")?.split([':', '\n']).next()?, line))
        });
        found.extend(named);
    }
    if let Some((_, section)) = text.split_once("# MCP Server Instructions\n") {
        let section = &section[section.find("\n## ").unwrap_or(section.len())..];
        let section = &section[..CLAUDE_CODE_ENDS
            .iter()
            .filter_map(|end| section.find(end))
            .min()
            .unwrap_or(section.len())];
        let headings = section
            .match_indices("\n## ")
            .filter_map(|(start, _)| Some((start, section[start + 4..].lines().next()?)));
        let headings: Vec<_> =
            headings.filter(|(start, server)| *start == 0 || is_server(server)).collect();
        let ends = headings.iter().skip(1).map(|(start, _)| *start).chain([section.len()]);
        for ((start, server), end) in headings.iter().zip(ends) {
            found.push((server, section[start + 4 + server.len()..end].trim()));
        }
    }
    found
}

/// Claude Code lists them a name a line.
pub fn deferred_tools(text: &str) -> impl Iterator<Item = &str> {
    let list = text.split_once("deferred tools are now available").map_or("", |(_, list)| list);
    list.lines().filter(|line| line.starts_with("mcp__") && !line.contains(' '))
}
