//! Reads one trial of `--what-if`, such as `0.4+burst=40ms`.

use std::time::Duration;

use pipe_core::model::quantity;
use pipe_core::model::trial::Trial;

pub fn parse(text: &str) -> Result<Trial, String> {
    let mut trial = Trial {
        text: text.trim().to_owned(),
        ..Trial::default()
    };
    // A number may have a `+` of its own, as in `+1` or `1e+1`.
    if let Ok(limit) = cores(text) {
        trial.limit = Some(limit);
        return Ok(trial);
    }
    for change in text.split('+') {
        let (name, value) = change.split_once('=').unwrap_or(("limit", change));
        let was_set = match name.trim() {
            "limit" => trial.limit.replace(cores(value)?).is_some(),
            "request" => trial.request.replace(cores(value)?).is_some(),
            "burst" => trial.burst.replace(length(value, 0, 1_000_000)?).is_some(),
            "period" => trial.period.replace(length(value, 1, 1000)?).is_some(),
            "threads" => trial.threads.replace(threads(value)?).is_some(),
            name => {
                return Err(format!(
                    "cannot try {name:?}; expected limit, request, burst, period or threads"
                ));
            }
        };
        if was_set {
            return Err(format!(
                "one trial sets the {} twice; commas separate trials",
                name.trim()
            ));
        }
    }
    let period = trial.period.unwrap_or(Duration::from_millis(100));
    match (trial.limit, trial.burst, trial.request) {
        (Some(limit), Some(burst), _) if burst > period.mul_f64(limit * 1.000_001) => {
            Err("the kernel refuses a burst that is larger than the quota".to_owned())
        }
        (Some(limit), _, Some(request)) if request > limit => {
            Err("Kubernetes refuses a request that is higher than the limit".to_owned())
        }
        _ => Ok(trial),
    }
}

/// As Kubernetes spells them: `0.5` or `500m`.
fn cores(text: &str) -> Result<f64, &'static str> {
    quantity::millicores(text.trim())
        .map(|millicores| millicores as f64 / 1000.0)
        .filter(|cores| (0.01..=10_000.0).contains(cores))
        .ok_or("expected cores from 0.01 to 10000, such as 0.5 or 500m")
}

fn length(text: &str, least_ms: u128, most_ms: u128) -> Result<Duration, String> {
    let length = humantime::parse_duration(text.trim()).ok();
    length
        .filter(|it| (least_ms..=most_ms).contains(&it.as_millis()))
        .ok_or_else(|| {
            format!(
                "expected a time from {least_ms}ms to {}s, such as 40ms",
                most_ms / 1000
            )
        })
}

fn threads(text: &str) -> Result<u32, &'static str> {
    let count = text
        .trim()
        .parse()
        .ok()
        .filter(|it| (1..=4096).contains(it));
    count.ok_or("expected from 1 to 4096 threads")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_join_into_one_trial() {
        let trial = parse(" 400m + burst=40ms+threads = 2").unwrap();
        let burst = Some(Duration::from_millis(40));
        assert_eq!(
            (trial.limit, trial.burst, trial.threads),
            (Some(0.4), burst, Some(2))
        );
        assert_eq!(trial.plain_limit(), None);
        for plain in ["1", "+1", "1e+0", "limit=1000m"] {
            assert_eq!(parse(plain).unwrap().plain_limit(), Some(1.0));
        }
    }

    #[test]
    fn a_bad_trial_says_why() {
        for (text, why) in [
            ("0.4+", "expected cores"),
            ("burst=40", "such as 40ms"),
            ("period=2s", "to 1s"),
            ("0.3+burst=40ms", "larger than the quota"),
            ("0.3+0.4", "twice"),
            ("0.3+request=1", "higher than the limit"),
            ("shares=2", "cannot try \"shares\""),
        ] {
            assert!(parse(text).unwrap_err().contains(why), "{text}");
        }
    }
}
