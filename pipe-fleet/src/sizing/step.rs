//! How far one patch may go towards the advice.

use pipe_core::model::identity::Qos;

use super::advice::Advice;
use super::need::keep_ownership;
use super::workload::Workload;
use crate::cluster::model::{Allowance, Pod};

/// A patch at most halves or doubles a figure.
const FACTOR: i64 = 2;
/// The most that a container without a request is given.
const FIRST_REQUEST: i64 = 500;

pub fn towards_advice(advice: &Advice, workload: &Workload) -> Option<Allowance> {
    let (now, advised, pod) = (advice.container.cpu, advice.advised, workload.pod);
    // With no Job on record, nothing would show that a step has been taken.
    let is_bounded = !(workload.is_job() && workload.revisions.is_empty());
    let towards = |now: i64, advised: i64| match is_worth_a_rollout(now, advised) {
        true if is_bounded => bounded(now, advised),
        true => advised,
        false => now,
    };
    let mut request = match now.request {
        Some(now) => towards(now, advised.request?),
        None if is_bounded => advised.request?.min(FIRST_REQUEST),
        None => advised.request?,
    };
    let limit = now.limit.map(|limit| {
        if pod.qos() == Qos::Guaranteed {
            request = keep_ownership(pod, advice, request);
            return request;
        }
        // The advice is a lower bound, and a limit above it costs nothing.
        let limit = limit.max(towards(limit, advised.limit.unwrap_or(limit)));
        // A request that rose to its limit could make the pod Guaranteed.
        if Some(request) > now.request {
            request = request.min(limit - 1).max(now.request.unwrap_or(1));
        }
        limit
    });
    let request = Some(request);
    Some(Allowance { request, limit }).filter(|step| is_a_change(now, *step))
}

pub fn bounded(now: i64, goal: i64) -> i64 {
    goal.clamp((now + 1) / FACTOR, now.saturating_mul(FACTOR))
}

/// Whether either figure changes by enough.
pub fn is_a_change(now: Allowance, step: Allowance) -> bool {
    let changes = |now: Option<i64>, step: Option<i64>| {
        step.is_some_and(|step| is_worth_a_rollout(now.unwrap_or(0), step))
    };
    changes(now.request, step.request) || changes(now.limit, step.limit)
}

/// A change of under a tenth is not.
fn is_worth_a_rollout(now: i64, new: i64) -> bool {
    (new - now).abs() >= (now / 10).max(1)
}

/// As `keep_ownership`, but it rounds down.
pub fn keep_ownership_below(pod: &Pod, advice: &Advice, millicores: i64) -> i64 {
    match keep_ownership(pod, advice, millicores) - millicores {
        0 => millicores,
        _ if millicores % 1000 == 0 => millicores - 1,
        _ => millicores - millicores % 1000,
    }
}
