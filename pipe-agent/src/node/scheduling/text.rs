//! The small text files of cgroups and `/proc`.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::str::FromStr;

use pipe_core::model::scheduling::Cpus;

/// A thread's name may hold any bytes, so the text is not required to be UTF-8.
pub fn read(path: impl AsRef<Path>) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(4096);
    // `take` spares the calls that would ask for the file's size, which these files do not know.
    File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// `None` if there is no such file.
pub fn read_if_present(path: impl AsRef<Path>) -> io::Result<Option<String>> {
    match read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub fn number<T: FromStr>(text: &str) -> io::Result<T> {
    (text.trim().parse()).map_err(|_| ErrorKind::InvalidData.into())
}

/// The rest of the line that starts with `key`.
pub fn field<'a>(text: &'a str, key: &str) -> io::Result<&'a str> {
    let value = text.lines().find_map(|line| line.strip_prefix(key));
    value.map(str::trim).ok_or(ErrorKind::InvalidData.into())
}

/// A list such as `0-3,8`.
pub fn cpus(list: &str) -> io::Result<Cpus> {
    let mut cpus = Cpus::new();
    for range in list.trim().split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(number::<u16>(first)?..=number(last)?);
    }
    Ok(cpus)
}
