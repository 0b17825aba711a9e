//! A surface as rows, and back.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use super::rows::{SurfaceFamilyRow, SurfaceRow, SurfaceServerRow, SurfaceToolRow};
use super::tables::Rows;
use crate::account::{Holding, Key, ServerCost, Serving, Sizes, SurfaceCost, ToolCost, ToolFacts};
use crate::ledger::sql::{Database, Result, values};
use crate::model::counting::FamilySize;
use crate::settings::config::Mode;

/// Adds the rows of those that the database lacks.
pub(super) fn add_new(
    mut all: Vec<&SurfaceCost>,
    rows: &mut Rows,
    database: &mut Database,
) -> Result<()> {
    // The one with the fewest loaded tools makes the best base.
    all.sort_by_key(|surface| (surface.definitions, surface.key));
    let mut bases = HashMap::<Key, SurfaceCost>::new();
    for surface in all {
        if database.integer("SELECT count(*) FROM surfaces WHERE id = $1", &values![surface.key])?
            > 0
        {
            continue;
        }
        let Some(shape) = shape_of(surface) else {
            add(surface, None, rows);
            continue;
        };
        if let Entry::Vacant(entry) = bases.entry(shape) {
            let stored = database.all::<SurfaceRow>(
                "surfaces WHERE shape = $1 AND base IS NULL LIMIT 1",
                &values![shape],
            )?;
            let stored =
                stored.first().map(|row| Surfaces::default().read(database, row.id)).transpose()?;
            entry.insert(stored.unwrap_or_else(|| surface.clone()));
        }
        add(surface, Some(&bases[&shape]).filter(|base| base.key != surface.key), rows);
    }
    Ok(())
}

fn shape_of(surface: &SurfaceCost) -> Option<Key> {
    let names = || Vec::from_iter(surface.tools.iter().map(|tool| (&tool.server, &tool.name)));
    (surface.mode == SurfaceCost::OBSERVED && surface.host_defers).then(|| Key::of(&names()))
}

fn add(surface: &SurfaceCost, base: Option<&SurfaceCost>, rows: &mut Rows) {
    rows.add(SurfaceRow {
        shape: shape_of(surface),
        base: base.map(|base| base.key),
        id: surface.key,
        mode: surface.mode.clone(),
        definitions: surface.definitions,
        instructions: surface.instructions,
        always_on: Some(surface.always_on),
        profile: surface.profile.clone(),
        host_defers: Some(surface.host_defers),
        filtering: surface.serving.map(|it| it.filter),
        compact: surface.serving.map(|it| it.compact),
        budget: surface.serving.map(|it| it.budget),
        ..SurfaceRow::default()
    });
    for server in surface.servers.iter() {
        rows.add(SurfaceServerRow {
            surface: surface.key,
            server: server.name.clone(),
            instructions: server.instructions,
            mode: server.mode.map(|mode| mode.name().to_owned()),
            when_listed: Some(server.when_listed),
        });
    }
    for FamilySize { family, ours, theirs } in surface.families.iter().cloned() {
        rows.add(SurfaceFamilyRow { surface: surface.key, family, ours, theirs });
    }
    for (place, tool) in surface.tools.iter().enumerate() {
        let in_base = base.and_then(|base| base.tools.get(place));
        if in_base.is_none_or(|it| (&it.name, it.tokens) != (&tool.name, tool.tokens)) {
            rows.add(tool_row(surface.key, tool));
        }
    }
}

fn tool_row(surface: Key, tool: &ToolCost) -> SurfaceToolRow {
    let row = SurfaceToolRow {
        surface,
        server: tool.server.clone(),
        tool: tool.name.clone(),
        enabled: tool.enabled,
        tokens: tool.tokens,
        size: Some(tool.size),
        ..SurfaceToolRow::default()
    };
    let Some(ToolFacts { is_pinned, is_read_only, holding, sizes }) = tool.facts else {
        return row;
    };
    SurfaceToolRow {
        pinned: Some(is_pinned),
        read_only: Some(is_read_only),
        never_held: Some(holding == Holding::Never),
        own_budget: if let Holding::Above(budget) = holding { Some(budget) } else { None },
        whole: Some(sizes.whole),
        compacted: Some(sizes.compacted),
        as_name: Some(sizes.name),
        as_call: Some(sizes.call),
        call_bytes: Some(sizes.call_bytes),
        required_count: sizes.required,
        as_hit: Some(sizes.hit),
        as_stub: sizes.stub,
        loaded_directly: Some(sizes.loaded_directly),
        ..row
    }
}

/// Reads each surface once.
#[derive(Default)]
pub struct Surfaces {
    known: HashMap<Key, Arc<SurfaceCost>>,
    shared: SharedSurfaces,
}

/// The surfaces of earlier reads that are still in use. A fleet's users mostly have the same ones.
pub(super) type SharedSurfaces = HashMap<Key, Weak<SurfaceCost>>;

impl Surfaces {
    pub(super) fn sharing(shared: SharedSurfaces) -> Self {
        Self { known: HashMap::new(), shared }
    }

    pub(super) fn into_shared(mut self) -> SharedSurfaces {
        self.shared.retain(|_, surface| surface.strong_count() > 0);
        self.shared.extend(self.known.iter().map(|(key, it)| (*key, Arc::downgrade(it))));
        self.shared
    }

    pub fn get(&mut self, snapshot: &mut Database, key: Key) -> Result<Arc<SurfaceCost>> {
        if let Some(known) =
            self.known.get(&key).cloned().or_else(|| self.shared.get(&key)?.upgrade())
        {
            return Ok(known);
        }
        // A damaged ledger may have a surface as its own base.
        self.known.insert(key, Arc::default());
        let surface = Arc::new(self.read(snapshot, key)?);
        self.known.insert(key, surface.clone());
        Ok(surface)
    }

    fn read(&mut self, snapshot: &mut Database, key: Key) -> Result<SurfaceCost> {
        let id = values![key];
        let row: SurfaceRow =
            snapshot.all("surfaces WHERE id = $1", &id)?.pop().unwrap_or_default();
        let servers =
            snapshot.all::<SurfaceServerRow>("surface_servers WHERE surface = $1", &id)?;
        let tools = snapshot.all::<SurfaceToolRow>("surface_tools WHERE surface = $1", &id)?;
        let mut tools: Vec<_> = tools.into_iter().map(tool).collect();
        if let Some(base) = row.base {
            let own: HashSet<_> = tools.iter().map(ToolCost::target).collect();
            tools.extend(
                self.get(snapshot, base)?
                    .tools
                    .iter()
                    .filter(|it| !own.contains(&it.target()))
                    .cloned(),
            );
        }
        let families = snapshot.all("surface_families WHERE surface = $1", &id)?;
        let family =
            |SurfaceFamilyRow { family, ours, theirs, .. }| FamilySize { family, ours, theirs };
        let server = |row: SurfaceServerRow| ServerCost {
            name: row.server,
            instructions: row.instructions,
            when_listed: row.when_listed.unwrap_or(row.instructions),
            mode: row.mode.as_deref().and_then(Mode::named),
        };
        let serving =
            || Some(Serving { filter: row.filtering?, compact: row.compact?, budget: row.budget? });
        Ok(SurfaceCost {
            key,
            host_defers: row.host_defers.unwrap_or_default(),
            definitions: row.definitions,
            instructions: row.instructions,
            always_on: row.always_on.unwrap_or(row.definitions + row.instructions),
            serving: serving(),
            servers: servers.into_iter().map(server).collect(),
            tools: ToolCost::sorted(tools),
            families: families.into_iter().map(family).collect(),
            loaded: Vec::new(),
            mode: row.mode,
            profile: row.profile,
        })
    }
}

fn tool(row: SurfaceToolRow) -> ToolCost {
    let facts = || {
        let usual = if row.never_held? { Holding::Never } else { Holding::Usual };
        Some(ToolFacts {
            is_pinned: row.pinned?,
            is_read_only: row.read_only?,
            holding: row.own_budget.map_or(usual, Holding::Above),
            sizes: Sizes {
                whole: row.whole?,
                compacted: row.compacted?,
                name: row.as_name?,
                call: row.as_call?,
                call_bytes: row.call_bytes?,
                required: row.required_count,
                hit: row.as_hit?,
                stub: row.as_stub,
                loaded_directly: row.loaded_directly?,
            },
        })
    };
    ToolCost {
        facts: facts(),
        server: row.server,
        name: row.tool,
        enabled: row.enabled,
        tokens: row.tokens,
        size: row.size.unwrap_or(row.tokens),
    }
}
