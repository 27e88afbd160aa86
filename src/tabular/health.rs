//! Judges how a dataset is laid out, from its totals alone. Every finding says what to do.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::limits;
use super::partition::{partition_date, partition_values};
use super::tally::{Tally, small_below};
use super::value::Moment;
use crate::model::Time;
use crate::model::units::{show_duration, show_size};

/// From this ratio between partitions on, the largest holds up every job.
const SKEWED: f64 = 3.0;
/// With fewer partitions than this, their size does not matter.
const MANY_PARTITIONS: usize = 10;
/// A partition key, other than a date, with more values than this.
const HIGH_CARDINALITY: usize = 100;
const DAYS_LISTED: usize = 100;
const DAYS_NAMED: usize = 5;

pub struct PartitionSize {
    pub path: String,
    pub files: u64,
    pub bytes: u64,
    pub rows: u64,
    pub small: u64,
}

pub struct Checkup<'a> {
    pub name: &'a str,
    pub tally: &'a Tally,
    pub partitions: &'a [PartitionSize],
    pub target_size: u64,
    pub freshness: Option<Duration>,
    /// Whether its files may not be rewritten where they lie.
    pub immutable: bool,
    /// Whether a compaction would merge files in any of the `crowded` partitions.
    pub mergeable: bool,
    pub now: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = DatasetHealth)]
pub struct Health {
    pub name: String,
    pub files: u64,
    pub bytes: u64,
    pub rows: u64,
    pub partitions: u64,
    pub target_size: u64,
    /// The files under 40% of the target size.
    pub small_files: u64,
    pub sizes: Vec<SizeBand>,
    /// By rows: the largest partition over the smallest that is not empty.
    pub skew: f64,
    pub skew_bytes: f64,
    /// The first 100 days without a partition, between the first day and the last.
    pub missing_days: Vec<String>,
    #[schema(value_type = Option<String>)]
    pub updated: Option<Time>,
    /// Whether the newest file is older than the freshness target.
    pub stale: bool,
    pub findings: Vec<HealthFinding>,
}

/// How many files have at least `from` bytes and fewer than `below`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct SizeBand {
    pub from: u64,
    pub below: u64,
    pub files: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct HealthFinding {
    /// `small_files`, `large_files`, `skew`, `too_fine`, `high_cardinality`, `missing_days`, `stale` or `unreadable`.
    pub kind: String,
    pub message: String,
    pub advice: String,
}

/// Whether the newest file is older than the freshness target.
pub fn is_stale(tally: &Tally, freshness: Option<Duration>, now: Time) -> bool {
    freshness.zip(tally.newest).is_some_and(|(target, (_, updated))| updated + target < now)
}

fn finding(kind: &str, message: String, advice: String) -> Option<HealthFinding> {
    Some(HealthFinding { kind: kind.to_owned(), message, advice })
}

impl Checkup<'_> {
    pub fn health(&self) -> Health {
        let band = |(bits, files): (&u8, &u64)| {
            let below = 1u64.checked_shl((*bits).into()).unwrap_or(u64::MAX);
            SizeBand { from: below / 2, below, files: *files }
        };
        let sizes: Vec<_> = self.tally.sizes.iter().map(band).collect();
        let (by_rows, by_bytes) = (self.skew(|partition| partition.rows), self.skew(|partition| partition.bytes));
        let small_files = self.partitions.iter().map(|partition| partition.small).sum();
        let (missing, missing_days) = self.missing_days();
        let stale = self.stale();
        let findings = [
            self.small_files(),
            self.large_files(&sizes),
            self.skewed(&by_rows, "rows").or_else(|| self.skewed(&by_bytes, "bytes")),
            self.too_fine(),
            self.high_cardinality(),
            self.gaps(missing, &missing_days),
            stale.clone(),
            self.unreadable(),
        ];
        Health {
            name: self.name.to_owned(),
            files: self.tally.files,
            bytes: self.tally.bytes,
            rows: self.tally.rows,
            partitions: self.partitions.iter().filter(|partition| !partition.path.is_empty()).count() as u64,
            target_size: self.target_size,
            small_files,
            sizes,
            skew: by_rows.map_or(1.0, |skew| skew.0),
            skew_bytes: by_bytes.map_or(1.0, |skew| skew.0),
            missing_days,
            updated: self.tally.newest.map(|(_, time)| time),
            stale: stale.is_some(),
            findings: findings.into_iter().flatten().collect(),
        }
    }

    fn compact(&self, flags: &str) -> String {
        format!("`lakegate compact {}{flags}`", self.name)
    }

    /// The partitions with several small files, the emptiest first. None if the zone or the format rules out a merge.
    pub fn crowded(&self) -> Vec<&PartitionSize> {
        let has_format = self.tally.formats().iter().any(|format| ["parquet", "jsonl"].contains(&format.as_str()));
        let mut crowded: Vec<_> =
            self.partitions.iter().filter(|partition| partition.small > 1 && has_format && !self.immutable).collect();
        crowded.sort_by_key(|partition| partition.files);
        crowded
    }

    fn small_files(&self) -> Option<HealthFinding> {
        let small: u64 = self.crowded().iter().map(|partition| partition.small).sum();
        if small == 0 || !self.mergeable {
            return None;
        }
        let (files, percent, target) = (self.tally.files, limits::SMALL_PERCENT, show_size(self.target_size));
        let advice = format!("Merge them with {}, and write larger batches.", self.compact(""));
        finding("small_files", format!("{small} of {files} files are under {percent}% of the {target} target."), advice)
    }

    /// Partitions are changed by a copy that takes the dataset's place, which a write-once zone does not allow.
    fn repartition(&self, kind: &str, message: String, how: &str, cluster_by: &str) -> Option<HealthFinding> {
        let copy = self.compact(&format!(" --into PREFIX --partition-by COLUMNS|none --cluster-by {cluster_by}"));
        finding(kind, message, format!("{how}, in a copy that replaces it: {copy}.")).filter(|_| !self.immutable)
    }

    fn large_files(&self, sizes: &[SizeBand]) -> Option<HealthFinding> {
        let large: Vec<_> = sizes.iter().filter(|band| band.from / 4 >= self.target_size).collect();
        let (files, from) = (large.iter().map(|band| band.files).sum::<u64>(), show_size(large.first()?.from));
        let message = format!("{files} files have {from} or more, at least four times the target.");
        finding("large_files", message, "Cap the writer's file size, or raise `--target-size`.".into())
    }

    /// The ratio, the largest partition and the smallest.
    fn skew(&self, measure: impl Fn(&PartitionSize) -> u64) -> Option<(f64, &str, &str)> {
        let filled = || self.partitions.iter().filter(|partition| measure(partition) > 0);
        let (largest, smallest) = (filled().max_by_key(|p| measure(p))?, filled().min_by_key(|p| measure(p))?);
        Some((measure(largest) as f64 / measure(smallest) as f64, &largest.path, &smallest.path))
    }

    fn skewed(&self, skew: &Option<(f64, &str, &str)>, unit: &str) -> Option<HealthFinding> {
        let (ratio, largest, smallest) = skew.filter(|skew| skew.0 >= SKEWED)?;
        let message = format!("Partition {largest:?} has {ratio:.1} times the {unit} of {smallest:?}.");
        finding("skew", message, "Partition by a column whose values are evenly used, and cluster by this one.".into())
    }

    fn too_fine(&self) -> Option<HealthFinding> {
        let count = self.partitions.len();
        let small = self.partitions.iter().filter(|partition| partition.bytes < small_below(self.target_size)).count();
        if count < MANY_PARTITIONS || small * 2 <= count {
            return None;
        }
        let message = format!("{small} of {count} partitions are too small to fill one file, even when compacted.");
        self.repartition("too_fine", message, "Use fewer partition columns or longer periods", "COLUMNS")
    }

    fn high_cardinality(&self) -> Option<HealthFinding> {
        let mut values = BTreeMap::<_, HashSet<_>>::new();
        for (key, value) in self.partitions.iter().flat_map(|partition| partition_values(&partition.path)) {
            values.entry(key).or_default().extend(value.filter(|value| Moment::date(value).is_none()));
        }
        let counts = values.iter().map(|(key, values)| (values.len(), key));
        let (count, key) = counts.max().filter(|(count, _)| *count > HIGH_CARDINALITY)?;
        let message = format!("The partition key {key} has {count} values.");
        self.repartition("high_cardinality", message, "Cluster by it instead", key)
    }

    /// How many days are missing, and the first of them.
    fn missing_days(&self) -> (u64, Vec<String>) {
        let days: BTreeSet<Date> = self.partitions.iter().filter_map(|p| partition_date(&p.path)).collect();
        let (Some(first), Some(last)) = (days.first(), days.last()) else { return (0, Vec::new()) };
        let monthly = days.iter().all(|day| day.day() == 1) || days.iter().all(|day| *day == day.last_of_month());
        let weekly = days.len() > 2 && days.iter().all(|day| day.weekday() == first.weekday());
        if monthly || weekly {
            return (0, Vec::new());
        }
        let span = last.duration_since(*first).as_hours().unsigned_abs() / 24 + 1;
        let all = first.series(jiff::Span::new().days(1)).take_while(|day| day < last);
        let missing = all.filter(|day| !days.contains(day)).take(DAYS_LISTED);
        (span - days.len() as u64, missing.map(|day| day.to_string()).collect())
    }

    fn gaps(&self, missing: u64, days: &[String]) -> Option<HealthFinding> {
        let named = days.chunks(DAYS_NAMED).next()?.join(", ");
        let more = if days.len() > DAYS_NAMED { " and more" } else { "" };
        let count = if missing == 1 { "1 day has".to_owned() } else { format!("{missing} days have") };
        let advice = "Check the job's runs for those days, and backfill them.".into();
        finding("missing_days", format!("{count} no partition: {named}{more}."), advice)
    }

    fn stale(&self) -> Option<HealthFinding> {
        let (target, (_, updated)) = (self.freshness?, self.tally.newest?);
        is_stale(self.tally, self.freshness, self.now).then_some(())?;
        let message = format!("The newest file is from {updated}; the freshness target is {}.", show_duration(target));
        finding("stale", message, format!("Check the job that writes it; `lakegate log {}/` names it.", self.name))
    }

    fn unreadable(&self) -> Option<HealthFinding> {
        let count = Some(self.tally.unreadable).filter(|count| *count > 0)?;
        let message = format!("{count} of {} files cannot be read as tables.", self.tally.files);
        finding("unreadable", message, format!("`lakegate dataset show {}` gives the causes.", self.name))
    }
}
