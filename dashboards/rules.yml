groups:
  - name: ctxtax-records
    rules:
      # Your budget: the tokens that a turn may pay on average.
      - record: ctxtax:turn_tax_tokens:budget
        expr: vector(20000)
      - record: team:ctxtax_turn_tax_tokens:mean1h
        expr: |
          sum by (team) (rate(ctxtax_tax_tokens_total{job="ctxtax"}[1h]))
            / (sum by (team) (rate(ctxtax_turns_total{job="ctxtax"}[1h])) > 0)
      - record: mode:ctxtax_saving:ratio1d
        expr: |
          1 - sum by (mode) (rate(ctxtax_tax_tokens_total{job="ctxtax"}[1d]))
            / (sum by (mode) (rate(ctxtax_always_on_tokens_total{job="ctxtax"}[1d])) > 0)
      - record: job:ctxtax_definition_tokens:sum
        expr: sum by (job) (ctxtax_definition_tokens{job="ctxtax"})

  - name: ctxtax-alerts
    rules:
      - alert: CtxtaxTaxOverBudget
        expr: team:ctxtax_turn_tax_tokens:mean1h > scalar(ctxtax:turn_tax_tokens:budget)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Team {{ $labels.team }} pays {{ $value | humanize }} tokens a turn. See `ctxtax advise`."
      # These limits are the [[budgets]] of the dashboard's config.
      - alert: CtxtaxDollarsOverBudget
        expr: ctxtax_spent_usd{job="ctxtax"} > ctxtax_budget_usd{job="ctxtax"}
        labels: { severity: warning }
        annotations:
          summary: 'The {{ $labels.part }} of team {{ $labels.team }} is ${{ $value | printf "%.2f" }} this {{ $labels.period }}, which is over its budget.'
      - alert: CtxtaxUsersSilent
        expr: |
          ctxtax_pushers{job="ctxtax", state="silent"}
            / ignoring (state) sum without (state) (ctxtax_pushers{job="ctxtax"}) > 0.25
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of team {{ $labels.team }} has stopped pushing, so its bill looks too low."
      - alert: CtxtaxDefinitionsJumped
        expr: |
          job:ctxtax_definition_tokens:sum - min_over_time(job:ctxtax_definition_tokens:sum[1h]) > 1000
            and job:ctxtax_definition_tokens:sum > 1.2 * min_over_time(job:ctxtax_definition_tokens:sum[1h])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Definitions grew by {{ $value | humanize }} tokens a turn within an hour."
      - alert: CtxtaxServerDown
        expr: ctxtax_server_up{job="ctxtax"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Server {{ $labels.server }} is down. The proxy's log says why."
      - alert: CtxtaxNotCounting
        expr: |
          up{job="ctxtax"} == 0 or ctxtax_ledger_up{job="ctxtax"} == 0
            or increase(ctxtax_ledger_dropped_events_total{job="ctxtax"}[15m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The figures are stale or incomplete: the dashboard or its ledger is down, or events were dropped."
