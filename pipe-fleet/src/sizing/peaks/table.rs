//! Finds the table in a CSV file: its delimiter, its header and the three columns that matter.

use super::{Error, number};

const DELIMITERS: [u8; 4] = *b",;\t|";

/// Whether a column's title, in lower case and without spaces or punctuation, names the column.
type TitleTest = fn(&str) -> bool;

/// How the namespace, the workload and the peak may be titled. Each has its most exact titles
/// first, so that `peak_rps` is chosen over a column `rps` beside it.
const TITLES: [&[TitleTest]; 3] = [
    &[|title| matches!(title, "namespace" | "ns")],
    &[
        |title| matches!(title, "workload" | "workloadname"),
        |title| matches!(title, "deployment" | "service" | "name"),
    ],
    &[
        |title| matches!(title, "peakrps" | "peakrequestspersecond"),
        describes_a_peak_per_second,
        |title| {
            matches!(
                title,
                "peak" | "rps" | "qps" | "maxrps" | "requestspersecond"
            )
        },
    ],
];

pub struct Row {
    line: u64,
    pub cells: Vec<String>,
}

impl Row {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    pub fn error(&self, message: String) -> Error {
        Error::Line(self.line, message)
    }
}

pub struct Table {
    pub delimiter: u8,
    /// The positions of the namespace, the workload and the peak.
    pub columns: [usize; 3],
    /// How many cells the header has.
    pub width: usize,
    /// The rows below the header.
    pub rows: Vec<Row>,
}

impl Table {
    /// Takes the delimiter under which some row is a header. A file without a header must begin
    /// with two names and a number.
    pub fn find(text: &str) -> Result<Self, Error> {
        let mut headerless = None;
        for delimiter in DELIMITERS {
            let mut rows = rows(text, delimiter)?;
            for at in 0..rows.len() {
                if let Some(columns) = columns(&rows[at])? {
                    let mut below = rows.split_off(at + 1);
                    // Files that were joined together repeat the header.
                    below.retain(|row| row.cells != rows[at].cells);
                    return Ok(Self {
                        delimiter,
                        columns,
                        width: rows[at].cells.len(),
                        rows: below,
                    });
                }
            }
            let is_data =
                |row: &Row| row.cells.len() == 3 && number::parse(row.cell(2), None).is_ok();
            if headerless.is_none() && rows.first().is_some_and(is_data) {
                headerless = Some(Self {
                    delimiter,
                    columns: [0, 1, 2],
                    width: 3,
                    rows,
                });
            }
        }
        headerless.ok_or(Error::NoHeader)
    }
}

/// The rows that hold something other than a comment, without their trailing empty cells.
fn rows(text: &str, delimiter: u8) -> Result<Vec<Row>, Error> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let mut rows = Vec::new();
    for record in reader.records() {
        let record = record?;
        let padding = |c: char| c.is_whitespace() || "\"'\u{feff}\u{200b}\u{1a}".contains(c);
        let cells = record.iter().map(|cell| cell.trim_matches(padding));
        let mut cells: Vec<_> = cells.map(str::to_owned).collect();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        if let Some(start) = record.position()
            && cells.first().is_some_and(|cell| !cell.starts_with("# "))
        {
            // A record's position is that of the blank lines before it.
            let rest = text.bytes().skip(start.byte() as usize);
            let line = start.line() + rest.take_while(|&byte| byte == b'\n').count() as u64;
            rows.push(Row { line, cells });
        }
    }
    Ok(rows)
}

/// Where the three columns are, or `None` if this row is not the header.
fn columns(row: &Row) -> Result<Option<[usize; 3]>, Error> {
    let plain = |cell: &String| {
        cell.to_lowercase()
            .replace(|c: char| !c.is_alphanumeric(), "")
    };
    let titles: Vec<_> = row.cells.iter().map(plain).collect();
    let passing =
        |test: &TitleTest| Vec::from_iter((0..titles.len()).filter(|&at| test(&titles[at])));
    let best = |tests: &[TitleTest]| tests.iter().map(passing).find(|found| !found.is_empty());
    let [Some(namespace), Some(workload), Some(peak)] = TITLES.map(best) else {
        return Ok(None);
    };
    for found in [&namespace, &workload, &peak] {
        if let [one, other, ..] = found[..] {
            let (one, other) = (row.cell(one), row.cell(other));
            return Err(row.error(format!(
                "the columns {one:?} and {other:?} mean the same; keep one"
            )));
        }
    }
    Ok(Some([namespace[0], workload[0], peak[0]]))
}

/// True of "Peak req/s (2026)", and false of "Peak requests/min" and "Peak CPU request".
fn describes_a_peak_per_second(title: &str) -> bool {
    let has = |words: &[&str]| words.iter().any(|word| title.contains(word));
    title.starts_with("peak")
        && has(&["rps", "qps", "req", "rate"])
        && !has(&["min", "hour", "day", "cpu", "mem"])
}
