//! Samples from a recording on disk.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use pipe_core::recording::{self, Decoder, Message};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Format(#[from] recording::Error),
}

/// Passes on every intact message, and then a note for each kind of damage. `-` is standard input.
pub fn replay(path: &Path, mut take: impl FnMut(Message)) -> Result<(), Error> {
    let mut input: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path)?),
    };
    let mut decoder = Decoder::default();
    let mut buffer = vec![0; 256 << 10];
    while let length @ 1.. = input.read(&mut buffer)? {
        decoder.push(&buffer[..length]);
        while let Some(message) = decoder.next_message()? {
            take(message);
        }
    }
    for warning in decoder.finish()?.warnings() {
        take(Message::Note(format!("the recording {warning}")));
    }
    Ok(())
}
