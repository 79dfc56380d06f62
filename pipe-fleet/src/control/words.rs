//! What the controller did or left, in words, for its output and for Events.

use pipe_view::text::cores;

use super::change::{Change, Finding, Hold, Resize};
use crate::cluster::mark::Requests;
use crate::sizing::advice::Advice;
use crate::sizing::words::{length, sentence};

impl Change {
    /// Its Event's `reason`.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Adopted(_) => "RequestsAdopted",
            Self::Raised(_) => "RequestsRaised",
            Self::Trying(..) => "RequestsOnTrial",
            Self::Lowered(..) => "RequestsLowered",
            Self::Undone(..) => "RequestsUndone",
            Self::GaveWay(..) => "RequestsGaveWay",
            Self::Released => "RequestsReleased",
        }
    }

    pub fn message(&self) -> String {
        match self {
            Self::Adopted(now) => format!("Keep the CPU requests at {}.", requests(now)),
            Self::Raised(all) => format!("Raise the CPU request of {}.", steps(all)),
            Self::Trying(all, pod) => {
                let pod = pod.as_deref().unwrap_or("the next new pod");
                format!("On {pod} alone, lower the CPU request of {}.", steps(all))
            }
            Self::Lowered(new, found) => format!(
                "Lower every replica's CPU requests to {}, which passed their trial. {}",
                requests(new),
                findings(found)
            ),
            Self::Undone(floors, found) if found.is_empty() => format!(
                "Undo the trial, and keep {} for a day. It gave no verdict, because its pod was not \
                 resized, not ready or not measured.",
                requests(floors)
            ),
            Self::Undone(floors, found) => format!(
                "Undo the trial, and go no lower than {}. {}",
                requests(floors),
                findings(found)
            ),
            Self::GaveWay(new, quota) => format!(
                "Go back to the template's {}, because the ResourceQuota {quota} has no CPU left \
                 for a pod that is missing.",
                requests(new)
            ),
            Self::Released => "Give new pods the template's CPU requests again.".to_owned(),
        }
    }
}

pub fn resize(resize: &Resize) -> String {
    let containers = resize.containers.iter();
    let each = containers.map(|it| format!("{} from {} to {}m", it.name, amount(it.from), it.to));
    let (pod, each) = (&resize.pod, Vec::from_iter(each).join(", "));
    match resize.puts_back {
        true => format!("Put back the CPU request that something else changed on {pod}: {each}."),
        false => format!("Resize {pod}: {each}."),
    }
}

pub fn hold(hold: &Hold) -> String {
    match hold {
        Hold::OptedOut => "its annotation pipe/requests opts it out".to_owned(),
        Hold::Guaranteed => "it is Guaranteed, so its limit would have to change too".to_owned(),
        Hold::Advice(container, note) => {
            let container = container
                .as_ref()
                .map_or(String::new(), |name| format!("{name}: "));
            container + sentence(note).trim_start_matches("no patch: ")
        }
        Hold::NoData => "Prometheus has no fresh figure of any of its pods' waiting".to_owned(),
        Hold::Floor(name, floor) => format!("{name}: a trial of less than {floor}m was undone"),
        Hold::Job => {
            "a lower request cannot be tried on a job, so only its template can lower it".to_owned()
        }
        Hold::NoPodToTry => "it has no pod on which a lower request can be tried now".to_owned(),
        Hold::QuotaFull(name) => format!("the ResourceQuota {name} has no CPU left for a raise"),
        Hold::Contested(pod) => format!("{pod}: something else keeps changing its requests"),
        Hold::NoRoom(pod) => format!("{pod}: its node, a quota or a LimitRange allows no resize"),
    }
}

fn amount(millicores: Option<i64>) -> String {
    millicores.map_or("none".to_owned(), |amount| format!("{amount}m"))
}

fn requests(requests: &Requests) -> String {
    Vec::from_iter(
        requests
            .iter()
            .map(|(name, amount)| format!("{amount}m for {name}")),
    )
    .join(", ")
}

fn steps(all: &[Advice]) -> String {
    let step = |advice: &Advice| {
        let (from, to) = (
            advice.container.cpu.request,
            advice.step.and_then(|it| it.request),
        );
        let history = advice.history.clone().unwrap_or_default();
        let [regular, highest] = [history.regular_cores(), history.highest_cores()]
            .map(|used| used.map_or("?".to_owned(), cores));
        let peak = match (advice.peak_rps, advice.business_peak) {
            (Some(rps), _) => format!(" at {rps} requests a second"),
            (None, Some(figure)) => format!(" at a business figure of {figure}"),
            (None, None) => String::new(),
        };
        format!(
            "{} from {} to {}. It needs {}{peak}: over {}, its busiest replica regularly used \
             {regular} cores, and at most {highest}",
            advice.container.name,
            amount(from),
            amount(to),
            amount(advice.advised.request),
            length(history.length),
        )
    };
    Vec::from_iter(all.iter().map(step)).join("; and of ")
}

fn findings(all: &[Finding]) -> String {
    let percent = |thousandths: i32| format!("{:.1}%", f64::from(thousandths) / 10.0);
    let sentence = |Finding {
                        pod,
                        container,
                        before,
                        after,
                    }: &Finding| {
        let others = before
            .others
            .zip(after.others)
            .map_or(String::new(), |(before, after)| {
                format!(
                    ", and the other replicas' from {} to {}",
                    percent(before),
                    percent(after)
                )
            });
        let (before, after) = (percent(before.own), percent(after.own));
        format!("The wait ratio of {pod}/{container} went from {before} to {after}{others}.")
    };
    Vec::from_iter(all.iter().map(sentence)).join(" ")
}
