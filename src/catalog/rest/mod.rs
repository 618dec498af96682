//! A catalog that speaks Iceberg's REST protocol.

mod auth;
mod connection;
mod error;

use std::collections::HashMap;

use iceberg::{NamespaceIdent, TableCreation, TableIdent, TableRequirement, TableUpdate};
use iceberg_catalog_rest::{
    CommitTableRequest, CommitTableResponse, CreateNamespaceRequest, CreateTableRequest,
    LoadTableResult,
};
use reqwest::Method;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use url::Url;

use self::connection::{Call, Connection};
pub use self::error::{Kind, RestError};
use crate::config::Config;
use crate::config::rest::{RestSettings, address, below};
use crate::retry::SharedInit;
use crate::table::name::ReplicaName;

type Reply<T> = Result<T, RestError>;

pub struct RestCatalog {
    settings: RestSettings,
    connection: Connection,
    /// What `namespaces` is appended to, once the catalog has said so.
    root: SharedInit<Url, RestError>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct TablesPage {
    identifiers: Option<Vec<TableIdent>>,
    next_page_token: Option<String>,
}

/// The reply to `/v1/config`. BigLake has been seen to leave out `defaults`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Advice {
    defaults: Option<HashMap<String, String>>,
    overrides: Option<HashMap<String, String>>,
}

impl Advice {
    fn root(self, uri: &Url, prefix: Option<&String>) -> Reply<Url> {
        let [defaults, overrides] = [self.defaults, self.overrides].map(Option::unwrap_or_default);
        let moved = overrides.get("uri").map(|text| {
            let is_as_safe = |new: &Url| new.scheme() == "https" || uri.scheme() == "http";
            address(text).ok().filter(is_as_safe).ok_or_else(|| {
                let message = "the REST catalog sends its clients on to an address that is not \
                               https://; correct the `uri` that it advertises";
                RestError::new(Kind::Final, message)
            })
        });
        let base = moved.transpose()?.unwrap_or_else(|| uri.clone());
        let prefix = overrides
            .get("prefix")
            .or(prefix)
            .or(defaults.get("prefix"))
            .map_or("", String::as_str);
        // A prefix comes escaped already, and may have several segments.
        let mut root = below(&base, &["v1"]);
        root.set_path(
            format!("{}/{}", root.path(), prefix.trim_matches('/')).trim_end_matches('/'),
        );
        Ok(root)
    }
}

impl RestCatalog {
    /// Makes no request.
    pub fn new(settings: &RestSettings, config: &Config) -> anyhow::Result<Self> {
        let connection = Connection::new(settings, config)?;
        Ok(Self { settings: settings.clone(), connection, root: SharedInit::default() })
    }

    pub fn settings(&self) -> &RestSettings {
        &self.settings
    }

    async fn ask_for_root(&self) -> Reply<Url> {
        let mut url = below(&self.settings.uri, &["v1", "config"]);
        if let Some(warehouse) = &self.settings.warehouse {
            url.query_pairs_mut().append_pair("warehouse", warehouse);
        }
        let reply = self.connection.read(Call { method: Method::GET, url, json: None }).await;
        let advice: Advice = reply.map_err(|mut error| {
            // An unknown warehouse must not pass for an absent table.
            error.kind = Kind::Final;
            error
        })?;
        advice.root(&self.settings.uri, self.settings.prefix.as_ref())
    }

    async fn call(&self, method: Method, path: &[&str]) -> Reply<Call> {
        let root = self.root.get_or_try_init(self.ask_for_root()).await?;
        Ok(Call { method, url: below(&below(&root, &["namespaces"]), path), json: None })
    }

    async fn post(&self, path: &[&str], body: &impl Serialize) -> Reply<Call> {
        let json = serde_json::to_vec(body).expect("the protocol's types are JSON");
        Ok(Call { json: Some(json.into()), ..self.call(Method::POST, path).await? })
    }

    pub async fn has_namespace(&self, name: &str) -> Reply<bool> {
        let call = self.call(Method::GET, &[name]).await?;
        Ok(unless(Kind::Missing, self.connection.read::<IgnoredAny>(call).await)?.is_some())
    }

    pub async fn ensure_namespace(&self, name: &str) -> Reply<()> {
        if self.has_namespace(name).await? {
            return Ok(());
        }
        let namespace = NamespaceIdent::new(name.into());
        let request = CreateNamespaceRequest { namespace, properties: HashMap::new() };
        let call = self.post(&[], &request).await?;
        unless(Kind::Conflict, self.connection.read::<IgnoredAny>(call).await).map(drop)
    }

    /// Empty if the namespace does not exist.
    pub async fn list_table_names(&self, namespace: &str) -> Reply<Vec<String>> {
        let (mut names, mut token) = (Vec::new(), None::<String>);
        loop {
            let mut call = self.call(Method::GET, &[namespace, "tables"]).await?;
            if let Some(token) = &token {
                call.url.query_pairs_mut().append_pair("pageToken", token);
            }
            let reply = self.connection.read::<TablesPage>(call).await;
            let Some(page) = unless(Kind::Missing, reply)? else { return Ok(names) };
            names.extend(page.identifiers.into_iter().flatten().map(|table| table.name));
            token = page.next_page_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(names);
            }
        }
    }

    pub async fn table(&self, name: &ReplicaName) -> Reply<Option<LoadTableResult>> {
        let call = self.call(Method::GET, &table_path(name)).await?;
        unless(Kind::Missing, self.connection.read(call).await)
    }

    pub async fn create_table(
        &self,
        name: &ReplicaName,
        creation: TableCreation,
    ) -> Reply<LoadTableResult> {
        let mut properties = creation.properties;
        properties.insert("format-version".into(), (creation.format_version as u8).to_string());
        let request = CreateTableRequest {
            name: name.table.clone(),
            location: creation.location.filter(|_| !self.settings.is_s3_tables()),
            schema: creation.schema,
            partition_spec: creation.partition_spec,
            write_order: creation.sort_order,
            stage_create: Some(false),
            properties,
        };
        self.connection.write(self.post(&[&name.database, "tables"], &request).await?).await
    }

    pub async fn update_table(
        &self,
        name: &ReplicaName,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Reply<CommitTableResponse> {
        let namespace = NamespaceIdent::new(name.database.clone());
        let identifier = Some(TableIdent::new(namespace, name.table.clone()));
        let request = CommitTableRequest { identifier, requirements, updates };
        self.connection.write(self.post(&table_path(name), &request).await?).await
    }

    /// Drops the table, and asks that its files stay. S3 Tables drops none without its files.
    pub async fn unregister(&self, name: &ReplicaName) -> Reply<()> {
        let mut call = self.call(Method::DELETE, &table_path(name)).await?;
        call.url.set_query(Some(&format!("purgeRequested={}", self.settings.is_s3_tables())));
        unless(Kind::Missing, self.connection.write::<IgnoredAny>(call).await).map(drop)
    }
}

fn table_path(name: &ReplicaName) -> [&str; 3] {
    [&name.database, "tables", &name.table]
}

fn unless<T>(kind: Kind, reply: Reply<T>) -> Reply<Option<T>> {
    match reply {
        Err(error) if error.kind == kind => Ok(None),
        reply => reply.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_catalog_says_where_its_namespaces_are() {
        let cases = [
            (json!({}), Some("https://h/api/v1")),
            (json!({"defaults": {"prefix": "a"}, "overrides": null}), Some("https://h/api/v1/a")),
            (
                json!({"defaults": {"prefix": "a"}, "overrides": {"prefix": "projects/1/catalogs/c"}}),
                Some("https://h/api/v1/projects/1/catalogs/c"),
            ),
            (
                json!({"overrides": {"prefix": "arn%3Aaws%3Abucket%2Fb"}}),
                Some("https://h/api/v1/arn%3Aaws%3Abucket%2Fb"),
            ),
            (json!({"overrides": {"prefix": "a?b#c"}}), Some("https://h/api/v1/a%3Fb%23c")),
            (json!({"overrides": {"uri": "https://other/"}}), Some("https://other/v1")),
            (json!({"overrides": {"uri": "http://h/api"}}), None),
        ];
        for (reply, expected) in cases {
            let advice: Advice = serde_json::from_value(reply).unwrap();
            let root = advice.root(&"https://h/api/".parse().unwrap(), None).ok();
            assert_eq!(root.as_ref().map(Url::as_str), expected);
        }
    }
}
