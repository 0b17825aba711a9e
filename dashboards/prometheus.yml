# Scrapes `ctxtax dashboard`, which speaks for every proxy that writes its ledger. Give proxies'
# own /metrics another job name, or they are counted twice.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: ctxtax
    # authorization:
    #   credentials_file: ctxtax-token
    static_configs:
      - targets: ["127.0.0.1:7450"]
