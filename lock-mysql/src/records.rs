//! The statements on tokens and records.

use lock_core::backend::{Expiry, Key, NewRecord, StoredRecord};
use lock_core::connection::tables::{TableConnection, TableError, TableResult};
use lock_core::{Result, async_trait};
use mysql_common::value::Value;

use crate::config::Config;
use crate::connect::{Reply, Session, column};
use crate::error::{DUPLICATE_KEY, NO_SUCH_TABLE, ROLLED_BACK, has_code};
use crate::sql;

fn definitions(config: &Config) -> impl Iterator<Item = &'static str> + use<> {
    config.database.is_none().then_some(sql::CREATE_DATABASE).into_iter().chain(sql::CREATE_TABLES)
}

/// For an administrator to run. It is never sent.
pub(crate) fn script(config: &Config, user: &str, host: &str) -> String {
    let [user, host] = [user, host].map(|name| name.replace('`', "``"));
    let tables: String = definitions(config).map(|it| config.tables.fill(it) + ";\n").collect();
    tables + &config.tables.grants(&format!("`{user}`@`{host}`"))
}

impl Session {
    /// An insert that lost a race has changed no rows.
    pub(crate) async fn on_tables(
        &mut self,
        template: &str,
        values: &[Value],
    ) -> TableResult<Reply> {
        let text = template.replace("{live}", sql::LIVE).replace("{now}", sql::NOW);
        match self.run_until_applied(&text, values).await {
            Err(error) if has_code(&error, DUPLICATE_KEY) => Ok(Reply::default()),
            Err(error) if has_code(&error, NO_SUCH_TABLE) => Err(TableError::Missing(error)),
            reply => Ok(reply?),
        }
    }

    /// The server undoes one of two statements that conflict, even if both only create a table.
    async fn run_until_applied(&mut self, template: &str, values: &[Value]) -> Result<Reply> {
        let text = self.connector.config.tables.fill(template);
        loop {
            match self.run(&text, values.to_vec()).await {
                Err(error) if has_code(&error, ROLLED_BACK) => {}
                reply => return reply,
            }
        }
    }
}

#[async_trait]
impl TableConnection for Session {
    fn script(&self) -> String {
        let (user, host) = self.account.rsplit_once('@').unwrap_or_default();
        script(&self.connector.config, user, host)
    }

    /// The server's own lock on a table's name orders clients that race.
    async fn create_tables(&mut self) -> Result<bool> {
        for template in definitions(&self.connector.config) {
            self.run_until_applied(template, &[]).await?;
        }
        Ok(true)
    }

    async fn advance_counter(&mut self, count: u32) -> TableResult<Option<i64>> {
        let namespace = Value::from(self.connector.config.settings.namespace());
        let reply = self.on_tables(sql::DRAW, &[count.into(), namespace.clone()]).await?;
        let last = reply.last_insert_id.filter(|_| reply.changed_rows == 1);
        if last.is_none() {
            self.on_tables(sql::ADD_COUNTER, &[namespace]).await?;
        }
        Ok(last.map(u64::cast_signed))
    }

    async fn select(&mut self, key: &Key) -> TableResult<Option<StoredRecord>> {
        let reply = self.on_tables(sql::READ, &[key.sha256_hex().into()]).await?;
        let Some(row) = reply.rows.first() else { return Ok(None) };
        Ok(Some(StoredRecord::new(column::<String>(row, 0)?, column::<Vec<u8>>(row, 1)?)))
    }

    async fn select_version(&mut self, key: &Key) -> TableResult<Option<String>> {
        let reply = self.on_tables(sql::READ_VERSION, &[key.sha256_hex().into()]).await?;
        Ok(reply.rows.first().map(|row| column(row, 0)).transpose()?)
    }

    async fn write(&mut self, key: &Key, old: Option<&str>, new: &NewRecord) -> TableResult<bool> {
        let hash = Value::from(key.sha256_hex());
        let (version, body) = (Value::from(&new.version), Value::from(new.body.as_bytes()));
        let lifetime = new.expiry.lifetime().map(|lifetime| lifetime.as_micros() as i64).into();
        if let Some(old) = old {
            let keeps_expiry = (new.expiry == Expiry::Unchanged).into();
            let values = [version, body, keeps_expiry, lifetime, hash, old.into()];
            return Ok(self.on_tables(sql::UPDATE, &values).await?.changed_rows > 0);
        }
        let values = [version, body, lifetime, hash];
        if self.on_tables(sql::INSERT, &values).await?.changed_rows > 0 {
            return Ok(true);
        }
        // The row in the way may have expired, and the sweep may have just deleted it.
        self.on_tables(sql::DELETE_IF_EXPIRED, &values[3..]).await?;
        Ok(self.on_tables(sql::INSERT, &values).await?.changed_rows > 0)
    }

    async fn delete(&mut self, key: &Key, old: &str) -> TableResult<bool> {
        let values = [key.sha256_hex().into(), old.into()];
        Ok(self.on_tables(sql::DELETE, &values).await?.changed_rows > 0)
    }

    async fn delete_expired(&mut self, limit: u32) -> TableResult<u32> {
        Ok(self.on_tables(sql::SWEEP, &[limit.into()]).await?.changed_rows as u32)
    }
}
