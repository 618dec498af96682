//! Glue in memory, for sizes that the real metastore would take hours to reach.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::request::{Call, Refusal};
use crate::world::World;

const PARTITIONS_PER_PAGE: usize = 1000;

/// The tables by name. Every database exists, and they are all the same one.
pub type State = HashMap<String, Table>;

pub struct Table {
    definition: Value,
    version: u64,
    /// As JSON text, with and without their columns.
    partitions: Vec<(String, String)>,
    positions: HashMap<String, usize>,
}

pub fn held(world: &World) -> u64 {
    world.glue.lock().values().map(|table| table.partitions.len() as u64).sum()
}

pub async fn serve(world: &World, request: Request) -> Result<Response, Refusal> {
    let call = Call::read(request).await?;
    world.count("glue_requests", 1);
    world.model.delay().await;
    let action = call.header("x-amz-target").unwrap_or_default().trim_start_matches("AWSGlue.");
    let body = serde_json::from_slice(&call.body)?;
    let (status, reply) = match act(&mut world.glue.lock(), action, body)? {
        Ok(reply) => (StatusCode::OK, reply),
        Err(code) => (StatusCode::BAD_REQUEST, json!({"__type": code}).to_string()),
    };
    Ok((status, [(header::CONTENT_TYPE, "application/x-amz-json-1.1")], reply).into_response())
}

/// The reply, or the code of Glue's refusal.
fn act(tables: &mut State, action: &str, mut body: Value) -> Result<Result<String, &'static str>> {
    if action == "GetTables" {
        let list = tables.keys().map(|name| json!({"Name": name})).collect_vec();
        return Ok(Ok(json!({"TableList": list}).to_string()));
    }
    let names = [&body["TableName"], &body["Name"], &body["TableInput"]["Name"]];
    let name = names.into_iter().find_map(Value::as_str).context("no name")?.to_owned();
    let done = "{}".to_owned();
    let table = match (action, tables.get_mut(&name)) {
        ("GetDatabase", _) => return Ok(Ok(json!({"Database": {"Name": name}}).to_string())),
        ("CreateTable", Some(_)) => return Ok(Err("AlreadyExistsException")),
        ("CreateTable", None) => {
            let (definition, partitions, positions) =
                (body["TableInput"].take(), Vec::new(), HashMap::new());
            tables.insert(name, Table { definition, version: 0, partitions, positions });
            return Ok(Ok(done));
        }
        (_, None) => return Ok(Err("EntityNotFoundException")),
        (_, Some(table)) => table,
    };
    let mut items = |key: &str| body[key].as_array_mut().map(std::mem::take).unwrap_or_default();
    Ok(Ok(match action {
        "GetTable" => {
            table.definition["VersionId"] = json!(table.version.to_string());
            format!(r#"{{"Table":{}}}"#, table.definition)
        }
        "UpdateTable" => {
            if body["VersionId"].as_str().is_some_and(|id| id != table.version.to_string()) {
                return Ok(Err("ConcurrentModificationException"));
            }
            (table.definition, table.version) = (body["TableInput"].take(), table.version + 1);
            done
        }
        "BatchCreatePartition" => {
            items("PartitionInputList").into_iter().for_each(|input| table.put(input));
            done
        }
        "BatchUpdatePartition" => {
            items("Entries").iter_mut().for_each(|entry| table.put(entry["PartitionInput"].take()));
            done
        }
        "BatchGetPartition" => {
            let wanted = items("PartitionsToGet");
            let found =
                wanted.iter().filter_map(|key| table.positions.get(&key["Values"].to_string()));
            format!(
                r#"{{"Partitions":[{}]}}"#,
                found.map(|&at| &table.partitions[at].0).format(",")
            )
        }
        "GetPartitions" => table.page(&body),
        _ => bail!("Glue's {action} is not served"),
    }))
}

impl Table {
    fn put(&mut self, mut input: Value) {
        let whole = input.to_string();
        input["StorageDescriptor"]["Columns"].take();
        let at = *self.positions.entry(input["Values"].to_string()).or_insert_with(|| {
            self.partitions.push(Default::default());
            self.partitions.len() - 1
        });
        self.partitions[at] = (whole, input.to_string());
    }

    fn page(&self, request: &Value) -> String {
        let segment = |key: &str| request["Segment"][key].as_u64().map(|number| number as usize);
        let token = request["NextToken"].as_str().and_then(|token| token.parse().ok());
        let first = token.or(segment("SegmentNumber")).unwrap_or(0);
        let mut positions =
            (first..self.partitions.len()).step_by(segment("TotalSegments").unwrap_or(1));
        let mut page = positions.by_ref().take(PARTITIONS_PER_PAGE).map(|at| {
            let (whole, short) = &self.partitions[at];
            if request["ExcludeColumnSchema"] == true { short } else { whole }
        });
        let page = page.join(",");
        let next = json!(positions.next().map(|at| at.to_string()));
        format!(r#"{{"Partitions":[{page}],"NextToken":{next}}}"#)
    }
}
