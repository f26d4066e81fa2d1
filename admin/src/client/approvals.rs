//! The calls that wait for a person.

use http::Method;

use super::{Client, ClientError, registry::segment};
use crate::{List, inbox::ApprovalRequest};

impl Client {
    /// The requests with this status, or `all`, from all pages.
    pub async fn approvals(&self, status: &str) -> Result<Vec<ApprovalRequest>, ClientError> {
        let (mut all, mut next) = (Vec::new(), Some(String::new()));
        while let Some(cursor) = next {
            let page: List<_> = self.get(&["approvals"], &[("status", status.into()), ("cursor", cursor)]).await?;
            all.extend(page.items);
            next = page.next;
        }
        Ok(all)
    }

    pub async fn approval(&self, id: &str) -> Result<ApprovalRequest, ClientError> {
        self.get(&["approvals", segment(id)?], &[]).await
    }

    pub async fn decide(&self, id: &str, approves: bool, reason: Option<&str>) -> Result<ApprovalRequest, ClientError> {
        let url = self.url(&["approvals", segment(id)?, if approves { "approve" } else { "reject" }], &[]);
        let body = serde_json::json!({ "reason": reason }).to_string();
        self.decode(&self.send(Method::POST, url, body.into()).await?)
    }
}
