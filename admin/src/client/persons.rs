//! The people of a gateway.

use http::Method;

use super::{Client, ClientError, registry::segment};
use crate::{
    List,
    persons::{PersonDetails, PersonSummary, SignedOut},
};

impl Client {
    /// Everyone who matches `search`, from all pages.
    pub async fn people(&self, search: &str) -> Result<Vec<PersonSummary>, ClientError> {
        let (mut all, mut next) = (Vec::new(), Some(String::new()));
        while let Some(cursor) = next {
            let query = [("q", search.into()), ("limit", "1000".into()), ("cursor", cursor)];
            let page: List<PersonSummary> = self.get(&["people"], &query).await?;
            all.extend(page.items);
            next = page.next;
        }
        Ok(all)
    }

    pub async fn person(&self, subject: &str) -> Result<PersonDetails, ClientError> {
        self.get(&["people", segment(subject)?], &[]).await
    }

    pub async fn sign_out(&self, subject: &str) -> Result<SignedOut, ClientError> {
        self.decode(
            &self.send(Method::POST, self.url(&["people", segment(subject)?, "sign-out"], &[]), Vec::new()).await?,
        )
    }
}
