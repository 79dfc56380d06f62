//! Finds the cluster, and the proxy on the way to it, by kubectl's rules.
//!
//! kube's own loader has other rules. It fails on a missing file in `KUBECONFIG` and on a stray
//! comma in `NO_PROXY`, lets `NO_PROXY` overrule `proxy-url`, and sends loopback through a proxy.

use std::env;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};
use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::Config;
use kube::config::{ExecAuthCluster, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub fn load(file: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let all = match file {
        Some(file) => Kubeconfig::read_from(file)?,
        None => merged()?,
    };
    let current = all.current_context.as_deref().filter(|it| !it.is_empty());
    match context.or(current) {
        Some(context) => of_context(&all, context),
        None => (Config::incluster().ok().filter(|_| file.is_none()))
            .context("no kubeconfig sets a current context"),
    }
}

fn merged() -> Result<Kubeconfig> {
    let files = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => Vec::from_iter(env::split_paths(&list)),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    // A file that may exist is read, so that the error says what is wrong with it.
    let mut files = (files.iter()).filter(|file| file.try_exists().unwrap_or(true));
    files.try_fold(Kubeconfig::default(), |all, file| {
        let next = Kubeconfig::read_from(file).and_then(|next| all.merge(next));
        next.with_context(|| format!("cannot read {}", file.display()))
    })
}

fn of_context(all: &Kubeconfig, name: &str) -> Result<Config> {
    let context = (all.contexts.iter().find(|it| it.name == name))
        .and_then(|it| it.context.as_ref())
        .with_context(|| format!("the kubeconfig has no context {name:?}"))?;
    let cluster = (all.clusters.iter().find(|it| it.name == context.cluster))
        .and_then(|it| it.cluster.as_ref())
        .with_context(|| format!("the kubeconfig has no cluster {:?}", context.cluster))?;
    let user = (all.auth_infos.iter()).find(|it| Some(&it.name) == context.user.as_ref());

    let server = cluster.server.as_deref();
    let mut config = Config::new(server.context("its cluster has no server")?.parse()?);
    if let Some(namespace) = context.namespace.clone().filter(|it| !it.is_empty()) {
        config.default_namespace = namespace;
    }
    let loaded = ExecAuthCluster::try_from(cluster)?;
    if let Some(pem) = &loaded.certificate_authority_data {
        let authorities = CertificateDer::pem_slice_iter(pem).map(|it| Ok(it?.to_vec()));
        config.root_cert = Some(authorities.collect::<Result<_>>()?);
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name = cluster.tls_server_name.clone();
    config.auth_info = user.and_then(|it| it.auth_info.clone()).unwrap_or_default();
    if let Some(exec) = &mut config.auth_info.exec {
        exec.cluster = exec.provide_cluster_info.then_some(loaded);
    }
    let proxy = (cluster.proxy_url.clone().filter(|url| !url.is_empty()))
        .or_else(|| proxy_for(&config.cluster_url, |name| env::var(name).ok()));
    config.proxy_url = (proxy.map(|url| url.parse()).transpose()).context("the proxy is no URL")?;
    Ok(config)
}

/// The proxy that the environment names for this server, as Go programs read it.
pub fn proxy_for(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let either_case = |name: &str| {
        let mut values = [variable(name), variable(&name.to_lowercase())].into_iter();
        values.find_map(|value| value.filter(|value| !value.is_empty()))
    };
    let (name, default_port) = match server.scheme_str()? {
        "https" => ("HTTPS_PROXY", 443),
        _ => ("HTTP_PROXY", 80),
    };
    let proxy = either_case(name)?;
    let host = server.host()?.trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
        return None;
    }

    // The matcher knows neither `*.example.com` nor `example.com:443`.
    let port = format!(":{}", server.port_u16().unwrap_or(default_port));
    let exempt = either_case("NO_PROXY").unwrap_or_default();
    if exempt.split(',').any(|entry| entry.trim() == "*") {
        return None;
    }
    let exempt = (exempt.split(','))
        .map(|entry| entry.trim().trim_start_matches('*').trim_end_matches(&port))
        .filter(|entry| !entry.is_empty());
    let matcher = Matcher::builder().all("http://proxy");
    let matcher = matcher.no(Vec::from_iter(exempt).join(",")).build();
    matcher.intercept(server)?;
    Some(match proxy.contains("://") {
        true => proxy,
        false => format!("http://{proxy}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_is_read_as_kubectl_reads_it() {
        for (server, exempt, is_proxied) in [
            ("https://api.example.com", "", true),
            ("https://api.example.com", ",localhost, ,", true),
            ("https://api.example.com", "a,example.com,", false),
            ("https://api.example.com", "*.example.com", false),
            ("https://api.example.com", "api.example.com:443", false),
            ("https://api.example.com", "api.example.com:6443", true),
            ("https://api.example.com", "ample.com", true),
            ("https://10.1.2.3:6443", "10.0.0.0/8", false),
            ("https://10.1.2.3:6443", "*", false),
            ("https://127.0.0.1:6443", "", false),
            ("https://[::1]:6443", "", false),
            ("http://api.example.com", "", false),
        ] {
            let proxy = proxy_for(&server.parse().unwrap(), |name| match name {
                "https_proxy" => Some("proxy:3128".to_owned()),
                "NO_PROXY" => Some(exempt.to_owned()),
                _ => None,
            });
            let expected = is_proxied.then_some("http://proxy:3128");
            assert_eq!(proxy.as_deref(), expected, "{server} with {exempt:?}");
        }
    }
}
