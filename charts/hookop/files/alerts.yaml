# A template. `$series` picks the release's series, and [[ ]] is left to Prometheus's own templates.
# Only the replica that reconciles an object reports on it.
# Each query drops the pod, so that a takeover does not begin an alert anew.
{{- $values := .Values.prometheusRule }}
{{- $lease := include "hookop.manager" . }}
{{- $pods := printf "-n %s -l app.kubernetes.io/instance=%s" .Release.Namespace .Release.Name }}
{{- $logs := printf "`kubectl logs %s --prefix --tail 200`" $pods }}
{{- $status := printf "`hookop status [[ $labels.resource ]] -A --name %s`" .Values.operatorName }}

HookopNoLeader:
  expr: absent(leader_election_master_status{$series, name="{{ $lease }}"} == 1)
  for: {{ $values.for }}
  severity: critical
  summary: No replica of the operator {{ .Values.operatorName }} is reconciling.
  description: >-
    No handler runs, and the other alerts are blind. Look at `kubectl get pods {{ $pods }}` and {{ $logs }}.
    If every pod is standing by, stop the holder of the Lease {{ $lease }}. If one leads, check Prometheus's targets.

HookopShardNotHeld:
  expr: >-
    max by (shards, shard) (hookop_shard_held{$series}) == 0
    and on (shards) max by (shards) (hookop_shard_held{$series}) == 1
  for: {{ $values.for }}
  severity: critical
  summary: No replica of the operator {{ .Values.operatorName }} is reconciling shard [[ $labels.shard ]].
  description: >-
    No handler runs for its objects. Look at `kubectl get leases -n {{ .Release.Namespace }}` and {{ $logs }}.
    If a replica holds it, check Prometheus's targets.

HookopLoopNoLeader:
  expr: absent(leader_election_master_status{$series, name="{{ $lease }}-watch"} == 1)
  for: {{ $values.for }}
  severity: critical
  summary: The watch loop of the operator {{ .Values.operatorName }} is not running.
  description: >-
    Nothing calls the handlers. Look at `kubectl get pods {{ $pods }}` and {{ $logs }}.
    If the loop is waiting for the server, mend the operator's pods first.

HookopWatchFailing:
  expr: max by (resource) (hookop_watches_failing{$series}) > 0
  for: {{ $values.for }}
  severity: warning
  summary: The watch of [[ $labels.resource ]] is broken.
  description: >-
    Changes to them go unseen. {{ $logs }} says why. Check that the CRD still serves the version, that the
    watched namespaces exist, and that the RBAC rules are those of `hookop manifests`.

HookopObjectsFailed:
  expr: sum by (resource, state) (hookop_objects{$series, state=~"failed|unreadable"}) > 0
  for: {{ $values.for }}
  severity: warning
  summary: "[[ $value ]] [[ $labels.resource ]] are [[ $labels.state ]]."
  description: >-
    They are not tried again until someone acts. {{ $status }} shows each error.
    Mend the cause, then edit the spec or run `hookop trigger`.

HookopObjectsBehind:
  expr: max by (resource) (hookop_oldest_behind_seconds{$series}) > {{ int64 $values.behindSeconds }}
  severity: warning
  summary: A change to one of the [[ $labels.resource ]] has been unhandled for [[ $value | humanizeDuration ]].
  description: >-
    {{ $status }} shows which, and whether its handler is retrying, running or waiting.
    Mend the cause; `hookop trigger` then ends the wait for a retry.

HookopHandlerStuck:
  expr: >-
    max by (resource, handler) (hookop_handler_longest_running_seconds{$series})
    > {{ int64 $values.runningSeconds }}
  severity: warning
  summary: A call of [[ $labels.handler ]] has been running for [[ $value | humanizeDuration ]].
  description: >-
    One of the [[ $labels.resource ]] waits for it. Look for "has been running" in {{ $logs }}, which names the
    object and the line. Give the handler a deadline=, or restart the leader's pod to end the call.

HookopHandlerFailing:
  expr: >-
    sum by (resource, handler) (rate(hookop_handler_runs_total{$series, outcome!="succeeded"}[10m]))
    / sum by (resource, handler) (rate(hookop_handler_runs_total{$series}[10m]))
    > {{ $values.failureRatio }}
  for: {{ $values.sustainedFor }}
  severity: warning
  summary: "[[ $value | humanizePercentage ]] of the calls of [[ $labels.handler ]] fail."
  description: >-
    Read its errors for [[ $labels.resource ]] in {{ $logs }}, and check the system that it calls.

HookopReconcileErrors:
  expr: sum by (controller) (rate(controller_runtime_reconcile_errors_total{$series}[5m])) > 0
  for: {{ $values.sustainedFor }}
  severity: warning
  summary: Outcomes for [[ $labels.controller ]] cannot be stored.
  description: >-
    Look for "Cannot store progress" or "Cannot reconcile" in {{ $logs }}.
    Remove what refuses the write, which is usually RBAC, a quota or another webhook.

HookopQueueBacklog:
  expr: max(workqueue_depth{$series}) > {{ int64 $values.queueDepth }}
  for: {{ $values.sustainedFor }}
  severity: warning
  summary: "[[ $value ]] objects wait for a worker of the operator {{ .Values.operatorName }}."
  description: >-
    If hookop_concurrency_limited is 1, raise settings.execution.concurrency.
    Otherwise give the pods more CPU, and check whether the API server is answering 429.

HookopEventsSkipped:
  expr: sum by (resource) (increase(hookop_watch_events_skipped_total{$series}[10m])) > 0
  severity: warning
  summary: Event handlers have missed events of [[ $labels.resource ]].
  description: >-
    Events come faster than the on.event handlers take them, so some skipped to an object's latest state.
    Make those handlers faster, or narrow them with labels=.
