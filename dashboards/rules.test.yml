# promtool test rules dashboards/rules.test.yml
rule_files:
  - rules.yml

evaluation_interval: 1m

tests:
  - name: only the team over its budget is named
    interval: 1m
    input_series:
      - { series: 'ctxtax_turns_total{job="ctxtax",team="heavy",mode="always-on"}', values: 0+2x90 }
      - { series: 'ctxtax_tax_tokens_total{job="ctxtax",team="heavy",mode="always-on",kind="definitions"}', values: 0+40000x90 }
      - { series: 'ctxtax_tax_tokens_total{job="ctxtax",team="heavy",mode="always-on",kind="results"}', values: 0+20000x90 }
      - { series: 'ctxtax_turns_total{job="ctxtax",team="lean",mode="deferred"}', values: 0+2x90 }
      - { series: 'ctxtax_tax_tokens_total{job="ctxtax",team="lean",mode="deferred",kind="definitions"}', values: 0+15000x90 }
      - { series: 'ctxtax_always_on_tokens_total{job="ctxtax",team="lean",mode="deferred"}', values: 0+60000x90 }
    promql_expr_test:
      - expr: round(mode:ctxtax_saving:ratio1d * 100)
        eval_time: 80m
        exp_samples: [{ labels: '{mode="deferred"}', value: 75 }]
    alert_rule_test:
      - { alertname: CtxtaxTaxOverBudget, eval_time: 10m }
      - alertname: CtxtaxTaxOverBudget
        eval_time: 80m
        exp_alerts:
          - exp_labels: { team: heavy, severity: warning }
            exp_annotations: { summary: "Team heavy pays 30k tokens a turn. See `ctxtax advise`." }

  - name: a jump is reported for an hour, and a small rise never
    interval: 1m
    input_series:
      - { series: 'ctxtax_definition_tokens{job="ctxtax",server="a",tool="t"}', values: 10000x20 11500x200 }
      - { series: 'ctxtax_definition_tokens{job="ctxtax",server="b",tool="t"}', values: _x100 5000x120 }
    alert_rule_test:
      - { alertname: CtxtaxDefinitionsJumped, eval_time: 40m }
      - alertname: CtxtaxDefinitionsJumped
        eval_time: 110m
        exp_alerts:
          - exp_labels: { job: ctxtax, severity: warning }
            exp_annotations: { summary: Definitions grew by 5k tokens a turn within an hour. }
      - { alertname: CtxtaxDefinitionsJumped, eval_time: 180m }

  - name: a restart is no outage
    interval: 1m
    input_series:
      - { series: 'ctxtax_server_up{job="ctxtax",server="restarted"}', values: 1x5 0 0 1x20 }
      - { series: 'ctxtax_server_up{job="ctxtax",server="broken"}', values: 1x5 0x20 }
      - { series: 'ctxtax_ledger_up{job="ctxtax"}', values: 1x15 0x10 }
    alert_rule_test:
      - { alertname: CtxtaxServerDown, eval_time: 7m }
      - alertname: CtxtaxServerDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: { job: ctxtax, server: broken, severity: critical }
            exp_annotations: { summary: "Server broken is down. The proxy's log says why." }
      - { alertname: CtxtaxNotCounting, eval_time: 12m }
      - alertname: CtxtaxNotCounting
        eval_time: 24m
        exp_alerts:
          - exp_labels: { job: ctxtax, severity: warning }
            exp_annotations: { summary: "The figures are stale or incomplete: the dashboard or its ledger is down, or events were dropped." }

  - name: a budget holds for its own team, period and part
    interval: 1m
    input_series:
      - { series: 'ctxtax_spent_usd{job="ctxtax",team="red",period="week",part="bill"}', values: 90+2x20 }
      - { series: 'ctxtax_spent_usd{job="ctxtax",team="red",period="month",part="bill"}', values: 900x20 }
      - { series: 'ctxtax_spent_usd{job="ctxtax",team="blue",period="week",part="bill"}', values: 900x20 }
      - { series: 'ctxtax_budget_usd{job="ctxtax",team="red",period="week",part="bill"}', values: 100x20 }
    alert_rule_test:
      - { alertname: CtxtaxDollarsOverBudget, eval_time: 5m }
      - alertname: CtxtaxDollarsOverBudget
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: ctxtax, team: red, period: week, part: bill, severity: warning }
            exp_annotations: { summary: "The bill of team red is $110.00 this week, which is over its budget." }

  - name: one user on leave is no alarm
    interval: 1m
    input_series:
      - { series: 'ctxtax_pushers{job="ctxtax",team="red",state="silent"}', values: 1x100 5x100 }
      - { series: 'ctxtax_pushers{job="ctxtax",team="red",state="reporting"}', values: 9x100 5x100 }
    alert_rule_test:
      - { alertname: CtxtaxUsersSilent, eval_time: 90m }
      - alertname: CtxtaxUsersSilent
        eval_time: 180m
        exp_alerts:
          - exp_labels: { job: ctxtax, team: red, severity: warning }
            exp_annotations: { summary: "50% of team red has stopped pushing, so its bill looks too low." }
