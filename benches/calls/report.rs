//! Figures as Markdown tables, which read as well in a terminal as in the docs.

use crate::support::document::table;

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

/// A figure beside its aim.
pub struct Verdict {
    pub what: String,
    pub value: f64,
    pub aim: Bound,
    pub show: fn(f64) -> String,
}

pub struct Section {
    pub title: &'static str,
    pub columns: &'static [&'static str],
    pub lines: Vec<Vec<String>>,
    pub verdicts: Vec<Verdict>,
}

impl Section {
    pub fn markdown(&self) -> String {
        format!("### {}\n\n{}\n", self.title, table(self.columns, &self.lines))
    }
}

/// The verdicts of all sections in one table.
pub fn summary(sections: &[Section]) -> String {
    let mut lines = Vec::new();
    for section in sections {
        for (index, verdict) in section.verdicts.iter().enumerate() {
            let (sign, bound, is_met) = match verdict.aim {
                Bound::AtLeast(bound) => ('≥', bound, verdict.value >= bound),
                Bound::AtMost(bound) => ('≤', bound, verdict.value <= bound),
            };
            lines.push(vec![
                if index == 0 { section.title.into() } else { String::new() },
                verdict.what.clone(),
                (verdict.show)(verdict.value),
                format!("{sign} {}", (verdict.show)(bound)),
                if is_met { "yes" } else { "**no**" }.into(),
            ]);
        }
    }
    table(&["Work", "Figure", "Measured", "Aim", "Met"], &lines)
}
