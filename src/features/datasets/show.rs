//! Lists, shows and judges datasets.

use std::collections::BTreeSet;

use super::inventory::{Depth, Inventory, UNREADABLE_SHOWN};
use super::types::{DatasetDdl, DatasetDetail, DatasetInfo, PartitionInfo, UnreadableFile};
use super::{Viewer, viewer};
use crate::features::compaction::would_merge;
use crate::features::iceberg::table_of;
use crate::gate::{Gate, OwnCaller, Page, bad_cursor, version_named};
use crate::model::units::show_duration;
use crate::model::{Action, Ref, Result, Version, after_key, limits};
use crate::rules::ReadPermit;
use crate::store::catalog::{ManagedTable, PROPERTIES};
use crate::store::kv::successor;
use crate::store::statistics::{DATASETS, PARTITIONS, SchemaChange, UNREADABLE};
use crate::tabular::rewrite::{are_separate_tables, name_several_tables};
use crate::tabular::{
    Checkup, Definition, Health, PartitionSize, Schema, SqlEngine, check_name, is_external, is_stale, same_name,
};

/// A dataset's row can be large, and each is joined with others.
const DATASETS_PER_PAGE: usize = 200;
const CHANGES_SHOWN: usize = 100;
const FILES_COMPARED: usize = 64;

/// The datasets in which each word of `search` is part of the name, a column, the owner or the comment.
pub async fn datasets(gate: &Gate, caller: &OwnCaller, search: &str, after: Option<&str>) -> Result<Page<DatasetInfo>> {
    let (viewer, rows, search) = (viewer(gate, caller).await?, gate.store.rows(), search.to_lowercase());
    let (mut from, mut items) = (Some(after.map(after_key).unwrap_or_default()), Vec::new());
    // A page ends on a name that the caller may see, since that is what it sends back.
    while let Some(start) = from.take_if(|_| items.is_empty()) {
        let in_lake = DATASETS.row().range(rows, &start, None, DATASETS_PER_PAGE).await?;
        let described = PROPERTIES.row().range(rows, &start, None, DATASETS_PER_PAGE).await?;
        let names = in_lake.into_iter().map(|it| it.rest).chain(described.into_iter().map(|it| it.rest));
        let names: BTreeSet<String> = names.map(|name| String::from_utf8_lossy(&name).into()).collect();
        from = names.iter().nth(DATASETS_PER_PAGE - 1).map(|last| after_key(last));
        for name in names.iter().take(DATASETS_PER_PAGE) {
            let inventory = viewer.inventory_now(name, Depth::Totals, None).await?;
            // One that should be getting files must not drop out of sight by losing the last.
            let is_awaited = inventory.facts.freshness().is_some() && viewer.covers(Action::List, &format!("{name}/"));
            let is_there = inventory.tally.files > 0 || is_awaited || is_external(name) && viewer.sees(name).await?;
            if is_there && viewer.matches(&inventory, &search).await? {
                items.push(viewer.info(&inventory).await?);
            }
            tokio::task::coop::consume_budget().await;
        }
    }
    Ok(Page { next: from.and(items.last().map(|last| last.name.clone())), items })
}

/// With `at`, its files as they were then, under today's facts and lineage.
pub async fn dataset(gate: &Gate, caller: &OwnCaller, name: &str, at: Option<&Ref>) -> Result<DatasetDetail> {
    let (name, viewer, at) = (check_name(name)?, viewer(gate, caller).await?, version_named(gate, at).await?);
    let rules = &viewer.policy.rules;
    let sees_checks = viewer.covers(Action::Read, &format!("{name}/")) || caller.require_oversight(rules).is_ok();
    let checks = sees_checks.then(|| rules.checks_of(name).map(ToString::to_string).collect());
    let managed = viewer.managed(name, at).await?;
    let (info, columns, columns_hidden, unreadable_files, history) = if managed.is_some() {
        let info = viewer.info_as(&viewer.inventory_now(name, Depth::Totals, None).await?, managed).await?;
        (info, Vec::new(), false, Vec::new(), Vec::new())
    } else {
        let permit = viewer.permit(name);
        let inventory = viewer.inventory(name, Depth::Partitions, permit.as_ref(), at).await?;
        let keys = inventory.partition_columns().columns();
        let mut columns = inventory.values.columns(&inventory.tally.schema);
        columns.retain(|column| !keys.iter().any(|key| same_name(&key.name, &column.name)));
        columns.extend(keys);
        let mut history = viewer.history(permit.as_ref(), name, None, at, CHANGES_SHOWN).await?.items;
        history.reverse();
        let mut info = viewer.info_as(&inventory, None).await?;
        info.stale &= at.is_none();
        let unreadable = if at.is_some() { inventory.unreadable } else { viewer.unreadable(name).await? };
        (info, columns, inventory.values.files < inventory.tally.files, unreadable, history)
    };
    let table =
        if is_external(name) { Err("it lies outside the lake".into()) } else { table_of(gate, caller, name).await? };
    let (table, no_table) = (table.as_ref().ok().map(ToString::to_string), table.err());
    Ok(DatasetDetail { info, table, no_table, columns, columns_hidden, unreadable_files, history, checks })
}

pub async fn dataset_partitions(
    gate: &Gate,
    caller: &OwnCaller,
    name: &str,
    after: Option<&str>,
) -> Result<Page<PartitionInfo>> {
    let (name, viewer) = (check_name(name)?, viewer(gate, caller).await?);
    viewer.require_plain_files(name, None).await?;
    let Inventory { facts, .. } = viewer.inventory(name, Depth::Totals, None, None).await?;
    let mut inventory = Inventory { name: name.to_owned(), facts, ..Inventory::default() };
    let mut from = Some(after.map(after_key).unwrap_or_default());
    // A page ends on a path that the caller may list, since that is what it sends back.
    while let Some(start) = from.take_if(|_| inventory.partitions.is_empty()) {
        let page = PARTITIONS.row().name(name).range(viewer.rows(), &start, None, limits::PAGE).await?;
        from = page.get(limits::PAGE - 1).map(|last| after_key(&last.value.path));
        for found in page {
            viewer.add_partition(&mut inventory, found.value, None).await?;
        }
    }
    let info = |PartitionSize { path, files, bytes, rows, small }| PartitionInfo {
        path,
        files,
        bytes,
        rows,
        small_files: small,
    };
    let next = from.and(inventory.partitions.last().map(|last| last.path.clone()));
    Ok(Page { items: inventory.partitions.into_iter().map(info).collect(), next })
}

/// Newest first.
pub async fn dataset_history(
    gate: &Gate,
    caller: &OwnCaller,
    name: &str,
    after: Option<&str>,
) -> Result<Page<SchemaChange>> {
    let (name, viewer) = (check_name(name)?, viewer(gate, caller).await?);
    viewer.require_plain_files(name, None).await?;
    viewer.inventory(name, Depth::Totals, None, None).await?;
    viewer.require_under(Action::List, &format!("{name}/"))?;
    viewer.require_under(Action::Read, &format!("{name}/"))?;
    viewer.history(viewer.permit(name).as_ref(), name, after, None, limits::PAGE).await
}

pub async fn dataset_health(gate: &Gate, caller: &OwnCaller, name: &str) -> Result<Health> {
    let (name, viewer) = (check_name(name)?, viewer(gate, caller).await?);
    viewer.require_plain_files(name, None).await?;
    let inventory = viewer.inventory(name, Depth::Partitions, None, None).await?;
    let mut checkup = Checkup {
        name,
        tally: &inventory.tally,
        partitions: &inventory.partitions,
        target_size: inventory.facts.target_size(),
        freshness: inventory.facts.freshness(),
        immutable: viewer.policy.rules.zone_of(&format!("{name}/")).is_some_and(|zone| zone.immutable),
        mergeable: false,
        now: gate.store.now(),
    };
    let folders: Vec<_> = checkup.crowded().iter().map(|partition| format!("{name}/{}", partition.path)).collect();
    checkup.mergeable =
        !folders.is_empty() && !viewer.has_separate_tables(name).await? && would_merge(gate, name, folders).await?;
    Ok(checkup.health())
}

pub async fn dataset_ddl(gate: &Gate, caller: &OwnCaller, name: &str, engine: SqlEngine) -> Result<DatasetDdl> {
    let (name, viewer) = (check_name(name)?, viewer(gate, caller).await?);
    viewer.require_plain_files(name, None).await?;
    let inventory = viewer.inventory(name, Depth::Partitions, viewer.permit(name).as_ref(), None).await?;
    if inventory.values.files == 0 && inventory.tally.files > 0 {
        viewer.require_under(Action::Read, &format!("{name}/"))?;
    }
    let definition = Definition {
        bucket: gate.bucket(),
        name,
        tally: &inventory.values,
        partition_columns: &inventory.partition_columns().fields(),
        comment: inventory.facts.comment.as_deref(),
    };
    Ok(DatasetDdl { engine, table: definition.table(), sql: definition.sql(engine)? })
}

impl Viewer<'_> {
    /// Judges by the first page of files: by their names, and by the columns of those that the caller may read.
    async fn has_separate_tables(&self, name: &str) -> Result<bool> {
        let files = self.walk(name, self.store.head().await?.version).next().await?.unwrap_or_default();
        let unknown = Schema::default();
        if are_separate_tables(files.iter().map(|(key, _)| (key.as_str(), &unknown))) {
            return Ok(true);
        } else if !name_several_tables(&mut files.iter().map(|(key, _)| key.as_str())) {
            return Ok(false);
        }
        let (permit, mut schemas) = (self.permit(name), Vec::new());
        for (key, entry) in files.iter().take(FILES_COMPARED) {
            let profile = self.store.profile(permit.as_ref(), key, &entry.object, false).await?;
            schemas.push((key.as_str(), profile.map(|it| it.schema).unwrap_or_default()));
        }
        Ok(are_separate_tables(schemas.iter().map(|(key, schema)| (*key, schema))))
    }

    /// Columns are looked at only for the words that are nowhere else, since that counts as reading the dataset.
    async fn matches(&self, Inventory { name, facts, tally, .. }: &Inventory, lower_case_words: &str) -> Result<bool> {
        let texts = [&facts.owner, &facts.comment].into_iter().flatten().chain([name]).chain(&tally.partition_keys);
        let texts: Vec<_> = texts.map(|text| text.to_lowercase()).collect();
        let mut words: Vec<_> = lower_case_words.split_whitespace().collect();
        words.retain(|word| !texts.iter().any(|text| text.contains(word)));
        if !words.is_empty()
            && let Some(permit) = self.permit(name)
        {
            let schema = self.inventory_now(name, Depth::Totals, Some(&permit)).await?.values.schema;
            let columns: Vec<_> = schema.paths().iter().map(|(path, _)| path.to_lowercase()).collect();
            words.retain(|word| !columns.iter().any(|column| column.contains(word)));
        }
        Ok(words.is_empty())
    }

    pub(super) async fn info(&self, inventory: &Inventory) -> Result<DatasetInfo> {
        self.info_as(inventory, self.managed(&inventory.name, None).await?).await
    }

    /// `managed` is the table that the dataset is or lies in, if any.
    async fn info_as(
        &self,
        Inventory { name, facts, tally, partition_count, .. }: &Inventory,
        managed: Option<ManagedTable>,
    ) -> Result<DatasetInfo> {
        let format = managed.and_then(|table| table.format.versioned_name());
        let figure = |figure: u64| format.is_none().then_some(figure);
        let (upstream, downstream) = self.neighbours(name).await?;
        Ok(DatasetInfo {
            name: name.clone(),
            external: is_external(name),
            table_format: format.map(str::to_owned),
            files: figure(tally.files),
            bytes: figure(tally.bytes),
            rows: figure(tally.rows),
            partitions: figure(*partition_count),
            partition_keys: tally.partition_keys.clone(),
            formats: format.map_or_else(|| tally.formats(), |format| vec![format.to_owned()]),
            unreadable: figure(tally.unreadable).unwrap_or(0),
            pending: figure(tally.pending).unwrap_or(0),
            updated: tally.newest.map(|(_, time)| time),
            owner: facts.owner.clone(),
            comment: facts.comment.clone(),
            freshness: facts.freshness().map(show_duration),
            stale: is_stale(tally, facts.freshness(), self.store.now()),
            target_size: facts.target_size(),
            upstream,
            downstream,
        })
    }

    /// Empty unless the caller may list and read every file, since any file may have changed the schema.
    async fn history(
        &self,
        permit: Option<&ReadPermit>,
        name: &str,
        after: Option<&str>,
        at: Option<Version>,
        limit: usize,
    ) -> Result<Page<SchemaChange>> {
        let mut from = Some(after.map_or(Ok(Vec::new()), hex::decode).map_err(|_| bad_cursor())?);
        from.take_if(|_| !self.covers(Action::List, &format!("{name}/")));
        let mut items = Vec::new();
        while let Some((start, permit)) = from.take_if(|_| items.len() < limit).zip(permit) {
            let page = self.store.schema_changes(permit, name, &start, limit).await?;
            from = page.get(limit - 1).map(|last| successor(&last.rest));
            items.extend(page.into_iter().map(|found| found.value).filter(|it| at.is_none_or(|at| it.version <= at)));
        }
        items.truncate(limit);
        Ok(Page { items, next: from.map(hex::encode) })
    }

    async fn unreadable(&self, name: &str) -> Result<Vec<UnreadableFile>> {
        let (mut pages, mut files) = (UNREADABLE.row().name(name).pages(), Vec::new());
        while files.len() < UNREADABLE_SHOWN
            && let Some(page) = pages.next(self.rows()).await?
        {
            let all = page
                .into_iter()
                .map(|it| UnreadableFile { key: String::from_utf8_lossy(&it.rest).into(), cause: it.value });
            files.extend(all.filter(|file| self.may(Action::List, &file.key)));
        }
        files.truncate(UNREADABLE_SHOWN);
        Ok(files)
    }
}
