# For `promtool test rules`.
rule_files: [../../deploy/alerts.yaml]
tests:
  - name: A restart is no news, but a proxy that stays away is
    interval: 1m
    input_series:
      - {series: 'up{job="ae-proxy"}', values: 1 0 0 1 0x20}
    alert_rule_test:
      - {alertname: AeProxyDown, eval_time: 3m, exp_alerts: []}
      - {alertname: AeProxyDown, eval_time: 8m, exp_alerts: []}
      - alertname: AeProxyDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: ae-proxy}
            exp_annotations:
              summary: The proxy cannot be scraped. Check that it runs, and Prometheus's token.

  - name: Prometheus has no proxy to scrape
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x20}
    alert_rule_test:
      - {alertname: AeProxyDown, eval_time: 4m, exp_alerts: []}
      - alertname: AeProxyDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: ae-proxy}
            exp_annotations:
              summary: The proxy cannot be scraped. Check that it runs, and Prometheus's token.

  - name: A disk that stays full
    interval: 1m
    input_series:
      - {series: 'ae_proxy_storage_failing', values: 0 1 0 1x5}
    alert_rule_test:
      - {alertname: AeProxyStorageFailing, eval_time: 1m, exp_alerts: []}
      - {alertname: AeProxyStorageFailing, eval_time: 2m, exp_alerts: []}
      - alertname: AeProxyStorageFailing
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The proxy cannot write to its disk, so it takes no results. Make room.

  - name: A loop that does not recover
    interval: 1m
    input_series:
      - {series: 'ae_proxy_loops_down', values: 1 1 0 1x10}
    alert_rule_test:
      - {alertname: AeProxyLoopDown, eval_time: 2m, exp_alerts: []}
      - {alertname: AeProxyLoopDown, eval_time: 7m, exp_alerts: []}
      - alertname: AeProxyLoopDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A background loop keeps failing. The log has its traceback.

  - name: Credentials go, and come back
    interval: 1m
    input_series:
      - {series: 'ae_proxy_credentials_failing', values: 0 1 1 1 1 0}
    alert_rule_test:
      - {alertname: AeProxyCredentialsFailing, eval_time: 2m, exp_alerts: []}
      - {alertname: AeProxyCredentialsFailing, eval_time: 5m, exp_alerts: []}
      - alertname: AeProxyCredentialsFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Google's credentials are missing or refused. `ae proxy status` says why.

  - name: A result ages by a minute each minute
    interval: 1m
    input_series:
      - {series: 'ae_proxy_outbox_oldest_seconds', values: 0+60x30}
    alert_rule_test:
      - {alertname: AeProxyOutboxOld, eval_time: 20m, exp_alerts: []}
      - alertname: AeProxyOutboxOld
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A result has waited over 15 minutes for upstream. `ae proxy status` says why.

  - name: Old rejections are no news, and a new one is for an hour
    interval: 1m
    input_series:
      - {series: 'ae_proxy_outbox_rejected', values: 3x9 4x90}
    alert_rule_test:
      - {alertname: AeProxyResultsRejected, eval_time: 9m, exp_alerts: []}
      - {alertname: AeProxyResultsRejected, eval_time: 75m, exp_alerts: []}
      - alertname: AeProxyResultsRejected
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Upstream has rejected results. Send them again with `ae proxy retry`.

  - name: A certificate with 7 days and 10 minutes left is renewed after 40
    interval: 1m
    input_series:
      - {series: 'ae_proxy_certificate_expiry_timestamp_seconds', values: 605400x39 9000000x5}
    alert_rule_test:
      - {alertname: AeProxyCertificateExpiring, eval_time: 20m, exp_alerts: []}
      - {alertname: AeProxyCertificateExpiring, eval_time: 41m, exp_alerts: []}
      - alertname: AeProxyCertificateExpiring
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The certificate in use runs out within 7 days. Replace its files.

  - name: A half-written pair is no news, but a bad one is
    interval: 1m
    input_series:
      - {series: 'ae_proxy_certificate_reload_failing', values: 1 0 1x10}
    alert_rule_test:
      - {alertname: AeProxyCertificateNotReloaded, eval_time: 1m, exp_alerts: []}
      - {alertname: AeProxyCertificateNotReloaded, eval_time: 6m, exp_alerts: []}
      - alertname: AeProxyCertificateNotReloaded
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The certificate's files cannot be used, and a restart may fail. See the log.

  - name: Input and output pass the limit only together
    interval: 1m
    input_series:
      - {series: 'ae_proxy_model_tokens_total{direction="input"}', values: 0+500000x90}
      - {series: 'ae_proxy_model_tokens_total{direction="output"}', values: 0+500000x90}
    alert_rule_test:
      - {alertname: AeProxyTokensHigh, eval_time: 30m, exp_alerts: []}
      - alertname: AeProxyTokensHigh
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Models took more tokens in an hour than the limit. See `ae experiment list`.

  - name: The rate doubles after a restart, which is no spending itself
    interval: 1m
    input_series:
      - {series: 'ae_proxy_cost_total', values: 5000+1x60 0+2x60}
    alert_rule_test:
      - {alertname: AeProxyCostHigh, eval_time: 60m, exp_alerts: []}
      - {alertname: AeProxyCostHigh, eval_time: 65m, exp_alerts: []}
      - alertname: AeProxyCostHigh
        eval_time: 120m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Experiments cost more in an hour than the limit. See `ae experiment list`.
