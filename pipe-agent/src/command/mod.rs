//! One file per subcommand: arguments and wiring only.

pub mod kubectl;
