//! The CSV of peak request rates, as spreadsheets save it and as people type it.
//!
//! The file itself settles each question about its form. The header shows the delimiter and the
//! columns, and a number that has only one reading shows the decimal mark. What the file leaves
//! open is refused, with its line.

mod number;
mod table;

use std::io::Read;
use std::path::Path;

use self::table::{Row, Table};
use super::history::Peaks;

const MAX_BYTES: u64 = 16 << 20;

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

pub fn read(path: &Path) -> Result<Peaks, Error> {
    let mut bytes = Vec::new();
    let mut file = std::fs::File::open(path)?.take(MAX_BYTES + 1);
    if file.read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    parse(&encoding_rs::UTF_8.decode(&bytes).0)
}

fn parse(text: &str) -> Result<Peaks, Error> {
    let table = Table::find(text)?;
    let [namespace, workload, peak] = table.columns;
    // In a comma-separated file the decimal mark is a point, unless a number proves otherwise.
    let mut rates = table.rows.iter().map(|row| row.cell(peak));
    let proven = rates.find_map(number::proven_decimal_mark);
    let mark = proven.or((table.delimiter == b',').then_some('.'));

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
        let rate = number::parse(row.cell(peak), mark).map_err(|message| row.error(message))?;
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
