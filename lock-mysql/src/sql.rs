//! The statements. The format's version is part of the tables' names.

use std::sync::LazyLock;

use crate::names::SLOTS;

/// A statement on locks. Its last two columns say whether the session still holds its label, which is
/// the last parameter, and whether the server is read-only.
fn checked(columns: &str) -> String {
    format!("SELECT {columns} AS answer, IS_USED_LOCK(?) = CONNECTION_ID() AS ours, @@read_only")
}

/// How many locks share a statement when that many are waiting. A statement costs the server more than
/// the work on a lock does. Other sizes would each use up one of its prepared statements.
pub(crate) const GROUP: usize = 8;

/// The statements that work one expression out for one lock, and for a [`GROUP`].
pub(crate) struct Expression {
    pub(crate) for_one: String,
    pub(crate) for_group: String,
}

fn expression(text: &str) -> Expression {
    Expression { for_one: checked(text), for_group: checked(&[text; GROUP].join(" AS answer, ")) }
}

pub(crate) static CHECK: LazyLock<String> = LazyLock::new(|| checked("1"));
pub(crate) static RELEASE: LazyLock<Expression> = LazyLock::new(|| expression("RELEASE_LOCK(?)"));
pub(crate) static IS_FREE: LazyLock<Expression> = LazyLock::new(|| expression("IS_FREE_LOCK(?)"));

/// Takes the gate and then looks at the slots. It gives 1 if all are free, and otherwise frees the gate
/// and gives 0. The slots are multiplied because a server may work out an `AND` of constants before it
/// takes the gate. Each connection also tests that order before it is used.
pub(crate) static TRY_EXCLUSIVE: LazyLock<Expression> = LazyLock::new(|| {
    let are_free = ["IS_FREE_LOCK(?)"; SLOTS].join(" * ");
    expression(&format!("IF(GET_LOCK(?, 0), IF({are_free}, 1, RELEASE_LOCK(?) - 1), 0)"))
});

/// Takes the first free slot and gives its number, unless another session has the gate.
pub(crate) static TAKE_SLOT: LazyLock<Expression> = LazyLock::new(|| {
    let slots: String =
        (0..SLOTS).map(|slot| format!("WHEN GET_LOCK(?, 0) THEN {slot} ")).collect();
    expression(&format!("CASE WHEN IS_USED_LOCK(?) <> CONNECTION_ID() THEN NULL {slots}END"))
});

/// Only the server knows which spellings are one name, and it would grant a session its own lock.
pub(crate) static TRY_RAW: LazyLock<Expression> =
    LazyLock::new(|| expression("IF(IS_USED_LOCK(?) = CONNECTION_ID(), 0, GET_LOCK(?, 0))"));

/// The session that has each slot.
pub(crate) static READERS: LazyLock<String> =
    LazyLock::new(|| checked(&["IS_USED_LOCK(?)"; SLOTS].join(", ")));
pub(crate) static OWNER: LazyLock<String> = LazyLock::new(|| checked("IS_USED_LOCK(?)"));

pub(crate) const CHOOSE_NAME: &str = "SET @polylock_name = ?";

/// Waits for the chosen name. MySQL rounds `seconds`, so there the hint ends the wait. `note` shows
/// in the process list.
pub(crate) fn wait(milliseconds: u128, seconds: f64, note: &str) -> String {
    format!(
        "SELECT /*+ MAX_EXECUTION_TIME({milliseconds}) */ GET_LOCK(@polylock_name, {seconds}) \
         /* {WAITS}{note} */"
    )
}

pub(crate) const WAITS: &str = "polylock/1 waits ";
pub(crate) const WAITERS: &str =
    "SELECT ID, INFO FROM information_schema.PROCESSLIST WHERE STATE = 'User lock'";

/// The names that fit one of two patterns, each with its session.
pub(crate) fn held_names(is_mariadb: bool) -> &'static str {
    if is_mariadb {
        "SELECT TABLE_SCHEMA, THREAD_ID FROM information_schema.METADATA_LOCK_INFO
         WHERE LOCK_TYPE = 'User lock' AND (TABLE_SCHEMA LIKE ? OR TABLE_SCHEMA LIKE ?)"
    } else {
        "SELECT OBJECT_NAME, IS_USED_LOCK(OBJECT_NAME) FROM performance_schema.metadata_locks
         WHERE OBJECT_TYPE = 'USER LEVEL LOCK' AND LOCK_STATUS = 'GRANTED'
         AND (OBJECT_NAME LIKE ? OR OBJECT_NAME LIKE ?)"
    }
}

/// Undoes whatever defaults would change the meaning of a statement, and bounds the client's silence.
/// MariaDB reads the first comment, and MySQL the second.
///
/// Text goes as plain bytes, since the servers keep names in UTF-8 themselves. With any other character set,
/// MySQL would spend a third of a lock's time converting the names of its slots.
pub(crate) fn set_up(seconds: u64) -> String {
    format!(
        "SET NAMES binary, autocommit = 1, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', \
         sql_safe_updates = 0, sql_select_limit = 18446744073709551615, \
         /*M! max_statement_time = 0, */ /*!50708 max_execution_time = 0, */ \
         wait_timeout = {seconds}, net_read_timeout = {seconds}, net_write_timeout = {seconds}"
    )
}

pub(crate) const ISOLATE: &str = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ";
pub(crate) const VARIABLES: &str = "SHOW VARIABLES WHERE Variable_name IN ('version', 'read_only',
    'innodb_read_only', 'max_allowed_packet', 'innodb_flush_log_at_trx_commit',
    'log_bin', 'sync_binlog',
    'aurora_version', 'wsrep_on', 'group_replication_single_primary_mode', 'ndb_connectstring')";

/// Describes the session, and takes its label.
pub(crate) static BEGIN: LazyLock<String> = LazyLock::new(|| {
    format!("SELECT CONNECTION_ID(), CURRENT_USER(), {NOW}, @@wait_timeout, GET_LOCK(?, 0)")
});

/// A number here could name another session, after a restart or to a proxy.
pub(crate) const KILL: &str = "KILL CONNECTION COALESCE(IS_USED_LOCK(?), 0)";
pub(crate) const AWAIT_END: &str = "DO GET_LOCK(?, 1)";
pub(crate) const RELEASE_ALL: &str = "DO RELEASE_ALL_LOCKS()";

/// The server's time in microseconds since 1970, for `{now}`.
pub(crate) const NOW: &str = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";
/// For `{live}`: the record with a key, unless it has expired.
pub(crate) const LIVE: &str = "key_hash = UNHEX(?) AND (expires_at IS NULL OR expires_at > {now})";

pub(crate) const CREATE_DATABASE: &str = "CREATE DATABASE IF NOT EXISTS {schema}";
pub(crate) const CREATE_TABLES: [&str; 2] = [
    "CREATE TABLE IF NOT EXISTS {tokens} (
    namespace VARBINARY(64) NOT NULL PRIMARY KEY,
    last_token BIGINT NOT NULL
) ENGINE = InnoDB",
    "CREATE TABLE IF NOT EXISTS {records} (
    key_hash BINARY(32) NOT NULL PRIMARY KEY,
    version VARBINARY(64) NOT NULL,
    body LONGBLOB NOT NULL,
    expires_at BIGINT NULL,
    INDEX expiry (expires_at)
) ENGINE = InnoDB",
];
pub(crate) const TOUCH_TABLES: &str = "SELECT 1 FROM {tokens}, {records} LIMIT 0";

/// The reply carries the argument of `LAST_INSERT_ID`.
pub(crate) const DRAW: &str = "UPDATE {tokens}
    SET last_token = LAST_INSERT_ID(GREATEST(last_token, {now} - 1) + ?) WHERE namespace = ?";
pub(crate) const ADD_COUNTER: &str = "INSERT INTO {tokens} (namespace, last_token) VALUES (?, 0)";

pub(crate) const READ: &str = "SELECT version, body FROM {records} WHERE {live}";
pub(crate) const READ_VERSION: &str = "SELECT version FROM {records} WHERE {live}";
pub(crate) const DELETE_IF_EXPIRED: &str =
    "DELETE FROM {records} WHERE key_hash = UNHEX(?) AND expires_at <= {now}";
pub(crate) const INSERT: &str = "INSERT INTO {records} (version, body, expires_at, key_hash)
    VALUES (?, ?, {now} + ?, UNHEX(?))";
pub(crate) const UPDATE: &str = "UPDATE {records}
    SET version = ?, body = ?, expires_at = IF(?, expires_at, {now} + ?) WHERE {live} AND version = ?";
pub(crate) const DELETE: &str = "DELETE FROM {records} WHERE {live} AND version = ?";
pub(crate) const SWEEP: &str =
    "DELETE FROM {records} WHERE expires_at <= {now} ORDER BY expires_at LIMIT ?";
