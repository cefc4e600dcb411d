# Teaches the reconciler about Consumers. It is Karmada's API, and never reaches a cluster.
apiVersion: config.karmada.io/v1alpha1
kind: ResourceInterpreterCustomization
metadata:
  name: consumers
spec:
  target: {apiVersion: queue.example.com/v1, kind: Consumer}
  customizations:
    retention:
      luaScript: |
        -- The operator pauses a Consumer during a rebalance. That is not drift.
        function Retain(desired, observed)
          desired.spec.paused = observed.spec.paused
          return desired
        end
    healthInterpretation:
      luaScript: |
        function InterpretHealth(consumer)
          local status = consumer.status or {}
          return status.observedGeneration == consumer.metadata.generation
            and status.readyReplicas == consumer.spec.replicas
        end
    dependencyInterpretation:
      luaScript: |
        local kube = require("kube")
        function GetDependencies(consumer)
          local namespace = consumer.metadata.namespace
          local needs = {{apiVersion = consumer.apiVersion, kind = "Topic", namespace = namespace, name = consumer.spec.topic}}
          for _, pool in ipairs(consumer.spec.pools) do
            for _, need in ipairs(kube.getPodDependencies(pool.template, namespace) or {}) do
              table.insert(needs, need)
            end
          end
          return needs
        end
    replicaResource:
      luaScript: |
        local kube = require("kube")
        function GetReplicas(consumer)
          return consumer.spec.replicas * #consumer.spec.pools, kube.accuratePodRequirements(consumer.spec.pools[1].template)
        end
    componentResource:
      luaScript: |
        local kube = require("kube")
        function GetComponents(consumer)
          local components = {}
          for i, pool in ipairs(consumer.spec.pools) do
            components[i] = {name = pool.name, replicas = consumer.spec.replicas, replicaRequirements = kube.accuratePodRequirements(pool.template)}
          end
          return components
        end
    replicaRevision:
      luaScript: |
        function ReviseReplica(consumer, replicas)
          consumer.spec.replicas = replicas
          return consumer
        end
    statusReflection:
      luaScript: |
        function ReflectStatus(consumer)
          return {readyReplicas = (consumer.status or {}).readyReplicas or 0}
        end
    statusAggregation:
      luaScript: |
        function AggregateStatus(consumer, items)
          local ready = 0
          for _, item in ipairs(items or {}) do
            ready = ready + ((item.status or {}).readyReplicas or 0)
          end
          consumer.status = {readyReplicas = ready}
          return consumer
        end
---
# An Argo CD health.lua goes in as it is.
apiVersion: fleetloop.dev/v1alpha1
kind: HealthCheck
metadata:
  name: topics
spec:
  target: {group: queue.example.com, kind: Topic}
  lua: |
    local phase = (obj.status or {}).phase
    if phase == "Ready" then
      return {status = "Healthy", message = ""}
    elseif phase == "Failed" then
      return {status = "Degraded", message = "the broker refused the topic"}
    end
    return {status = "Progressing", message = "waiting for the broker"}
