//! What a gateway's audit log says about its configuration.

use audit::Filter;
use config::Settings;
use gateway::{LastUsed, Unused, WhatIf};
use http::Method;
use jiff::Timestamp;

use super::{Client, ClientError};

impl Client {
    /// Decides the matching calls again under `proposed`, which are the [access settings](crate::insight::access_settings)
    /// of a file.
    pub async fn what_if(
        &self,
        proposed: &Settings,
        filter: &Filter,
        only_new: bool,
        limit: usize,
    ) -> Result<WhatIf, ClientError> {
        let mut query = filter.to_pairs();
        query.extend([("only_new", only_new.to_string()), ("limit", limit.to_string())]);
        let body = serde_json::to_vec(proposed).map_err(|error| ClientError::Setup(error.to_string()))?;
        self.decode(&self.send(Method::POST, self.url(&["audit", "what-if"], &query), body).await?)
    }

    pub async fn unused(&self, since: Timestamp) -> Result<Unused, ClientError> {
        self.get(&["audit", "unused"], &[("since", since.to_string())]).await
    }

    pub async fn last_used(&self) -> Result<LastUsed, ClientError> {
        self.get(&["audit", "last-used"], &[]).await
    }
}
