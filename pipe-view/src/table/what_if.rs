//! What each trial would do to each row.

use pipe_core::model::report::AdvisedLimit;
use pipe_core::model::trial::Outlook;

use super::layout::short_name;
use crate::contents::Contents;
use crate::text::{columns, cores, printable};
use crate::{advice, outlook};

pub fn what_if(contents: &Contents) -> String {
    let report = contents.report;
    let mut header = vec!["PERIODS THROTTLED, AND STALL, AT".to_owned()];
    header.extend(report.trials.iter().map(|trial| printable(&trial.text)));
    header.push("ADVISED LIMIT".to_owned());

    let rows = report.findings.iter().map(|finding| {
        let mut cells = vec![short_name(contents, finding)];
        cells.extend(finding.outlooks.iter().map(outlook::cell));
        cells.push(match finding.advised_limit {
            AdvisedLimit::Unknown => "-".to_owned(),
            AdvisedLimit::Cores(limit) => cores(limit),
            AdvisedLimit::Above(limit) => match advice::limit_to_try(finding) {
                Some(next) => format!("try {}", cores(next)),
                None => format!(">{}", cores(limit)),
            },
        });
        cells
    });
    let table = columns([header].into_iter().chain(rows), 1);
    let is_bound = |outlook: &Outlook| {
        matches!(
            outlook,
            Outlook::AtWorst(_)
                | Outlook::Replayed {
                    is_lower_bound: true,
                    ..
                }
        )
    };
    match report
        .findings
        .iter()
        .flat_map(|it| &it.outlooks)
        .any(is_bound)
    {
        true => {
            table
                + "\nWhere the present limit hid the demand, the run cannot tell, and gives a bound."
        }
        false => table,
    }
}
