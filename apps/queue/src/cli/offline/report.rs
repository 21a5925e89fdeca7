//! Findings as lines of text.

use plainsail_queue::salvage::Documents;
use plainsail_queue::store::repair::{Findings, Messages};

const RANGES_SHOWN_MAX: usize = 20;

pub fn damage(findings: &Findings, documents: &Documents) -> Vec<String> {
    let mut lines = Vec::new();
    for damage in &findings.damage {
        lines.push(format!(
            "{:?} is damaged at offset {}: {}",
            damage.path, damage.offset, damage.problem
        ));
        if damage.hides_operations {
            lines.push("  it may affect any queue".into());
        }
        lines.extend(list(&damage.affected, documents).map(|line| format!("  it affects {line}")));
    }
    lines.extend(findings.torn_tail.iter().map(|(path, offset)| {
        format!("{path:?} ends in a torn write at offset {offset}, which was never confirmed and is harmless")
    }));
    lines
}

pub fn losses(findings: &Findings, documents: &Documents) -> Vec<String> {
    let lost = list(&findings.lost, documents).map(|line| format!("lost from {line}"));
    let doubtful = findings.doubtful.iter().map(|(&lane, count)| {
        format!(
            "in doubt in {}: {count} messages, which may have been acknowledged",
            documents.describe(lane)
        )
    });
    lost.chain(doubtful).collect()
}

fn list(messages: &Messages, documents: &Documents) -> impl Iterator<Item = String> {
    messages.iter().map(|(&lane, numbers)| {
        let count: u64 = numbers.iter().map(|range| range.end - range.start).sum();
        let mut shown: Vec<_> = (numbers.iter().take(RANGES_SHOWN_MAX))
            .map(|range| match range.end - range.start {
                1 => range.start.to_string(),
                _ => format!("{}-{}", range.start, range.end - 1),
            })
            .collect();
        if numbers.len() > shown.len() {
            shown.push("...".into());
        }
        let noun = if count == 1 { "message" } else { "messages" };
        format!("{}: {count} {noun}, numbered {}", documents.describe(lane), shown.join(", "))
    })
}
