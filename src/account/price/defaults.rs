//! Defaults that are chosen by their price, and held to it here.

use std::sync::Arc;

use crate::account::directory::ARGUMENT_ROOM;
use crate::account::{
    Assumptions, CallKind, Conversation, Plan, ServerCost, Serving, Sizes, SurfaceCost, Target,
    ToolCost, ToolFacts, UsualTask, price, typical,
};
use crate::model::prices::Prices;
use crate::settings::config::{DEFAULT_BUDGET, Mode};

/// Up to the default budget, most results are source files and documents, which the model wants whole.
const SHARE_WANTED_WHOLE: f64 = 0.75;

/// `count` tools, always-on. `required` is how many arguments the list of names would show for each.
fn surface(count: usize, required: Option<u64>) -> Arc<SurfaceCost> {
    let tool = |number| {
        let name = format!("tool_number_{number:03}");
        let usual = typical::sizes(&name, 250);
        let call = if required.is_some() { usual.call } else { usual.name };
        let sizes = Sizes { required, call, ..usual };
        let facts = Some(ToolFacts { sizes, ..ToolFacts::default() });
        ToolCost {
            server: format!("s{}", number % 4),
            name,
            enabled: true,
            tokens: 250,
            size: 250,
            facts,
        }
    };
    let server = |number| ServerCost {
        name: format!("s{number}"),
        mode: Some(Mode::AlwaysOn),
        ..ServerCost::default()
    };
    Arc::new(SurfaceCost {
        mode: Mode::AlwaysOn.name().to_owned(),
        definitions: 250 * count as u64,
        serving: Some(Serving { filter: false, compact: false, budget: DEFAULT_BUDGET }),
        servers: (0..4).map(server).collect(),
        tools: ToolCost::sorted((0..count).map(tool).collect()),
        ..SurfaceCost::default()
    })
}

fn bill(conversation: &Conversation, plan: &Plan) -> f64 {
    Prices::none().cost(&price(conversation, plan)).weighted_bill as f64
}

/// What holding a result of this size saves in a usual task, on average.
fn saved_by_holding(size: u64) -> f64 {
    let task = |result| {
        let tool = Target::new("s0", CallKind::Tool, "tool_number_000");
        let task = UsualTask { result, ..UsualTask::default() };
        Conversation::calling(&[surface(8, None)], vec![tool], task, Assumptions::default())
    };
    let under = |budget| Plan { budget: Some(budget), ..Plan::of(Mode::AlwaysOn, true) };
    let saving = |result| bill(&task(result), &under(u64::MAX)) - bill(&task(result), &under(1));
    // If the model then asks for all of it, the preview and the query have saved nothing.
    let wasted = -saving(typical::ANSWER);
    (1.0 - SHARE_WANTED_WHOLE) * saving(size) - SHARE_WANTED_WHOLE * wasted
}

#[test]
fn the_default_budget_is_where_holding_begins_to_pay() {
    let least =
        (1..100).map(|thousands| 1000 * thousands).find(|size| saved_by_holding(*size) > 0.0);
    assert_eq!(least, Some(DEFAULT_BUDGET));
}

#[test]
fn arguments_beside_the_names_pay_as_far_as_they_are_shown() {
    let most = ARGUMENT_ROOM / typical::sizes("tool_number_000", 0).call_bytes as usize - 1;
    let [with, without] = [Some(1), None].map(|required| {
        let task = Conversation::assumed(
            &[surface(most, required)],
            UsualTask::default(),
            Assumptions::default(),
        );
        let plan = Plan::of(Mode::Deferred, false);
        [task.per_turn(&plan) as f64, bill(&task, &plan)]
    });
    assert!(with[0] > without[0] && with[1] < without[1], "{with:?} {without:?}");
}
