//! The settings of `serve`, each a flag and a variable.

use std::io::Read as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use clap::{Args as _, FromArgMatches as _};

use super::logging;
use crate::features::audit::VerifySchedule;
use crate::features::{self, compaction};
use crate::model::units::{parse_duration, parse_rate, parse_size, show_size};
use crate::model::{check_bucket_name, limits};
use crate::rules::Rules;
use crate::store::backing::{self, Access, Backing};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:9000";
const MIN_COMPACTION_MEMORY: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// The address to listen on; port 0 takes a free one
    #[arg(long, env = "LAKEGATE_LISTEN", default_value = DEFAULT_LISTEN, value_name = "HOST:PORT")]
    pub listen: String,
    /// A rules file, applied if it differs from the one last given this way
    #[arg(long, env = "LAKEGATE_RULES", value_name = "FILE")]
    pub rules: Option<PathBuf>,
    /// Where the files lie: a folder, s3://BUCKET[/PREFIX], gs://... or az://... [default: DATA/bucket]
    #[arg(long, env = "LAKEGATE_BACKING", value_name = "URL")]
    pub backing: Option<String>,
    /// Declare the backing folder's disk encrypted, so that writes which ask for AES256 are taken
    #[arg(long, env = "LAKEGATE_ENCRYPTED_DISK", value_parser = clap::builder::BoolishValueParser::new())]
    encrypted_disk: bool,
    /// The KMS keys that a write to an immutable zone may name, besides the bucket's own
    #[arg(long, env = "LAKEGATE_KMS_KEYS", value_name = "ID,...", value_delimiter = ',')]
    kms_keys: Vec<String>,
    /// The hosts that the rules' webhooks may reach [default: none]
    #[arg(long, env = "LAKEGATE_WEBHOOK_HOSTS", value_name = "HOST[:PORT],...", value_delimiter = ',')]
    #[arg(value_parser = host)]
    webhook_hosts: Vec<String>,
    /// The bucket's name for clients [default: the backing bucket's own, or lake]
    #[arg(long, env = "LAKEGATE_BUCKET", value_name = "NAME", value_parser = bucket)]
    pub bucket: Option<String>,
    /// The catalog's engine: redb, sled or postgres://...
    // Kept as text here, because clap would repeat a rejected URL, password and all.
    #[arg(long, env = "LAKEGATE_CATALOG", hide_env_values = true, default_value = "redb", value_name = "ENGINE")]
    pub catalog: String,
    /// A certificate chain in PEM, to serve HTTPS; it is read again when it changes, and on SIGHUP
    #[arg(long, env = "LAKEGATE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key in PEM
    #[arg(long, env = "LAKEGATE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Also serve each bucket at the host BUCKET.NAME
    #[arg(long, env = "LAKEGATE_DOMAIN", value_name = "NAME")]
    pub domain: Option<String>,
    /// Proxies whose X-Forwarded-For gives the client's address
    #[arg(long, env = "LAKEGATE_TRUSTED_PROXIES", value_name = "CIDR,...", value_delimiter = ',')]
    #[arg(value_parser = super::proxies::parse_network)]
    pub trusted_proxies: Vec<ipnet::IpNet>,

    /// Open connections; further ones get SlowDown
    #[arg(long, env = "LAKEGATE_MAX_CONNECTIONS", default_value_t = 4096, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..), help_heading = "Limits")]
    pub max_connections: u32,
    /// Large uploads and downloads at one time; further ones wait briefly, then get SlowDown
    #[arg(long, env = "LAKEGATE_MAX_TRANSFERS", default_value_t = 256, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..), help_heading = "Limits")]
    pub max_transfers: u32,
    /// How long a client may send nothing, between requests or within one
    #[arg(long, env = "LAKEGATE_CLIENT_TIMEOUT", default_value = "30s", value_name = "DURATION")]
    #[arg(value_parser = timeout, help_heading = "Limits")]
    pub client_timeout: Duration,

    /// The memory that compaction may fill with rows; the rest goes to temporary files
    #[arg(long, env = "LAKEGATE_COMPACTION_MEMORY", default_value = "512MiB", value_name = "SIZE")]
    #[arg(value_parser = memory, help_heading = "Maintenance")]
    compaction_memory: usize,
    /// The folder for those temporary files [default: DATA]
    #[arg(long, env = "LAKEGATE_COMPACTION_SPILL", value_name = "DIR", help_heading = "Maintenance")]
    compaction_spill: Option<PathBuf>,
    /// How long compacted files stay readable at their keys, for queries that had listed them
    #[arg(long, env = "LAKEGATE_COMPACTION_GRACE", default_value = "1h", value_name = "DURATION")]
    #[arg(value_parser = parse_duration, help_heading = "Maintenance")]
    compaction_grace: Duration,
    /// How often partitions past their zone's expire_after are dropped
    #[arg(long, env = "LAKEGATE_EXPIRE_EVERY", default_value = "1h", value_name = "DURATION")]
    #[arg(value_parser = timeout, help_heading = "Maintenance")]
    expire_every: Duration,

    /// How often to verify the lake and record the verdict; 0s for never
    #[arg(long, env = "LAKEGATE_VERIFY_EVERY", default_value = "1d", value_name = "DURATION")]
    #[arg(value_parser = parse_duration, help_heading = "Audit")]
    verify_every: Duration,
    /// How often to also hash every file again; 0s for never
    #[arg(long, env = "LAKEGATE_VERIFY_DEEP_EVERY", default_value = "0s", value_name = "DURATION")]
    #[arg(value_parser = parse_duration, help_heading = "Audit")]
    verify_deep_every: Duration,
    /// How often a verification replays the whole ledger, and not only what came after its snapshot; 0s for always
    #[arg(long, env = "LAKEGATE_VERIFY_FULL_EVERY", default_value = "30d", value_name = "DURATION")]
    #[arg(value_parser = parse_duration, help_heading = "Audit")]
    verify_full_every: Duration,
    /// The most that a scheduled verification reads in a second
    #[arg(long, env = "LAKEGATE_VERIFY_RATE", default_value = "100MB", value_name = "SIZE")]
    #[arg(value_parser = parse_rate, help_heading = "Audit")]
    verify_rate: u64,

    #[command(flatten)]
    pub logging: logging::Options,
}

impl Options {
    /// The defaults, whatever the variables say, with only errors logged and one host for webhooks.
    pub fn local(listen: String, rules: PathBuf, webhook_host: String) -> Result<Self> {
        let flags = Self::augment_args(clap::Command::new("serve")).mut_args(|flag| flag.env(None));
        let defaults = Self::from_arg_matches(&flags.try_get_matches_from(["serve", "--log-level", "error"])?)?;
        Ok(Self { listen, rules: Some(rules), webhook_hosts: vec![webhook_host], ..defaults })
    }
}

impl Options {
    pub(super) fn location(&self, data: &Path) -> String {
        self.backing.clone().unwrap_or_else(|| data.join("bucket").to_string_lossy().into_owned())
    }

    pub(super) async fn open_backing(&self, location: &str) -> Result<Arc<dyn Backing>> {
        if !self.encrypted_disk {
            return Ok(backing::open(location, Access::Write).await?);
        }
        ensure!(!location.contains("://"), "--encrypted-disk is for a folder; a bucket is asked what it can encrypt");
        Ok(backing::open_folder(location, Access::Write, true).await?)
    }

    pub(super) fn kms_keys(&self) -> Vec<String> {
        self.kms_keys.iter().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty()).collect()
    }

    pub(super) fn jobs(&self, data: &Path) -> Result<features::Settings> {
        let spill = self.compaction_spill.as_deref().unwrap_or(data).to_owned();
        tempfile::tempfile_in(&spill)
            .with_context(|| format!("cannot write in {}; give --compaction-spill a folder", spill.display()))?;
        let [every, deep_every] = [self.verify_every, self.verify_deep_every].map(|it| (!it.is_zero()).then_some(it));
        Ok(features::Settings {
            compaction: compaction::Settings { memory: self.compaction_memory, spill, grace: self.compaction_grace },
            expire_every: self.expire_every,
            webhook_hosts: self.webhook_hosts.clone(),
            verify: VerifySchedule {
                every,
                deep_every,
                full_every: self.verify_full_every,
                rate: Some(self.verify_rate),
            },
        })
    }
}

fn host(text: &str) -> Result<String> {
    ensure!(!text.contains(['/', '*', '@']), "give a host's own name, such as scheduler.example.com or 10.0.0.7:8080");
    Ok(text.to_owned())
}

fn memory(text: &str) -> Result<usize> {
    let size = parse_size(text)?;
    ensure!(size >= MIN_COMPACTION_MEMORY, "it must be at least {}", show_size(MIN_COMPACTION_MEMORY));
    Ok(size.try_into()?)
}

fn bucket(name: &str) -> Result<String> {
    check_bucket_name(name)?;
    Ok(name.to_owned())
}

fn timeout(text: &str) -> Result<Duration> {
    let timeout = parse_duration(text)?;
    ensure!(!timeout.is_zero(), "it must be longer than zero");
    Ok(timeout)
}

/// Reads and checks a rules file; `-` is standard input.
pub fn read_rules(path: &Path) -> Result<Rules> {
    read_rules_with(path, Rules::parse)
}

pub(super) fn read_rules_with(path: &Path, parse: fn(&str) -> crate::model::Result<Rules>) -> Result<Rules> {
    let unreadable = || format!("cannot read the rules file {}", path.display());
    let file = std::fs::File::open(if path == "-" { Path::new("/dev/stdin") } else { path });
    let mut bytes = Vec::new();
    let limit = limits::RULES_BYTES;
    file.and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes)).with_context(unreadable)?;
    ensure!(bytes.len() <= limit, "{} is larger than the {limit} bytes that a rules file may have", path.display());
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.with_context(|| format!("{} is not UTF-8 text; save it as UTF-8", path.display()))?;
    parse(&text).with_context(|| path.display().to_string())
}
