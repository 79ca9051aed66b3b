# The dashboard's rows, which templates/dashboard.yaml lays out. `$series` picks the release's series.
# `queries` maps a legend to its query. A stat is red `above` or `below` a number.
rows:
  - title: Now
    type: stat
    panels:
      - title: Leaders
        description: One; two with separate services; or all that hold shards. With none, the panels on objects have no data.
        below: 1
        queries:
          leaders: sum(leader_election_master_status{$series}) or vector(0)
      - title: Objects behind
        description: Their latest spec is not handled yet.
        queries:
          behind: sum(hookop_objects_behind{$series, resource=~"$resource"})
      - title: Failed objects
        description: Failed or unreadable. They wait for someone to act.
        above: 0
        queries:
          failed: sum(hookop_objects{$series, resource=~"$resource", state=~"failed|unreadable"})
      - title: Oldest behind
        unit: s
        queries:
          oldest: max(hookop_oldest_behind_seconds{$series, resource=~"$resource"})
      - title: Longest running handler
        description: Daemons are left out.
        unit: s
        queries:
          longest: max(hookop_handler_longest_running_seconds{$series, resource=~"$resource"})
      - title: Broken watches
        above: 0
        queries:
          broken: sum(hookop_watches_failing{$series})
  - title: Objects
    panels:
      - title: By state
        queries:
          "{{state}}": sum by (state) (hookop_objects{$series, resource=~"$resource"})
      - title: Oldest behind
        unit: s
        queries:
          "{{resource}}": max by (resource) (hookop_oldest_behind_seconds{$series, resource=~"$resource"})
      - title: Time to converge
        description: From the watch event of a change until it is stored as handled.
        unit: s
        queries:
          median: histogram_quantile(0.5, sum by (le) (rate(hookop_convergence_seconds_bucket{$series, resource=~"$resource"}[$__rate_interval])))
          p99: histogram_quantile(0.99, sum by (le) (rate(hookop_convergence_seconds_bucket{$series, resource=~"$resource"}[$__rate_interval])))
  - title: Handlers
    panels:
      - title: Finished calls
        unit: ops
        queries:
          "{{handler}} {{outcome}}": sum by (handler, outcome) (rate(hookop_handler_runs_total{$series, resource=~"$resource"}[$__rate_interval])) > 0
      - title: Duration, p99
        unit: s
        queries:
          "{{handler}}": histogram_quantile(0.99, sum by (handler, le) (rate(hookop_handler_duration_seconds_bucket{$series, resource=~"$resource"}[$__rate_interval])))
      - title: Running
        description: Daemons included.
        queries:
          "{{handler}}": sum by (handler) (hookop_handlers_running{$series, resource=~"$resource"})
      - title: Longest running
        unit: s
        queries:
          "{{handler}}": max by (handler) (hookop_handler_longest_running_seconds{$series, resource=~"$resource"})
  - title: The loop
    panels:
      - title: Queue and workers
        queries:
          waiting: max(workqueue_depth{$series})
          working: max(controller_runtime_active_workers{$series})
          held up by concurrency: max(hookop_concurrency_limited{$series})
      - title: Turns
        description: An error is an outcome that could not be stored. A handler's failure is not one.
        unit: ops
        queries:
          "{{result}}": sum by (result) (rate(controller_runtime_reconcile_total{$series, controller=~"$resource"}[$__rate_interval]))
      - title: Unstamped changes and skipped events
        unit: ops
        queries:
          unstamped: sum(rate(hookop_unstamped_changes_total{$series, resource=~"$resource"}[$__rate_interval]))
          skipped: sum(rate(hookop_watch_events_skipped_total{$series, resource=~"$resource"}[$__rate_interval]))
  - title: The API server
    panels:
      - title: Requests
        unit: reqps
        queries:
          "{{method}} {{code}}": sum by (method, code) (rate(rest_client_requests_total{$series}[$__rate_interval]))
      - title: Watch restarts
        queries:
          "{{cause}}": sum by (cause) (increase(hookop_watch_restarts_total{$series}[$__rate_interval]))
      - title: Kubernetes Events
        unit: ops
        queries:
          "{{outcome}}": sum by (outcome) (rate(hookop_events_total{$series}[$__rate_interval]))
  - title: Replicas
    panels:
      - title: Leading
        queries:
          "{{pod}}": max by (pod) (leader_election_master_status{$series})
      - title: Shards held
        queries:
          "{{pod}}": sum by (pod) (hookop_shard_held{$series})
      - title: CPU, cores
        queries:
          "{{pod}}": sum by (pod) (rate(process_cpu_seconds_total{$series}[$__rate_interval]))
      - title: Memory
        unit: bytes
        queries:
          "{{pod}}": sum by (pod) (process_resident_memory_bytes{$series})
