//! The flag that says how much stall is harm.

use std::time::Duration;

use pipe_core::model::stall::DEFAULT_BUDGET;

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct BudgetFlag {
    /// A row is harmed if over 1% of requests would wait this long for a CPU
    #[arg(long, value_name = "TIME", help_heading = "Output")]
    #[arg(default_value_t = DEFAULT_BUDGET.into())]
    stall_budget: humantime::Duration,
}

impl From<BudgetFlag> for Duration {
    fn from(flag: BudgetFlag) -> Self {
        flag.stall_budget.into()
    }
}
