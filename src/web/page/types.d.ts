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
  id: string; host: string; team: string | null; user: string | null; project: string | null;
  mode: string; started: string; turn_source: string;
}

export interface Overview extends Share {
  tokenizer: string; turn_sources: string[]; context_window: number; tools: ToolCount; saving: number;
  is_empty: boolean; team: string | null; is_limited: boolean; timezone: string; today: string;
  before: Share | null;
  trend: { step: string; bars: (Named & { from: string; to: string })[] };
  by: Record<string, Listing<Named>>;
  servers: Listing<{ name: string; cumulative: number; usd: number }>;
  dearest: Summary[];
  budgets: (Named & { team: string | null; budget_usd: number | null; budget_total_usd: number | null; exceeded: boolean })[];
  pushers: { count: number; silent: { user: string; team: string; last_push: string | null; last_turn: string | null }[] };
  notes: string[]; unpriced_models: string[];
}

export interface Cause { turn: number; what: string; tokens: number; turns: number; usd: number | null }

export interface Turn {
  turn: number; started: string; model: string | null; parts: number[]; usd: number | null; total_usd: number | null;
  cumulative: number; always_on: number; causes: Cause[];
}

export interface Conversation {
  tokenizer: string; timezone: string; is_empty: boolean; recent: Summary[]; chosen: Summary | null; calls: number | null;
  bars: Turn[]; bill_bars: Turn[]; causes: Cause[]; turn: Turn | null;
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
  server: string; name: string; health: string; state: string;
  size: number; calls: number; errors: number; raw: number; delivered: number; cumulative: number; usd: number | null;
}

export interface Tools {
  tokenizer: string; turns: number; cost: Pick<Share, "total_usd" | "unpriced_turns" | "modelled_turns">;
  servers: (Usage & { failures: number; latency: number })[]; tools: Usage[];
}

export interface Finding { kind: string; saving: number; saves_usd: number | null; fixed_in: string; server: string | null; change: string; evidence: string; suggestion: boolean }

export interface Advice {
  knows_definitions: boolean;
  advice: null | {
    tokenizer: string; basis: string; conversations: number; turns: number; findings: Finding[];
    without_facts: number; models: string[]; assumed: { host_prompt: number; turn_output: number };
    plan: {
      mode: string; filter: boolean; compact: boolean; changes_nothing: boolean; before: number; after: number;
      turns_before: number; turns_after: number; bill_before_usd: number | null; bill_after_usd: number | null;
    };
    scorecard: { question: string; passed: boolean | null; detail: string }[];
  };
}

export interface Choice { server: string; name: string; size: number; enabled: boolean; calls: number }

export interface Choices { tools: Choice[]; turns: number; most_turns: number; names_only: boolean; filter: boolean; has_own_skills: boolean; host_defers: boolean }

export interface Step { name: string; tools: ToolCount; first_turn: number; cumulative: number; per_turn: number[]; bill_usd: number | null; weighted_bill: number }

export interface Metered { tokenizer: string; conversation: string | null; steps: Step[]; task: { name: string; result: number; is_assumed: boolean }[]; config: string }

export type Child = Node | string | false | null | undefined | Child[];

export interface Column<Row> { label: string; value: (row: Row) => string | number; cell?: (row: Row) => Child }

/** Fills `root`, and gives what brings it up to date. */
export type View = (root: HTMLElement, argument: string) => () => Promise<void>;
