//! How far one patch may go towards the advice.

use pipe_core::model::identity::Qos;

use super::advice::{Advice, Note};
use crate::cluster::model::{Allowance, Autoscaler, Container, Controller, Pod, qos};

/// A patch at most halves or doubles a figure.
const FACTOR: i64 = 2;
/// The most that a container without a request is given.
const FIRST_REQUEST: i64 = 500;

/// Gives each container of one workload its step, or the reason why it has none.
pub fn add(
    advice: &mut [Advice],
    pod: &Pod,
    controller: Option<&Controller>,
    autoscaler: Option<&Autoscaler>,
) {
    let class = qos(&pod.containers);
    for advice in advice {
        let container = &advice.container;
        let is_same =
            |other: &Container| other.name == container.name && other.cpu == container.cpu;
        let obstacle = match (autoscaler, controller.filter(|each| !each.owned)) {
            (Some(autoscaler), _) => Note::Autoscaled(autoscaler.name.clone()),
            _ if advice.advised.request.is_none() => continue,
            (_, None) => Note::ForeignController,
            (_, Some(controller))
                if pod.has_pod_level_resources || !controller.containers.iter().any(is_same) =>
            {
                Note::NotFromTemplate
            }
            _ if class == Qos::BestEffort => Note::BestEffort,
            _ => {
                advice.step = step(container.cpu, advice.advised, class);
                continue;
            }
        };
        advice.notes.push(obstacle);
    }
}

fn step(now: Allowance, advised: Allowance, class: Qos) -> Option<Allowance> {
    let mut request = match now.request {
        Some(now) => towards(now, advised.request?),
        None => advised.request?.min(FIRST_REQUEST),
    };
    let limit = now.limit.map(|limit| {
        if class == Qos::Guaranteed {
            // The static CPU manager gives whole cores to those that ask for whole cores.
            if limit % 1000 == 0 {
                request = (request + 999) / 1000 * 1000;
            }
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
    Some(Allowance { request, limit }).filter(|step| *step != now)
}

/// A change of under a tenth is not worth a rollout.
fn towards(now: i64, advised: i64) -> i64 {
    if (advised - now).abs() < now / 10 {
        return now;
    }
    advised.clamp((now + 1) / FACTOR, now.saturating_mul(FACTOR))
}
