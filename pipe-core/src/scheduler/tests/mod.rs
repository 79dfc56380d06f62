mod plays;
mod runs;
