//! One session's prepared statements, by their text.

use std::collections::HashMap;

use tokio_postgres::Statement;

/// Past this many, the one that was used longest ago is closed.
const STATEMENTS_MAX: usize = 256;

#[derive(Default)]
pub(crate) struct Statements {
    /// Each with the value that `uses` had when it was last used.
    by_text: HashMap<Box<str>, (Statement, u64)>,
    uses: u64,
}

impl Statements {
    pub fn get(&mut self, sql: &str) -> Option<Statement> {
        let (statement, used) = self.by_text.get_mut(sql)?;
        self.uses += 1;
        *used = self.uses;
        Some(statement.clone())
    }

    pub fn insert(&mut self, sql: &str, statement: Statement) {
        if self.by_text.len() >= STATEMENTS_MAX {
            let oldest = self.by_text.values().map(|(_, used)| *used).min();
            self.by_text.retain(|_, (_, used)| Some(*used) != oldest);
        }
        self.uses += 1;
        self.by_text.insert(sql.into(), (statement, self.uses));
    }

    pub fn remove(&mut self, sql: &str) {
        self.by_text.remove(sql);
    }

    pub fn clear(&mut self) {
        self.by_text.clear();
    }
}
