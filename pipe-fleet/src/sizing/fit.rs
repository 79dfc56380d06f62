//! A straight line through CPU against request rate.

use serde::Serialize;

pub const MIN_POINTS: usize = 30;
pub const MIN_R_SQUARED: f64 = 0.7;

/// The CPU that one replica needs: `idle_cores`, and `cpu_seconds_per_request` for each request.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Fit {
    pub cpu_seconds_per_request: f64,
    pub idle_cores: f64,
    pub r_squared: f64,
    pub points: usize,
    pub highest_rps_seen: f64,
}

#[derive(Debug, PartialEq)]
pub enum NoFit {
    FewPoints(usize),
    Poor { r_squared: f64 },
}

/// Ordinary least squares over pairs of requests per second and cores.
pub fn fit(load: &[(f64, f64)]) -> Result<Fit, NoFit> {
    if load.len() < MIN_POINTS {
        return Err(NoFit::FewPoints(load.len()));
    }
    let mean = |of: &dyn Fn(f64, f64) -> f64| {
        load.iter().map(|&(x, y)| of(x, y)).sum::<f64>() / load.len() as f64
    };
    let (rate, cores) = (mean(&|x, _| x), mean(&|_, y| y));
    let rate_variance = mean(&|x, _| (x - rate).powi(2));
    let cores_variance = mean(&|_, y| (y - cores).powi(2));
    let covariance = mean(&|x, y| (x - rate) * (y - cores));

    // A rate that stays within a hundredth of its mean says nothing of another rate.
    let rises = covariance > 0.0 && rate_variance.sqrt() > 0.01 * rate;
    let r_squared = match rises {
        true => covariance.powi(2) / (rate_variance * cores_variance),
        false => 0.0,
    };
    if r_squared.is_nan() || r_squared < MIN_R_SQUARED {
        return Err(NoFit::Poor { r_squared });
    }
    let slope = covariance / rate_variance;
    Ok(Fit {
        cpu_seconds_per_request: slope,
        idle_cores: cores - slope * rate,
        r_squared,
        points: load.len(),
        highest_rps_seen: load.iter().map(|&(x, _)| x).fold(0.0, f64::max),
    })
}

impl Fit {
    pub fn cores_at(&self, rps: f64) -> f64 {
        (self.idle_cores + self.cpu_seconds_per_request * rps).max(0.0)
    }
}
