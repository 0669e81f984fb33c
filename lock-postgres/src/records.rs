//! The statements on tokens and records.

use std::collections::HashMap;

use lock_core::backend::{Key, NewRecord, StoredRecord, Swap};
use lock_core::connection::BatchRead;
use lock_core::connection::tables::{TableConnection, TableError, TableResult};
use lock_core::{Result, async_trait};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::connect::{Parameters, flag, only, value};
use crate::error::{sqlstate, standby, translate, unexpected_reply};
use crate::locks::{Access, Locker};
use crate::sql::tables as sql;
use crate::sql::writes::Writes;

impl Locker {
    async fn on_tables(
        &mut self,
        access: Access,
        template: &str,
        parameters: Parameters<'_>,
    ) -> TableResult<Vec<Row>> {
        let statement = sql::fill(&self.connector.tables, template);
        self.transact(access, &statement, parameters).await.map_err(|error| {
            match sqlstate(&error) {
                state if sql::is_missing(state) => TableError::Missing(translate(error)),
                _ => translate(error).into(),
            }
        })
    }

    async fn apply(&mut self, writes: Writes<'_>) -> TableResult<Vec<bool>> {
        let rows = self.on_tables(Access::Write, &writes.template(), &writes.parameters()).await?;
        Ok(writes.answers(&rows))
    }

    /// Creates only what is missing, since `IF NOT EXISTS` needs the right even for what is not.
    async fn create_missing(&mut self, begin: &str) -> Result<()> {
        let names = &self.connector.tables;
        let look = format!("{begin}; {}", names.fill(sql::LOCK_AND_LOOK));
        let (found, mut statements) = (self.connection.row(&look).await?, String::new());
        for (index, definition) in sql::DEFINITIONS.iter().enumerate() {
            if !flag(&found, index)? {
                statements += &names.fill(definition);
            }
        }
        self.connection.run(&statements).await
    }
}

#[async_trait]
impl TableConnection for Locker {
    fn accepts_repeats(&self) -> bool {
        true
    }

    fn script(&self) -> String {
        sql::script(&self.connector.tables, &self.connector.dialer.login.grantee())
    }

    async fn create_tables(&mut self) -> Result<bool> {
        let bracket = self.begin_call(Access::Write).await.map_err(translate)?;
        let created = self.create_missing(&bracket.begin).await;
        created.and(self.end_call(bracket).await.map_err(translate)).map(|()| true)
    }

    async fn advance_counter(&mut self, count: u32) -> TableResult<Option<i64>> {
        let (namespace, count) = (self.connector.settings.namespace().to_owned(), i64::from(count));
        let parameters: Parameters<'_> = &[(&namespace, Type::TEXT), (&count, Type::INT8)];
        Ok(Some(only(&self.on_tables(Access::Write, sql::DRAW, parameters).await?)?))
    }

    async fn select(&mut self, key: &Key) -> TableResult<Option<StoredRecord>> {
        let key = key.sha256().to_vec();
        let mut record = None;
        for row in self.on_tables(Access::Read, sql::READ, &[(&key, Type::BYTEA)]).await? {
            let version = value::<Option<&str>>(&row, 0)?.ok_or_else(standby)?;
            record = Some(StoredRecord::new(version, value::<&[u8]>(&row, 1)?));
        }
        Ok(record)
    }

    async fn select_all(&mut self, keys: &[Key]) -> TableResult<Vec<BatchRead>> {
        let keys: Vec<_> = keys.iter().map(|key| key.sha256().to_vec()).collect();
        let rows =
            self.on_tables(Access::Read, sql::READ_ALL, &[(&keys, Type::BYTEA_ARRAY)]).await?;
        let mut found = HashMap::<&[u8], (&str, Option<&[u8]>)>::new();
        for row in &rows {
            let version = value::<Option<&str>>(row, 0)?.ok_or_else(standby)?;
            found.insert(value(row, 2)?, (version, value(row, 1)?));
        }
        let answer = |key: &Vec<u8>| match found.get(&**key) {
            Some(&(version, Some(body))) => BatchRead::Found(StoredRecord::new(version, body)),
            Some((_, None)) => BatchRead::Skipped,
            None => BatchRead::Absent,
        };
        Ok(keys.iter().map(answer).collect())
    }

    async fn write(&mut self, key: &Key, old: Option<&str>, new: &NewRecord) -> TableResult<bool> {
        Ok(self.apply(Writes::one(key, old, new)).await? == [true])
    }

    async fn write_all(&mut self, swaps: &[Swap]) -> TableResult<Vec<bool>> {
        let mut writes = Writes::default();
        for Swap { key, expected, new, .. } in swaps {
            writes.push(key, expected.as_deref(), new.as_ref().ok_or_else(unexpected_reply)?);
        }
        self.apply(writes).await
    }

    async fn delete(&mut self, key: &Key, old: &str) -> TableResult<bool> {
        let parameters: Parameters<'_> =
            &[(&key.sha256().to_vec(), Type::BYTEA), (&old, Type::TEXT)];
        Ok(!self.on_tables(Access::Write, sql::DELETE, parameters).await?.is_empty())
    }

    async fn delete_expired(&mut self, limit: u32) -> TableResult<u32> {
        let parameters: Parameters<'_> = &[(&i64::from(limit), Type::INT8)];
        let count: i64 = only(&self.on_tables(Access::Write, sql::SWEEP, parameters).await?)?;
        Ok(count.try_into().map_err(|_| unexpected_reply())?)
    }
}
