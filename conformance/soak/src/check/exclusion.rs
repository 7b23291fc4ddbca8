//! Conflicting guards never overlap, and tokens rise in the order of their grants.

use std::collections::HashMap;

use super::{Kind, Span, Violation};

/// What is known of one name, up to some grant.
#[derive(Default)]
struct Past<'a> {
    /// Guards that were valid then, or whose killed holders could still count on them.
    standing: Vec<&'a Span>,
    highest: Option<&'a Span>,
    highest_exclusive: Option<&'a Span>,
}

/// `spans` are in order of grant.
pub(super) fn check(spans: &[Span]) -> Vec<Violation> {
    let mut names: HashMap<&str, Past<'_>> = HashMap::new();
    let mut violations = Vec::new();
    for span in spans {
        let past = names.entry(&span.lock.name).or_default();
        let mut report = |kind, relation: &str, others: &[&Span]| {
            let described: Vec<_> = others.iter().map(|other| other.to_string()).collect();
            let what = format!("{span} {relation} {}", described.join(" and "));
            let guards = others.iter().chain([&span]).map(|span| span.id()).collect();
            violations.push(Violation { kind, what, at: span.from, guards });
        };

        past.standing
            .retain(|other| span.from < if other.killed.is_some() { other.promised } else { other.until });
        let valid: Vec<_> = past.standing.iter().copied().filter(|other| span.from < other.until).collect();
        if crowds(span, &valid) {
            report(Kind::DoubleGrant, "was valid together with", &valid);
        } else if crowds(span, &past.standing) {
            report(Kind::EarlyTakeover, "was granted before the deadline of", &past.standing);
        }
        past.standing.push(span);

        // Readers and permits do not fence each other.
        let floor = if span.limit == 1 { past.highest } else { past.highest_exclusive };
        if let Some(floor) = floor.filter(|floor| floor.lock.token >= span.lock.token) {
            report(Kind::FallingToken, "was granted after", &[floor]);
        }
        raise(&mut past.highest, span);
        if span.limit == 1 {
            raise(&mut past.highest_exclusive, span);
        }
    }
    violations
}

fn crowds(span: &Span, others: &[&Span]) -> bool {
    others.iter().chain([&span]).any(|holder| others.len() >= holder.limit as usize)
}

fn raise<'a>(highest: &mut Option<&'a Span>, span: &'a Span) {
    if highest.is_none_or(|highest| highest.lock.token < span.lock.token) {
        *highest = Some(span);
    }
}
