//! The notes on a piece of advice, in words.

use std::time::Duration;

use pipe_view::text::cores;

use super::advice::{Note, Obstacle};
use super::fit::{MIN_POINTS, MIN_R_SQUARED, NoFit};
use crate::cluster::admission::Refusal;

pub fn length(length: Duration) -> String {
    match length.as_secs_f64() / 3600.0 {
        hours @ 48.0.. => format!("{:.1}d", hours / 24.0),
        hours @ 1.0.. => format!("{hours:.0}h"),
        hours => format!("{:.0}m", hours * 60.0),
    }
}

pub fn sentence(note: &Note) -> String {
    match note {
        Note::ShortHistory { needed } => {
            format!(
                "no advice: too little history, {} is needed",
                length(*needed)
            )
        }
        Note::NoFit(NoFit::FewPoints(points)) => format!(
            "no advice: too little history of the request rate, {points} points where \
             {MIN_POINTS} are needed (check --rps-query)"
        ),
        Note::NoFit(NoFit::Poor { r_squared }) => format!(
            "no advice: poor fit of CPU against the request rate, R-squared {r_squared:.2} where \
             {MIN_R_SQUARED} is needed"
        ),
        Note::ApartFromBusiness => {
            "its CPU does not follow --business-query, so it is sized for its history".into()
        }
        Note::Managed => "no patch: it is managed by `kubectl pipe control`".into(),
        Note::Extrapolated { times } => {
            format!("the peak is {times:.1} times the highest rate seen, so test it under load")
        }
        Note::BelowWhatWasSeen { times } => {
            format!(
                "the peak is only {times:.2} of the highest rate seen, so check it before you patch"
            )
        }
        Note::Autoscaled(name) => {
            format!("no patch: {name} steers it by CPU, and would act on a new request")
        }
        Note::Unknown(what) => format!(
            "no advice: Prometheus has no usable figure of its {what}; check the agents and the \
             recording rules"
        ),
        Note::ThrottledBriefly => {
            "it is throttled only now and then, as at a start, so its limit stays".into()
        }
        Note::NoStartSeen => {
            "none of its pods started within the history, so its limit stays for the next start"
                .into()
        }
        Note::RarePeak { cores: used } => format!(
            "its request is kept up by a rare peak of {} cores, which a shorter --window may leave out",
            cores(*used)
        ),
        Note::NoNodeHolds { wanted } => format!(
            "it needs {} cores, which none of its nodes can hold; add replicas or larger nodes",
            cores(*wanted as f64 / 1000.0)
        ),
        Note::HeldByInit => {
            "an init container's request keeps cores reserved; lower that too to free them".into()
        }
        Note::PodLevelResources => {
            "no patch: its pod has resources of its own, so change `spec.resources`".into()
        }
        Note::Resizing => "no patch: one of its pods is being resized".into(),
        Note::JustChanged => {
            "no patch: its CPU settings changed lately, and there is too little history since"
                .into()
        }
        Note::BusiestUnknown => {
            "no patch: too little history of its busiest replica; load the chart's present rules"
                .into()
        }
        Note::Unread(why) => format!("no patch: {why}"),
        Note::Shortened(why) => format!("the patch stops short: beyond it, {}", obstacle(why)),
        Note::Blocked(why) => format!("no patch: {}", obstacle(why)),
        Note::NoBursts => "no limit advised: its bursts were not recorded".into(),
        Note::DemandHidden => "its limit hid the demand, so raise it and ask again".into(),
        Note::Guaranteed => "it is Guaranteed, so its request must equal its limit".into(),
        Note::BestEffort => "no patch: a request would end its BestEffort class".into(),
        Note::ForeignController => "no patch: change it in the resource that owns it".into(),
        Note::NotFromTemplate => {
            "no patch: its CPU settings do not come from its container's template alone".into()
        }
    }
}

fn obstacle(obstacle: &Obstacle) -> String {
    match obstacle {
        Obstacle::Refused(Refusal::LimitRange(name)) => {
            format!("the LimitRange {name} would refuse its new pods")
        }
        Obstacle::Refused(Refusal::Quota(name)) => {
            format!("the ResourceQuota {name} would refuse some of its new pods")
        }
        Obstacle::NoRoom => "no node could take one of its new pods during the rollout".into(),
        Obstacle::RoomUnknown(why) => format!("the room on the nodes is unknown ({why})"),
        Obstacle::QosClass => "its QoS class would change".into(),
    }
}
