# Prometheus rules for ae-proxy, which is scraped as the job `ae-proxy`.
groups:
  - name: ae-proxy-limits # Set these two to what is too much for you in one hour.
    rules:
      - record: ae_proxy:hourly_tokens:limit
        expr: vector(50000000)
      - record: ae_proxy:hourly_cost:limit
        expr: vector(100)

  - name: ae-proxy
    rules:
      - alert: AeProxyDown
        expr: up{job="ae-proxy"} == 0 or absent(up{job="ae-proxy"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The proxy cannot be scraped. Check that it runs, and Prometheus's token.

      - alert: AeProxyStorageFailing
        expr: ae_proxy_storage_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The proxy cannot write to its disk, so it takes no results. Make room.

      - alert: AeProxyLoopDown
        expr: ae_proxy_loops_down > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A background loop keeps failing. The log has its traceback.

      - alert: AeProxyCredentialsFailing
        expr: ae_proxy_credentials_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Google's credentials are missing or refused. `ae proxy status` says why.

      - alert: AeProxyOutboxOld
        expr: ae_proxy_outbox_oldest_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A result has waited over 15 minutes for upstream. `ae proxy status` says why.

      # A rejected result stays until its experiment is deleted, so only a rise is news.
      - alert: AeProxyResultsRejected
        expr: ae_proxy_outbox_rejected > min_over_time(ae_proxy_outbox_rejected[1h])
        labels: {severity: warning}
        annotations:
          summary: Upstream has rejected results. Send them again with `ae proxy retry`.

      - alert: AeProxyCertificateExpiring
        expr: ae_proxy_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The certificate in use runs out within 7 days. Replace its files.

      - alert: AeProxyCertificateNotReloaded
        expr: ae_proxy_certificate_reload_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The certificate's files cannot be used, and a restart may fail. See the log.

      - alert: AeProxyTokensHigh
        expr: >
          sum without (direction) (increase(ae_proxy_model_tokens_total[1h]))
          > scalar(max(ae_proxy:hourly_tokens:limit))
        labels: {severity: warning}
        annotations:
          summary: Models took more tokens in an hour than the limit. See `ae experiment list`.

      - alert: AeProxyCostHigh
        expr: increase(ae_proxy_cost_total[1h]) > scalar(max(ae_proxy:hourly_cost:limit))
        labels: {severity: warning}
        annotations:
          summary: Experiments cost more in an hour than the limit. See `ae experiment list`.
