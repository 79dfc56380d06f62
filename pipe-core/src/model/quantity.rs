//! Kubernetes's resource quantities.

/// The amount that `250m`, `1.5`, `64Mi` or `1e3` stands for.
pub fn amount(quantity: &str) -> Option<f64> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let scale = match &quantity[number.len()..] {
        "" => 1.0,
        "n" => 1e-9,
        "u" => 1e-6,
        "m" => 1e-3,
        suffix => {
            let power =
                |units: [&str; 6]| Some(units.iter().position(|&u| u == suffix)? as i32 + 1);
            let decimal = power(["k", "M", "G", "T", "P", "E"]).map(|n| 1000f64.powi(n));
            decimal.or(power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|n| 1024f64.powi(n)))?
        }
    };
    Some(number.parse::<f64>().ok()? * scale).filter(|amount| *amount >= 0.0)
}

pub fn millicores(quantity: &str) -> Option<u64> {
    amount(quantity).map(|cores| (cores * 1000.0).round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_notation() {
        let read = ["250m", "2", "0.1", "1e1", "5000u", "1k", "1Ki"].map(millicores);
        assert_eq!(
            read,
            [250, 2000, 100, 10_000, 5, 1_000_000, 1_024_000].map(Some)
        );
        assert_eq!(["", "m", "-1", "1x", "inf"].map(millicores), [None; 5]);
    }
}
