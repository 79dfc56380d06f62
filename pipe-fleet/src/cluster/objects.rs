//! Objects as the API server sends them, cut down while they are parsed.

use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::metadata::{Condition, Metadata, Object, Quantities, is_ready, selector};
use super::model::{
    Allowance, Autoscaler, Bounds, Budget, LimitRange, Node, Quota, Resource, Scope, WorkloadId,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    capacity: Quantities,
    allocatable: Quantities,
    conditions: Vec<Condition>,
}

pub fn node(object: Object<NodeSpec, NodeStatus>) -> Option<Node> {
    let (metadata, spec, status) = (object.metadata, object.spec, object.status);
    Some(Node {
        in_service: is_ready(&status.conditions)
            && !spec.unschedulable
            && metadata.deletion_timestamp.is_none(),
        outside_pool: false,
        name: metadata.name,
        uid: metadata.uid,
        labels: metadata.labels,
        taints: spec.taints,
        cores: status.capacity.0.cores(),
        allocatable: status.allocatable.0,
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct LimitRangeSpec {
    limits: Option<Vec<LimitRangeItem>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LimitRangeItem {
    r#type: String,
    min: Quantities,
    max: Quantities,
    max_limit_request_ratio: Quantities,
    default: Quantities,
    default_request: Quantities,
}

pub fn limit_range(object: Object<LimitRangeSpec, IgnoredAny>) -> Option<LimitRange> {
    let items = object.spec.limits.iter().flatten();
    let items = items.filter(|item| matches!(item.r#type.as_str(), "Pod" | "Container"));
    let bounds = items.flat_map(|item| {
        Resource::BOTH.map(|resource| {
            let amount = |all: &Quantities| all.0.get(resource.name());
            Bounds {
                is_of_pod: item.r#type == "Pod",
                resource,
                min: amount(&item.min),
                max: amount(&item.max),
                max_ratio: amount(&item.max_limit_request_ratio),
                default: Allowance {
                    request: amount(&item.default_request).filter(|&it| it > 0),
                    limit: amount(&item.default).filter(|&it| it > 0),
                },
            }
        })
    });
    Some(LimitRange {
        bounds: bounds.collect(),
        namespace: object.metadata.namespace,
        name: object.metadata.name,
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaSpec {
    hard: Quantities,
    scopes: Vec<String>,
    scope_selector: ScopeSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<Scope>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct QuotaStatus {
    used: Quantities,
}

pub fn quota(object: Object<QuotaSpec, QuotaStatus>) -> Option<Quota> {
    let plain = object.spec.scopes.into_iter().map(|scope_name| Scope {
        scope_name,
        ..Scope::default()
    });
    Some(Quota {
        namespace: object.metadata.namespace,
        name: object.metadata.name,
        hard: object.spec.hard.0,
        used: object.status.used.0,
        scopes: (plain.chain(object.spec.scope_selector.match_expressions)).collect(),
    })
}

#[derive(Default, Deserialize)]
pub struct BudgetSpec {
    selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    observed_generation: i64,
    disruptions_allowed: u32,
}

/// Kubernetes has turned `minAvailable`, `maxUnavailable` and percentages into the status, and
/// judges evictions by that alone.
pub fn budget(object: Object<BudgetSpec, BudgetStatus>) -> Option<Budget> {
    let is_current = object.status.observed_generation >= object.metadata.generation;
    Some(Budget {
        namespace: object.metadata.namespace,
        selector: selector(object.spec.selector)?,
        allowed: object.status.disruptions_allowed * u32::from(is_current),
    })
}

pub fn horizontal_autoscaler(object: Object<Value, IgnoredAny>) -> Option<Autoscaler> {
    let mut metrics = object.spec["metrics"].as_array()?.iter();
    let by_cpu = metrics.any(|each| {
        each["resource"]["name"] == "cpu" || each["containerResource"]["name"] == "cpu"
    });
    autoscaler("hpa", object.metadata, &object.spec["scaleTargetRef"]).filter(|_| by_cpu)
}

pub fn vertical_autoscaler(object: Object<Value, IgnoredAny>) -> Option<Autoscaler> {
    let policies = object.spec["resourcePolicy"]["containerPolicies"].as_array();
    let policies = || policies.into_iter().flatten();
    let steers = |policy: &Value| {
        let resources = policy["controlledResources"].as_array();
        policy["mode"] != "Off" && resources.is_none_or(|names| names.contains(&"cpu".into()))
    };
    // A container that no policy covers is steered.
    let covers_all = policies().any(|policy| policy["containerName"] == "*");
    let by_cpu = object.spec["updatePolicy"]["updateMode"] != "Off"
        && (!covers_all || policies().any(steers));
    autoscaler("vpa", object.metadata, &object.spec["targetRef"]).filter(|_| by_cpu)
}

fn autoscaler(kind: &str, metadata: Metadata, target: &Value) -> Option<Autoscaler> {
    Some(Autoscaler {
        name: format!("{kind}/{}", metadata.name),
        target: WorkloadId {
            namespace: metadata.namespace,
            kind: target["kind"].as_str()?.to_lowercase(),
            name: target["name"].as_str()?.to_owned(),
        },
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_vertical_autoscaler_steers_unless_it_is_off_or_leaves_cpu_alone() {
        let policies = |policies| json!({"resourcePolicy": {"containerPolicies": policies}});
        let memory = |name| json!({"containerName": name, "controlledResources": ["memory"]});
        for (mut spec, steers) in [
            (json!({}), true),
            (json!({"updatePolicy": {"updateMode": "Initial"}}), true),
            (json!({"updatePolicy": {"updateMode": "Off"}}), false),
            (policies(json!([memory("*")])), false),
            (policies(json!([memory("proxy")])), true),
            (
                policies(json!([memory("*"), {"containerName": "app"}])),
                true,
            ),
        ] {
            spec["targetRef"] = json!({"kind": "Deployment", "name": "web"});
            let found = vertical_autoscaler(from_value(json!({"spec": spec})).unwrap());
            assert_eq!(found.is_some(), steers, "{spec}");
        }
    }

    #[test]
    fn a_budget_whose_status_is_behind_allows_nothing() {
        let allowed = |generation| {
            let object = json!({"metadata": {"generation": generation}, "spec": {"selector": {}},
                                "status": {"observedGeneration": 1, "disruptionsAllowed": 3}});
            budget(from_value(object).unwrap()).unwrap().allowed
        };
        assert_eq!([allowed(1), allowed(2)], [3, 0]);
    }
}
