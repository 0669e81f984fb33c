//! The rules about getting on: keeping locks, takeover, deadlines, recovery and usage.

use super::{Assessment, Breach, Rule, early_and_late};
use crate::clock::{MS, Micros};
use crate::event::{Event, Name, Needs, Span, Usage};
use crate::fault::{Fault, Kind, Recovery};
use crate::history::{Ending, Guard, History};

/// What is measured, how to read it, and by how much it may grow.
type Gauge = (&'static str, fn(&Usage) -> u64, u64);
const GAUGES: [Gauge; 3] = [
    ("KiB of memory", |usage| usage.resident_kib, 1024),
    ("tasks", |usage| usage.tasks, 10),
    ("connections and files", |usage| usage.descriptors, 10),
];

pub(super) fn check(history: &History, assessment: &mut Assessment) {
    let is_on_long_lock = |guard: &&Guard| matches!(guard.names[..], [Name::LongLock(_)]);
    let long_locks: Vec<_> = history.guards.iter().filter(is_on_long_lock).collect();
    check_losses(history, &long_locks, assessment);
    check_takeovers(history, &long_locks, assessment);
    check_calls(history, assessment);
    for fault in history.faults.iter().filter(|fault| fault.recovery == Recovery::Never) {
        let what = format!("the workers did not get back to work after `{}`", fault.kind.name());
        assessment.breach(Rule::Recovery, fault.span, None, what);
    }
    let mut timeless =
        |rule, what| assessment.breaches.push(Breach { rule, what, span: None, name: None });
    for (index, process) in history.processes.iter().enumerate() {
        if process.killed.is_some() {
            continue;
        }
        match process.swept {
            None => timeless(
                Rule::Recovery,
                format!("process {index} could not use everything at the end"),
            ),
            Some(left) if left.tasks.max(left.descriptors) > Usage::MOST_AT_REST => {
                timeless(Rule::FlatUsage, format!("process {index} still had {left:?} at rest"));
            }
            Some(_) => {}
        }
        for (unit, gauge, slack) in GAUGES {
            let Some((early, late)) = early_and_late(&process.usage, gauge) else { continue };
            // A pool grows to its peak and stays there, while a leak passes any earlier peak.
            let first_half = &process.usage[..process.usage.len() / 2];
            if first_half.iter().all(|usage| late > gauge(usage) + slack) {
                timeless(
                    Rule::FlatUsage,
                    format!("process {index} went from {early} to {late} {unit}"),
                );
            }
        }
    }
}

/// When the next holder of the guard's long lock entered.
fn successor(long_locks: &[&Guard], guard: &Guard) -> Option<Micros> {
    let later =
        long_locks.iter().filter(|other| other.names == guard.names && other.start > guard.start);
    later.map(|other| other.start).min()
}

/// A fault that could end the hold, or the longest of outages that renewals could not ride out.
fn cause_of_loss(history: &History, process: usize, unrenewed: Span) -> Option<(usize, &Fault)> {
    let suspects = history.faults.iter().enumerate().filter(|(_, fault)| fault.touches(process));
    let ends_holds = |fault: &Fault| fault.damage.is_some_and(|it| it.span().meets(unrenewed));
    let outage = |fault: &Fault| match fault.kind {
        Kind::FlushScripts | Kind::KillClient | Kind::MigrateSlot => 0,
        _ => fault.span.to.min(unrenewed.to).saturating_sub(fault.span.from.max(unrenewed.from)),
    };
    let outages: Micros = suspects.clone().map(|(_, fault)| outage(fault)).sum();
    let longest = suspects.clone().max_by_key(|(_, fault)| outage(fault));
    let damaging = suspects.clone().find(|(_, fault)| ends_holds(fault));
    damaging.or(longest.filter(|_| outages >= history.lease / 4))
}

fn check_losses(history: &History, long_locks: &[&Guard], assessment: &mut Assessment) {
    for guard in &history.guards {
        let Ending::Lost { reason, .. } = &guard.ending else { continue };
        let validity = history.validity(guard);
        let unrenewed = Span { from: history.last_renewal(guard), to: validity.to };
        let Some((index, fault)) = cause_of_loss(history, guard.process, unrenewed) else {
            let what = format!("process {} lost a guard for no cause: {reason}", guard.process);
            assessment.breach(Rule::LiveHolderKeeps, validity, Some(guard.names[0]), what);
            continue;
        };
        let effect = &mut assessment.effects[index];
        effect.lost_guards += 1;
        effect.told = effect.told.max(Some(validity.to.saturating_sub(fault.span.from)));
        let takeover =
            successor(long_locks, guard).map(|time| time.saturating_sub(fault.span.from));
        effect.takeover = effect.takeover.max(takeover);
    }
}

fn check_takeovers(history: &History, long_locks: &[&Guard], assessment: &mut Assessment) {
    for (index, fault) in history.faults.iter().enumerate() {
        let is_promised = fault.kind == Kind::KillClient || history.has_bounded_takeover;
        if !(fault.kind.awaits_takeover() && is_promised) {
            continue;
        }
        let since = fault.span.from;
        let held = long_locks.iter().filter(|guard| {
            Some(guard.process) == fault.victim
                && guard.start <= since
                && since <= history.validity(guard).to
        });
        for guard in held {
            let takeover = successor(long_locks, guard).map(|time| time.saturating_sub(since));
            let effect = &mut assessment.effects[index];
            effect.takeover = effect.takeover.max(takeover);
            let bound = history.lease + history.margin();
            if takeover.is_none_or(|takeover| takeover > bound) {
                let span = Span { from: since, to: since + takeover.unwrap_or(bound) };
                let (long_lock, kind) = (guard.names[0], fault.kind.name());
                let what =
                    format!("{long_lock} was not taken over within {} ms of `{kind}`", bound / MS);
                assessment.breach(Rule::Takeover, span, Some(long_lock), what);
            }
        }
    }
}

fn check_calls(history: &History, assessment: &mut Assessment) {
    for (process, event) in &history.events {
        match *event {
            Event::Failed { at, ref error } => {
                let what = format!("process {process}: {error}");
                assessment.breach(Rule::NoFailure, Span { from: at, to: at }, None, what);
            }
            Event::Unavailable { at, needs, ref error } => {
                // `io_timeout` is a lease, and a call may wait that long twice.
                let before = Span { from: at.saturating_sub(2 * history.lease), to: at };
                let recent =
                    history.faults.iter().enumerate().filter(|(_, fault)| fault.span.meets(before));
                if recent.clone().any(|(_, fault)| fault.touches(*process)) {
                    continue;
                }
                let blockers = recent.filter(|(_, fault)| fault.blocks_store);
                let blocked: Micros =
                    blockers.clone().map(|(_, it)| it.span.to - it.span.from).sum();
                let fits = needs == Needs::Store
                    && error.contains("a stopped process")
                    && blocked >= history.lease - history.margin();
                let longest = blockers.max_by_key(|(_, it)| it.span.to - it.span.from);
                if let Some((index, _)) = longest.filter(|_| fits) {
                    assessment.effects[index].blocked_calls += 1;
                } else {
                    let what = format!("process {process} saw an outage with no fault: {error}");
                    assessment.breach(Rule::NoFailure, before, None, what);
                }
            }
            Event::Late { call, allowed } => {
                let stops = history.faults.iter().filter(|fault| {
                    matches!(fault.kind, Kind::FreezeClient | Kind::StallClient)
                        && fault.touches(*process)
                        && fault.span.meets(call)
                });
                let stopped: Micros = stops.map(|stop| stop.span.to - stop.span.from).sum();
                let length = call.to - call.from;
                if length > allowed + stopped + history.margin() {
                    let (length, allowed) = (length / MS, allowed / MS);
                    let what = format!("a call of process {process} took {length} ms of {allowed}");
                    assessment.breach(Rule::Deadlines, call, None, what);
                }
            }
            _ => {}
        }
    }
}
