//! The metastore's advisory lock, which bqferry processes hold while they publish.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use hive_metastore as hms;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::convert::text;
use super::{Metastore, accepted, holder};
use crate::catalog::{CatalogError, CatalogResult, NoLock, TableLock};
use crate::config::thrift::Locking;
use crate::table::digest::digest;
use crate::table::name::ReplicaName;

const USER: &str = "bqferry";

const HEARTBEAT: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);

/// Many metastores never expire a lock, so one that has been silent this long is taken for dead.
const SILENCE: Duration = Duration::from_secs(15);

const LONGEST_WAIT: Duration = Duration::from_secs(1800);

struct Held {
    metastore: Metastore,
    id: i64,
    _heartbeats: AbortOnDropHandle<()>,
}

/// A stand-in name: a lock on the table itself would queue behind Hive's readers and block them.
pub fn stand_in(name: &ReplicaName) -> String {
    format!("bqferry_{}", digest(&name.table))
}

/// Locks the table `subject` in the database of `name`.
pub async fn acquire(
    metastore: &Metastore,
    name: &ReplicaName,
    subject: &str,
) -> CatalogResult<Box<dyn TableLock>> {
    if metastore.locking == Locking::None {
        return Ok(Box::new(NoLock));
    }
    let component = hms::LockComponent {
        r#type: hms::LockType::EXCLUSIVE,
        level: hms::LockLevel::TABLE,
        dbname: text(&name.database),
        tablename: Some(text(subject)),
        partitionname: None,
        operation_type: Some(hms::DataOperationType::NO_TXN),
        is_acid: Some(false),
        is_dynamic_partition_write: None,
    };
    let request = holder::describe_request();
    let rqst = hms::LockRequest {
        component: vec![component],
        txnid: None,
        user: text(USER),
        hostname: text(&gethostname::gethostname().to_string_lossy()),
        agent_info: Some(text(&request)),
    };
    let reply = match metastore.read("lock", &hms::ThriftHiveMetastoreLockArgsSend { rqst }).await {
        // A missing lock table and a database outage raise the same exception, so neither may pass.
        Err(CatalogError::Refused(cause)) => {
            return Err(CatalogError::Refused(format!(
                "cannot lock {name}, so it is not published: {cause}. If the metastore's database \
                 has no lock tables, create them with `schematool`, or see \
                 `replica-catalog.locking` in docs/metastores.md"
            )));
        }
        reply => accepted!(reply?, ThriftHiveMetastoreLockResultRecv: O1, O2)?,
    };
    let (beating, id) = (metastore.clone(), reply.lockid);
    let heartbeats = tokio::spawn(async move {
        loop {
            sleep(HEARTBEAT).await;
            let _ = heartbeat(&beating, id).await;
        }
    });
    let held = Box::new(Held {
        metastore: metastore.clone(),
        id,
        _heartbeats: AbortOnDropHandle::new(heartbeats),
    });
    if reply.state != hms::LockState::ACQUIRED
        && let Err(error) = wait(metastore, name, subject, id, &request).await
    {
        held.release().await;
        return Err(error);
    }
    Ok(held)
}

async fn wait(
    metastore: &Metastore,
    name: &ReplicaName,
    subject: &str,
    id: i64,
    request: &str,
) -> CatalogResult<()> {
    let started = Instant::now();
    // When we first saw each lock with its latest heartbeat; no two clocks are compared.
    let mut first_seen = HashMap::new();
    while started.elapsed() < LONGEST_WAIT {
        // Silence is measured up to the question, so that a slow answer condemns nobody.
        let asked = Instant::now();
        for other in
            holders(metastore, name, subject).await?.into_iter().filter(|other| other.lockid != id)
        {
            let seen =
                first_seen.entry((other.lockid, other.lastheartbeat)).or_insert_with(Instant::now);
            let asker = other.agent_info.as_deref().unwrap_or_default();
            if asker == request {
                // The reply to an earlier try of our own request was lost.
                unlock(metastore, other.lockid).await;
            } else if other.user != USER {
                // Other programs send heartbeats minutes apart, so their silence proves nothing.
            } else if holder::has_ended(asker) || asked.duration_since(*seen) > SILENCE {
                tracing::info!(
                    "{name}: removing the lock that a dead process on {} left",
                    other.hostname
                );
                unlock(metastore, other.lockid).await;
            }
        }
        let rqst = hms::CheckLockRequest { lockid: id, txnid: None, elapsed_ms: None };
        let reply = metastore
            .read("check_lock", &hms::ThriftHiveMetastoreCheckLockArgsSend { rqst })
            .await?;
        if accepted!(reply, ThriftHiveMetastoreCheckLockResultRecv: O1, O2, O3)?.state
            == hms::LockState::ACQUIRED
        {
            return Ok(());
        }
        sleep(POLL.max(started.elapsed() / 10).min(HEARTBEAT)).await;
    }
    Err(CatalogError::Refused(format!(
        "another process has held the lock on {name} for half an hour; find it with Hive's \
         SHOW LOCKS and stop it, or run again later"
    )))
}

async fn holders(
    metastore: &Metastore,
    name: &ReplicaName,
    subject: &str,
) -> CatalogResult<Vec<hms::ShowLocksResponseElement>> {
    let rqst = hms::ShowLocksRequest {
        dbname: Some(text(&name.database)),
        tablename: Some(text(subject)),
        partname: None,
        is_extended: None,
    };
    let hms::ThriftHiveMetastoreShowLocksResultRecv::Ok(reply) =
        metastore.read("show_locks", &hms::ThriftHiveMetastoreShowLocksArgsSend { rqst }).await?;
    // Older servers ignore the request's names and list every lock.
    let ours = |lock: &hms::ShowLocksResponseElement| {
        lock.dbname == name.database && lock.tablename.as_deref() == Some(subject)
    };
    Ok(reply.locks.into_iter().flatten().filter(ours).collect())
}

async fn heartbeat(metastore: &Metastore, id: i64) -> CatalogResult<()> {
    let arguments = hms::ThriftHiveMetastoreHeartbeatArgsSend {
        ids: hms::HeartbeatRequest { lockid: Some(id), txnid: None },
    };
    accepted!(metastore.pool.call_at_once("heartbeat", &arguments).await?, ThriftHiveMetastoreHeartbeatResultRecv: O1, O2, O3)
}

/// A lock that this fails to remove falls silent, and the next process removes it.
async fn unlock(metastore: &Metastore, id: i64) {
    let arguments =
        hms::ThriftHiveMetastoreUnlockArgsSend { rqst: hms::UnlockRequest { lockid: id } };
    let _: CatalogResult<hms::ThriftHiveMetastoreUnlockResultRecv> =
        metastore.read("unlock", &arguments).await;
}

#[async_trait]
impl TableLock for Held {
    async fn confirm(&self) -> CatalogResult<()> {
        heartbeat(&self.metastore, self.id)
            .await
            .map_err(|error| CatalogError::Unknown(error.to_string()))
    }

    async fn release(self: Box<Self>) {
        unlock(&self.metastore, self.id).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::catalog::{Catalog, connect_to};
    use crate::config::{self, Inputs};

    /// Answers each call with the `TApplicationException` that Hive sends when its database fails.
    async fn serve_internal_errors(listener: TcpListener) {
        let (mut stream, _) = listener.accept().await.unwrap();
        let mut call = [0; 4096];
        while stream.read(&mut call).await.unwrap() > 0 {
            // The version and type, the method's length and name, and the sequence number.
            let mut reply = call[..12 + usize::from(call[7])].to_vec();
            reply[3] = 3;
            reply.extend(b"\x0b\0\x01\0\0\0\x0eInternal error\x08\0\x02\0\0\0\x06\0");
            stream.write_all(&reply).await.unwrap();
        }
    }

    async fn connect_to_failing_metastore(settings: &str) -> std::sync::Arc<dyn Catalog> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve_internal_errors(listener));
        let yaml =
            format!("replica-catalog: {{hive-metastore-uris: 'thrift://{address}', {settings}}}");
        let inputs = Inputs {
            files: vec![("a.yml".into(), yaml.into())],
            overrides: Vec::new(),
            profiles: Vec::new(),
            environment: Default::default(),
            now: Default::default(),
        };
        let catalog = config::for_loads(&inputs).unwrap().config.catalog.unwrap();
        connect_to(&catalog, Duration::from_secs(60), 1).unwrap()
    }

    #[tokio::test]
    async fn lock_fails_when_lock_and_show_locks_both_fail() {
        let catalog = connect_to_failing_metastore("").await;
        let name = ReplicaName::new("lake", "t").unwrap();
        for result in [catalog.lock(&name).await, catalog.iceberg_lock(&name).await] {
            let message = result.err().expect("no lock was granted").to_string();
            assert!(message.contains("Internal error"), "{message}");
            assert!(message.contains("`replica-catalog.locking`"), "{message}");
        }
    }

    #[tokio::test]
    async fn locking_none_needs_no_lock_tables() {
        let catalog = connect_to_failing_metastore("locking: none").await;
        let lock = catalog.lock(&ReplicaName::new("lake", "t").unwrap()).await.unwrap();
        assert!(lock.confirm().await.is_ok());
    }
}
