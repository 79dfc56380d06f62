//! One line for each stack, as flame graph tools take them.

use std::io::{self, Write};

use crate::contents::Contents;
use crate::text::printable;

pub fn write(contents: &Contents, out: &mut dyn Write) -> io::Result<()> {
    for (row, stack, samples) in super::all(contents) {
        let start = [
            &*row,
            super::period(stack),
            &stack.name.process,
            &stack.name.thread,
        ];
        let names = start.into_iter().chain(stack.frames.iter().map(|it| &**it));
        let names = Vec::from_iter(names.map(|it| printable(it).replace(';', ":")));
        writeln!(out, "{} {samples}", names.join(";"))?;
    }
    Ok(())
}
