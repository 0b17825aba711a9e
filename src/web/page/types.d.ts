// What the routes under /api answer.

export interface ToolCount { enabled: number; total: number }

export interface Share {
  conversations: number; turns: number; cumulative: number; always_on: number;
  usd: number | null; total_usd: number | null; unpriced_turns: number; modelled_turns: number;
}

export interface Named extends Share { name: string }

/** The first rows of so many. */
export interface Listing<Row> { count: number; rows: Row[] }

export interface Summary extends Share {
  id: string; parent: string | null; kind: string; host: string; mode: string; started: string; turn_source: string;
  team: string | null; user: string | null; project: string | null; service: string | null;
}

export interface Frame { title: string; kind: string | null; tokens: number; total_usd: number | null; lost_usd: number | null; share: number; children: Frame[] }

export type Change = { is: "relative"; by: number; before_usd: number; now_usd: number } | { is: "new" | "idle" | "unpriced" };

export interface Course { name: string; bills: number[]; change: Change | null }

export type Courses = Record<string, Course[]>;

export interface Overview extends Share {
  tokenizer: string; turn_sources: string[]; context_window: number; tools: ToolCount; saving: number; turns_without_definitions: number;
  is_empty: boolean; team: string | null; is_limited: boolean; timezone: string; today: string;
  flame: Frame; cache_losses: { why: string; usd: number | null }[];
  change: Change | null;
  trend: {
    step: string; bars: (Named & { from: string; to: string; is_partial: boolean })[];
    compared: Record<"now" | "before", { start: string; end: string }> | null;
  };
  by: Record<string, Listing<Named>>;
  servers: Listing<{ name: string; cumulative: number; usd: number }>;
  dearest: Summary[];
  budgets: (Named & { team: string | null; budget_usd: number | null; budget_total_usd: number | null; exceeded: boolean })[];
  pushers: { count: number; silent: { user: string; team: string; last_push: string | null; last_turn: string | null }[] };
  warnings: string[]; notes: string[];
}

export interface Stay { title: string; kind: string; first: number; last: number; tokens: number; turns: number; total_usd: number | null }

export interface TurnFacts {
  turn: number; started: string | null; model: string | null; is_modelled: boolean; total_usd: number | null; tax: number; usd: number | null;
  usage: { input: number; cache_read: number; cache_write: number; output: number };
  is_compacted: boolean; cache_loss: { why: string; tokens: number; usd: number | null } | null;
}

export interface OpenedTurn extends TurnFacts {
  kinds: { title: string; kind: string; tokens: number; total_usd: number | null; lost_usd: number | null }[];
  added: Stay[]; carried: Listing<Stay>;
}

export interface Picture {
  layers: { kind: string; title: string; tokens: number[] }[]; inputs: number[]; bills: (number | null)[];
  marks: TurnFacts[]; dearest_turns: TurnFacts[]; stays: Stay[]; children: (Summary & { first: number; last: number })[];
  calls: number; saving: number; lacks_definitions: boolean;
}

/** Without a `chosen` one, only the first line is there. */
export interface Conversation {
  tokenizer: string; timezone: string; is_empty: boolean; listed: Summary[];
  chosen?: Summary; picture?: Picture; flame: Frame; of_children: Share;
}

export interface Arm {
  name: string; assigned_starts: number; starts: number; conversations: number; turns: number; usd: number | null; total_usd: number | null;
  tool_errors: number; held: number; read_whole: number; lost_caches: number;
}

export interface Results {
  name: string; since: string; arms: Arm[]; verdict: "saves" | "costs" | "undecided";
  change: { estimate: number | null; low: number; high: number | null };
  needs: { starts: number } | null;
  unassigned: { description: string; conversations: number; turns: number; total_usd: number | null }[];
  warnings: string[]; summary: string[];
}

export interface Trial { names: string[]; results: Results | null }

export interface Usage {
  server: string; name: string; health: string; state: string; is_never_called: boolean;
  size: number; calls: number; errors: number; raw: number; delivered: number; cumulative: number; usd: number | null;
}

export interface Tools {
  tokenizer: string; is_empty: boolean; turns: number; turns_without_definitions: number; cost: Pick<Share, "total_usd" | "unpriced_turns" | "modelled_turns">;
  servers: (Usage & { failures: number; latency: number })[]; tools: Usage[];
}

export interface Finding { kind: string; saving: number; saves_usd: number | null; fixed_in: string; server: string | null; change: string; evidence: string; suggestion: boolean }

export interface Saving { saves_usd: number; low_usd: number; high_usd: number }

export interface Action extends Saving { id: string; title: string; assumes: string; command: string; managed: { file: string; text: string } | null }

export interface Pace { conversations: number; turns: number; mean_context: number; turn_usd: number | null }

export interface Outcome { id: string; at: string; predicted_share: number | null; trial: string | null; before: Pace; after: Pace }

export interface Advice {
  actions: Action[]; together: Saving; bill_usd: number; applied: Outcome[]; is_own: boolean; conversations: number; since: string | null;
  knows_definitions: boolean;
  advice: null | { tokenizer: string; basis: string; conversations: number; turns: number; findings: Finding[] };
}

export interface Choice { server: string; name: string; size: number; enabled: boolean; is_needed: boolean }

export interface Meter {
  chosen: Summary | null; assumed: { turns: number; least: number; most: number; result: number } | null;
  latest: Summary[]; dearest: Summary[]; has_servers: boolean; has_own_skills: boolean;
  choices: {
    tools: Choice[]; names_only: boolean; filter: boolean; no_names_only: string | null; no_filter: string | null;
    levers: { label: string; options: { id: string; label: string }[] }[];
  };
}

export interface Switches { disabled: Record<string, string[]>; names_only: boolean; filter: boolean; skill: string; levers: string[] }

export interface Step {
  name: string; assumes: string | null; tools: ToolCount; first_turn: number; cumulative: number;
  bill_usd: number | null; saving: Saving | null; inputs: number[]; bills: number[];
}

export interface Metered { steps: Step[]; unpriced_turns: number; policy: string | null; commands: string[]; by_hand: string[] }

/** Where the reader is: how far the page and its tables are scrolled, and by `data-key`, what is focused and open. */
export interface Place { top: number; focused: string | null; scrolled: Map<string | null, number>; opened: Set<string | null> }

export type Child = Node | string | false | null | undefined | Child[];

export interface Column<Row> { label: string; value: (row: Row) => string | number; cell?: (row: Row) => Child }

/** Fills `root`, and gives what brings it up to date. */
export type View = (root: HTMLElement, argument: string) => () => Promise<void>;
