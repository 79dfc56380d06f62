//! How much of the wanted requests one pod can be given, new or running. Nothing here does I/O.

use std::borrow::Cow;

use crate::cluster::admission::{Admission, Replacing};
use crate::cluster::mark::Requests;
use crate::cluster::model::{Pod, Role};

pub struct Bounds<'a> {
    pub admission: &'a Admission<'a>,
    /// The most millicores that the pod may grow to, if there is such a bound.
    pub room: Option<i64>,
    /// The quotas count the pod already.
    pub is_running: bool,
}

impl Bounds<'_> {
    /// The wanted requests, within the limits. If the pod would then be refused or change its QoS
    /// class, only the cuts among them; and if that fails too, none.
    pub fn allow(&self, pod: &Pod, wanted: &Requests) -> Requests {
        let mut requests = within_limits(pod, wanted);
        if !self.admits(pod, &requests) {
            requests.retain(|name, request| Some(*request) <= pod.request_of(name));
        }
        if self.admits(pod, &requests) {
            requests
        } else {
            Requests::new()
        }
    }

    fn admits(&self, pod: &Pod, requests: &Requests) -> bool {
        let changed = with_requests(pod, requests);
        let Ok(new) = self.admission.admit(pod, changed.containers.clone()) else {
            return false;
        };
        let millicores = new.requests.get("cpu");
        let change = Replacing {
            old: Some(pod).filter(|_| self.is_running),
            new: &new,
            pods: 1,
            surges: false,
        };
        new.qos() == pod.qos()
            && (millicores <= pod.requests.get("cpu")
                || self.room.is_none_or(|room| millicores <= Some(room))
                    && self.admission.check_quotas(change).is_ok())
    }
}

/// Requests stop just short of their limits, if at them the pod would be Guaranteed.
pub fn within_limits(pod: &Pod, wanted: &Requests) -> Requests {
    let capped = |margin: i64| {
        let lasting = pod.containers.iter().filter(|it| it.role != Role::Init);
        Requests::from_iter(lasting.filter_map(|it| {
            let most = it
                .cpu
                .limit
                .map(|limit| (limit - margin).max(it.cpu.request.unwrap_or(1)));
            let request = (*wanted.get(&it.name)?).min(most.unwrap_or(i64::MAX));
            (request > 0).then(|| (it.name.clone(), request))
        }))
    };
    let at_limits = capped(0);
    match with_requests(pod, &at_limits).qos() == pod.qos() {
        true => at_limits,
        false => capped(1),
    }
}

pub fn with_requests<'p>(pod: &'p Pod, requests: &Requests) -> Cow<'p, Pod> {
    let mut containers = pod.containers.clone();
    for container in &mut containers {
        container.cpu.request = requests
            .get(&container.name)
            .copied()
            .or(container.cpu.request);
    }
    pod.with_containers(containers)
}
