//! How the scripted agent finds its tools. It calls one as soon as it has been shown the name and
//! every argument that it needs. Otherwise it searches with its intent, and on a miss reads on.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::agent::{Agent, Failed, first_text};
use crate::eval::scenario::Step;
use crate::mcp::results;
use crate::tools::surface::{MetaTool, script_path};

impl Agent<'_> {
    /// Takes up to three turns, each for all of the steps at once.
    pub(super) fn look_up(&mut self, steps: &[&Step]) -> Result<()> {
        let mut lacking = self.lacking(steps);
        for step in &lacking {
            let found = self.call(MetaTool::Search.name(), json!({"query": step.intent}))?;
            self.shown.extend(first_text(&found).lines().map(str::to_owned));
        }
        self.turn += u32::from(!lacking.is_empty());

        lacking = self.lacking(steps);
        let unnamed: Vec<_> = lacking.iter().filter(|step| !self.has_seen_name(step)).collect();
        if !unnamed.is_empty() {
            let servers: Vec<_> = unnamed.iter().map(|step| self.label(step)).collect();
            let listing =
                first_text(&self.call(MetaTool::Describe.name(), json!({"names": servers}))?);
            if let Some(step) = unnamed.iter().find(|step| !listing.contains(&step.tool)) {
                bail!(Failed(format!("it found no tool {}", step.tool)));
            }
            self.shown.extend(listing.lines().map(str::to_owned));
            self.turn += 1;
        }

        let names: Vec<_> = self.lacking(steps).iter().map(|step| self.name(step)).collect();
        if !names.is_empty() {
            let described = self.call(MetaTool::Describe.name(), json!({"names": names}))?;
            if results::is_error(&described) {
                bail!(Failed(first_text(&described)));
            }
            self.known.extend(names);
            self.turn += 1;
        }
        Ok(())
    }

    /// One step for each tool that it cannot call yet.
    fn lacking<'s>(&self, steps: &[&'s Step]) -> Vec<&'s Step> {
        let mut names = std::collections::HashSet::new();
        let is_lacking = |step: &&Step| !self.can_call(step) && names.insert(self.name(step));
        steps.iter().copied().filter(is_lacking).collect()
    }

    fn can_call(&self, step: &Step) -> bool {
        let arguments = step.arguments().ok().and_then(|it| it.decode()).unwrap_or_default();
        let suffices = |parameters: &str| names_every_key(parameters, &arguments);
        self.known.contains(&self.name(step))
            || self.signatures_of(step).any(suffices)
            || self.in_directory(step).flatten().is_some_and(|it| it != "(…)" && suffices(&it))
    }

    fn has_seen_name(&self, step: &Step) -> bool {
        self.in_directory(step).is_some() || self.signatures_of(step).next().is_some()
    }

    /// The parameters of each, without the description.
    fn signatures_of(&self, step: &Step) -> impl Iterator<Item = &str> {
        let names = [self.name(step), script_path(&self.label(step), &step.tool)];
        self.shown.iter().filter_map(move |line| {
            let line = line.trim_start_matches("[read-only] ");
            names
                .iter()
                .find_map(|name| line.strip_prefix(name)?.strip_prefix('(')?.split(')').next())
        })
    }

    /// `None` if its name is not there. Else its required arguments, if its server's line has them.
    fn in_directory(&self, step: &Step) -> Option<Option<String>> {
        let opening = format!("{}: ", self.label(step));
        let mut descriptions =
            self.driver.link.tools.iter().filter_map(|tool| tool.string("description"));
        descriptions.find_map(|description| {
            let line = description.lines().find_map(|line| line.strip_prefix(&opening))?;
            let mut rests = line.split(' ').filter_map(|entry| entry.strip_prefix(&step.tool));
            let rest = rests.find(|rest| rest.is_empty() || rest.starts_with('('))?;
            Some(line.contains('(').then(|| rest.to_owned()))
        })
    }
}

fn names_every_key(parameters: &str, value: &Value) -> bool {
    let is_named =
        |key: &str| parameters.split(|it: char| "(){}[],:?| ".contains(it)).any(|word| word == key);
    match value {
        Value::Object(members) => {
            members.iter().all(|(key, it)| is_named(key) && names_every_key(parameters, it))
        }
        Value::Array(elements) => elements.iter().all(|it| names_every_key(parameters, it)),
        _ => true,
    }
}
