use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::stdout;

/// Writes `ca.crt` and `ca.key` into `dir`.
pub fn create_authority(dir: &Path) -> Result<()> {
    stdout(&mut request(dir, "ca", "/CN=pipe-tests")).map(drop)
}

/// Writes `NAME.crt` and `NAME.key` into `dir`, good for a client and for a server at `address`.
pub fn issue(dir: &Path, name: &str, subject: &str, address: &str) -> Result<()> {
    stdout(
        request(dir, name, subject)
            .args(["-CA", "ca.crt", "-CAkey", "ca.key"])
            .args(["-addext", "basicConstraints=critical,CA:FALSE"])
            .args(["-addext", &format!("subjectAltName=IP:{address}")]),
    )
    .map(drop)
}

fn request(dir: &Path, name: &str, subject: &str) -> Command {
    let mut openssl = Command::new("openssl");
    openssl
        .current_dir(dir)
        .args("req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256".split(' '))
        .args(["-subj", subject])
        .args(["-keyout", &format!("{name}.key")])
        .args(["-out", &format!("{name}.crt")]);
    openssl
}
