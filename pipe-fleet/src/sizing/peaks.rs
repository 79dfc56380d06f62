//! The CSV of peak request rates, as spreadsheets save it and as people type it.

use std::io::Read;
use std::path::Path;

use super::history::Peaks;

const MAX_BYTES: u64 = 16 << 20;
const DELIMITERS: [u8; 4] = *b",;\t|";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Csv(#[from] csv::Error),
    #[error("it is over 16 MiB")]
    TooLarge,
    #[error(
        "no row names the columns; save it as CSV, with the header `namespace,workload,peak_rps`"
    )]
    NoHeader,
    #[error("it has a header and no rows")]
    Empty,
    #[error("line {0}: {1}")]
    Line(u64, String),
}

struct Row {
    line: u64,
    cells: Vec<String>,
}

impl Row {
    fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    fn error(&self, message: String) -> Error {
        Error::Line(self.line, message)
    }
}

struct Table {
    delimiter: u8,
    /// Those of the namespace, the workload and the peak.
    columns: [usize; 3],
    width: usize,
    rows: Vec<Row>,
}

pub fn read(path: &Path) -> Result<Peaks, Error> {
    let mut bytes = Vec::new();
    let mut file = std::fs::File::open(path)?.take(MAX_BYTES + 1);
    if file.read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    parse(&encoding_rs::UTF_8.decode(&bytes).0)
}

fn parse(text: &str) -> Result<Peaks, Error> {
    let table = table(text)?;
    let [namespace, workload, peak] = table.columns;
    // Where commas part the columns, the point is the decimal mark unless the file shows otherwise.
    let shown = table
        .rows
        .iter()
        .find_map(|row| decimal_mark(row.cell(peak)));
    let mark = shown.or((table.delimiter == b',').then_some('.'));

    let mut peaks = Peaks::new();
    for row in &table.rows {
        if row.cells.len() > table.width {
            let hint = "it has more cells than the header; put a number with a comma in quotes";
            return Err(row.error(hint.to_owned()));
        }
        let key = (
            name(row, namespace, "namespace")?,
            name(row, workload, "workload")?,
        );
        let rate = number(row.cell(peak), mark).map_err(|message| row.error(message))?;
        if let Some(earlier) = peaks.insert(key, rate).filter(|&earlier| earlier != rate) {
            let name = row.cell(workload);
            return Err(row.error(format!(
                "{name} has two peaks, {earlier} and {rate}; keep one"
            )));
        }
    }
    if peaks.is_empty() {
        return Err(Error::Empty);
    }
    Ok(peaks)
}

/// The delimiter is the one under which some row is a header, or else the first row is data.
fn table(text: &str) -> Result<Table, Error> {
    let mut headerless = None;
    for delimiter in DELIMITERS {
        let mut rows = rows(text, delimiter)?;
        if let Some(at) = rows.iter().position(|row| columns(row).is_some()) {
            let mut below = rows.split_off(at + 1);
            let header = &rows[at];
            below.retain(|row| row.cells != header.cells);
            return Ok(Table {
                delimiter,
                columns: columns(header).expect("it was just found")?,
                width: header.cells.len(),
                rows: below,
            });
        }
        let is_data = |row: &Row| row.cells.len() == 3 && number(row.cell(2), None).is_ok();
        if headerless.is_none() && rows.first().is_some_and(is_data) {
            headerless = Some(Table {
                delimiter,
                columns: [0, 1, 2],
                width: 3,
                rows,
            });
        }
    }
    headerless.ok_or(Error::NoHeader)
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

/// Where the three columns are, if this row is the header.
fn columns(row: &Row) -> Option<Result<[usize; 3], Error>> {
    let plain = |cell: &String| {
        cell.to_lowercase()
            .replace(|c: char| !c.is_alphanumeric(), "")
    };
    let titles: Vec<_> = row.cells.iter().map(plain).collect();
    // The first of the tests that any title passes decides.
    let find = |tests: &[fn(&str) -> bool]| {
        let passing = |test: &fn(&str) -> bool| -> Vec<_> {
            (0..titles.len()).filter(|&at| test(&titles[at])).collect()
        };
        tests.iter().map(passing).find(|found| !found.is_empty())
    };
    let found = [
        find(&[|title| matches!(title, "namespace" | "ns")])?,
        find(&[
            |title| matches!(title, "workload" | "workloadname"),
            |title| matches!(title, "deployment" | "service" | "name"),
        ])?,
        find(&[
            |title| matches!(title, "peakrps" | "peakrequestspersecond"),
            |title| {
                let has = |words: &[&str]| words.iter().any(|word| title.contains(word));
                title.starts_with("peak")
                    && has(&["rps", "qps", "req", "rate"])
                    && !has(&["min", "hour", "day", "cpu", "mem"])
            },
            |title| {
                matches!(
                    title,
                    "peak" | "rps" | "qps" | "maxrps" | "requestspersecond"
                )
            },
        ])?,
    ];
    Some(match found.iter().find(|found| found.len() > 1) {
        Some(twins) => {
            let (one, other) = (row.cell(twins[0]), row.cell(twins[1]));
            Err(row.error(format!(
                "the columns {one:?} and {other:?} mean the same; keep one"
            )))
        }
        None => Ok(found.map(|found| found[0])),
    })
}

fn name(row: &Row, column: usize, what: &str) -> Result<String, Error> {
    // Kubernetes has no capitals in names, and spreadsheets add them.
    let name = row.cell(column).to_lowercase();
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
    if name.is_empty() || !name.chars().all(allowed) {
        return Err(row.error(format!(
            "{:?} is not the name of a {what}",
            row.cell(column)
        )));
    }
    Ok(name)
}

/// The decimal mark that a number's spelling proves, which that of `1,200` does not.
fn decimal_mark(text: &str) -> Option<char> {
    match (spelled(text, '.'), spelled(text, ',')) {
        (Some(_), None) => Some('.'),
        (None, Some(_)) => Some(','),
        _ => None,
    }
}

fn number(text: &str, file_mark: Option<char>) -> Result<f64, String> {
    match (spelled(text, '.'), spelled(text, ','), file_mark) {
        (Some(point), Some(comma), None) if point != comma => Err(format!(
            "{text:?} may mean {point} or {comma}; write it without a thousands separator, or \
             with fewer decimals"
        )),
        (Some(rate), None, _) | (Some(rate), _, None | Some('.')) | (_, Some(rate), _) => Ok(rate),
        (None, None, _) => Err(format!("{text:?} is not a number of requests per second")),
    }
}

/// The number, if it is well formed with this decimal mark.
fn spelled(text: &str, mark: char) -> Option<f64> {
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
    // A no-break space that was saved in a legacy encoding has become U+FFFD.
    let groups: Vec<_> = whole
        .split(|c: char| ".,'’_\u{fffd}".contains(c) || c.is_whitespace())
        .collect();
    if let [first, middle @ .., last] = &groups[..] {
        // In India the groups before the last have two digits.
        let grouped = (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && middle.iter().all(|group| matches!(group.len(), 2 | 3))
            && last.len() == 3;
        if !grouped {
            return None;
        }
    }
    let point = if text.contains(mark) { "." } else { "" };
    let rate: f64 = format!("{}{point}{fraction}", groups.concat())
        .parse()
        .ok()?;
    (rate.is_finite() && rate >= 0.0).then_some(rate)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(bytes: &[u8]) -> Result<Peaks, Error> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read(file.path())
    }

    #[test]
    fn every_way_of_saving_gives_the_same_peaks() {
        let key = |name: &str| ("shop".to_owned(), name.to_owned());
        let expected = Peaks::from([(key("cart"), 1200.0), (key("web"), 80.5)]);
        for text in [
            "namespace,workload,peak_rps\nshop,cart,1200\nshop,web,80.5\n",
            "shop,cart,1200\nshop,web,80.5",
            "\u{feff}Namespace,Workload,Peak RPS\r\nShop,Cart,\"1,200\"\r\nshop,web,80.5\r\n,,\r\n",
            "sep=;\nnamespace;workload;peak requests per second\nshop;cart;1.200\nshop;web;80,5",
            "Peaks, 2026\r\rowner\tpeak\tservice\tns\ra\t1\u{a0}200\tcart\tshop\rb\t80.5\tweb\tshop",
            "ns,workload,peak replicas,peak RPM,max_rps\nshop,cart,3,9,1200\nshop,web,2,9,80.5",
            "namespace, workload, rps\n# sale\nshop, \"cart\", 1.2E+03\n\nshop, web , 80.50,\n",
            "namespace,workload,rps\nshop,cart,\"1.200,0\"\nshop,web,\"80,500\"\nshop,cart,1200",
        ] {
            assert_eq!(file(text.as_bytes()).unwrap(), expected, "{text:?}");
            let utf16 = format!("\u{feff}{}", text.trim_start_matches('\u{feff}'));
            let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
            assert_eq!(file(&utf16).unwrap(), expected, "{text:?} in UTF-16");
        }
        let windows_1252 = b"ns;workload;rps\nshop;cart;1\xa0200\nshop;web;80,5";
        assert_eq!(file(windows_1252).unwrap(), expected);
    }

    #[test]
    fn a_doubtful_file_is_refused_with_its_line_and_cause() {
        for (text, message) in [
            (
                "ns;workload;rps\r\n\r\na;b;1.200",
                "line 3: \"1.200\" may mean 1.2 or 1200",
            ),
            ("ns,workload,rps\na,b,1,200", "line 2: it has more cells"),
            ("ns,workload,rps\na,b,5\na,b,6", "line 3: b has two peaks"),
            ("ns,workload,rps\na,b,", "line 2: \"\" is not a number"),
            ("ns,workload,rps\na,b,-5", "\"-5\" is not a number"),
            ("ns,workload,rps\na,b,NaN", "\"NaN\" is not a number"),
            ("ns,workload,rps\na,b,1.2.3", "\"1.2.3\" is not a number"),
            (
                "ns,workload,rps\nTotal,,5",
                "\"\" is not the name of a workload",
            ),
            (
                "ns,workload,peak rps 2025,peak rps 2026\na,b,1,2",
                "mean the same",
            ),
            ("ns,workload,rps\n", "no rows"),
            ("ns,workload,peak requests/min\na,b,1", "no row names"),
            ("PK\u{3}\u{4}", "save it as CSV"),
            ("", "no row names the columns"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(message), "{text:?}: {error}");
        }
        assert!(matches!(file(&vec![b' '; 17 << 20]), Err(Error::TooLarge)));
    }
}
