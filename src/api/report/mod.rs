//! The audit report: one page with no script and nothing to fetch, in which everybody's text stays text.

mod identities;
mod parts;
mod verdict;

use std::collections::BTreeMap;

use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use utoipa_axum::routes;

use self::parts::{table, time};
use super::Routes;
use super::extract::{Query, Signed};
use crate::features::erasure::ErasureInfo;
use crate::features::report::{self, Report, ReportQuery};
use crate::model::units::show_size;
use crate::model::{Principal, Result, limits};
use crate::store::catalog::Signer;

/// Says `ok` or `failed`, so that a client need not read the page.
pub const VERDICT_HEADER: &str = "x-lakegate-verdict";
/// How many findings the page shows as acknowledged.
pub const ACKNOWLEDGED_HEADER: &str = "x-lakegate-acknowledged";
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(write_report))
}

/// Verify the lake, and report on a period as one HTML page
#[utoipa::path(get, path = "/audit/report", params(ReportQuery),
    responses((status = OK, body = String, content_type = "text/html")))]
async fn write_report(Signed(gate, caller): Signed, Query(query): Query<ReportQuery>) -> Result<Response> {
    let report = report::report(&gate, &caller, query).await?;
    let headers = [(CONTENT_TYPE, "text/html; charset=utf-8"), (CONTENT_SECURITY_POLICY, POLICY)];
    let verdict = [(VERDICT_HEADER, if report.is_ok() { "ok" } else { "failed" })];
    let acknowledged = [(ACKNOWLEDGED_HEADER, report.verdict.acknowledged.len())];
    Ok((headers, verdict, acknowledged, page(&report).into_string()).into_response())
}

fn page(report: &Report) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { "Audit report: " (report.bucket) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "Audit report: " (report.bucket) }
                (verdict::banner(report)) (verdict::scope(report)) (verdict::findings(report))
                (verdict::coverage(report)) (verdict::recorded(report))
                (identities::root_keys(report)) (sources(report)) (identities::grants(report)) (refusals(report)) (holds(report))
                h2 { "Erasures" }
                @for info in &report.erasures { (erasure(info)) }
                @if report.erasures.is_empty() { p.note { "None in this period." } }
                (rules(report))
            }
        }
    }
}

fn sources(report: &Report) -> Markup {
    let names = |who: &BTreeMap<Principal, bool>| {
        let name =
            |(who, whole): (&Principal, &bool)| if *whole { who.to_string() } else { format!("{who} (in part)") };
        who.iter().map(name).collect::<Vec<_>>().join(", ")
    };
    let headings = ["Source", "#Files", "#Bytes", "#Files written", "#Bytes written", "#Deleted", "Written by"];
    html! {
        h2 { "Files and bytes by source" }
        p.note { "Files and bytes are as of the end of the period; the other columns count what happened in it." }
        (table(&headings, report.sources.iter().map(|(name, it)| html! {
            td { code { (name) } }
            td.number { (it.files) } td.number title=(it.bytes) { (show_size(it.bytes)) }
            td.number { (it.written) } td.number title=(it.written_bytes) { (show_size(it.written_bytes)) }
            td.number { (it.deleted) }
            td { (it.writers.iter().map(Principal::as_str).collect::<Vec<_>>().join(", ")) }
        })))
        h2 { "Who could read or write" }
        p.note { "Everyone whom the rules allowed at any time in the period, whether or not they had a key." }
        (table(&["Source", "Read", "Write"], report.sources.iter().filter(|it| it.0 != Report::OTHERS).map(|(name, it)| html! {
            td { code { (name) } } td { (names(&it.could_read)) } td { (names(&it.could_write)) }
        })))
    }
}

fn refusals(report: &Report) -> Markup {
    html! {
        h2 { "Refused attempts" }
        @if let Some(rebuilt) = report.rebuilt {
            p.warning { "Not known before " (time(rebuilt)) ": the catalog was rebuilt then, and its refusals were lost." }
        }
        @if report.overflowed > 0 {
            p.warning {
                "Incomplete: the catalog keeps each principal's last " (limits::REFUSALS_PER_PRINCIPAL)
                " refusals, and some of this period may be gone. Principals over that limit: " (report.overflowed) "."
            }
        }
        @if report.rebuilt.is_some() || report.overflowed > 0 {
            p.note { "The access log has every request with its outcome: " code { "log --reads --action all" } "." }
        }
        @if !report.refused.is_empty() || report.rebuilt.is_none() && report.overflowed == 0 {
            (table(&["Principal", "Refusal", "#Attempts"], report.refused.iter().map(|((who, code), count)| html! {
                td { (who) } td { (code) } td.number { (count) }
            })))
        }
        @if !report.refusals.is_empty() {
            h3 { "The latest" }
            (table(&["Time", "Principal", "Address", "Operation", "Refusal", "Key"], report.refusals.iter().map(|it| html! {
                td { (time(it.request.time)) } td { (it.request.principal) } td { (it.request.address) }
                td { (it.request.action) } td { (it.label()) } td { code { (it.request.key) } }
            })))
        }
    }
}

fn holds(report: &Report) -> Markup {
    html! {
        h2 { "Legal holds" }
        (table(&["Prefix", "Reason", "Placed", "Released"], report.holds.iter().map(|it| html! {
            td { code { (it.hold.prefix) } } td { bdi { (it.hold.reason) } }
            td { (time(it.hold.created)) " by " (it.hold.principal) }
            td { @if let Some((at, by)) = &it.released { (time(*at)) " by " (by) } @else { "In force" } }
        })))
    }
}

fn erasure(ErasureInfo { state, erasure: it }: &ErasureInfo) -> Markup {
    let signed = |label: &str, signer: Option<&Signer>| {
        html! { @if let Some(signer) = signer { dt { (label) } dd { (time(signer.time)) " by " (signer) } } }
    };
    let controller = |signer: &Signer| signer.issuer.clone().unwrap_or_else(|| signer.principal.clone());
    html! {
        h3 { code { (it.target.id) } ": " (state) }
        dl {
            dt { "Of" }
            dd {
                @if let Some(column) = &it.target.column { "Rows by " code { (column) } } @else if it.target.expired { "Files past their retention" } @else { "Whole files" }
                " under " code { (it.target.prefix) }
                @if let Some(files) = it.target.files { "; files concerned: " (files) }
            }
            dt { "Reason" } dd { bdi { (it.target.reason) } }
            (signed("Requested", Some(&it.requested)))
            (signed("Approved", it.approved.as_ref()))
            @if it.approved.as_ref().is_some_and(|approved| controller(approved) == controller(&it.requested)) {
                dt { "Note" } dd.warning { "Both keys come from " (controller(&it.requested)) ", who may have held both." }
            }
            @if let Some(why) = &it.wait_reason { dt { "Had to wait" } dd { "Because " (why) "." } }
            (signed("Cancelled", it.cancelled.as_ref()))
            @if let Some(ended) = it.ended {
                dt { "Ended" }
                dd {
                    (time(ended)) "; versions removed: " (it.removed)
                    @if let Some(rewritten) = it.rewritten { ", rewritten: " (rewritten) }
                }
            } @else if let (Some(due), None) = (it.not_before, &it.cancelled) {
                dt { "Not before" } dd { (time(due)) }
            }
            @if it.left.count > 0 {
                dt.warning { "Not reached: " (it.left.count) }
                dd { ul { @for left in &it.left.named { li { code { (left.key) } ": " (left.why) } } } }
            }
        }
    }
}

fn rules(report: &Report) -> Markup {
    html! {
        h2 { "Changes of rules" }
        @match &report.rules {
            None => p.note { "Not shown: the rules concern the whole lake, and this report is on a prefix." },
            Some(changes) => (table(&["Version", "Time", "By", "Change"], changes.iter().rev().map(|it| html! {
                td { (it.version) } td { (time(it.time)) } td { (it.principal) }
                td {
                    ul { @for change in &it.access { li {
                        (change.principal) " " (change.change) " "
                        (change.actions.iter().map(|action| action.name()).collect::<Vec<_>>().join(", "))
                        " on " code { (change.on) }
                        @if !change.except.is_empty() { ", except " code { (change.except.join(", ")) } }
                        @if let Some(from) = change.from { ", from " (time(from)) }
                    } } }
                    ul { @for change in &it.settings { li.warning[change.loosens] {
                        code { (change.setting) } @if let Some(on) = &change.on { " on " code { (on) } }
                        " from " (change.before) " to " (change.after)
                    } } }
                    details { summary { "The rules from then on" } pre { (it.text) } }
                }
            }))),
        }
    }
}
