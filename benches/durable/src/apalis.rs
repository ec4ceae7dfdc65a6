//! A job queue on SQLite that one would pick instead.

use std::path::Path;

use anyhow::Result;
use apalis_core::backend::TaskSink;
use apalis_sqlite::SqliteStorage;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};

use crate::timing::{block_on, rate_on_tasks};
use crate::{Job, Load};

/// `synchronous` is the value for SQLite's pragma. The pool has one connection, so that it holds for all.
pub fn publish(folder: &Path, load: Load, synchronous: &str) -> Result<f64> {
    block_on(async {
        let file = SqliteConnectOptions::new().filename(folder.join("jobs.sqlite")).create_if_missing(true);
        let pool = SqlitePoolOptions::new().max_connections(1).connect_with(file).await?;
        SqliteStorage::setup(&pool).await?;
        sqlx::query(sqlx::AssertSqlSafe(format!("PRAGMA synchronous = {synchronous}")))
            .execute(&pool)
            .await?;
        let push = async || Ok(SqliteStorage::<Job>::new(&pool).push_bulk(load.batch().collect()).await?);
        let rate = rate_on_tasks(1, load.jobs, push).await;
        pool.close().await;
        rate
    })
}
